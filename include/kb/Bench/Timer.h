// How time is measured. Every figure of kb's, its floor's and its peers' comes
// from here.

#ifndef KB_BENCH_TIMER_H
#define KB_BENCH_TIMER_H

#include "kb/Runtime/Device.h"

#include <functional>

namespace kb::bench {

class DeviceHarness;

enum class Protocol : uint8_t {
  /// One CUDA graph runs the Program over rotating copies of its buffers, after
  /// the L2 is evicted. The median of the replays counts.
  Replay,
  /// Events around each call, after the L2 is evicted. The mean counts.
  KernelBench,
};

struct TimerSettings {
  Protocol protocol = Protocol::Replay;
  /// A replay runs over enough copies to move `replayBytes`, within the limits,
  /// or fewer where memory is short.
  int64_t replayBytes = int64_t(512) << 20;
  int minCopies = 8;
  int maxCopies = 100;
  int warmups = 2;
  int samples = 15;

  /// Several times cheaper. The fixed cost of a replay is spread over fewer
  /// runs, so compare its times only with each other.
  static TimerSettings racing() {
    return {Protocol::Replay, int64_t(128) << 20, 2, 24, 1, 3};
  }
  static TimerSettings kernelBench() {
    return {Protocol::KernelBench, 0, 1, 1, 3, 100};
  }

  int copiesFor(int64_t trafficBytes) const;
  auto operator<=>(const TimerSettings &) const = default;
};

struct Timing {
  Protocol protocol = Protocol::Replay;
  /// The time of one run, once for each replay or trial.
  std::vector<double> samplesUs;
  int warmups = 0;
  int runsPerSample = 1;

  /// The protocol's statistic of at least one sample.
  double latencyUs() const;
};

/// Times the same work again and again, each time after the L2 is evicted.
class Timer {
public:
  /// `work` enqueues one run on the device's stream.
  Timer(DeviceHarness &deviceHarness, const TimerSettings &settings,
        std::function<Error()> work)
      : deviceHarness(&deviceHarness), work(std::move(work)),
        result{.protocol = settings.protocol, .warmups = settings.warmups} {}
  /// For an Instance, which the replay protocol captures. `copies` has the
  /// bound buffers of each run of one sample. It must not outlive either.
  static Expected<Timer> create(DeviceHarness &deviceHarness,
                                Instance &instance,
                                ArrayRef<std::vector<Span>> copies,
                                const TimerSettings &settings);

  /// Adds `count` samples. The first call warms up before them.
  Error sample(int count);
  const Timing &timing() const { return result; }

private:
  DeviceHarness *deviceHarness;
  std::function<Error()> work;
  /// Null for work that is not kb's.
  Instance *instance = nullptr;
  Timing result;
};

/// What no implementation can beat.
struct Floor {
  /// A streaming kernel over the bytes that must move.
  double streamUs = 0;
  /// The flops at the device's measured peak.
  double arithmeticUs = 0;

  double us() const { return std::max(streamUs, arithmeticUs); }
  /// Whether `latencyUs` is so far below that the measurement must be wrong.
  bool contradicts(double latencyUs) const;
};

} // namespace kb::bench

#endif // KB_BENCH_TIMER_H
