// The timer on a device that has the simulator's memory and a scripted clock.

#include "Fixture.h"

#include "kb/Bench/Launches.h"

#include <set>

using namespace kb;
using namespace kb::bench;
using namespace kb::bench::fixture;

namespace {

struct Log {
  /// 'E' for an eviction, 'k' for another run, 'G' for a replay, and brackets
  /// round what is timed.
  std::string events;
  bool capturing = false;
  std::vector<std::vector<Span>> captured;
};

class LoggedInstance final : public Instance {
public:
  LoggedInstance(std::unique_ptr<Instance> real, Log &log)
      : real(std::move(real)), log(log) {}

  const Program &program() const override { return real->program(); }
  Error prepare(ArrayRef<Span> buffers) override {
    return real->prepare(buffers);
  }
  Error run(ArrayRef<Span> buffers) override {
    if (log.capturing) {
      log.captured.push_back(buffers);
      return Error::success();
    }
    bool evicts = buffers.size() == 3 && buffers[1].bytes == 256 << 20;
    log.events += evicts ? 'E' : 'k';
    return evicts ? Error::success() : real->run(buffers);
  }
  Error finish() override { return real->finish(); }
  std::vector<KernelResources> resources() const override { return {}; }
  Expected<std::vector<KernelCounts>> count(ArrayRef<Span> buffers) override {
    return real->count(buffers);
  }

private:
  std::unique_ptr<Instance> real;
  Log &log;
};

struct LoggedReplay final : Replay {
  explicit LoggedReplay(Log &log) : log(log) {}
  Error run() override {
    log.events += 'G';
    return Error::success();
  }
  Log &log;
};

/// Its n-th timing takes 100 n^2 microseconds.
class ScriptedGpu final : public Device {
public:
  ScriptedGpu() { description.target.simulated = false; }

  const DeviceInfo &info() const override { return description; }
  Expected<int64_t> freeBytes() override { return free; }
  Expected<std::unique_ptr<Allocation>> allocate(int64_t bytes) override {
    return real->allocate(bytes);
  }
  Error upload(Span to, const void *from) override {
    return real->upload(to, from);
  }
  Error download(void *to, Span from) override {
    return real->download(to, from);
  }
  Error copy(Span to, Span from) override { return real->copy(to, from); }
  Error setBytes(Span to, uint8_t value) override {
    return to.bytes == 256 << 20 ? Error::success() : real->setBytes(to, value);
  }
  Error synchronize() override { return Error::success(); }
  Expected<std::unique_ptr<Instance>> instantiate(ProgramRef program) override {
    return std::make_unique<LoggedInstance>(must(real->instantiate(program)),
                                            log);
  }
  Expected<std::unique_ptr<Replay>> capture(Work enqueue) override {
    log.capturing = true;
    log.captured.clear();
    must(enqueue());
    log.capturing = false;
    return std::make_unique<LoggedReplay>(log);
  }
  Expected<std::vector<double>> timeUs(Work prepare, Work work,
                                       int trials) override {
    std::vector<double> times;
    for (int trial = 0; trial < trials; ++trial) {
      must(prepare());
      log.events += '[';
      must(work());
      log.events += ']';
      ++timings;
      times.push_back(100.0 * timings * timings);
    }
    return times;
  }

  std::unique_ptr<Device> real = must(openSimulator());
  DeviceInfo description = real->info();
  int64_t free = int64_t(1) << 30;
  int timings = 0;
  Log log;
};

class Timed : public testing::Test {
protected:
  ScriptedGpu gpu;
  DeviceHarness deviceHarness{gpu, sharedPrograms()};
  Compiled compiled = compileCase(compressCase());
  std::unique_ptr<Harness> harness =
      must(Harness::create(deviceHarness, compiled.problem));
  std::unique_ptr<Instance> instance = must(gpu.instantiate(compiled.program));

  std::string bytesOf(Span span) {
    std::string bytes(span.bytes, 0);
    must(gpu.download(bytes.data(), span));
    return bytes;
  }
  void expectLogEndsWith(StringRef step, int times) {
    std::string tail;
    for (int i = 0; i < times; ++i)
      tail += step;
    EXPECT_TRUE(StringRef(gpu.log.events).ends_with("k" + tail))
        << gpu.log.events;
  }
};

} // namespace

