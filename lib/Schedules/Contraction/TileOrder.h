// Which tiles, and which steps of k, a block takes.

#ifndef KB_LIB_SCHEDULES_CONTRACTION_TILEORDER_H
#define KB_LIB_SCHEDULES_CONTRACTION_TILEORDER_H

#include "LiveTiles.h"

namespace kb::contraction {

struct OutputTile {
  Index number;
  /// Its `x` is the first row, and its `k` the first column.
  Origin origin;

  const Index &first(Side side) const {
    return side == A ? origin.x : origin.k;
  }
};

class TileOrder {
public:
  TileOrder(KernelEmitter &out, const Gemm &gemm, const Tiling &tiling);

  /// The block's `which`-th tile. Each of a pool's `numTiles` counts as a whole
  /// window of them.
  OutputTile tileAt(const Index &which);
  /// Of each tile of the pipeline, at the block's `step`-th step of a tile.
  SmallVector<Origin, 3> originsAt(const OutputTile &tile, const Index &step);
  /// Those that the pipeline has taken before the block's `which`-th tile.
  Index stepsBefore(const Index &which);

  /// Which part of a split k the block has, and where its steps are.
  Index part, firstStep, numSteps, numTiles;
  /// How far the pipeline moves on with each of the block's tiles.
  Index stepsPerTile;
  /// How many tiles the grid has at the run's sizes, and whether the block has
  /// any.
  Index allTiles;
  Value hasTiles;
  /// Of the grid's tiles and of the block's, how many have operands to load.
  /// Those come first.
  Index allFilled, numFilled;

private:
  void takeStepsUpTo(const Index &depth);
  void countFilled(KernelEmitter &kernel);
  Origin groupedOriginOf(const Index &number);

  KernelEmitter &out;
  const Gemm &gemm;
  const Tiling &tiling;
  std::optional<LiveTiles> live;
  /// How many of the batch are filled.
  Index filled;
};

} // namespace kb::contraction

#endif // KB_LIB_SCHEDULES_CONTRACTION_TILEORDER_H
