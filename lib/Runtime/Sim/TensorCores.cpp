// mma.sync and wgmma. Both convert their operands to float once, and then add
// products to tiles of 16 x 8 sums, which they spread over the lanes alike.

#include "Counters.h"
#include "Faults.h"
#include "Models.h"
#include "Products.h"

#include "kb/Support/FloatFormat.h"

#include <cmath>
#include <cstring>

using namespace kb;
using namespace kb::sim;

constexpr size_t kSliceBytes = 32, kMaxColumns = 256;

/// For a mixed type, that of one operand.
static SimMmaType typeOfOperand(SimMmaType type, bool isA) {
  if (type != SimMmaType::E4M3ByE5M2 && type != SimMmaType::E5M2ByE4M3)
    return type;
  return (type == SimMmaType::E4M3ByE5M2) == isA ? SimMmaType::E4M3
                                                 : SimMmaType::E5M2;
}

namespace {
/// A panel as its bits: 32 bytes of k for each x.
using Slices = std::array<std::array<uint8_t, kSliceBytes>, 8>;
} // namespace

template <typename T, typename F>
static void decodeAll(const Slices &from, Panel &to, F decode) {
  constexpr size_t kDepth = kSliceBytes / sizeof(T);
  auto rows = std::bit_cast<std::array<std::array<T, kDepth>, 8>>(from);
  std::array<T, 8 * kDepth> turned;
  for (size_t x = 0; x < 8; ++x)
    for (size_t k = 0; k < kDepth; ++k)
      turned[8 * k + x] = rows[x][k];
  for (size_t i = 0; i < turned.size(); ++i)
    to[i] = decode(turned[i]);
}

static void decode(const Slices &from, SimMmaType type, Panel &to) {
  switch (type) {
  case SimMmaType::F16:
    return decodeAll<uint16_t>(from, to, [](auto x) { return kF16.decode(x); });
  case SimMmaType::BF16:
    return decodeAll<uint16_t>(from, to,
                               [](auto x) { return kBF16.decode(x); });
  case SimMmaType::E4M3:
    return decodeAll<uint8_t>(from, to, [](auto x) { return kE4M3.decode(x); });
  case SimMmaType::E5M2:
    return decodeAll<uint8_t>(from, to, [](auto x) { return kE5M2.decode(x); });
  case SimMmaType::I8:
    return decodeAll<int8_t>(from, to, [](auto x) { return float(x); });
  default: // The instructions of TF32 ignore the low 13 bits.
    return decodeAll<uint32_t>(
        from, to, [](auto x) { return std::bit_cast<float>(x & 0xffffe000); });
  }
}

/// Lane 4r + c holds columns 2c and 2c + 1 of row r, then of row r + 8. The
/// four sums are read from `words[from]` on and written from `words[to]` on.
static void multiplyTile(Warp &warp, SimMmaType type,
                         const std::array<Panel, 2> &a, const Panel &b,
                         size_t from, size_t to) {
  for (size_t half = 0; half < 2; ++half) {
    SumBits sums;
    for (size_t i = 0; i < sums.size(); ++i)
      sums[i] = warp.lanes[i / 2].words[from + 2 * half + i % 2];
    addProducts(type, a[half], b, sums);
    for (size_t i = 0; i < sums.size(); ++i)
      warp.lanes[i / 2].words[to + 2 * half + i % 2] = sums[i];
  }
}

// The words of mma.sync. In lane 4x + c, a0 and a1 are for rows x and x + 8 and
// b0 is for column x, in the first half of k. a2, a3 and b1 are for the second.
constexpr size_t kMmaSums = 7;
constexpr std::array<std::array<size_t, 2>, 3> kMmaFragments = {
    {{1, 3}, {2, 4}, {5, 6}}};

