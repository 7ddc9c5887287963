// Plans a case, holds it to the limit of work, picks configs and compiles.

#include "Builder.h"

#include "Artifacts.h"
#include "Exporter.h"
#include "SizeCheck.h"

#include "kb/Bench/Walk.h"
#include "kb/Compiler/Parallel.h"
#include "kb/Compiler/Stages.h"
#include "kb/Target/Codegen.h"

#include "llvm/Support/PrettyStackTrace.h"
#include "llvm/Support/raw_ostream.h"
#include "llvm/Support/xxhash.h"

#include <chrono>
#include <random>

using namespace kb;
using namespace kb::driver;

/// The simulator's limits. A case file is a short list, so each of its cases
/// may take some seconds; a trace has hundreds of rows.
static constexpr double kMaxSimulatedCaseWork = 3e8;
static constexpr double kMaxSimulatedRowWork = 2e7;

namespace {

/// Adds the time that it lives to `seconds`.
class ScopedClock {
public:
  explicit ScopedClock(double &seconds) : seconds(seconds) {}
  ~ScopedClock() {
    seconds += std::chrono::duration<double>(Clock::now() - start).count();
  }

private:
  using Clock = std::chrono::steady_clock;
  double &seconds;
  Clock::time_point start = Clock::now();
};

} // namespace

bool driver::onlyEmits(const Options &options) {
  return options.emit && options.dumpDir.empty() && options.exportDir.empty();
}

CompileFunction driver::compileFunctionFor(const Options &options) {
  if (!onlyEmits(options))
    return compileKernel;
  return [](const KernelPlan &plan, const Config &config, const Target &) {
    Kernel kernel;
    kernel.schedule = plan.space->schedule();
    kernel.config = plan.space->format(config);
    return Expected<Kernel>(std::move(kernel));
  };
}

Error Builder::plan(CaseRun &run) const {
  run.compileSeconds = 0;
  ScopedClock clock(run.compileSeconds);
  GraphModule &module = run.workload.module;
  if (module.empty()) {
    KB_ASSIGN(module, buildModule(run.workload.graph));
  }
  KB_ASSIGN(module, withPasses(module, options.addedPasses));
  KB_ASSIGN(
      run.plan,
      options.useDatabase && needsChosenConfigs() && !options.randomConfigs
          ? tuner.plan(module, device.target, options.lineInfo, knobsOf(run))
          : planModule(module, device.target,
                       {tuner.byteStore(), options.lineInfo}));
  KB_ASSIGN(run.problem, bench::describeProblem(*run.plan, run.workload.fills,
                                                run.workload.outputs));
  return Error::success();
}

double Builder::maxWorkFor(const Workload &workload) const {
  if (options.maxWork)
    return *options.maxWork;
  if (!device.target.simulated)
    return 0;
  return workload.line > 0 ? kMaxSimulatedRowWork : kMaxSimulatedCaseWork;
}

Error Builder::limitWork(CaseRun &run) const {
  double limit = maxWorkFor(run.workload), work = run.problem.numerics.work;
  if (limit == 0 || work <= limit)
    return Error::success();
  std::string reason = llvm::formatv(
      "its work is {0:e1}, and --max-work is {1:e1}", work, limit);

  bool canShrink = run.workload.graph.sizes.empty();
  if (!options.shrink || !canShrink) {
    // A case file's tensor that no ordinary GPU holds is a mistake to point
    // out.
    constexpr int64_t kOrdinaryGpuBytes = int64_t(16) << 30;
    if (run.workload.line == 0)
      KB_TRY(bench::checkMemory(
          run.problem, std::max(device.memoryBytes, kOrdinaryGpuBytes)));
    run.settle(Status::Skipped, run.workload.graph.nodes.empty() || !canShrink
                                    ? reason
                                    : reason + "; --shrink runs it smaller");
    return Error::success();
  }
  auto workOf = [&](const Graph &graph) -> Expected<double> {
    KB_ASSIGN(Plan smaller, planGraph(graph, device.target));
    KB_ASSIGN(Numerics numerics,
              analyzeNumerics(smaller.source, device.target));
    return numerics.work;
  };
  if (Error error =
          shrink(run.workload, limit, workOf).moveInto(run.workload)) {
    run.settle(Status::Skipped,
               reason + "; " + takeFailure(std::move(error)).message);
    return Error::success();
  }
  return plan(run);
}

