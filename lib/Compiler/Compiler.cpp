// Plans a graph, and compiles its kernels.

#include "kb/Compiler/Job.h"

#include "kb/Analysis/Factor.h"
#include "kb/Analysis/Locations.h"
#include "kb/Ops/Notation.h"
#include "kb/Schedules/Schedule.h"
#include "kb/Target/Codegen.h"

#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace kb;

/// Makes `kernel` the whole graph of `job`, with no config.
static void copyAlone(KernelOp kernel, Job &job) {
  Location loc = kernel.getLoc();
  OpBuilder builder = OpBuilder::atBlockEnd(job.module->getBody());
  auto graph = func::FuncOp::create(
      builder, loc, "main",
      builder.getFunctionType(kernel.getInputs().getTypes(),
                              kernel.getResultTypes()));
  builder.setInsertionPointToEnd(graph.addEntryBlock());
  auto copy = cast<KernelOp>(builder.clone(*kernel));
  copy->setOperands(graph.getArguments());
  copy.removeConfigAttr();
  // Here it repeats nothing, and its arithmetic must count for its tolerance.
  copy->walk([](ContractOp contract) { contract->removeAttr(kRepeatAttr); });
  func::ReturnOp::create(builder, loc, copy->getResults());
}

static Expected<KnobLimits> pinsOf(KernelOp kernel, const Schedule &schedule) {
  if (!kernel.getConfig())
    return KnobLimits();
  KB_ASSIGN(Config config, schedule.parse(*kernel.getConfig()));
  return parseKnobLimits(schedule.format(config));
}

static Expected<KernelPlan> planKernel(Job &job, KernelOp kernel) {
  std::shared_ptr<Schedule> schedule = scheduleFor(kernel);
  if (!schedule)
    return job.diagnosed();
  KernelPlan plan{.name = schedule->schedule().str(),
                  .space = schedule,
                  .selfContained = true,
                  .source = describeLocation(kernel.getLoc())};
  KB_TRY(
      withContext(plan.source, pinsOf(kernel, *schedule).moveInto(plan.pins)));
  describeKernel(kernel, plan);
  return plan;
}

static std::vector<std::string> operatorNamesOf(KernelOp kernel) {
  std::vector<std::string> names;
  for (OperatorUse &use : operatorsIn(kernel.getLoc()))
    names.push_back(use.location.getName().str());
  return names;
}

Error kb::planKernels(Job &job, func::FuncOp graph, Plan &plan, bool lineInfo) {
  KB_ASSIGN(plan.skeleton, planBuffers(graph, job.target));
  describeKernels(graph, plan);
  llvm::StringMap<unsigned> known;
  for (auto [kernel, launch] :
       llvm::zip_equal(graph.getOps<KernelOp>(), plan.skeleton.launches)) {
    plan.operators.push_back(operatorNamesOf(kernel));
    plan.sources.push_back(sourcesIn(kernel.getLoc()));
    Job alone = job.sibling();
    copyAlone(kernel, alone);
    std::string ir = alone.print();
    auto [entry, isNew] = known.try_emplace(
        ir + kernel.getConfig().value_or("").str(), plan.kernels.size());
    launch.kernel = entry->second;
    if (!isNew)
      continue;
    KB_ASSIGN(plan.kernels.emplace_back(), planKernel(alone, kernel));
    plan.kernels.back().ir = std::move(ir);
    if (lineInfo)
      plan.kernels.back().locatedIr = alone.bytecode();
  }
  for (auto [launch, isOwn] : llvm::zip_equal(
           plan.skeleton.launches, selfContainedLaunches(graph, plan.skeleton)))
    plan.kernels[launch.kernel].selfContained &= isOwn;
  return Error::success();
}

/// A stored value has a line of operators' numbers for each kernel, a zero
/// byte, and the kernel stage. It has no locations, so it outlasts an edit that
/// moves the user's lines; `operators` has those of today.
static Error formOrLoadKernels(Job &job, ArrayRef<Location> operators,
                               StringRef source, const ByteStore &store) {
  std::string key = "kernels " + definitionsDigest() + source.str();
  std::optional<std::string> bytes = store.load(key);
  auto [lines, text] = (bytes ? StringRef(*bytes) : "").split('\0');
  KB_TRY(bytes ? job.parse(text, "kernels.mlir")
               : job.advanceTo(Stage::Kernel));
  KB_ASSIGN(func::FuncOp graph, graphOf(*job.module));
  if (!bytes) {
    std::string numbers;
    for (KernelOp kernel : graph.getOps<KernelOp>()) {
      for (const OperatorUse &use : operatorsIn(kernel.getLoc()))
        numbers += std::to_string(use.number) + " ";
      numbers += "\n";
    }
    store.save(key, numbers + '\0' + job.print());
    return Error::success();
  }
  for (KernelOp kernel : graph.getOps<KernelOp>()) {
    auto [line, rest] = lines.split('\n');
    lines = rest;
    SmallVector<Location> own;
    for (StringRef word : llvm::split(line, ' '))
      if (size_t number = 0;
          llvm::to_integer(word, number, 10) && number < operators.size())
        own.push_back(operators[number]);
    kernel->setLoc(FusedLoc::get(kernel.getContext(), own));
  }
  return Error::success();
}

static Expected<Plan> plan(const GraphModule &module, const Target &target,
                           const PlanOptions &options) {
  constexpr size_t kFewOperators = 16;
  Job job(target);
  KB_TRY(job.load(module));
  Plan plan;
  plan.target = target;
  plan.module = module;
  plan.source = job.print();
  KB_TRY(job.advanceTo(Stage::Op));
  KB_ASSIGN(func::FuncOp graph, graphOf(*job.module));
  SmallVector<Location> operators;
  for (CallOp call : graph.getOps<CallOp>())
    operators.push_back(operatorLocation(call, operators.size()));
  job.isUsers =
      !llvm::all_of(graph.front().without_terminator(), llvm::IsaPred<CallOp>);
  KB_TRY(job.advanceTo(Stage::Kb));
  const ByteStore &store = options.store;
  bool isStored = operators.size() > kFewOperators && !job.isUsers &&
                  !options.lineInfo && store.load && store.save;
  KB_TRY(isStored ? formOrLoadKernels(job, operators, plan.source, store)
                  : job.advanceTo(Stage::Kernel));
  KB_ASSIGN(graph, graphOf(*job.module));
  KB_TRY(planKernels(job, graph, plan, options.lineInfo));
  return plan;
}

Expected<Plan> kb::planModule(const GraphModule &module, const Target &target,
                              const PlanOptions &options) {
  return guarded([&] { return plan(module, target, options); });
}

Expected<Plan> kb::planGraph(const Graph &graph, const Target &target,
                             const PlanOptions &options) {
  KB_ASSIGN(GraphModule module, buildModule(graph));
  return planModule(module, target, options);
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
  Expected<Kernel> kernel =
      guarded([&] { return compile(plan, config, target); });
  if (kernel || plan.source.empty())
    return kernel;
  return withContext(plan.source, kernel.takeError());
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
