// Makes a plan of one kernel, so that it can be checked and timed without the
// rest of its graph.

#include "kb/Analysis/Extents.h"
#include "kb/Analysis/Overwrites.h"
#include "kb/BenchIR/Reference.h"
#include "kb/Compiler/Job.h"

using namespace mlir;
using namespace kb;

Expected<Plan> kb::planAlone(const KernelPlan &alone, const Target &target) {
  return guarded([&]() -> Expected<Plan> {
    Job job(target);
    KB_TRY(job.parse(alone.ir, "kernel.mlir"));
    KB_ASSIGN(func::FuncOp graph, graphOf(*job.module));
    KernelOp kernel = *graph.getOps<KernelOp>().begin();
    for (ScatterOp scatter : kernel.getOps<ScatterOp>())
      if (!scatter.getInit() && !makesDense(scatter))
        return unsupported("the kernel may leave elements unwritten");
    for (auto [index, type] : llvm::enumerate(kernel.getResultTypes())) {
      TensorSpec spec = specOf(type);
      if (!spec.isDense() || spec.offset != 0)
        return unsupported("the kernel's result has gaps");
      graph.setResultAttr(index, kStridesAttr,
                          Builder(graph).getI64ArrayAttr(spec.strides));
      if (OpOperand *old = overwrittenBy(kernel.getResult(index)))
        graph.setResultAttr(
            index, kReplacesAttr,
            Builder(graph).getI64IntegerAttr(old->getOperandNumber()));
    }

    Plan plan;
    plan.target = target;
    KB_TRY(planKernels(job, graph, plan));
    plan.source = job.print();
    return plan;
  });
}
