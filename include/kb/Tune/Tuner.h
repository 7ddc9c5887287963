// Turns a Plan into a Program: with the configs that are already known, or with
// those that a search finds. docs/tuning.md describes the search.

#ifndef KB_TUNE_TUNER_H
#define KB_TUNE_TUNER_H

#include "kb/Bench/ProgramCache.h"
#include "kb/Compiler/Compiler.h"
#include "kb/Runtime/Device.h"

#include <nlohmann/json_fwd.hpp>

namespace kb {

struct Workload;

/// `Random` and `Exhaustive` are baselines: they use no tuned neighbour and do
/// not stop at the floor.
enum class Strategy : uint8_t { Guided, Random, Exhaustive };
StringRef toString(Strategy strategy);
std::optional<Strategy> parseStrategy(StringRef name);

/// Called from several threads at once.
using CompileFunction = std::function<Expected<Kernel>(
    const KernelPlan &, const Config &, const Target &)>;

struct TuneProgress {
  int trials = 0;
  double seconds = 0;
  double budgetSeconds = 0;
  /// 0 on the simulator, and until a candidate has passed.
  double bestUs = 0;
};

struct TunerOptions {
  /// `--db`. Empty stands for `defaultDatabasePath()`.
  std::string databasePath;
  /// `--no-cache` clears it.
  bool useBinaryCache = true;
  /// `--no-shipped` clears it.
  bool useShipped = true;
  /// `--retune`: search although the database has a winner.
  bool retune = false;
  /// `--budget`: for one Plan, set-up and finals included. 0 stands for 5, or
  /// for 2 a kernel where kernels are tuned alone.
  double budgetSeconds = 0;
  /// `--search`.
  Strategy strategy = Strategy::Guided;
  /// `--search-seed`.
  uint64_t seed = 0;
  /// `--jobs`: threads that compile. 0 leaves one core to the worker.
  int jobs = 0;

  /// An executable whose `main` begins with `runWorkerIfAsked`.
  std::string workerPath = "/proc/self/exe";
  CompileFunction compile = compileKernel;
  /// Any thread may call `warn`; without it, warnings go to standard error.
  std::function<void(StringRef message)> warn;
  std::function<void(const TuneProgress &)> progress;
};

/// What narrows a Plan's knob spaces. Each kernel takes the knobs that it has.
struct KnobRequest {
  /// `--config`. A knob that no kernel has, or an illegal value, is an error.
  KnobLimits pins;
  /// A case file's wishes. Pins override them, and a kernel that cannot meet
  /// them ignores them.
  KnobLimits hints;
};

enum class ConfigSource : uint8_t { Default, Pinned, Shipped, Database, Tuned };
/// "default", "pinned", "shipped", "database" or "tuned".
StringRef toString(ConfigSource source);

struct KernelChoice {
  Config config;
  ConfigSource source = ConfigSource::Default;
  bool fromBinaryCache = false;
};

struct TuneReport {
  enum class Stop : uint8_t {
    Known, ///< The database had every winner, so there was no search.
    Exhausted,
    Floor,
    Budget,
    Interrupted,
    Failed, ///< The worker could not set the case up; a warning says why.
  };
  struct FailedTrial {
    std::string config;
    /// "compile", "wrong", "fault", "timeout" or "error".
    std::string cause;
    std::string message;
  };
  struct Point {
    double seconds = 0;
    int trials = 0;
    double best = 0;
  };

  Strategy strategy = Strategy::Guided;
  Stop stop = Stop::Known;
  /// Candidates that this search finished, failures and duplicates included.
  int trials = 0;
  /// Those whose binary equalled an earlier one, and so were not run.
  int duplicates = 0;
  /// Trials taken over from an earlier, unfinished search.
  int resumed = 0;
  std::vector<FailedTrial> failures;
  int64_t legalConfigs = 0;
  double seconds = 0;
  /// The control kernel drifted, so no winner was stored.
  bool drifted = false;

  /// If set, the values below are scores, which must not be shown as times.
  bool simulated = false;
  /// Microseconds, from the finals; 0 where there is none.
  double defaultValue = 0;
  double bestValue = 0;
  /// A point for each trial that improved on the best.
  std::vector<Point> curve;