/// A register holds bytes 4c to 4c + 3 of its half.
static void readFragments(const Warp &warp, SimMmaType type,
                          std::array<size_t, 2> registers, Panel &to) {
  Slices raw;
  for (size_t lane = 0; lane < kWarpSize; ++lane)
    for (size_t half = 0; half < 2; ++half)
      std::memcpy(&raw[lane / 4][16 * half + lane % 4 * 4],
                  &warp.lanes[lane].words[registers[half]], 4);
  decode(raw, type, to);
}

/// Lane 4x + k has term k of rows x and x + 8, and of column x. Each term is
/// added as by an FMA.
static void multiplyDoubles(Warp &warp) {
  std::array<std::array<double, 7>, kWarpSize> given;
  for (size_t lane = 0; lane < kWarpSize; ++lane)
    std::memcpy(&given[lane], warp.lanes[lane].words + 1, sizeof(given[lane]));
  for (size_t lane = 0; lane < kWarpSize; ++lane) {
    for (size_t i = 0; i < 4; ++i) {
      size_t row = lane / 4, column = lane % 4 * 2 + i % 2;
      double sum = given[lane][3 + i];
      for (size_t k = 0; k < 4; ++k)
        sum =
            std::fma(given[4 * row + k][i / 2], given[4 * column + k][2], sum);
      warp.lanes[lane].words[i] = std::bit_cast<uint64_t>(sum);
    }
  }
}

void sim::mma(Warp &warp) {
  if (Counter *counter = warp.lanes[0].block->counter)
    counter->addTensorTiles(1);
  auto type = static_cast<SimMmaType>(warp.lanes[0].words[0]);
  if (type == SimMmaType::F64)
    return multiplyDoubles(warp);
  std::array<Panel, 2> a;
  Panel b;
  readFragments(warp, typeOfOperand(type, true), kMmaFragments[0], a[0]);
  readFragments(warp, typeOfOperand(type, true), kMmaFragments[1], a[1]);
  readFragments(warp, typeOfOperand(type, false), kMmaFragments[2], b);
  multiplyTile(warp, type, a, b, kMmaSums, 0);
}

namespace {
/// An operand of wgmma in shared memory. It is made of core matrices of 8 lines
/// of 16 bytes. A line runs along k, or along x if the operand is transposed.
class SharedOperand {
public:
  SharedOperand(Thread &leader, uint64_t descriptor, bool transposed)
      : leader(leader), transposed(transposed), start(field(descriptor, 0)),
        leading(field(descriptor, 16)), stride(field(descriptor, 32)),
        span(descriptor >> 62 == 0 ? 16 : 256 >> (descriptor >> 62)) {
    if ((descriptor >> 49 & 7) != 0)
      fault(leader, "the simulator has no model of a descriptor's base offset");
  }

  /// Reads x from 8 * `index` on, and remembers the bytes until the wait.
  void read(size_t index, SimMmaType type, Panel &to) const {
    Slices raw;
    for (size_t half = 0; half < 2; ++half) {
      for (size_t line = 0; line < 8; ++line) {
        uint64_t address = swizzle(core(index, half) + line * span, span);
        SharedPlace place = checkOwnShared(leader, {"wgmma", address, 16, 16});
        OperandChunk chunk = {place.offset, {}};
        std::memcpy(&chunk.elements, place.data(), 16);
        leader.warp->operands.add(chunk);
        if (!transposed)
          std::memcpy(&raw[line][16 * half], &chunk.elements, 16);
        for (size_t x = 0; transposed && x < 8; ++x)
          std::memcpy(&raw[x][16 * half + 2 * line], &chunk.elements[x], 2);
      }
    }
    decode(raw, type, to);
  }

private:
  static uint64_t field(uint64_t descriptor, unsigned shift) {
    return (descriptor >> shift & 0x3fff) << 4;
  }

  /// Before swizzling, where the core matrix for 8 x and half of k starts.
  uint64_t core(size_t index, size_t half) const {
    if (span == 16)
      return start + index * stride + half * leading;
    if (!transposed)
      return start + index * stride + half * 16;
    size_t across = span / 16;
    return start + index % across * 16 + index / across * leading +
           half * stride;
  }

