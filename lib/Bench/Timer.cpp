// The two timing protocols.

#include "kb/Bench/Timer.h"

#include "kb/Bench/DeviceHarness.h"

#include "llvm/ADT/STLExtras.h"

using namespace kb;
using namespace kb::bench;

int TimerSettings::copiesFor(int64_t trafficBytes) const {
  return static_cast<int>(std::clamp<int64_t>(
      replayBytes / std::max<int64_t>(trafficBytes, 1), minCopies, maxCopies));
}

double Timing::latencyUs() const {
  size_t count = samplesUs.size();
  if (protocol == Protocol::KernelBench)
    return llvm::sum_of(samplesUs) / static_cast<double>(count);
  std::vector<double> sorted = samplesUs;
  llvm::sort(sorted);
  return (sorted[(count - 1) / 2] + sorted[count / 2]) / 2;
}

bool Floor::contradicts(double latencyUs) const {
  // Reading alone is a little faster than copying, and a tiny kernel may start
  // a little sooner than the streaming one.
  return latencyUs + 0.5 < 0.8 * us();
}

Expected<Timer> Timer::create(DeviceHarness &deviceHarness, Instance &instance,
                              ArrayRef<std::vector<Span>> copies,
                              const TimerSettings &settings) {
  if (deviceHarness.device().isSimulator())
    return unsupported("the simulator has no clock");
  const std::vector<Span> &first = copies.front();
  Timer timer(deviceHarness, settings,
              [&instance, first] { return instance.run(first); });
  timer.instance = &instance;

  // Whatever is loaded on first use must be there before a capture or a timing.
  KB_TRY(deviceHarness.evictL2());
  // A check may have left it set up for other constants, such as integers.
  KB_TRY(instance.prepare(first));
  KB_TRY(instance.run(first));
  KB_TRY(instance.finish());
  if (settings.protocol == Protocol::KernelBench)
    return timer;

  auto runAll = [&]() -> Error {
    for (const std::vector<Span> &buffers : copies)
      KB_TRY(instance.run(buffers));
    return Error::success();
  };
  KB_ASSIGN(std::shared_ptr<Replay> replay,
            deviceHarness.device().capture(runAll));
  timer.work = [replay] { return replay->run(); };
  timer.result.runsPerSample = static_cast<int>(copies.size());
  return timer;
}

Error Timer::sample(int count) {
  int warmups = result.samplesUs.empty() ? result.warmups : 0;
  auto evict = [&] { return deviceHarness->evictL2(); };
  KB_ASSIGN(std::vector<double> times,
            deviceHarness->device().timeUs(evict, work, warmups + count));
  if (instance)
    KB_TRY(instance->finish());
  for (double us : llvm::drop_begin(times, warmups))
    result.samplesUs.push_back(us / result.runsPerSample);
  return Error::success();
}
