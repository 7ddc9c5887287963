// The two ways in which a block takes the steps of its tiles.

#ifndef KB_LIB_SCHEDULES_CHAIN_SWEEP_H
#define KB_LIB_SCHEDULES_CHAIN_SWEEP_H

#include "Results.h"

namespace kb::chain {

/// The parts that both are made of.
struct Sweep {
  Sweep(KernelEmitter &out, const ChainShape &shape, const Tiling &tiling);

  /// Of the first products, for this consumer.
  FragmentLayout layout();
  /// Where each stationary operand's tile starts.
  SmallVector<Origin, 2> stationaryOrigins(const RowTile &tile) const {
    return SmallVector<Origin, 2>(shape.stationary.size(), tile.origin);
  }

  KernelEmitter &out;
  const ChainShape &shape;
  const Tiling &tiling;
  Warps warps;
  Pipeline stationary;
  std::deque<Pipeline> streams;
  Results results;
};

void sweepByWarps(Sweep &sweep);
void sweepByWarpGroups(Sweep &sweep);

} // namespace kb::chain

#endif // KB_LIB_SCHEDULES_CHAIN_SWEEP_H
