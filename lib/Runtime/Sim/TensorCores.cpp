// mma.sync and wgmma. Both convert their operands to float once, and then add
// products to tiles of 16 x 8 sums, which they spread over the lanes alike.

#include "Counters.h"
#include "Faults.h"
#include "Models.h"

#include "kb/Support/FloatFormat.h"

#include <cstring>

using namespace kb;
using namespace kb::sim;

constexpr size_t kDepth = 16, kMaxColumns = 256;

namespace {
/// 8 rows of A or columns of B, by 16 steps of k: element (x, k) is at 8k + x.
template <typename T> using Panel = std::array<T, 8 * kDepth>;
} // namespace

static void convert(const Panel<uint16_t> &from, SimMmaType type,
                    Panel<float> &to) {
  if (type == SimMmaType::F16)
    for (size_t i = 0; i < from.size(); ++i)
      to[i] = kF16.decode(from[i]);
  else
    for (size_t i = 0; i < from.size(); ++i)
      to[i] = kBF16.decode(from[i]);
}

static float toFloat(uint64_t word) {
  return std::bit_cast<float>(static_cast<uint32_t>(word));
}

/// The instructions ignore the low 13 bits.
static float tf32ToFloat(uint64_t word) { return toFloat(word & 0xffffe000); }

/// Lane 4r + c holds columns 2c and 2c + 1 of row r, then of row r + 8. The
/// four sums are read from `words[from]` on and written from `words[to]` on.
template <size_t Depth>
static void multiplyTile(Warp &warp, const std::array<Panel<float>, 2> &a,
                         const Panel<float> &b, size_t from, size_t to) {
  using Quad [[gnu::vector_size(16)]] = float;
  for (size_t half = 0; half < 2; ++half) {
    for (size_t column = 0; column < 8; column += 4) {
      std::array<Quad, 8> sums = {};
      for (size_t k = 0; k < Depth; ++k) {
        Quad right;
        std::memcpy(&right, &b[8 * k + column], sizeof(right));
#pragma GCC unroll 8
        for (size_t row = 0; row < 8; ++row)
          sums[row] += a[half][8 * k + row] * right;
      }
      for (size_t row = 0; row < 8; ++row) {
#pragma GCC unroll 4
        for (size_t i = 0; i < 4; ++i) {
          uint64_t *words = warp.lanes[4 * row + (column + i) / 2].words;
          size_t slot = 2 * half + i % 2;
          words[to + slot] = std::bit_cast<uint32_t>(
              toFloat(words[from + slot]) + sums[row][i]);
        }
      }
    }
  }
}

/// TF32 has half as many steps of k.
static void multiplyTile(Warp &warp, SimMmaType type,
                         const std::array<Panel<float>, 2> &a,
                         const Panel<float> &b, size_t from, size_t to) {
  if (type == SimMmaType::TF32)
    multiplyTile<kDepth / 2>(warp, a, b, from, to);
  else
    multiplyTile<kDepth>(warp, a, b, from, to);
}

// The words of mma.sync. In lane 4x + c, a0 and a1 are for rows x and x + 8 and
// b0 is for column x, in the first half of k. a2, a3 and b1 are for the second.
constexpr size_t kMmaSums = 7;
constexpr std::array<std::array<size_t, 2>, 3> kMmaFragments = {
    {{1, 3}, {2, 4}, {5, 6}}};

/// A register holds steps 2c and 2c + 1 of its half, or for TF32 step c.
static void readFragments(const Warp &warp, SimMmaType type,
                          std::array<size_t, 2> registers, Panel<float> &to) {
  Panel<uint16_t> raw;
  for (size_t lane = 0; lane < kWarpSize; ++lane) {
    for (size_t half = 0; half < 2; ++half) {
      uint64_t word = warp.lanes[lane].words[registers[half]];
      size_t x = lane / 4, step = 4 * half + lane % 4;
      if (type == SimMmaType::TF32) {
        to[8 * step + x] = tf32ToFloat(word);
      } else {
        raw[16 * step + x] = word;
        raw[16 * step + 8 + x] = word >> 16;
      }
    }
  }
  if (type != SimMmaType::TF32)
    convert(raw, type, to);
}

void sim::mma(Warp &warp) {
  auto type = static_cast<SimMmaType>(warp.lanes[0].words[0]);
  std::array<Panel<float>, 2> a;
  Panel<float> b;
  readFragments(warp, type, kMmaFragments[0], a[0]);
  readFragments(warp, type, kMmaFragments[1], a[1]);
  readFragments(warp, type, kMmaFragments[2], b);
  multiplyTile(warp, type, a, b, kMmaSums, 0);
  if (Counter *counter = warp.lanes[0].block->counter)
    counter->addTensorTiles(1);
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
  void read(size_t index, SimMmaType type, Panel<float> &to) const {
    Panel<uint16_t> raw;
    for (size_t half = 0; half < 2; ++half) {
      for (size_t line = 0; line < 8; ++line) {
        uint64_t address = swizzle(core(index, half) + line * span, span);
        SharedPlace place = checkOwnShared(leader, {"wgmma", address, 16, 16});
        OperandChunk chunk = {place.offset, {}};
        std::memcpy(&chunk.elements, place.data(), 16);
        leader.warp->operands.add(chunk);
        if (type == SimMmaType::TF32) {
          auto words = std::bit_cast<std::array<uint32_t, 4>>(chunk.elements);
          for (size_t i = 0; i < 4; ++i)
            to[32 * half + 8 * i + line] = tf32ToFloat(words[i]);
          continue;
        }
        for (size_t i = 0; i < 8; ++i)
          raw[64 * half + (transposed ? 8 * line + i : 8 * i + line)] =
              chunk.elements[i];
      }
    }
    if (type != SimMmaType::TF32)
      convert(raw, type, to);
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
  if (type == SimMmaType::TF32 &&
      (place == SimOperandA::SharedTransposed || words[3] != 0))
    fault(leader, "wgmma cannot transpose an operand of TF32");
  SharedOperand right(leader, words[b], words[3] != 0);

  std::array<Panel<float>, 2> a;
  for (size_t half = 0; half < 2; ++half) {
    if (inRegisters)
      readFragments(warp, type, {kA + half, kA + half + 2}, a[half]);
    else
      SharedOperand(leader, words[kA], place == SimOperandA::SharedTransposed)
          .read(2 * size_t(warp.index % kWarpsPerGroup) + half, type, a[half]);
  }
  for (unsigned lane = 0; !adds && lane < kWarpSize; ++lane)
    std::fill_n(warp.lanes[lane].words + sums, columns / 2, 0);
  for (size_t tile = 0; tile < columns / 8; ++tile) {
    Panel<float> panel;
    right.read(tile, type, panel);
    multiplyTile(warp, type, a, panel, sums + 4 * tile, 4 * tile);
  }
  warp.multiplies.add(warp.site);
  if (Counter *counter = leader.block->counter) {
    counter->addTensorTiles(columns / 8);
    counter->addSharedRun(((inRegisters ? 0 : 64) + columns) * kDepth * 2 /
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
