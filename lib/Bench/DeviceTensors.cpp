// Allocates, fills and reads a problem's tensors.

#include "DeviceTensors.h"

#include "llvm/ADT/STLExtras.h"

#include <cstring>
#include <set>

using namespace kb;
using namespace kb::bench;

/// The most bytes that the host holds of a tensor on its way to the device.
static constexpr int64_t kChunkBytes = int64_t(64) << 20;
static constexpr int64_t kPageBytes = 4096;
static constexpr int64_t kGuardBytes = 4096;
/// Poison after an input, so that a read past its end spoils the result.
static constexpr int64_t kMarginBytes = 256;

static int64_t roundUp(int64_t value, int64_t unit) {
  return (value + unit - 1) / unit * unit;
}

Service bench::fillService(const Fill &fill) {
  if (fill.kind == Fill::Kind::Integer)
    return Service::FillInteger;
  return fill.kind == Fill::Kind::Normal ? Service::FillNormal
                                         : Service::FillUniform;
}

DType bench::bitsOf(DType dtype) {
  switch (byteWidth(dtype)) {
  case 1:
    return DType::U8;
  case 2:
    return DType::U16;
  case 4:
    return DType::U32;
  default:
    return DType::U64;
  }
}

/// Calls `visit(position, bytes from the base)` in logical order.
template <typename Visitor>
static void forEachElement(const TensorSpec &spec, Visitor visit) {
  int64_t width = byteWidth(spec.dtype), count = spec.numElements();
  Shape index(spec.shape.size(), 0);
  for (int64_t position = 0, at = spec.offset; position < count; ++position) {
    visit(position, at * width);
    for (size_t axis = index.size(); axis-- > 0;) {
      at += spec.strides[axis];
      if (++index[axis] < spec.shape[axis])
        break;
      at -= spec.strides[axis] * spec.shape[axis];
      index[axis] = 0;
    }
  }
}

static int64_t allocatedBytes(const TensorSpec &spec) {
  return roundUp(spec.storageBytes(), 16) + kMarginBytes;
}

std::vector<Extent> bench::usedExtents(const TensorSpec &spec) {
  constexpr int64_t kMaxScatteredElements = 1 << 16;
  constexpr size_t kMaxExtents = 256;
  Extent whole{0, allocatedBytes(spec)};
  if (whole.bytes <= kChunkBytes || spec.numElements() > kMaxScatteredElements)
    return {whole};

  std::set<int64_t> pages;
  forEachElement(spec, [&](int64_t, int64_t at) {
    pages.insert(std::max<int64_t>(at - kMarginBytes, 0) / kPageBytes);
    pages.insert((at + kMarginBytes) / kPageBytes);
  });
  std::vector<Extent> extents;
  for (int64_t page : pages) {
    int64_t begin = page * kPageBytes;
    if (extents.empty() || extents.back().offset + extents.back().bytes < begin)
      extents.push_back({begin, 0});
    extents.back().bytes += std::min(kPageBytes, whole.bytes - begin);
  }
  if (extents.size() > kMaxExtents)
    return {whole};
  return extents;
}

/// Puts into `chunk`, which begins `begin` bytes from the base, the elements
/// that lie in it.
static void generateChunk(const Fill &fill, const TensorSpec &spec,
                          int64_t begin, std::string &chunk) {
  int64_t width = byteWidth(spec.dtype), count = spec.numElements();
  int64_t end = begin + static_cast<int64_t>(chunk.size());
  if (spec.isContiguous()) {
    int64_t first = std::max<int64_t>(begin / width - spec.offset, 0);
    int64_t last = std::min(end / width - spec.offset, count);
    if (first < last)
      generateFill(fill, spec, first, last - first,
                   &chunk[(spec.offset + first) * width - begin]);
    return;
  }
  forEachElement(spec, [&](int64_t position, int64_t at) {
    if (at >= begin && at < end)
      generateFill(fill, spec, position, 1, &chunk[at - begin]);
  });
}

Error bench::uploadFill(Device &device, const Fill &fill,
                        const TensorSpec &spec, Span base,
                        ArrayRef<Extent> extents) {
  std::string chunk;
  for (const Extent &extent : extents)
    for (int64_t done = 0; done < extent.bytes; done += kChunkBytes) {
      int64_t begin = extent.offset + done;
      int64_t bytes = std::min(kChunkBytes, extent.bytes - done);
      chunk.assign(bytes, static_cast<char>(kPoison));
      generateChunk(fill, spec, begin, chunk);
      KB_TRY(device.upload(base.slice(begin, bytes), chunk.data()));
    }
  return Error::success();
}