  /// Changes of the graph's own knobs that were tried, and the knobs that are
  /// set, as "fuse.3=off,pack.7=on".
  int graphTrials = 0;
  std::string graphConfig;

  /// Where kernels were tuned alone: each search, and how many kernels the
  /// budget did not reach. The counts above are then their sums, the values are
  /// those of the whole Program, and only the parts have curves.
  std::vector<TuneReport> parts;
  int unreached = 0;
  /// Of a part: its kernel, and the launches of that in one run.
  size_t kernel = 0;
  int launches = 0;

  /// Appends to `parts`, and adds to the sums.
  void add(TuneReport part);
  /// Those that were compiled and then run or refused; duplicates do not count.
  double candidatesPerSecond() const;
  /// One line for people.
  std::string summary() const;
  /// The `tuning` field of a `jsonl` line.
  nlohmann::ordered_json toJson() const;
};

struct Chosen {
  std::shared_ptr<const Program> program;
  /// One for each of the plan's kernels.
  std::vector<KernelChoice> kernels;
  /// Spent on compiling these kernels; 0 if all came from the binary cache.
  double compileSeconds = 0;
  /// Set by `Tuner::tune`.
  std::optional<TuneReport> report;
};

/// Keep one for a whole run: it owns the database, the threads that compile and
/// the worker process, each started when first needed. Trouble with the
/// database is a warning, never an error.
class Tuner {
public:
  Tuner(DeviceInfo device, TunerOptions options);
  ~Tuner();

  /// `planModule`, with the graph's own knobs as a search has set them. Pins
  /// are for the kernels that the passes form by default, so any pin keeps
  /// those. Several threads may call it at once.
  Expected<Plan> plan(const GraphModule &module, const Target &target,
                      bool lineInfo, const KnobRequest &knobs = {});

  /// Never searches. Each kernel's config comes from the pins, the database,
  /// the shipped configs or the cost model, in that order. It compiles on all
  /// cores, and several threads may call it at once.
  Expected<Chosen> choose(const Plan &plan, const KnobRequest &knobs = {});

  /// Searches for each kernel that the database has no winner for, and then the
  /// graph's knobs, which may change `plan`. That is the plan of `workload`.
  /// The worker has buffers of its own, so free the device's memory first. If
  /// no candidate passes, the result is `choose`'s. `label` names the case in
  /// warnings.
  Expected<Chosen> tune(const Workload &workload, Plan &plan, StringRef label,
                        const KnobRequest &knobs = {});

  /// Records that `plan` is wrong with its winners, so that it has the default
  /// graph, and `choose` the default configs, from now on.
  Error rejectWinners(const Workload &workload, Plan &plan,
                      const KnobRequest &knobs);

  /// The binary cache, for a `bench::ProgramCache`: references and services
  /// are then compiled once for the caller, the tuner and all later runs. It
  /// must not outlive the tuner.
  bench::ByteStore byteStore();

private:
  struct Impl;
  std::unique_ptr<Impl> impl;
};

/// The limits that `knobs` puts on each of the plan's kernels.
Expected<std::vector<KnobLimits>> limitsOfKernels(const Plan &plan,
                                                  const KnobRequest &knobs);

/// `--list-knobs`: each kernel's knobs, their values, and the default.
Error listKnobs(const Plan &plan, const KnobRequest &knobs,
                llvm::raw_ostream &os);

/// What the database calls a case. Exports are shared, so it leaves the user's
/// folders out.
std::string storedLabel(const Workload &workload);

/// What kernel `index` of `plan` is called, if its case is called `label`.
std::string kernelLabel(StringRef label, const Plan &plan, size_t index);

/// `KB_DB`, else `kb/tuning.db` in the user's cache folder.
std::string defaultDatabasePath();

/// Refuses a file that never was a tuning database, and leaves it untouched.
/// `path` is as `TunerOptions::databasePath`.
Error checkDatabasePath(StringRef path);

/// `kb-run db ...`; `args` are those after `db`. It parses them itself, and
/// prints its own help.
Error runDatabaseCommand(ArrayRef<std::string> args, llvm::raw_ostream &os);

/// Call it first in `main`. If the process was started as a worker, it serves
/// the tuner and then exits; otherwise it returns at once.
void runWorkerIfAsked(int argc, char **argv);

} // namespace kb

#endif // KB_TUNE_TUNER_H
