// The instructions that pass values between the lanes of a warp.

#include "Counters.h"
#include "Faults.h"
#include "Models.h"

#include <cstring>

using namespace kb;
using namespace kb::sim;

template <typename F> static void forEachLive(Warp &warp, F action) {
  for (LaneMask rest = warp.live; rest != 0; rest &= rest - 1) {
    unsigned lane = std::countr_zero(rest);
    action(lane, warp.lanes[lane].words);
  }
}

/// A lane whose source would lie outside the warp keeps its own value.
static unsigned sourceLane(SimShuffle kind, unsigned lane, unsigned operand) {
  switch (kind) {
  case SimShuffle::Butterfly:
    return lane ^ operand;
  case SimShuffle::Up:
    return operand <= lane ? lane - operand : lane;
  case SimShuffle::Down:
    return lane + operand < kWarpSize ? lane + operand : lane;
  case SimShuffle::Index:
    break;
  }
  return operand;
}

void sim::shuffle(Warp &warp) {
  forEachLive(warp, [&](unsigned lane, uint64_t *words) {
    unsigned source = sourceLane(static_cast<SimShuffle>(words[0]), lane,
                                 words[2] % kWarpSize);
    // What a lane that has exited gives is undefined.
    bool isLive = (warp.live >> source & 1) != 0;
    words[0] = isLive ? warp.lanes[source].words[1] : UINT32_MAX;
  });
}

void sim::ballot(Warp &warp) {
  LaneMask votes = 0;
  forEachLive(warp, [&](unsigned lane, const uint64_t *words) {
    votes |= static_cast<LaneMask>(words[0] != 0) << lane;
  });
  forEachLive(warp, [&](unsigned, uint64_t *words) { words[0] = votes; });
}

void sim::warpSum(Warp &warp) {
  uint32_t sum = 0;
  forEachLive(warp, [&](unsigned, const uint64_t *words) { sum += words[0]; });
  forEachLive(warp, [&](unsigned, uint64_t *words) { words[0] = sum; });
}

void sim::warpMax(Warp &warp) {
  int32_t max = INT32_MIN;
  forEachLive(warp, [&](unsigned, const uint64_t *words) {
    max = std::max(max, static_cast<int32_t>(words[0]));
  });
  forEachLive(warp, [&](unsigned, uint64_t *words) {
    words[0] = static_cast<uint32_t>(max);
  });
}

// Lanes 8i to 8i + 7 give the rows of matrix i. Lane 4r + c receives elements
// 2c and 2c + 1 of row r, or of column r if the matrix is transposed.
void sim::loadMatrix(Warp &warp) {
  uint64_t count = warp.lanes[0].words[1];
  bool transposed = warp.lanes[0].words[2] != 0;
  if (count != 1 && count != 2 && count != 4)
    fault(warp.lanes[0], "ldmatrix of {0} matrices: needs 1, 2 or 4", count);

  std::array<std::array<uint16_t, 8>, kWarpSize> rows;
  for (unsigned lane = 0; lane < 8 * count; ++lane) {
    Thread &thread = warp.lanes[lane];
    uint64_t address = thread.words[0];
    std::memcpy(&rows[lane],
                checkOwnShared(thread, {"ldmatrix", address, 16, 16}).data(),
                16);
    if (Counter *counter = thread.block->counter)
      counter->addAccess(thread, /*shared=*/true, address, 16);
  }
  for (size_t lane = 0; lane < kWarpSize; ++lane) {
    size_t r = lane / 4, c = lane % 4 * 2;
    for (size_t i = 0; i < count; ++i) {
      const auto *matrix = &rows[8 * i];
      uint32_t low = transposed ? matrix[c][r] : matrix[r][c];
      uint32_t high = transposed ? matrix[c + 1][r] : matrix[r][c + 1];
      warp.lanes[lane].words[i] = low | high << 16;
    }
  }
}

void sim::storeMatrix(Warp &warp) {
  for (size_t lane = 0; lane < kWarpSize; ++lane) {
    Thread &thread = warp.lanes[lane];
    uint64_t address = thread.words[0];
    std::array<uint32_t, 4> row;
    for (size_t c = 0; c < row.size(); ++c)
      row[c] = warp.lanes[4 * (lane % 8) + c].words[1 + lane / 8];
    std::memcpy(checkOwnShared(thread, {"stmatrix", address, 16, 16}).data(),
                &row, 16);
    if (Counter *counter = thread.block->counter)
      counter->addAccess(thread, /*shared=*/true, address, 16);
  }
}
