// Asynchronous copies. One into shared memory poisons its destination at once
// and lands at its wait; one out of it reads its source at its wait. So a
// kernel that waits too little, or reuses memory too soon, gets a wrong result.

#include "Counters.h"
#include "Faults.h"
#include "Models.h"

#include "kb/Support/FloatFormat.h"
#include "kb/Support/Target.h"

#include "llvm/Support/Endian.h"

#include <cstring>

using namespace kb;
using namespace kb::sim;

/// As TMA rounds an f32. It has one NaN.
static uint32_t roundToTf32(uint32_t bits) {
  auto value = std::bit_cast<float>(bits);
  return value != value ? 0x7fffe000 : kTF32.encode(value) << 13;
}

/// How many of the requested bytes lie in the buffer. The rest stay poison.
static size_t checkSource(const Thread &thread, const Request &request) {
  Span span = checkGlobal(thread, request, GlobalUse::ReadChunks).span;
  uint64_t end = span.address + span.bytes;
  return std::min(request.bytes, end - std::min(request.address, end));
}

void sim::copyAsync(Thread &thread, bool reads) {
  static const std::array<uint8_t, 16> zeros = {};
  uint64_t shared = thread.words[0], global = thread.words[1],
           bytes = thread.words[2];
  if (bytes != 4 && bytes != 8 && bytes != 16)
    fault(thread, "cp.async of {0} bytes: needs 4, 8 or 16", bytes);
  uint8_t *to =
      checkOwnShared(thread, {"cp.async", shared, bytes, bytes}).data();
  size_t present =
      reads ? checkSource(thread, {"cp.async", global, bytes, bytes}) : bytes;
  std::memset(to, kPoison, bytes);
  thread.asyncCopies.add(
      {to, reads ? hostPointer(global) : zeros.data(), present});
  if (Counter *counter = thread.block->counter) {
    counter->addAccess(thread, /*shared=*/true, shared, bytes);
    if (reads)
      counter->addAccess(thread, /*shared=*/false, global, bytes);
  }
}

void sim::completeCopies(Thread &thread, CommitQueue<PendingCopy> &queue) {
  queue.wait(thread.words[0], [](const PendingCopy &copy) {
    std::memcpy(copy.to, copy.from, copy.bytes);
  });
}

static Request bulkRequest(const Thread &thread, uint64_t address) {
  uint64_t bytes = thread.words[2];
  if (bytes % 16 != 0)
    fault(thread, "misaligned: a bulk copy of {0} bytes needs a multiple of 16",
          bytes);
  return {"a bulk copy", address, bytes, 16};
}

static void countBulk(const Thread &thread, const Request &global) {
  if (Counter *counter = thread.block->counter) {
    counter->addGlobalRun(global.address, global.bytes);
    counter->addSharedRun(global.bytes);
  }
}

void sim::bulkLoad(Thread &thread) {
  SharedPlace to = checkShared(thread, bulkRequest(thread, thread.words[0]));
  Request from = bulkRequest(thread, thread.words[1]);
  size_t present = checkSource(thread, from);
  uint8_t *data = startTransfer(thread, to, from.bytes, thread.words[3]);
  std::memcpy(data, hostPointer(from.address), present);
  std::memset(data + present, kPoison, from.bytes - present);
  countBulk(thread, from);
}

void sim::bulkStore(Thread &thread) {
  Request to = bulkRequest(thread, thread.words[0]);
  checkGlobal(thread, to, GlobalUse::Write);
  SharedPlace from =
      checkOwnShared(thread, bulkRequest(thread, thread.words[1]));
  thread.bulkStores.add({hostPointer(to.address), from.data(), to.bytes});
  countBulk(thread, to);
}

void sim::storeAsync(Thread &thread) {
  std::array<uint32_t, 4> values;
  std::copy_n(thread.words + 2, 4, values.begin());
  SharedPlace to = checkShared(thread, {"st.async", thread.words[0], 16, 16});
  std::memcpy(startTransfer(thread, to, 16, thread.words[1]), &values, 16);
  if (Counter *counter = thread.block->counter)
    counter->addAccess(thread, /*shared=*/true, thread.words[0], 16);
}

namespace {
/// One tensor copy's part of a tensor. Shared memory gets its rows, which run
/// along axis 0, one after another and swizzled.
struct Box {
  const Thread &thread;
  const Binding &binding;
  const uint64_t *coordinates;
  const TensorMapSpec &map = *binding.map;
  int64_t width = byteWidth(map.dtype);
  int64_t rowBytes = map.box[0] * width;
  int64_t bytes = product(map.box) * width;

  int64_t origin(size_t axis) const {
    return static_cast<int32_t>(coordinates[axis]);
  }
  /// Along an axis of an image, in im2col mode.
  int64_t numWindows(size_t axis) const {
    return llvm::divideCeilSigned(map.sizes[axis] + map.upper[axis - 1] -
                                      map.lower[axis - 1],
                                  map.steps[axis - 1]);
  }
  void check() const;
  /// Where a row lies along `axis`. It leaves in `row` what the next axis
  /// takes.
  int64_t indexAlong(size_t axis, int64_t &row) const;
  /// The part of a row that is inside the tensor, and its first byte in the
  /// row.
  std::pair<Request, int64_t> locate(int64_t row, GlobalUse use) const;
  void readRow(int64_t row, uint8_t *to, Counter *counter) const;
  void read(SharedPlace place, uint8_t *image, Counter *counter) const;
};
} // namespace

