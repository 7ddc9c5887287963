// Short reductions of the accumulators, which leave no tile to be stored first.
//
// A pool's window is the last part of the batch. A block takes its tiles in
// turn, and combines them element for element.
//
// A softmax's row is all the columns of a tile, so four lanes hold it.

#ifndef KB_LIB_SCHEDULES_CONTRACTION_SHORTSUMS_H
#define KB_LIB_SCHEDULES_CONTRACTION_SHORTSUMS_H

#include "Tiling.h"

namespace kb::contraction {

/// `first` is the tile of a window's first position, and `multiply` gives the
/// sums of each.
Fragments poolTiles(KernelEmitter &out, const Gemm &gemm, const Origin &first,
                    const FragmentLayout &layout,
                    function_ref<Fragments(const Index &)> multiply);

/// Reduces the rows of `sums`, and writes what has an element for each. `store`
/// then finds the results bound.
void reduceRows(KernelEmitter &out, const Gemm &gemm, const Origin &tile,
                const Fragments &sums, TileStore &store);

} // namespace kb::contraction

#endif // KB_LIB_SCHEDULES_CONTRACTION_SHORTSUMS_H