TEST(Timer, CopiesFillHalfAGibibyteWithinLimits) {
  EXPECT_EQ(TimerSettings().copiesFor(0), 100);
  EXPECT_EQ(TimerSettings().copiesFor(32 << 20), 16);
  EXPECT_EQ(TimerSettings().copiesFor(1 << 30), 8);
}

TEST(Timer, OnlyATimeWellUnderTheFloorContradictsIt) {
  EXPECT_FALSE((Floor{1.8, 0}.contradicts(1.4)));
  EXPECT_FALSE((Floor{100, 0}.contradicts(95)));
  EXPECT_TRUE((Floor{10, 100}.contradicts(50)));
}

TEST_F(Timed, TheMedianOfColdReplaysCounts) {
  Timing timing = must(harness->time(*instance));
  expectLogEndsWith("E[G]", 2 + 15);
  EXPECT_EQ(timing.runsPerSample, 100);
  // The replays 3 to 17 count, and the middle one is the tenth.
  EXPECT_DOUBLE_EQ(timing.latencyUs(), 100);
}

TEST_F(Timed, EachRunOfAReplayHasItsOwnBuffersWithTheSameInputs) {
  must(harness->time(*instance, TimerSettings::racing()));
  must(harness->time(*instance));
  std::set<uint64_t> addresses;
  for (const std::vector<Span> &buffers : gpu.log.captured) {
    for (Span span : buffers)
      addresses.insert(span.address);
    for (size_t input : {0, 1})
      EXPECT_EQ(bytesOf(buffers[input]),
                bytesOf(gpu.log.captured.front()[input]));
  }
  EXPECT_EQ(addresses.size(), 100U * 4);
}

TEST_F(Timed, FewerCopiesAreUsedWhereMemoryIsShort) {
  gpu.free = 0;
  EXPECT_EQ(must(harness->time(*instance)).runsPerSample, 1);
}

TEST_F(Timed, KernelBenchTakesTheMeanOfColdCalls) {
  Timing timing = must(harness->time(*instance, TimerSettings::kernelBench()));
  expectLogEndsWith("E[k]", 3 + 100);
  // The squares of 4 to 103 add up to 369550.
  EXPECT_DOUBLE_EQ(timing.latencyUs(), 369550);
}

TEST_F(Timed, AFloorIsMeasuredOnce) {
  EXPECT_DOUBLE_EQ(must(deviceHarness.floor(4096, {})).us(), 100);
  EXPECT_DOUBLE_EQ(must(deviceHarness.floor(4096, {})).us(), 100);
  EXPECT_EQ(gpu.timings, 17);
}

TEST(Profile, EqualKernelsAreTimedOnceAndSharesAddUp) {
  Net net(DType::F32, {{8, 8}, {8, 8}});
  net("Softmax", {net("MatMul", {net("MatMul", {0, 1}), 1})});
  Plan plan = net.plan();
  Compiled compiled = compilePlan(plan, net.fills(), {});
  // The peak's kernel is too long to simulate.
  plan.kernels[0].arithmetic.flops = 0;
  ScriptedGpu gpu;
  DeviceHarness deviceHarness(gpu, sharedPrograms());
  TimerSettings settings = {Protocol::Replay, 0, 2, 2, 0, 1};
  std::vector<Profile::Entry> entries =
      must(profile(deviceHarness, plan, *compiled.program,
                   compiled.problem.fills, settings))
          .entries;
  ASSERT_EQ(entries.size(), 3U);
  // The product, its floor, the softmax and its floor: each over two copies.
  EXPECT_EQ(entries[0].latencyUs, 50);
  EXPECT_EQ(entries[1].latencyUs, 50);
  EXPECT_EQ(entries[1].floorUs, 200);
  EXPECT_EQ(entries[2].latencyUs, 450);
  EXPECT_EQ(entries[2].floorUs, 800);
  EXPECT_DOUBLE_EQ(entries[2].share, 450.0 / 550);
}
