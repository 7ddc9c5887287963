// Plans a graph, and compiles its kernels.

#include "AddedPasses.h"

#include "kb/Analysis/Extents.h"
#include "kb/Analysis/Factor.h"
#include "kb/Analysis/Locations.h"
#include "kb/Ops/Notation.h"
#include "kb/Schedules/Schedule.h"
#include "kb/Target/Codegen.h"

#include "mlir/IR/AttrTypeSubElements.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Path.h"

using namespace mlir;
using namespace kb;

/// Makes `kernel` the whole graph of `job`, with no config.
static void copyAlone(KernelOp kernel, Job &job) {
  if (Attribute added =
          kernel->getParentOfType<ModuleOp>()->getAttr(kPassesAttr))
    job.module.get()->setAttr(kPassesAttr, added);
  if (Attribute sizes =
          kernel->getParentOfType<ModuleOp>()->getAttr(kSizesAttr);
      sizes && usesSizes(kernel))
    job.module.get()->setAttr(kSizesAttr, sizes);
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

static Expected<KernelPlan>
planKernel(KernelOp kernel, const std::shared_ptr<Schedule> &schedule) {
  KernelPlan plan{.name = kernelNameOf(kernel, schedule->schedule()),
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

/// Saved Programs keep these, so they leave out the user's folders.
static void noteCheckSources(KernelOp kernel, KernelPlan &plan) {
  kernel.walk([&](CheckOp check) {
    std::optional<Location> place = firstPlaceIn(check.getLoc());
    if (!place)
      return;
    std::string source = describeLocation(*place);
    plan.checkSources[check.getMessage().str()].insert(
        isa<NameLoc>(*place) ? source
                             : llvm::sys::path::filename(source).str());
  });
}

Error kb::planKernels(Job &job, func::FuncOp graph, Plan &plan) {
  KB_ASSIGN(plan.skeleton, planBuffers(graph, job.target));
  describeKernels(graph, plan);
  llvm::StringMap<unsigned> known;
  SmallVector<bool> isReversible;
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
    std::shared_ptr<Schedule> schedule = scheduleFor(kernel);
    if (!schedule)
      return alone.diagnosed();
    KB_ASSIGN(plan.kernels.emplace_back(), planKernel(kernel, schedule));
    // What a run leaves unused of tensors whose sizes vary lies at their ends.
    isReversible.push_back(schedule->isReversible() && !usesSizes(kernel));
    plan.kernels.back().ir = std::move(ir);
    if (plan.lineInfo)
      plan.kernels.back().locatedIr = alone.bytecode();
  }
  for (auto [kernel, launch] :
       llvm::zip_equal(graph.getOps<KernelOp>(), plan.skeleton.launches))
    noteCheckSources(kernel, plan.kernels[launch.kernel]);
  for (auto [launch, isOwn] : llvm::zip_equal(
           plan.skeleton.launches, selfContainedLaunches(graph, plan.skeleton)))
    plan.kernels[launch.kernel].selfContained &= isOwn;
  chooseDirections(plan, isReversible);
  // A kernel that waits only at its end counts on the run's first launch to
  // have seen all earlier stores from its start.
  auto first =
      llvm::find_if_not(plan.skeleton.launches, std::mem_fn(&Launch::setUp));
  if (first != plan.skeleton.launches.end())
    first->startsEarly =
        llvm::none_of(plan.kernels, std::mem_fn(&KernelPlan::selfContained));
  return Error::success();
}

/// The key has no locations, so a stored stage outlasts an edit that moves the
/// user's lines. `operators` has those of today.
static Error formOrLoadKernels(Job &job, ArrayRef<Location> operators,
                               StringRef source, const ByteStore &store) {
  std::string key = "kernels " + definitionsDigest() + source.str();
  std::optional<std::string> stored = store.load(key);
  if (!stored) {
    KB_TRY(job.advanceTo(Stage::Kb));
    KB_TRY(job.advanceTo(Stage::Kernel));
    store.save(key, job.bytecode());
    return Error::success();
  }
  KB_TRY(job.parse(*stored, "kernels.mlirbc"));
  AttrTypeReplacer replacer;
  replacer.addReplacement(
      [&](NameLoc old) -> AttrTypeReplacer::ReplaceFnResult<Attribute> {
        std::optional<OperatorUse> use = asOperator(old);
        if (!use || use->number >= operators.size())
          return std::nullopt;
        LocationAttr today = operators[use->number];
        return std::pair<Attribute, WalkResult>(today, WalkResult::skip());
      });
  replacer.recursivelyReplaceElementsIn(*job.module, /*replaceAttrs=*/false,
                                        /*replaceLocs=*/true);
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
  plan.lineInfo = options.lineInfo;
  plan.source = job.print();
  KB_TRY(job.advanceTo(Stage::Op));
  KB_ASSIGN(func::FuncOp graph, graphOf(*job.module));
  SmallVector<Location> operators;
  for (CallOp call : graph.getOps<CallOp>())
    operators.push_back(operatorLocation(call, operators.size()));
  job.isUsers =
      !llvm::all_of(graph.front().without_terminator(), llvm::IsaPred<CallOp>);
  const ByteStore &store = options.store;
  if (operators.size() > kFewOperators && !job.isUsers && store.load &&
      store.save) {
    KB_TRY(formOrLoadKernels(job, operators, plan.source, store));
  } else {
    KB_TRY(job.advanceTo(Stage::Kb));
    KB_TRY(job.advanceTo(Stage::Kernel));
  }
  KB_ASSIGN(graph, graphOf(*job.module));
  KB_TRY(planKernels(job, graph, plan));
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
  job.lineInfo = !plan.locatedIr.empty();
  KB_TRY(job.parse(job.lineInfo ? plan.locatedIr : plan.ir, "kernel.mlir"));
  Builder builder(job.module->getContext());
  job.module->walk([&](KernelOp kernel) {
    kernel.setConfig(plan.space->format(config));
    if (plan.backward)
      kernel->setAttr(kBackwardAttr, builder.getUnitAttr());
  });
  if (plan.dependent && !target.simulated && target.capability >= 90)
    job.module.get()->setAttr(
        kbt::kDependentAttr,
        plan.selfContained ? Attribute(builder.getStringAttr(kbt::kWaitAtEnd))
                           : builder.getUnitAttr());
  KB_TRY(job.advanceTo(Stage::Kbt));
  // The name comes from locations, which `plan.ir` lacks.
  for (auto function : job.module->getOps<func::FuncOp>())
    if (kbt::gridOf(function))
      function.setName(plan.name);
  job.module->walk([&](kbt::LaunchOp launch) { launch.setKernel(plan.name); });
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
  for (auto [kernel, planned] : llvm::zip(program.kernels, plan.kernels))
    for (std::string &check : kernel.checks)
      if (auto known = planned.checkSources.find(check);
          known != planned.checkSources.end())
        check += " (compiled from " + llvm::join(known->second, " or ") + ")";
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
