// Plans a graph, and compiles its kernels.

#include "Provenance.h"

#include "kb/Analysis/Factor.h"
#include "kb/Ops/Folding.h"
#include "kb/Ops/Notation.h"
#include "kb/Schedules/Schedule.h"
#include "kb/Target/Codegen.h"

#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/StringExtras.h"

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
  // Here it repeats nothing, and its arithmetic must count for its tolerance.
  copy->walk([](ContractOp contract) { contract->removeAttr(kRepeatAttr); });
  func::ReturnOp::create(builder, loc, copy->getResults());
  return job.print();
}

Error kb::planKernels(Job &job, func::FuncOp graph, Plan &plan) {
  KB_ASSIGN(plan.skeleton, planBuffers(graph, job.target));
  describeKernels(graph, plan);
  llvm::StringMap<unsigned> known;
  for (auto [kernel, launch] :
       llvm::zip_equal(graph.getOps<KernelOp>(), plan.skeleton.launches)) {
    auto [entry, isNew] =
        known.try_emplace(printAlone(kernel, job.target), plan.kernels.size());
    launch.kernel = entry->second;
    if (!isNew)
      continue;
    std::shared_ptr<Schedule> schedule = scheduleFor(kernel);
    if (!schedule)
      return job.diagnosed();
    plan.kernels.push_back(
        {schedule->schedule().str(), entry->first().str(), schedule});
    describeKernel(kernel, plan.kernels.back());
    plan.kernels.back().selfContained = true;
  }
  for (auto [launch, isOwn] : llvm::zip_equal(
           plan.skeleton.launches, selfContainedLaunches(graph, plan.skeleton)))
    plan.kernels[launch.kernel].selfContained &= isOwn;
  return Error::success();
}

static Error formKernels(Job &job, Provenance &provenance, Plan &plan) {
  KB_ASSIGN(func::FuncOp function, graphOf(*job.module));
  provenance.notePrimitives(function);
  KB_TRY(job.advanceTo(Stage::Kernel));
  plan.operators = provenance.operatorsOfLaunches(function);
  return Error::success();
}

/// A stored value has a line of operators for each launch, a zero byte, and the
/// kernel stage.
static Error formOrLoadKernels(Job &job, Provenance &provenance, Plan &plan,
                               const ByteStore &store) {
  std::string key = "kernels " + definitionsDigest() + plan.source;
  if (std::optional<std::string> bytes = store.load(key)) {
    auto [lines, text] = StringRef(*bytes).split('\0');
    while (!lines.empty()) {
      auto [line, rest] = lines.split('\n');
      SmallVector<StringRef> names;
      llvm::SplitString(line, names);
      plan.operators.emplace_back(names.begin(), names.end());
      lines = rest;
    }
    return job.parse(text, "kernels.mlir");
  }
  KB_TRY(formKernels(job, provenance, plan));
  std::string lines;
  for (const std::vector<std::string> &names : plan.operators)
    lines += llvm::join(names, " ") + "\n";
  store.save(key, lines + '\0' + job.print());
  return Error::success();
}

static Expected<Plan> planModule(Job &job, const ByteStore &store = {}) {
  constexpr int kFewOperators = 16;
  Plan plan;
  plan.target = job.target;
  plan.source = job.print();
  KB_ASSIGN(func::FuncOp function, graphOf(*job.module));
  auto operators = llvm::range_size(function.getOps<CallOp>());
  Provenance provenance;
  provenance.noteOperators(function);
  KB_TRY(job.advanceTo(Stage::Kb));
  KB_TRY(operators > kFewOperators && store.load && store.save
             ? formOrLoadKernels(job, provenance, plan, store)
             : formKernels(job, provenance, plan));
  KB_ASSIGN(function, graphOf(*job.module));
  KB_TRY(planKernels(job, function, plan));
  return plan;
}

/// By value number.
static auto specsOf(func::FuncOp graph) {
  SmallVector<Type> types(graph.getArgumentTypes());
  for (Operation &call : graph.front())
    llvm::append_range(types, call.getResultTypes());
  return llvm::map_to_vector(types, specOf);
}

Expected<Plan> kb::planGraph(const Graph &graph, const Target &target,
                             const ByteStore &store) {
  return guarded([&]() -> Expected<Plan> {
    Job job(target);
    KB_TRY(importGraph(graph, *job.module));
    KB_ASSIGN(func::FuncOp function, graphOf(*job.module));
    std::optional<Graph> folded = foldNorms(graph, specsOf(function));
    if (!folded)
      return planModule(job, store);
    Job foldedJob(target);
    KB_TRY(importGraph(*folded, *foldedJob.module));
    KB_ASSIGN(Plan plan, planModule(foldedJob, store));
    plan.unfoldedSource = job.print();
    return plan;
  });
}

Expected<Plan> kb::planText(StringRef text, StringRef fileName,
                            const Target &target) {
  Job job(target);
  job.isTraced = true;
  KB_TRY(job.parse(text, fileName));
  return planModule(job);
}

static Expected<Kernel> compile(const KernelPlan &plan, const Config &config,
                                const Target &target) {
  Job job(target);
  KB_TRY(job.parse(plan.ir, "kernel.mlir"));
  job.module->walk(
      [&](KernelOp kernel) { kernel.setConfig(plan.space->format(config)); });
  Builder builder(job.module->getContext());
  if (plan.dependent && !target.simulated && target.capability >= 90)
    job.module.get()->setAttr(
        kbt::kDependentAttr,
        plan.selfContained ? Attribute(builder.getStringAttr(kbt::kWaitAtEnd))
                           : builder.getUnitAttr());
  KB_TRY(job.advanceTo(Stage::Kbt));
  KB_ASSIGN(std::vector<Kernel> kernels, job.generate());
  return std::move(kernels.front());
}

Expected<Kernel> kb::compileKernel(const KernelPlan &plan, const Config &config,
                                   const Target &target) {
  return guarded([&] { return compile(plan, config, target); });
}

Program kb::linkProgram(const Plan &plan, std::vector<Kernel> kernels) {
  Program program = plan.skeleton;
  program.kernels = std::move(kernels);
  // An empty grid is left out, and the next launch would meet another than
  // planned.
  if (llvm::any_of(program.kernels,
                   [](const Kernel &each) { return each.blocks == 0; }))
    for (Kernel &kernel : program.kernels)
      kernel.dependent = false;
  return program;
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
