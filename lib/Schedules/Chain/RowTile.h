// One tile of a chain's rows: which it is, what its mask hides, and so which
// steps a block must take.

#ifndef KB_LIB_SCHEDULES_CHAIN_ROWTILE_H
#define KB_LIB_SCHEDULES_CHAIN_ROWTILE_H

#include "Tiling.h"

namespace kb::chain {

/// Where a step is in the streamed axes.
struct Step {
  Indices lap;
  Index first;
};

class RowTile {
public:
  /// How many tiles the block takes.
  static Index countFor(BlockEmitter &out, const Tiling &tiling);
  /// Where the block's `which`-th tile starts.
  static Origin originOf(BlockEmitter &out, const ChainShape &shape,
                         const Tiling &tiling, const Index &which);

  /// The block's `which`-th. Every lane of the warp must come here.
  RowTile(KernelEmitter &out, const ChainShape &shape, const Tiling &tiling,
          const Index &which);

  /// The point of the chain's rows for a row of the tile. Past the last row it
  /// is that one.
  Indices rowAt(const Index &inTile) const;
  Step stepAt(const Index &which) const;
  Origin originOf(const Step &step) const;

  /// What the mask's bounds leave of a row: `[first, end)`. All of that is
  /// visible if it `isSolid`.
  struct Span {
    Index first, end;
    Value isSolid;
  };
  /// Within the block's part of a split.
  Span spanOf(const Indices &row) const;
  /// Whether the conditions that are no bounds hold at these points.
  Values holdAt(ArrayRef<Point> points) const;

  Origin origin;
  /// There is at least one, even if it is all hidden.
  Index numSteps;

private:
  /// Whether any result of the row is live. Null if all are.
  Value isNeeded(const Indices &row) const;
  void findSteps();

  KernelEmitter &out;
  const ChainShape &shape;
  const Tiling &tiling;
  SmallVector<Condition> conditions;
  /// In one lap.
  Index firstStep, stepsInLap;
  /// The positions of the block's part.
  Index partFirst, partEnd;
};

} // namespace kb::chain

#endif // KB_LIB_SCHEDULES_CHAIN_ROWTILE_H
