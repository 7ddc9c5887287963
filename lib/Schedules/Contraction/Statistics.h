// Takes a reduction's terms from the accumulators while they are in registers.
//
// All of a block's tiles have the same batch and the same positions on the kept
// side: they are one group. So each thread keeps totals for its own positions
// from tile to tile, and only at its end does the block combine them. The
// group's blocks then merge theirs up a tree.

#ifndef KB_LIB_SCHEDULES_CONTRACTION_STATISTICS_H
#define KB_LIB_SCHEDULES_CONTRACTION_STATISTICS_H

#include "TileOrder.h"

namespace kb::contraction {

/// With no long statistics in the kernel, it has no totals and emits nothing.
class TileStatistics {
public:
  TileStatistics(KernelEmitter &out, TileOrder &order, const Gemm &gemm,
                 const Tiling &tiling)
      : out(out), order(order), gemm(gemm), tiling(tiling),
        statistics(gemm.keptSide ? out.parts.statistics : std::nullopt) {}

  Values start();
  /// A tile's terms are added to `totals` while `store` writes it, or after.
  void startTile(ValueRange totals, const FragmentLayout &layout,
                 TileStore &store);
  /// Gives the new totals.
  Values endTile(const OutputTile &tile, const Fragments &sums,
                 TileStore &store);
  /// `warpM` and `warpN` are the warp's place in the tile.
  void finish(ValueRange totals, const FragmentLayout &layout,
              const Index &warpM, const Index &warpN);

private:
  Values noTerms();
  Values combine(ValueRange a, ValueRange b);
  Evaluation termsAt(const Origin &tile, ArrayRef<Cell> cells,
                     TileStore &store);
  void addTerms(const Origin &tile, ArrayRef<Cell> cells,
                ArrayRef<int64_t> slots, Values &totals, TileStore &store,
                bool isRagged);
  Value exists(const Origin &tile, const Cell &cell);
  Values addMoments(const Origin &tile, const Fragments &sums, TileStore &store,
                    bool isRagged);
  Values addFragments(const Origin &tile, const Fragments &sums,
                      TileStore &store, bool isRagged);
  Index stagedColumn(const FragmentLayout &layout, int64_t slot) const;
  Point placeOfTotal(const FragmentLayout &layout, int64_t slot);
  /// The row of statistics whose totals this thread merges, if it has one.
  Point ownRow();
  Evaluation startConsumer(const Consumer &consumer, const Point &row);
  void merge(const Point &row, const Index &member, int64_t count,
             ValueRange totals);
  void write(const Point &row, ValueRange totals);

  KernelEmitter &out;
  TileOrder &order;
  const Gemm &gemm;
  const Tiling &tiling;
  std::optional<Statistics> statistics;
  /// The thread's totals, within a tile.
  Values running;
};

} // namespace kb::contraction

#endif // KB_LIB_SCHEDULES_CONTRACTION_STATISTICS_H
