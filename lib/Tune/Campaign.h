// One call of `Tuner::tune`: a search for each kernel that has no winner yet,
// then the whole Program.
//
// The few launches of an operator are tuned in place, since each leaves its
// result in the L2 for the next. In a model, one kernel is lost in the noise of
// the others and a run costs far more, so there each is tuned alone.

#ifndef KB_LIB_TUNE_CAMPAIGN_H
#define KB_LIB_TUNE_CAMPAIGN_H

#include "Budget.h"
#include "Search.h"
#include "Selections.h"
#include "Worker.h"

namespace kb::tune {

/// What lasts from one Plan to the next.
struct Workshop {
  Workshop(DeviceInfo info, TunerOptions given);

  /// For `Worker::begin`.
  std::function<Error(bench::TestProblem &)>
  referencesFor(const Target &target);

  DeviceInfo device;
  TunerOptions options;
  Store store;
  Library library;
  Worker worker;
  std::optional<CompilePool> pool;
};

/// The time for all searches of one Plan.
struct Allowance {
  /// Starts now. `seconds` is as `TunerOptions::budgetSeconds`.
  static Allowance of(const Plan &plan, const bench::TestProblem &whole,
                      double seconds);

  double timeAt(double share) const { return start + share * seconds; }

  double start = 0, seconds = 0;
};

/// The inputs of `whole`, for which the results must be those of `program`.
bench::TestProblem comparedWith(bench::TestProblem whole, Program program);

class Campaign {
public:
  /// `limits` is what `pins` and the case's hints ask of each kernel. It ends
  /// once `share` of the allowance has passed.
  Campaign(Workshop &shop, const Workload &workload, const Plan &plan,
           bench::TestProblem problem, std::vector<KnobLimits> limits,
           const KnobLimits &pins, StringRef label, const Allowance &allowance,
           double share, bool retunes);
  ~Campaign();

  Expected<Chosen> run();

private:
  Selections makeSelections() const;
  void warn(const llvm::Twine &message) const;
  void begin(bench::TestProblem problem, std::optional<size_t> launch = {});
  Error shareGraph();
  Expected<SearchRequest> engage(size_t index);

  Error findWinners();
  Error revalidate(size_t index);
  Expected<std::vector<Prospect>> rankKernels();
  void estimateGains(std::vector<Prospect> &queue) const;
  Error measureGains(std::vector<Prospect> &queue);
  Error searchKernel(size_t index, double until);
  void keep(size_t index, const SearchRequest &request, Winner winner,
            bool drifted);
  Error searchAll();
  Error judgeWhole();

  Workshop &shop;
  const Workload &workload;
  const Plan &plan;
  /// Of the whole graph, with no references.
  bench::TestProblem whole;
  std::vector<KnobLimits> limits;
  const KnobLimits &pins;
  std::string label;

  /// For each kernel: its launches in one run, and the configs to search.
  std::vector<int> launches;
  std::vector<std::vector<Config>> configs;
  bool tunesAlone = false, retunes = false;
  double start = 0, budgetSeconds = 0;
  /// When the searches must end.
  double deadline = 0;

  Selections best, defaults;
  Decision decision;
  TuneReport report;
  bool usesWorker = false, sharesGraph = false, holdsWhole = false;
  bool hasNewWinner = false;
};

} // namespace kb::tune

#endif // KB_LIB_TUNE_CAMPAIGN_H