void Box::check() const {
  if (map.swizzleBytes != 0 && rowBytes != map.swizzleBytes)
    fault(thread, "the simulator has no model of a box that is narrower than "
                  "its swizzle");
  if (origin(0) * width % 16 != 0)
    fault(thread,
          "misaligned: a tensor copy starts {0} bytes into a row, and needs a "
          "multiple of 16",
          origin(0) * width);
  for (auto [i, lower, step] : llvm::enumerate(map.lower, map.steps)) {
    int64_t start = origin(i + 1) - lower, tap = origin(map.sizes.size() + i);
    if (start < 0 || start % step != 0 || start / step >= numWindows(i + 1) ||
        tap >= windowReachOf(map.sizes.size()))
      fault(thread,
            "an im2col copy starts at {0} with the offset {1}, which is no "
            "tap of a window",
            origin(i + 1), tap);
  }
}

int64_t Box::indexAlong(size_t axis, int64_t &row) const {
  if (!map.isIm2col())
    return origin(axis) +
           std::exchange(row, row / map.box[axis]) % map.box[axis];
  if (axis + 1 == map.sizes.size())
    return origin(axis) + row;
  int64_t lower = map.lower[axis - 1], step = map.steps[axis - 1];
  int64_t window = (origin(axis) - lower) / step + row;
  row = window / numWindows(axis);
  return lower + window % numWindows(axis) * step +
         origin(map.sizes.size() + axis - 1);
}

std::pair<Request, int64_t> Box::locate(int64_t row, GlobalUse use) const {
  uint64_t address = binding.span.address + map.offsetBytes;
  for (size_t axis = 1; axis < map.sizes.size(); ++axis) {
    int64_t index = indexAlong(axis, row);
    if (index < 0 || index >= map.sizes[axis])
      return {};
    address += static_cast<uint64_t>(index) * map.strideBytes[axis - 1];
  }
  int64_t first = std::max<int64_t>(origin(0), 0);
  int64_t end = std::min(origin(0) + map.box[0], map.sizes[0]);
  if (first >= end)
    return {};
  Request request = {"a tensor copy", address + first * width,
                     static_cast<uint64_t>((end - first) * width), 16};
  checkBinding(thread, binding, request, use);
  return {request, (first - origin(0)) * width};
}

void Box::readRow(int64_t row, uint8_t *to, Counter *counter) const {
  std::memset(to, 0, rowBytes);
  auto [request, first] = locate(row, GlobalUse::Read);
  if (request.bytes == 0)
    return;
  std::memcpy(to + first, hostPointer(request.address), request.bytes);
  for (int64_t at = 0; map.roundsToTf32 && at < rowBytes; at += width)
    llvm::support::endian::write32le(
        to + at, roundToTf32(llvm::support::endian::read32le(to + at)));
  if (counter)
    counter->addGlobalRun(request.address, request.bytes);
}

void Box::read(SharedPlace place, uint8_t *image, Counter *counter) const {
  std::array<uint8_t, 256 * sizeof(double)> line;
  uint64_t span = std::max(map.swizzleBytes, 16);
  for (int64_t row = 0; row * rowBytes < bytes; ++row) {
    readRow(row, line.data(), counter);
    uint64_t offset = place.offset + row * rowBytes;
    for (int64_t at = 0; at < rowBytes; at += 16)
      std::memcpy(image + (swizzle(offset + at, span) - place.offset),
                  &line[at], 16);
  }
  if (counter)
    counter->addSharedRun(bytes);
}

static const Binding &findMap(const Thread &thread, uint64_t word) {
  for (const Binding &binding : workerOf(thread).grid.bindings)
    if (binding.map && word == reinterpret_cast<uint64_t>(&binding))
      return binding;
  fault(thread, "a tensor copy is given something that is not a tensor map");
}

void sim::tensorLoad(Thread &thread) {
  uint64_t shared = thread.words[0], mbarrier = thread.words[2],
           ranks = thread.words[3];
  Box box = {thread, findMap(thread, thread.words[1]), thread.words + 4};
  box.check();

  // A multicast reads global memory once, so only its first block counts.
  Counter *counter = thread.block->counter;
  auto send = [&](uint64_t to, uint64_t signal) {
    SharedPlace place = checkShared(
        thread, {"a tensor copy", to, static_cast<uint64_t>(box.bytes), 128});
    box.read(place, startTransfer(thread, place, box.bytes, signal),
             std::exchange(counter, nullptr));
  };
  if (ranks == 0)
    send(shared, mbarrier);
  for (; ranks != 0; ranks &= ranks - 1) {
    unsigned rank = std::countr_zero(ranks);
    send(mapShared(thread, shared, rank), mapShared(thread, mbarrier, rank));
  }
}

void sim::tensorStore(Thread &thread) {
  Box box = {thread, findMap(thread, thread.words[1]), thread.words + 2};
  box.check();
  if (box.origin(0) < 0)
    fault(thread, "a tensor store must not start before its tensor");
  SharedPlace from =
      checkOwnShared(thread, {"a tensor copy", thread.words[0],
                              static_cast<uint64_t>(box.bytes), 128});
  uint64_t span = std::max(box.map.swizzleBytes, 16);
  for (int64_t row = 0; row * box.rowBytes < box.bytes; ++row) {
    Request to = box.locate(row, GlobalUse::Write).first;
    for (uint64_t at = 0; at < to.bytes; at += 16)
      thread.bulkStores.add(
          {hostPointer(to.address + at),
           from.block->shared.data() +
               swizzle(from.offset + row * box.rowBytes + at, span),
           std::min<uint64_t>(16, to.bytes - at)});
    if (to.bytes > 0)
      countBulk(thread, to);
  }
}
