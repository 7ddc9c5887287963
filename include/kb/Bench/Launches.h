// A graph launch by launch: whether each kernel is right, and where the time
// goes.

#ifndef KB_BENCH_LAUNCHES_H
#define KB_BENCH_LAUNCHES_H

#include "kb/Bench/Harness.h"

#include <nlohmann/json_fwd.hpp>

namespace kb::bench {

/// One kernel of a graph as a problem of its own.
struct Part {
  /// As `planAlone`. It compiles what the kernel needs round it.
  static Expected<Part> of(const KernelPlan &kernel, const Target &target);

  Program link(const Kernel &kernel) const;

  Plan plan;
  TestProblem problem;
};

/// Checks each distinct kernel of a graph against its own primitives, on the
/// values that its first launch meets. Errors cannot add up that way, however
/// deep the graph.
class LaunchCheck {
public:
  /// Compiles the parts and their references, on `threads` threads or on all
  /// cores. `confirm` does it where nobody has.
  Error prepare(const Plan &plan, ProgramCache &cache, int threads = 0);

  /// Whether `confirm` will run launches for every result of this graph.
  static bool isAlwaysNeeded(const Plan &plan, const TestProblem &problem) {
    return problem.numerics.isDeep() && problem.reference &&
           plan.skeleton.launches.size() > 1;
  }

  /// The last word on a Program whose results got the verdict `whole`. Launches
  /// are checked if the graph is deep, or if rounding noise had to excuse those
  /// results. A wrong one is named, and if all are right, an inconclusive
  /// verdict passes. Edited IR with other launches than the plan's keeps
  /// `whole`, unless the graph is deep and of bf16.
  Expected<Verdict> confirm(DeviceHarness &deviceHarness, const Plan &plan,
                            const TestProblem &problem,
                            const ProgramRef &program, Verdict whole);

private:
  /// By the kernel's number, for those that can stand alone.
  std::optional<std::map<size_t, Part>> parts;
};

struct Profile {
  struct Entry {
    size_t launch = 0;
    size_t kernel = 0;
    std::string schedule;
    std::string config;
    /// As `Plan::operators`.
    std::vector<std::string> operators;
    int64_t bytes = 0;
    double flops = 0;
    /// On a GPU: the launch alone, and its share of all such times.
    double latencyUs = 0;
    double floorUs = 0;
    double share = 0;
    /// On the simulator.
    std::optional<KernelCounts> counts;
    /// The kernel's, as a profiler shows it.
    std::string name;
    /// As `Plan::sources`.
    std::vector<std::string> sources;
  };
  /// One for each launch of a run.
  std::vector<Entry> entries;

  /// The `profile` field of a `jsonl` line.
  nlohmann::ordered_json toJson() const;
  /// A table for people, each line indented.
  std::string format() const;
};

/// `program` is that of `plan`. Equal kernels are timed once.
Expected<Profile> profile(DeviceHarness &deviceHarness, const Plan &plan,
                          const Program &program, ArrayRef<Fill> fills,
                          const TimerSettings &settings = {});

} // namespace kb::bench

#endif // KB_BENCH_LAUNCHES_H
