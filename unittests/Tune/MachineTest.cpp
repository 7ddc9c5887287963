#include "Drift.h"
#include "IdleGpu.h"
#include "Synthetic.h"

#include "kb/Tune/Machine.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

using namespace kb;
using namespace kb::test;
using namespace kb::tune;

/// The drift when reading `i` gives `us(i)`.
static double driftOf(DriftDetector &detector, std::function<double(int)> us) {
  int reading = 0;
  return must(detector.drift([&] { return us(reading++); }));
}

static DriftDetector calibratedAt(double us) {
  DriftDetector detector;
  llvm::cantFail(detector.calibrate([&] { return us; }));
  return detector;
}

TEST(Drift, NoiseAndClocksThatRampUpAreNoDrift) {
  DriftDetector detector = calibratedAt(100);
  EXPECT_EQ(driftOf(detector, [](int) { return 104; }), 0);
  EXPECT_EQ(driftOf(detector, [](int i) { return i < 60 ? 300 : 101; }), 0);
  EXPECT_EQ(driftOf(detector, [](int) { return 90; }), 0);
  EXPECT_EQ(driftOf(detector, [](int) { return 101; }), 0);
}

TEST(Drift, ALastingSlowdownIsDrift) {
  DriftDetector detector = calibratedAt(100);
  EXPECT_NEAR(driftOf(detector, [](int i) { return 110 + i; }), 0.1, 1e-9);
}

TEST(Drift, ASlowStartDoesNotHideALaterSlowdown) {
  DriftDetector detector = calibratedAt(200);
  for (int i = 0; i < 3; ++i)
    EXPECT_EQ(driftOf(detector, [](int) { return 100; }), 0);
  EXPECT_NEAR(driftOf(detector, [](int) { return 150; }), 0.5, 1e-9);
}

TEST(IdleGpu, PrefersIdleThenEmptyAndSpreadsShards) {
  constexpr uint64_t kGiB = uint64_t(1) << 30;
  std::vector<std::optional<GpuLoad>> loads = {
      GpuLoad{90, 0}, GpuLoad{0, 40 * kGiB}, GpuLoad{1, kGiB / 2}, std::nullopt,
      GpuLoad{0, 0}};
  EXPECT_EQ(leastLoaded(loads, 0), 2);
  EXPECT_EQ(leastLoaded(loads, 1), 4);
  EXPECT_EQ(leastLoaded(loads, 2), 2);
  EXPECT_EQ(leastLoaded({std::nullopt, std::nullopt}, 1), 1);
}

TEST(TimingLock, NestsAndExcludesOthersUntilTheOutermostEnds) {
  DeviceInfo device = fakeGpu();
  device.uuid = "test-" + std::to_string(getpid());
  std::string stem = "/tmp/kb-" + device.uuid;
  auto isFree = [&](int kind = LOCK_EX) {
    int fd = open((stem + ".lock").c_str(), O_RDONLY);
    bool free = flock(fd, kind | LOCK_NB) == 0;
    close(fd);
    return free;
  };
  {
    TimingLock outer(device);
    {
      TimingLock inner(device);
    }
    EXPECT_FALSE(isFree(LOCK_SH));
  }
  EXPECT_TRUE(isFree());
  {
    TimingLock checking(device, /*timesNothing=*/true);
    EXPECT_FALSE(isFree());
    EXPECT_TRUE(isFree(LOCK_SH));
  }
  unlink((stem + ".lock").c_str());
  unlink((stem + ".gate").c_str());
}

TEST(TimingLock, EveryUserMayOpenItsFilesWhateverTheUmask) {
  DeviceInfo device = fakeGpu();
  device.uuid = "umask-" + std::to_string(getpid());
  mode_t before = umask(077);
  TimingLock lock(device);
  umask(before);
  for (const char *suffix : {".lock", ".gate"}) {
    std::string path = "/tmp/kb-" + device.uuid + suffix;
    struct stat status = {};
    ASSERT_EQ(stat(path.c_str(), &status), 0);
    EXPECT_EQ(status.st_mode & 0777, 0444U);
    unlink(path.c_str());
  }
}
