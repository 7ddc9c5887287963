// A device with what all problems on it share: the loaded service kernels, the
// buffer that evicts the L2, and the floors measured so far.

#ifndef KB_BENCH_DEVICEHARNESS_H
#define KB_BENCH_DEVICEHARNESS_H

#include "kb/Bench/ProgramCache.h"
#include "kb/Bench/Timer.h"
#include "kb/Workload/Fill.h"

namespace kb::bench {

/// For one thread at a time. It must not outlive the device or the cache, whose
/// target is the device's.
class DeviceHarness {
public:
  DeviceHarness(Device &device, ProgramCache &programs)
      : theDevice(device), programs(programs) {}

  Device &device() const { return theDevice; }
  ProgramCache &cache() const { return programs; }

  /// Writes any fill to the storage of a tensor.
  Error generate(const FilledTensor &tensor, Span storage);

  /// These enqueue a service over all of `data`. A result accumulates in
  /// `result`, on the device. `fill` must be random.
  Error fill(const Fill &fill, DType dtype, Span data);
  Error compare(CompareParams params, DType dtype, Span got, Span want,
                Span result);
  /// Any service that takes `CompareParams`, over the elements of `buffers[0]`.
  Error run(Service service, DType dtype, CompareParams params,
            ArrayRef<Span> buffers);
  /// `data` is a whole number of 16-byte chunks.
  Error checksum(Span data, Span result);
  /// Waits for the result.
  Expected<Summary> summarize(CompareParams params, DType dtype, Span data);

  /// Enqueues a read of 256 MiB, which leaves no dirty line for the timed work
  /// to write back.
  Error evictL2();

  /// These need a GPU. Only `measureStreamUs` measures anew each time, which
  /// makes it a control for drift.
  Expected<Floor> floor(int64_t trafficBytes, const Arithmetic &arithmetic,
                        const TimerSettings &settings = {});
  Expected<double> measureStreamUs(int64_t bytes,
                                   const TimerSettings &settings = {});
  Expected<double> arithmeticUs(const Arithmetic &arithmetic);

private:
  Expected<Instance *> load(Service service, DType dtype);
  Expected<Span> smallBuffer(size_t slot);
  template <typename Params>
  Error launch(Service service, DType dtype, const Params &params,
               ArrayRef<Span> buffers);
  Expected<double> peakFlopsPerUs(Arithmetic arithmetic);

  Device &theDevice;
  ProgramCache &programs;
  std::map<std::pair<Service, DType>, std::unique_ptr<Instance>> services;
  std::unique_ptr<Allocation> smallBuffers;
  std::unique_ptr<Allocation> evictionBuffer;
  std::map<std::pair<int64_t, TimerSettings>, double> streamTimes;
  std::map<std::pair<DType, bool>, double> peakRates;
};

} // namespace kb::bench

#endif // KB_BENCH_DEVICEHARNESS_H
