// Stores a tile whose epilogue may read two accumulators for one result. They
// lie so that a thread finds both:
//
//   A pair of products:     in the left and the right half of the tile
//   The same, of codes:     in the upper and the lower half of each fragment
//   Neighbours:             in one lane's two columns
//   The same, of codes:     in two rows, whose lanes exchange them

#ifndef KB_LIB_SCHEDULES_CONTRACTION_PAIREDSUMS_H
#define KB_LIB_SCHEDULES_CONTRACTION_PAIREDSUMS_H

#include "Gemm.h"

#include "kb/Tile/TileStore.h"

namespace kb::contraction {

class PairedSums {
public:
  PairedSums(KernelEmitter &out, const Gemm &gemm, TileStore &store);

  /// As `TileStore::write`.
  void write(const Origin &tile, const Fragments &sums, const Index &inWarp);
  /// Stores the lane's four cells directly. The whole warp must get here.
  void writeFragment(Origin tile, ArrayRef<Cell> cells);

private:
  void writeHalves(Origin tile, const Fragments &sums, const Index &inWarp);

  const Gemm &gemm;
  TileStore &store;
  /// The second product of a pair.
  Value twin;
};

} // namespace kb::contraction

#endif // KB_LIB_SCHEDULES_CONTRACTION_PAIREDSUMS_H
