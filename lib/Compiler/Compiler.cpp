// Plans a graph, and compiles its kernels and its reference.

#include "Job.h"

#include "kb/Schedules/Schedule.h"
#include "kb/Target/Codegen.h"

#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace kb;

/// A module whose graph is `kernel` alone.
static std::string printAlone(KernelOp kernel, const Target &target) {
  Job job(target);
  Location loc = kernel.getLoc();
  OpBuilder builder = OpBuilder::atBlockEnd(job.module->getBody());
  auto graph = func::FuncOp::create(
      builder, loc, "main",
      builder.getFunctionType(kernel.getInputs().getTypes(),
                              kernel.getResultTypes()));
  builder.setInsertionPointToEnd(graph.addEntryBlock());
  Operation *copy = builder.clone(*kernel);
  copy->setOperands(graph.getArguments());
  func::ReturnOp::create(builder, loc, copy->getResults());
  return job.print();
}

static Expected<Plan> planModule(Job &job) {
  const Target &target = job.target;
  Plan plan;
  plan.target = target;
  plan.source = job.print();
  KB_ASSIGN(func::FuncOp function, graphOf(*job.module));
  KB_TRY(job.advanceTo(Stage::Kb));
  describeDefinitions(function, plan);
  KB_TRY(job.advanceTo(Stage::Kernel));
  KB_ASSIGN(plan.skeleton, planBuffers(function, target));
  describeKernels(function, plan);

  llvm::StringMap<unsigned> known;
  for (auto [kernel, launch] :
       llvm::zip_equal(function.getOps<KernelOp>(), plan.skeleton.launches)) {
    auto [entry, isNew] =
        known.try_emplace(printAlone(kernel, target), plan.kernels.size());
    launch.kernel = entry->second;
    if (!isNew)
      continue;
    std::shared_ptr<Schedule> schedule = scheduleFor(kernel);
    if (!schedule)
      return job.diagnosed();
    plan.kernels.push_back(
        {schedule->schedule().str(), entry->first().str(), schedule});
  }
  return plan;
}

Expected<Plan> kb::planGraph(const Graph &graph, const Target &target) {
  Job job(target);
  KB_TRY(importGraph(graph, *job.module));
  return planModule(job);
}

Expected<Plan> kb::planText(StringRef text, StringRef fileName,
                            const Target &target) {
  Job job(target);
  job.isTraced = true;
  KB_TRY(job.parse(text, fileName));
  return planModule(job);
}

Expected<Kernel> kb::compileKernel(const KernelPlan &plan, const Config &config,
                                   const Target &target) {
  Job job(target);
  KB_TRY(job.parse(plan.ir, "kernel.mlir"));
  job.module->walk(
      [&](KernelOp kernel) { kernel.setConfig(plan.space->format(config)); });
  KB_TRY(job.advanceTo(Stage::Kbt));
  KB_ASSIGN(std::vector<Kernel> kernels, job.generate());
  return std::move(kernels.front());
}

Program kb::linkProgram(const Plan &plan, std::vector<Kernel> kernels) {
  Program program = plan.skeleton;
  program.kernels = std::move(kernels);
  return program;
}

Expected<Program> kb::compileReference(const Plan &plan, ReferenceKind kind) {
  Job job(plan.target);
  KB_TRY(job.parse(plan.source, "op.mlir"));
  KB_TRY(job.advanceTo(Stage::Kb));
  KB_TRY(job.run([&](OpPassManager &passes) {
    passes.addPass(createReference({kind == ReferenceKind::Magnitudes}));
  }));
  KB_TRY(job.verify());
  return job.generateProgram();
}

Expected<AssemblerReport> kb::assemblerReport(const KernelPlan &plan,
                                              const Config &config,
                                              const Target &target) {
  Target gpu = target;
  gpu.simulated = false;
  KB_ASSIGN(Kernel kernel, compileKernel(plan, config, gpu));
  KB_ASSIGN(Assembled assembled, assemble(kernel.ptx, gpu));
  return AssemblerReport{assembled.registers, assembled.spillBytes};
}

std::string kb::assemblerPath() { return findAssembler(); }
