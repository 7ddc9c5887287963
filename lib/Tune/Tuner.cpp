// The ways from a Plan to a Program.

#include "kb/Tune/Tuner.h"

#include "BuildId.h"
#include "GraphSearch.h"

#include "llvm/ADT/ScopeExit.h"
#include "llvm/Support/raw_ostream.h"

using namespace kb;
using namespace kb::tune;

static void showOnTerminal(const TuneProgress &progress) {
  llvm::errs() << llvm::formatv(
                      "\rkb: tuning, {0} trials, {1:F1}/{2:F1} s\x1b[K",
                      progress.trials, progress.seconds, progress.budgetSeconds)
                      .str();
}

static TunerOptions withDefaults(TunerOptions options) {
  if (!options.progress && llvm::errs().is_displayed())
    options.progress = showOnTerminal;
  if (options.databasePath.empty())
    options.databasePath = defaultDatabasePath();
  if (!options.warn)
    options.warn = [](StringRef message) {
      llvm::errs() << ("kb: warning: " + message + "\n").str();
    };
  return options;
}

Workshop::Workshop(DeviceInfo info, TunerOptions given)
    : device(std::move(info)), options(withDefaults(std::move(given))),
      store(options.databasePath, options.warn),
      library(device, options, store),
      worker(options.workerPath, device,
             options.useBinaryCache ? options.databasePath : "") {}

struct Tuner::Impl : Workshop {
  using Workshop::Workshop;
};

Tuner::Tuner(DeviceInfo device, TunerOptions options)
    : impl(std::make_unique<Impl>(std::move(device), std::move(options))) {}

Tuner::~Tuner() = default;

bench::ByteStore Tuner::byteStore() { return impl->library.binaries(); }

Expected<Plan> Tuner::plan(const GraphModule &module, const Target &target,
                           bool lineInfo, const KnobRequest &knobs) {
  KB_ASSIGN(Plan plan, planModule(module, target, {byteStore(), lineInfo}));
  if (std::optional<Entry> entry =
          knobs.pins.empty() ? impl->library.graphEntry(plan) : std::nullopt)
    if (std::optional<Plan> tuned = applyGraphEntry(*impl, plan, *entry))
      return std::move(*tuned);
  return plan;
}

/// Takes back the knobs that `Tuner::plan` or a search has set.
static Error resetGraph(const Workload &workload, Plan &plan,
                        const ByteStore &store) {
  if (workload.module.empty() ||
      workload.module.bytecode == plan.module.bytecode)
    return Error::success();
  return planModule(workload.module, plan.target, {store, plan.lineInfo})
      .moveInto(plan);
}

/// `report` is of the searches for the kernels that a changed graph has
/// brought.
static void addEarlier(const TuneReport &earlier, TuneReport &report) {
  report.trials += earlier.trials;
  report.duplicates += earlier.duplicates;
  report.legalConfigs += earlier.legalConfigs;
  report.graphTrials = earlier.graphTrials;
  report.stop = std::max(report.stop, earlier.stop);
  llvm::append_range(report.failures, earlier.failures);
  report.defaultValue = earlier.defaultValue;
  if (report.bestValue == 0)
    report.bestValue = earlier.bestValue;
}

Expected<Chosen> Tuner::choose(const Plan &plan, const KnobRequest &knobs) {
  KB_ASSIGN(std::vector<KnobLimits> limits, limitsOfKernels(plan, knobs));
  Selections selections(plan, limits, knobs.pins, impl->library,
                        impl->options.jobs);
  KB_TRY(selections.complete(impl->library.decision(plan, knobs.pins)));
  return selections.chosen();
}

Expected<Chosen> Tuner::tune(const Workload &workload, Plan &plan,
                             StringRef label, const KnobRequest &knobs) {
  // Shares of the budget. The rest is for kernels that a changed graph brings.
  constexpr double kKernelsUntil = 0.65, kGraphUntil = 0.85;
  KB_TRY(resetGraph(workload, plan, byteStore()));
  KB_ASSIGN(bench::TestProblem problem,
            bench::describeProblem(plan, workload.fills, workload.outputs));
  llvm::scope_exit clearLine([&] {
    if (impl->options.progress.target<decltype(&showOnTerminal)>())
      llvm::errs() << "\r\x1b[K";
  });
  Allowance allowance =
      Allowance::of(plan, problem, impl->options.budgetSeconds);
  GraphSearch graph(*impl, plan, problem, knobs, storedLabel(workload), label);
  auto searchKernels = [&](double share, bool retunes) -> Expected<Chosen> {
    plan = graph.plan();
    KB_ASSIGN(std::vector<KnobLimits> limits, limitsOfKernels(plan, knobs));
    return Campaign(*impl, workload, plan, problem, std::move(limits),
                    knobs.pins, label, allowance, share, retunes)
        .run();
  };
  KB_ASSIGN(Chosen chosen, searchKernels(graph.hasWork() ? kKernelsUntil : 1,
                                         impl->options.retune));
  if (graph.run(allowance, allowance.timeAt(kGraphUntil), *chosen.report)) {
    TuneReport earlier = std::move(*chosen.report);
    KB_ASSIGN(chosen, searchKernels(1, /*retunes=*/false));
    addEarlier(earlier, *chosen.report);
  }
  chosen.report->graphConfig = graph.config();
  chosen.report->seconds = now() - allowance.start;
  return chosen;
}

Error Tuner::rejectWinners(const Workload &workload, Plan &plan,
                           const KnobRequest &knobs) {
  KB_TRY(resetGraph(workload, plan, byteStore()));
  std::string label = storedLabel(workload);
  if (knobs.pins.empty() && impl->library.graphEntry(plan))
    impl->store.put(Entry{.key = Key::ofKnobs(plan, impl->device),
                          .config = kDefaultGraph.str(),
                          .label = label,
                          .build = buildId()});
  impl->library.decide(plan, knobs.pins, {/*usesWinners=*/false}, 0, label);
  return Error::success();
}
