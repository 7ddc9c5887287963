// A graph's kernels by their time above the floor, and what makes them slow.

#ifndef KB_BENCH_SLOWEST_H
#define KB_BENCH_SLOWEST_H

#include "kb/Bench/Launches.h"

namespace kb::bench {

struct Slowest {
  struct Entry {
    size_t kernel = 0;
    std::string name, schedule, config;
    /// Of its first launch.
    std::vector<std::string> operators, sources;
    int64_t launches = 0;
    /// Of one launch.
    double us = 0, floorUs = 0;
    /// Otherwise `us` is an estimate, and the floor comes from nominal rates.
    bool isMeasured = false;
    std::vector<std::string> causes;

    double excessUs() const {
      return static_cast<double>(launches) * (us - floorUs);
    }
  };
  std::vector<Entry> entries;
  /// Of all launches.
  double us = 0, floorUs = 0;

  /// The `slowest` field of a `jsonl` line.
  nlohmann::ordered_json toJson() const;
  /// A table for people, each line indented.
  std::string format() const;
};

/// The `count` worst of `plan`'s kernels, which have these `configs`. On a GPU
/// each kernel of `program` is timed alone, on random values, unless it refuses
/// those. The simulator needs no `program`, and compiles only the worst.
Expected<Slowest> findSlowest(DeviceHarness &deviceHarness, const Plan &plan,
                              ArrayRef<Config> configs, const Program *program,
                              size_t count, const TimerSettings &settings);

} // namespace kb::bench

#endif // KB_BENCH_SLOWEST_H