  Thread &leader;
  bool transposed;
  /// The descriptor's address and its two byte offsets, LBO and SBO.
  uint64_t start, leading, stride;
  /// The swizzle's width; 16 for none.
  uint64_t span;
};
} // namespace

// Each warp computes its own 16 rows when it gets here, not waiting for the
// other three, so that a missing barrier before the instruction shows.
void sim::warpGroupMma(Warp &warp, bool adds) {
  constexpr size_t kA = 4;
  Thread &leader = warp.lanes[0];
  const uint64_t *words = leader.words;
  auto place = static_cast<SimOperandA>(words[2]);
  bool inRegisters = place == SimOperandA::Registers;
  size_t b = kA + (inRegisters ? 4 : 1), sums = b + 1;
  for (unsigned lane = 1; lane < kWarpSize; ++lane)
    if (const uint64_t *own = warp.lanes[lane].words;
        !std::equal(words, words + kA + !inRegisters, own) ||
        own[b] != words[b])
      fault(warp.lanes[lane], "the lanes give wgmma different descriptors");
  auto type = static_cast<SimMmaType>(words[0]);
  uint64_t columns = words[1];
  if (columns == 0 || columns % 8 != 0 || columns > kMaxColumns)
    fault(leader, "wgmma with N = {0}: needs a multiple of 8 up to 256",
          columns);
  if (type != SimMmaType::F16 && type != SimMmaType::BF16 &&
      (place == SimOperandA::SharedTransposed || words[3] != 0))
    fault(leader, "wgmma transposes only operands of 16 bits");
  SharedOperand right(leader, words[b], words[3] != 0);

  std::array<Panel, 2> a;
  SimMmaType left = typeOfOperand(type, true);
  for (size_t half = 0; half < 2; ++half) {
    if (inRegisters)
      readFragments(warp, left, {kA + half, kA + half + 2}, a[half]);
    else
      SharedOperand(leader, words[kA], place == SimOperandA::SharedTransposed)
          .read(2 * size_t(warp.index % kWarpsPerGroup) + half, left, a[half]);
  }
  for (unsigned lane = 0; !adds && lane < kWarpSize; ++lane)
    std::fill_n(warp.lanes[lane].words + sums, columns / 2, 0);
  for (size_t tile = 0; tile < columns / 8; ++tile) {
    Panel panel;
    right.read(tile, typeOfOperand(type, false), panel);
    multiplyTile(warp, type, a, panel, sums + 4 * tile, 4 * tile);
  }
  warp.multiplies.add(warp.site);
  if (Counter *counter = leader.block->counter) {
    counter->addTensorTiles(columns / 8);
    counter->addSharedRun(((inRegisters ? 0 : 64) + columns) * kSliceBytes /
                          kWarpsPerGroup);
  }
}

void sim::warpGroupCommit(Warp &warp) {
  warp.operands.commit();
  warp.multiplies.commit();
}

void sim::useAccumulators(const Thread &thread) {
  if (auto site = static_cast<uint32_t>(thread.words[0]);
      thread.warp->multiplies.contains(site))
    fault(thread, "it reads accumulators before their wgmma is waited for: {0}",
          locationOf(thread, site));
}

void sim::warpGroupWait(Warp &warp) {
  const Thread &leader = warp.lanes[0];
  const uint8_t *shared = leader.block->shared.data();
  warp.multiplies.wait(leader.words[0], [](uint32_t) {});
  warp.operands.wait(leader.words[0], [&](const OperandChunk &chunk) {
    if (std::memcmp(shared + chunk.offset, &chunk.elements, 16) != 0)
      fault(leader,
            "shared memory at offset {0} changed while a wgmma was reading it",
            chunk.offset);
  });
}
