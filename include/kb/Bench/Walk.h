// Runs a Program one launch at a time, so that a kernel can be checked or timed
// alone, on the values that it meets in its graph.

#ifndef KB_BENCH_WALK_H
#define KB_BENCH_WALK_H

#include "kb/Bench/Harness.h"

namespace kb::bench {

class DeviceInput;

/// For each kernel, the first launch that runs it.
std::vector<size_t> firstLaunches(const Program &program);

/// Whether `program` passes the same tensors between its launches as the plan
/// does. One from edited IR may not, and may number its kernels otherwise.
bool hasLaunchesOf(const Plan &plan, const Program &program);

/// It holds the graph's inputs, and other tensors while a launch needs them. It
/// must not outlive the device harness.
class Walk {
public:
  Walk(DeviceHarness &deviceHarness, ProgramRef program,
       std::vector<Fill> fills);
  ~Walk();

  /// For a problem from `describePart` of that launch's kernel. The harness
  /// must end before the walk moves on. Going back runs the graph again.
  Expected<std::unique_ptr<Harness>> harness(size_t launch,
                                             TestProblem problem);
  /// Needs a GPU. The launch runs on copies of its operands, which move
  /// `trafficBytes` each.
  Expected<Timing> time(size_t launch, int64_t trafficBytes,
                        const TimerSettings &settings);

private:
  /// Runs what comes before `launch`, and gives its distinct operands.
  Expected<std::vector<Span>> reach(size_t launch);
  Expected<std::vector<Span>> operandsOf(size_t launch);
  Expected<Instance *> instanceOf(size_t launch);
  Error step();

  DeviceHarness &deviceHarness;
  ProgramRef program;
  std::vector<Fill> fills;
  /// For each buffer.
  std::vector<std::unique_ptr<DeviceInput>> tensors;
  std::vector<size_t> lastLaunches;
  /// For each kernel.
  std::vector<std::unique_ptr<Instance>> instances;
  size_t position = 0;
};

} // namespace kb::bench

#endif // KB_BENCH_WALK_H