/// The part of `extent` that lies in `span`.
static Span clip(Span span, const Extent &extent) {
  return span.slice(
      extent.offset,
      std::clamp<int64_t>(span.bytes - extent.offset, 0, extent.bytes));
}

Expected<std::string>
bench::downloadElements(Device &device, const TensorSpec &spec, Span base) {
  int64_t width = byteWidth(spec.dtype);
  std::string elements(spec.numElements() * width, 0);
  for (const Extent &extent : usedExtents(spec)) {
    Span part = clip(base, extent);
    if (part.bytes == 0)
      continue;
    std::string bytes(part.bytes, 0);
    KB_TRY(device.download(bytes.data(), part));
    forEachElement(spec, [&](int64_t position, int64_t at) {
      if (at >= extent.offset && at < extent.offset + part.bytes)
        std::memcpy(&elements[position * width], &bytes[at - extent.offset],
                    width);
    });
  }
  return elements;
}

Expected<DeviceInput> DeviceInput::allocate(Device &device,
                                            const TensorSpec &spec, Fill fill,
                                            std::optional<Span> source) {
  DeviceInput input;
  input.source = source;
  input.spec = spec;
  input.fill = std::move(fill);
  input.extents = usedExtents(spec);
  KB_ASSIGN(input.memory, device.allocate(allocatedBytes(spec)));
  return input;
}

Error DeviceInput::write(DeviceHarness &deviceHarness) const {
  Device &device = deviceHarness.device();
  if (!source && !fill.isRandom())
    return uploadFill(device, fill, spec, memory->span(), extents);
  Fill stream = fill;
  for (const Extent &extent : extents) {
    Span data = clip(span(), extent);
    if (data.bytes > 0)
      KB_TRY(source ? device.copy(data, clip(*source, extent))
                    : deviceHarness.fill(stream, spec.dtype, data));
    if (data.bytes < extent.bytes)
      KB_TRY(device.setBytes(data.slice(data.bytes, extent.bytes - data.bytes),
                             kPoison));
    stream.seed = streamSeed(static_cast<int64_t>(stream.seed), 0);
  }
  return Error::success();
}

Error DeviceInput::addChecksum(DeviceHarness &deviceHarness,
                               Span result) const {
  for (const Extent &extent : extents)
    KB_TRY(deviceHarness.checksum(clip(memory->span(), extent), result));
  return Error::success();
}

Error DeviceInput::copyTo(Device &device, Span to) const {
  for (const Extent &extent : extents)
    if (Span from = clip(span(), extent); from.bytes > 0)
      KB_TRY(device.copy(clip(to, extent), from));
  return Error::success();
}

Expected<OutputArena> OutputArena::allocate(Device &device,
                                            ArrayRef<ProgramBuffer> buffers) {
  // Addresses count from the arena's start until it is allocated.
  OutputArena arena;
  int64_t end = 0;
  auto append = [&](std::vector<Span> &list, int64_t bytes) {
    list.push_back(Span().slice(end, bytes));
    end += bytes;
  };
  append(arena.guards, kGuardBytes);
  for (const ProgramBuffer &buffer : buffers) {
    append(arena.spans, buffer.spec.storageBytes());
    append(arena.guards, roundUp(end + kGuardBytes, 512) - end);
  }
  KB_ASSIGN(arena.memory, device.allocate(end));
  for (Span &span : llvm::concat<Span>(arena.spans, arena.guards))
    span.address += arena.memory->span().address;
  return arena;
}

Expected<BufferSets> BufferSets::allocate(Device &device,
                                          ArrayRef<ProgramBuffer> buffers,
                                          int atLeast, int atMost) {
  auto slotBytes = [](const ProgramBuffer &buffer) {
    return roundUp(buffer.spec.storageBytes() + 1, 512);
  };
  int64_t setBytes = 512;
  for (const ProgramBuffer &buffer : buffers)
    setBytes += slotBytes(buffer);
  // A view may span far more than it moves; a few copies of it are enough.
  constexpr int64_t kRoomyBytes = int64_t(4) << 30;
  KB_ASSIGN(int64_t freeBytes, device.freeBytes());
  int64_t room =
      std::min(freeBytes / 5 * 4, std::max(kRoomyBytes, 8 * setBytes));
  int64_t count = std::clamp<int64_t>(room / setBytes, atLeast, atMost);

  BufferSets sets;
  KB_ASSIGN(sets.memory, device.allocate(count * setBytes));
  for (int64_t set = 0; set < count; ++set) {
    std::vector<Span> &spans = sets.spans.emplace_back();
    int64_t offset = set * setBytes;
    for (const ProgramBuffer &buffer : buffers) {
      spans.push_back(
          sets.memory->span().slice(offset, buffer.spec.storageBytes()));
      offset += slotBytes(buffer);
    }
  }
  return sets;
}
