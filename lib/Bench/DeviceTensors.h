// Where a problem's tensors lie on the device, and how they get there and back.

#ifndef KB_LIB_BENCH_DEVICETENSORS_H
#define KB_LIB_BENCH_DEVICETENSORS_H

#include "kb/Bench/DeviceHarness.h"

namespace kb::bench {

/// NaN in every float type. It fills outputs, guard bands and gaps.
constexpr uint8_t kPoison = 0xFF;
constexpr DType kChecksumType = DType::U32;

/// The service that generates a random fill.
Service fillService(const Fill &fill);
/// The unsigned type of the same width, for comparing bit by bit.
DType bitsOf(DType dtype);

/// Bytes from a tensor's base.
struct Extent {
  int64_t offset = 0;
  int64_t bytes = 0;
};

/// What is worth filling, checking and copying of an input: all its storage and
/// a margin, or just the pages in use if a few elements lie far apart. Each is
/// a whole number of 16-byte chunks.
std::vector<Extent> usedExtents(const TensorSpec &spec);

/// Writes a fill that is not random to the `extents` of `base`, in chunks. The
/// bytes between the elements become poison.
Error uploadFill(Device &device, const Fill &fill, const TensorSpec &spec,
                 Span base, ArrayRef<Extent> extents);
/// The elements, side by side in logical order.
Expected<std::string> downloadElements(Device &device, const TensorSpec &spec,
                                       Span base);

class DeviceInput {
public:
  /// With a `source`, it holds a copy of that and not the fill.
  static Expected<DeviceInput> allocate(Device &device, const TensorSpec &spec,
                                        Fill fill,
                                        std::optional<Span> source = {});

  /// Exactly the tensor's storage.
  Span span() const { return memory->span().slice(0, spec.storageBytes()); }
  Error write(DeviceHarness &deviceHarness) const;
  Error addChecksum(DeviceHarness &deviceHarness, Span result) const;
  Error copyTo(Device &device, Span to) const;

private:
  TensorSpec spec;
  Fill fill;
  std::optional<Span> source;
  std::vector<Extent> extents;
  std::unique_ptr<Allocation> memory;
};

/// Outputs and counts in one allocation, with a guard band round each.
struct OutputArena {
  static Expected<OutputArena> allocate(Device &device,
                                        ArrayRef<ProgramBuffer> buffers);

  std::unique_ptr<Allocation> memory;
  std::vector<Span> spans;
  /// Guard `i` lies between the spans `i - 1` and `i`, and touches both.
  std::vector<Span> guards;
};

/// Several copies of the same buffers, in one allocation.
struct BufferSets {
  /// As many as leave some memory free, from `atLeast` to `atMost`.
  static Expected<BufferSets> allocate(Device &device,
                                       ArrayRef<ProgramBuffer> buffers,
                                       int atLeast, int atMost);

  std::unique_ptr<Allocation> memory;
  std::vector<std::vector<Span>> spans;
};

} // namespace kb::bench

#endif // KB_LIB_BENCH_DEVICETENSORS_H
