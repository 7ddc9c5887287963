#include "Measure.h"

#include <algorithm>
#include <cmath>

using namespace kb;
using namespace kb::tune;

static constexpr double kRaceLimitUs = 20e3;
static constexpr double kFinalsLimitUs = 150e3;
/// What starting a grid adds to a score.
static constexpr double kLaunch = 1000;

bench::TimerSettings tune::tuningSettings() {
  bench::TimerSettings settings;
  // Only large buffers get so few, and then a run hides the replay's start.
  settings.minCopies = 2;
  settings.warmups = 1;
  return settings;
}

int tune::samplesDeserved(int taken, double us, double sampleUs,
                          double bestUs) {
  double ratio = bestUs > 0 ? us / bestUs : 1;
  // One sample can be far off, if the host stalled while it was enqueued.
  int wanted = ratio > 2 ? 1 : ratio > 1.1 ? 3 : ratio > 1.03 ? 5 : 11;
  int affordable = static_cast<int>(
      std::clamp(kRaceLimitUs / sampleUs, ratio > 1.1 ? 1.0 : 3.0, 99.0));
  return std::max(taken, std::min(wanted, affordable));
}

static double sampleUsOf(const bench::Timing &timing) {
  return timing.latencyUs() * timing.runsPerSample;
}

Expected<double> tune::race(bench::Harness &harness, Instance &instance,
                            double bestUs) {
  KB_ASSIGN(bench::Timer timer,
            harness.createTimer(instance, tuningSettings()));
  for (int taken = 0, wanted = 1; taken < wanted;) {
    KB_TRY(timer.sample(wanted - taken));
    taken = wanted;
    wanted = samplesDeserved(taken, timer.timing().latencyUs(),
                             sampleUsOf(timer.timing()), bestUs);
  }
  return timer.timing().latencyUs();
}

Expected<std::vector<double>> tune::timeFinals(bench::Harness &harness,
                                               ArrayRef<Instance *> instances) {
  constexpr int kMinRounds = 3;
  constexpr int kMaxRounds = 25;
  std::vector<bench::Timer> timers;
  for (Instance *instance : instances) {
    KB_ASSIGN(auto timer, harness.createTimer(*instance, tuningSettings()));
    timers.push_back(std::move(timer));
  }
  double spentUs = 0;
  for (int round = 0;
       round < kMinRounds || (round < kMaxRounds && spentUs < kFinalsLimitUs);
       ++round)
    for (bench::Timer &timer : timers) {
      KB_TRY(timer.sample(1));
      spentUs += sampleUsOf(timer.timing());
    }
  std::vector<double> times;
  times.reserve(timers.size());
  for (const bench::Timer &timer : timers)
    times.push_back(timer.timing().latencyUs());
  return times;
}

/// In the manner of clock cycles: the busier of memory and the multiprocessors,
/// plus the instructions that each wave's warps must issue one after another.
double tune::launchScore(const Kernel &kernel, const KernelCounts &counts,
                         const Target &target) {
  constexpr double kWaveLatency = 300;
  constexpr double kIssueLatency = 4;
  constexpr int kAssumedRegisters = 48;
  if (kernel.blocks == 0)
    return 0;
  double blocks = static_cast<double>(kernel.blocks);
  double sms = std::min<double>(blocks, target.numSms);
  int resident =
      std::max(1, target.blocksPerSm(kernel.threads, kernel.sharedBytes,
                                     kAssumedRegisters));
  double waves = std::ceil(blocks / (sms * resident));
  double warps = blocks * std::ceil(kernel.threads / 32.0);

  double bytesPerClock =
      std::min(target.bytesPerUs / target.clocksPerUs, 64 * sms);
  double memory = counts.globalSectors * 32 / bytesPerClock;
  double issue = (counts.warpInstructions / 4 + counts.sharedWavefronts +
                  counts.tensorInstructions) /
                 sms;
  double chain = kWaveLatency + kIssueLatency * counts.warpInstructions / warps;
  return kLaunch + std::max(memory, issue) + waves * chain;
}

double tune::simulatorScore(const Program &program,
                            ArrayRef<KernelCounts> counts,
                            const Target &target) {
  double score = 1;
  for (auto [launch, count] : llvm::zip(program.launches, counts))
    if (!launch.setUp)
      score += launchScore(program.kernels[launch.kernel], count, target);
  return score;
}

double tune::nominalFloor(const KernelPlan &kernel, const Target &target) {
  constexpr double kLaunchUs = 1.5;
  double memoryUs = static_cast<double>(kernel.bytes) / target.bytesPerUs;
  if (target.simulated)
    return kLaunch + memoryUs * target.clocksPerUs;
  double arithmeticUs = kernel.arithmetic.flops /
                        kernel.arithmetic.flopsPerClock(target) /
                        (target.numSms * target.clocksPerUs);
  return kLaunchUs + std::max(memoryUs, arithmeticUs);
}
