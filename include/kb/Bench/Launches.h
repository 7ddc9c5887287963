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
  /// All kernels of `plan` but the last.
  std::vector<Kernel> helpers;
};

/// The parts of those kernels that can stand alone, with their references, by
/// the kernel's number. It compiles on `threads` threads, or on all cores.
Expected<std::map<size_t, Part>> partsOf(const Plan &plan, ProgramCache &cache,
                                         int threads = 0);

/// Checks the first launch of each of `parts` on the values that `program`
/// gives it. Errors cannot add up this way, so the tolerances are as tight as
/// an operator's, however deep the graph. The message names the launch. Edited
/// IR with other launches than the plan's is not checked.
Expected<Verdict> checkLaunches(Station &station, const Plan &plan,
                                const std::map<size_t, Part> &parts,
                                const ProgramRef &program,
                                ArrayRef<Fill> fills);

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
  };
  /// One for each launch of a run.
  std::vector<Entry> entries;

  /// The `profile` field of a `jsonl` line.
  nlohmann::ordered_json toJson() const;
  /// A table for people, each line indented.
  std::string format() const;
};

/// `program` is that of `plan`. Equal kernels are timed once.
Expected<Profile> profile(Station &station, const Plan &plan,
                          const Program &program, ArrayRef<Fill> fills,
                          const Ruler &ruler = {});

} // namespace kb::bench

#endif // KB_BENCH_LAUNCHES_H
