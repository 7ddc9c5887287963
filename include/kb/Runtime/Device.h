// What runs Programs: a GPU through the CUDA driver, or the simulator.

#ifndef KB_RUNTIME_DEVICE_H
#define KB_RUNTIME_DEVICE_H

#include "kb/Program/Program.h"
#include "kb/Support/Target.h"

#include "llvm/ADT/STLFunctionalExtras.h"

#include <memory>

namespace kb {

/// Bytes on a device. The simulator checks accesses against them.
struct Span {
  uint64_t address = 0;
  int64_t bytes = 0;

  Span slice(int64_t offset, int64_t length) const {
    return {address + offset, length};
  }
};

/// Owns a span that is aligned to 256 bytes. It must not outlive its device.
class Allocation {
public:
  virtual ~Allocation() = default;
  virtual Span span() const = 0;
};

struct DeviceInfo {
  /// "cuda:0" or "sim".
  std::string id;
  /// "NVIDIA H100 80GB HBM3" or "simulator".
  std::string product;
  std::string uuid;
  std::string driverVersion;
  int64_t memoryBytes = 0;
  int64_t l2Bytes = 0;
  Target target;
};

/// What a loaded kernel takes of a multiprocessor; only a GPU knows it.
struct KernelResources {
  int registers = 0;
  int64_t localBytes = 0;
  int blocksPerSm = 0;
};

/// The simulator's counts for one launch, scaled up from sampled blocks.
struct KernelCounts {
  double warpInstructions = 0;
  /// Bytes that threads asked of global memory, and the 32-byte sectors that
  /// the requests of their warps touched.
  double globalBytes = 0;
  double globalSectors = 0;
  /// Passes through the banks of shared memory, and how many of them conflicts
  /// caused.
  double sharedWavefronts = 0;
  double bankConflicts = 0;
  double tensorInstructions = 0;
};

/// A loaded Program with its own workspace, error words and counters. One
/// stream uses it at a time. It must not outlive its device.
class Instance {
public:
  virtual ~Instance() = default;

  virtual const Program &program() const = 0;
  /// Enqueues the set-up launches, which must follow each change of a constant
  /// input's values. `buffers` is as for `run`.
  virtual Error prepare(ArrayRef<Span> buffers) = 0;
  /// Enqueues the launches of a run on the device's stream, after `prepare` if
  /// nobody has called that. `buffers` has a span for each bound buffer,
  /// aligned to 16 bytes and at least as large as its spec.
  virtual Error run(ArrayRef<Span> buffers) = 0;
  /// Waits for the stream. A failed `kb.check` gives an `Invalid` error with
  /// its message, once.
  virtual Error finish() = 0;
  /// One for each kernel; empty on the simulator.
  virtual std::vector<KernelResources> resources() const = 0;
  /// Runs sampled blocks, and so leaves outputs incomplete. One for each
  /// launch, set-up included; `Unsupported` on a GPU.
  virtual Expected<std::vector<KernelCounts>> count(ArrayRef<Span> buffers) = 0;
};

/// Work that was captured as one CUDA graph.
class Replay {
public:
  virtual ~Replay() = default;
  /// Enqueues it on the device's stream.
  virtual Error run() = 0;
};

/// A device with one stream, for one thread at a time. An error of kind `Fault`
/// from a GPU leaves the process unable to use it; the simulator goes on.
class Device {
public:
  using Work = llvm::function_ref<Error()>;

  virtual ~Device() = default;

  virtual const DeviceInfo &info() const = 0;
  bool isSimulator() const { return info().target.simulated; }
  virtual Expected<int64_t> freeBytes() = 0;

  /// Fails with `OutOfMemory`. The contents are undefined; 0 bytes is fine.
  virtual Expected<std::unique_ptr<Allocation>> allocate(int64_t bytes) = 0;
  /// These are ordered with the stream; the host's memory is free on return.
  virtual Error upload(Span to, const void *from) = 0;
  virtual Error download(void *to, Span from) = 0;
  virtual Error copy(Span to, Span from) = 0;
  virtual Error setBytes(Span to, uint8_t value) = 0;
  virtual Error synchronize() = 0;
  /// Flips `SimOptions::reverseThreads` for later runs. A GPU ignores it.
  virtual void reverseThreadOrder() {}

  virtual Expected<std::unique_ptr<Instance>>
  instantiate(std::shared_ptr<const Program> program) = 0;

  /// These two are `Unsupported` on the simulator, which has no clock.
  /// Captures what `enqueue` puts on the stream.
  virtual Expected<std::unique_ptr<Replay>> capture(Work enqueue) = 0;
  /// Enqueues `prepare`, an event, `work` and an event, `trials` times over,
  /// then waits once. Gives the microseconds between each pair of events.
  virtual Expected<std::vector<double>> timeUs(Work prepare, Work work,
                                               int trials) = 0;
};

struct SimOptions {
  std::string arch = "sm_90a";
  /// Decides the order of blocks and how they interleave.
  uint64_t seed = 0;
  /// Runs a block's threads from the last to the first, which changes the
  /// result of a kernel that lacks a barrier.
  bool reverseThreads = false;
  /// A thread that runs more operations than this is reported as hung.
  uint64_t stepLimit = uint64_t(1) << 33;
};

Expected<std::unique_ptr<Device>> openSimulator(const SimOptions &options = {});

/// 0 where there is no driver.
int countCudaDevices();
/// Uses the device's primary context.
Expected<std::unique_ptr<Device>> openCudaDevice(int ordinal);

} // namespace kb

#endif // KB_RUNTIME_DEVICE_H
