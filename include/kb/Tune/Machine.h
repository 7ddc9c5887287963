// Measuring on a machine that others use too.

#ifndef KB_TUNE_MACHINE_H
#define KB_TUNE_MACHINE_H

#include "kb/Bench/ProgramCache.h"
#include "kb/Runtime/Device.h"

namespace kb {

/// The CUDA ordinal of the least busy visible GPU; without NVML all tie. Among
/// equally idle ones it takes number `preference`, modulo their count: pass the
/// shard, so that shards that start together spread out.
int pickIdleGpu(unsigned preference = 0);

/// While it lives, no other kb process works on this GPU. Hold it for checks as
/// well as timings, since they would disturb another's timing, but not around
/// `Tuner::tune`, which takes it for each candidate. Locks nest within a
/// process. It does nothing on the simulator, and an interrupt ends the wait.
class TimingLock {
public:
  /// Processes that time nothing share the GPU with each other. The outermost
  /// lock decides.
  explicit TimingLock(const DeviceInfo &device, bool timesNothing = false);
  ~TimingLock();
  TimingLock(const TimingLock &) = delete;
  TimingLock &operator=(const TimingLock &) = delete;

private:
  std::string uuid;
};

/// A memory-bound kernel whose time should never change. Keep one for a whole
/// run, and ask it after each timing.
class ControlKernel {
public:
  /// Takes the first readings. On the simulator it never drifts.
  static Expected<std::unique_ptr<ControlKernel>>
  create(Device &device, bench::ProgramCache *programs = nullptr);
  virtual ~ControlKernel() = default;

  /// 0 if the GPU is as fast as it has been, which takes about 3 ms to see.
  /// Else the sustained slowdown, of 0.05 or more.
  virtual Expected<double> drift() = 0;
};

/// Makes the first SIGINT or SIGTERM set the flag, and the second end the
/// process. A search that sees the flag ends with its best so far.
void installInterruptHandler();
bool interrupted();
void setInterrupted(bool value);

} // namespace kb

#endif // KB_TUNE_MACHINE_H
