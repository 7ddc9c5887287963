// Makes a plan of one kernel, so that it can be checked and timed without the
// rest of its graph.

#include "kb/BenchIR/Reference.h"
#include "kb/Compiler/Job.h"
#include "kb/Emit/Primitives.h"

using namespace mlir;
using namespace kb;

/// An input must come back unchanged, so the kernel overwrites a copy.
static void copyInput(KernelOp kernel, unsigned index) {
  OpBuilder builder(kernel);
  Location loc = kernel.getLoc();
  Value input = kernel.getInputs()[index];
  auto copier = KernelOp::create(builder, loc, TypeRange(input.getType()),
                                 ValueRange(input), StringAttr());
  Block *body =
      builder.createBlock(&copier.getRegion(), {}, input.getType(), loc);
  Value copy = buildCopy(builder, loc, body->getArgument(0));
  copy.setType(input.getType());
  YieldOp::create(builder, loc, copy);
  kernel->setOperand(index, copier.getResult(0));
}

Expected<Plan> kb::planAlone(const KernelPlan &alone, const Target &target) {
  return guarded([&]() -> Expected<Plan> {
    Job job(target);
    KB_TRY(job.parse(alone.ir, "kernel.mlir"));
    KB_ASSIGN(func::FuncOp graph, graphOf(*job.module));
    KernelOp kernel = *graph.getOps<KernelOp>().begin();
    for (ScatterOp scatter : kernel.getOps<ScatterOp>())
      if (!scatter.getInit())
        return unsupported("the kernel may leave elements unwritten");
    for (auto [index, type] : llvm::enumerate(kernel.getResultTypes())) {
      TensorSpec spec = specOf(type);
      if (!spec.isDense() || spec.offset != 0)
        return unsupported("the kernel's result has gaps");
      graph.setResultAttr(index, kStridesAttr,
                          Builder(graph).getI64ArrayAttr(spec.strides));
    }
    if (std::optional<unsigned> input = overwrittenInputOf(kernel))
      copyInput(kernel, *input);

    Plan plan;
    plan.target = target;
    KB_TRY(planKernels(job, graph, plan));
    plan.source = job.print();
    return plan;
  });
}