/// It depends on the kernel and the seed alone, so a failure can be repeated.
static Expected<Config> randomConfig(const KernelPlan &kernel,
                                     const KnobLimits &limits, uint64_t seed) {
  KB_ASSIGN(std::vector<Config> configs, kernel.space->enumerate(limits));
  std::mt19937_64 random(seed ^ llvm::xxh3_64bits(kernel.ir));
  return configs[random() % configs.size()];
}

Expected<Chosen> Builder::chooseWithoutDatabase(const CaseRun &run) const {
  const Plan &plan = *run.plan;
  KB_ASSIGN(std::vector<KnobLimits> all, limitsOfKernels(plan, knobsOf(run)));
  Chosen chosen;
  chosen.kernels.resize(plan.kernels.size());
  std::vector<Kernel> kernels(plan.kernels.size());
  auto build = [&](size_t index) -> Error {
    KernelPlan kernel = plan.kernels[index];
    kernel.dependent |= plan.target.allowsDependents();
    KB_ASSIGN(Config config,
              options.randomConfigs
                  ? randomConfig(kernel, all[index], options.seed)
                  : kernel.space->defaultConfig(all[index]));
    bool pinned = options.randomConfigs || !kernel.pins.empty() ||
                  llvm::any_of(kernel.space->knobs(), [&](const Knob &knob) {
                    return options.pins.contains(knob.name);
                  });
    chosen.kernels[index] = {config, pinned ? ConfigSource::Pinned
                                            : ConfigSource::Default};
    return compileFunctionFor(options)(kernel, config, plan.target)
        .moveInto(kernels[index]);
  };
  KB_TRY(forEachInParallel(kernels.size(), options.tuner.jobs, build));
  chosen.program =
      std::make_shared<const Program>(linkProgram(plan, std::move(kernels)));
  return chosen;
}

bool Builder::needsTrace() const {
  return options.emit || !options.dumpDir.empty() || options.editsKernels() ||
         options.checkPasses || compilerFlagsWantTrace();
}

bool Builder::needsChosenConfigs() const {
  if (options.emit && *options.emit < Stage::Kernel)
    return false;
  // Edited IR has kernels and configs of its own. PTX and cubin have neither.
  return !options.editsKernels() || isGpuCode(fromText);
}

/// A trace compiles each launch by itself, and a plan has equal kernels once.
static Program numberedAsPlanned(const Program &traced, const Plan &plan) {
  std::vector<Kernel> kernels(plan.kernels.size());
  for (size_t at = traced.launches.size(); at-- > 0;)
    kernels[plan.skeleton.launches[at].kernel] =
        traced.kernels[traced.launches[at].kernel];
  return linkProgram(plan, std::move(kernels));
}

Error Builder::trace(CaseRun &run) const {
  TraceOptions trace;
  trace.fromText = fromText;
  trace.fromName = options.fromPath;
  trace.addedToText = options.addedPasses;
  trace.passPipeline = options.passPipeline;
  trace.limits = options.pins;
  for (const KernelChoice &choice : run.chosen.kernels)
    trace.configs.push_back(choice.config);
  trace.wantsGpuCode = !options.dumpDir.empty() || options.emit >= Stage::Ptx;
  bool emitted = false;
  trace.obeysFlags = true;
  if (options.checkPasses)
    trace.onPass = [&](PassResult result) {
      run.passResults.push_back(std::move(result));
    };
  auto onStage = [&](Stage stage, StringRef text) {
    if (stage == options.emit) {
      run.listing = text;
      emitted = true;
    }
    if (!options.dumpDir.empty())
      if (Error error = dumpStage(options.dumpDir, run.stem, stage, text))
        console.error(takeFailure(std::move(error)).message);
  };
  if (options.emit || !options.dumpDir.empty())
    trace.onStage = onStage;

  Program program;
  KB_TRY(onlyEmits(options)
             ? traceUntil(*options.emit, *run.plan, trace)
             : compileTraced(*run.plan, trace).moveInto(program));
  if (options.emit && !emitted)
    return unsupported(
        "--emit {0} has nothing to print: {1}", kb::toString(*options.emit),
        options.emit == Stage::Cubin && findAssembler(run.plan->target).empty()
            ? "no usable ptxas was found, and KB_PTXAS names none"
            : "the compilation does not pass through that stage");
  if (options.editsKernels())
    run.chosen.kernels.clear();
  if (onlyEmits(options))
    return Error::success();
  if (!options.editsKernels() && bench::hasLaunchesOf(*run.plan, program))
    program = numberedAsPlanned(program, *run.plan);
  run.chosen.program = std::make_shared<const Program>(std::move(program));
  return Error::success();
}

