// The ways from a Plan to a Program.

#include "kb/Tune/Tuner.h"

#include "Campaign.h"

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

Expected<Chosen> Tuner::choose(const Plan &plan, const KnobRequest &knobs) {
  KB_ASSIGN(std::vector<KnobLimits> limits, limitsOfKernels(plan, knobs));
  Selections selections(plan, limits, knobs.pins, impl->library,
                        impl->options.jobs);
  KB_TRY(selections.complete(impl->library.decision(plan, knobs.pins)));
  return selections.chosen();
}

Expected<Chosen> Tuner::tune(const Workload &workload, const Plan &plan,
                             StringRef label, const KnobRequest &knobs) {
  KB_ASSIGN(std::vector<KnobLimits> limits, limitsOfKernels(plan, knobs));
  KB_ASSIGN(bench::TestProblem problem,
            bench::describeProblem(plan, workload.fills, workload.outputs));
  llvm::scope_exit clearLine([&] {
    if (impl->options.progress.target<decltype(&showOnTerminal)>())
      llvm::errs() << "\r\x1b[K";
  });
  return Campaign(*impl, workload, plan, std::move(problem), std::move(limits),
                  knobs.pins, label)
      .run();
}

void Tuner::rejectWinners(const Workload &workload, const Plan &plan,
                          const KnobRequest &knobs) {
  impl->library.decide(plan, knobs.pins, {/*usesWinners=*/false}, 0,
                       storedLabel(workload));
}
