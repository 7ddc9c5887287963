// Writes what a chain gives. Where blocks share a tile, each publishes its
// running sums, and the last to arrive merges them as steps are merged.

#ifndef KB_LIB_SCHEDULES_CHAIN_RESULTS_H
#define KB_LIB_SCHEDULES_CHAIN_RESULTS_H

#include "Scores.h"

#include "kb/Tile/Merge.h"

namespace kb::chain {

class Results {
public:
  Results(KernelEmitter &out, Warps &warps, const ChainShape &shape,
          const Tiling &tiling);

  /// For the consumers: after each tile, and after their last.
  void write(const Origin &tile, const FragmentLayout &layout,
             const RunningSums &sums);
  void drain();
  /// For every thread, at the block's end.
  void mergeSplit();

private:
  /// The maximum, if there is one, and then each reduction.
  Values rowResults() const;
  void bindRows(Evaluation &evaluation, ArrayRef<Values> ofPoints);
  void writeRow(const Origin &tile, const Index &row, ValueRange values);
  void publish(const Origin &tile, const FragmentLayout &layout,
               const RunningSums &sums, ArrayRef<Values> ofRows);
  Index slotOf(const Index &part, const Index &row) const;
  /// Merges a row's results, and four columns of each second product.
  void mergeItem(const Origin &tile, const Index &row, const Index &column);

  KernelEmitter &out;
  Warps &warps;
  const Chain &chain;
  const ChainShape &shape;
  const Tiling &tiling;
  std::deque<TileStore> stores;
  /// The rows of a tile that can exist, and the columns that each is given.
  int64_t height, width;
  std::optional<Merge> ofRows, ofProducts;
};

} // namespace kb::chain

#endif // KB_LIB_SCHEDULES_CHAIN_RESULTS_H