Error Builder::compile(CaseRun &run) const {
  if (!needsChosenConfigs()) {
    ScopedClock clock(run.compileSeconds);
    return trace(run);
  }
  Error error = chooseForExport(run, options, [&] {
    ScopedClock clock(run.compileSeconds);
    return (options.useDatabase && !options.randomConfigs
                ? tuner.choose(*run.plan, knobsOf(run))
                : chooseWithoutDatabase(run))
        .moveInto(run.chosen);
  });
  if (!needsTrace())
    return error;
  // The stages before a failure are what its reader needs most.
  Error traceError = trace(run);
  if (!error)
    return traceError;
  llvm::consumeError(std::move(traceError));
  return error;
}

static Error vary(Workload &workload, ArrayRef<AxisRange> ranges) {
  KB_TRY(addRanges(workload, ranges));
  KB_ASSIGN(workload.module, buildModule(workload.graph));
  refillIntegers(workload.fills, workload.graph, workload.module);
  return Error::success();
}

Error Builder::prepareSteps(CaseRun &run) const {
  if (run.workload.failure)
    return makeError(*run.workload.failure);
  if (!options.ranges.empty())
    KB_TRY(withContext("--range", vary(run.workload, options.ranges)));
  KB_TRY(plan(run));
  KB_TRY(withContext("--config",
                     limitsOfKernels(*run.plan, {options.pins}).takeError()));
  if (options.slowest > 0)
    return device.target.simulated ? Error::success() : compile(run);
  if (options.runsCases() || options.shrink)
    KB_TRY(limitWork(run));
  if (options.listKnobs) {
    llvm::raw_string_ostream os(run.listing);
    return listKnobs(*run.plan, knobsOf(run), os);
  }
  // The simulator samples blocks, so it can explain what it would not run.
  if (run.settled)
    return options.explain || options.profile || !options.exportDir.empty()
               ? compile(run)
               : Error::success();
  if (options.emit)
    return compile(run);

  KB_TRY(bench::checkMemory(run.problem, device.memoryBytes));
  if (!options.tune || !run.workload.expectError.empty())
    KB_TRY(compile(run));
  KB_TRY(bench::addReferences(run.problem, programs));
  if (bench::LaunchCheck::isAlwaysNeeded(*run.plan, run.problem) &&
      run.workload.expectError.empty())
    KB_TRY(run.launchCheck.prepare(*run.plan, programs, options.tuner.jobs));
  // An error here comes again where the service is needed, if it is.
  llvm::consumeError(bench::compileServicesAhead(
      run.problem, programs, !options.checkOnly && !device.target.simulated));
  return Error::success();
}

CaseRun Builder::prepare(const Case &selected) const {
  llvm::PrettyStackTraceFormat crashNote("compiling %s",
                                         selected.workload.where().c_str());
  CaseRun run;
  run.workload = selected.workload;
  run.stem = selected.stem;
  run.settle(prepareSteps(run), record::Status::CompileError);
  return run;
}

void Builder::search(CaseRun &run) const {
  const Workload &workload = run.workload;
  std::string source = run.plan->source;
  Error error = tuner.tune(workload, *run.plan, workload.where(), knobsOf(run))
                    .moveInto(run.chosen);
  if (run.plan->source != source)
    run.launchCheck = {};
  run.compileSeconds += run.chosen.compileSeconds;
  if (!error && needsTrace())
    error = trace(run);
  run.settle(std::move(error), record::Status::CompileError);
}
