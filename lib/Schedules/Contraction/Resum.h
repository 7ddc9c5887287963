// Where a contraction lacks terms (see Terms.h), the tensor cores still
// multiply their zeros, and an infinity in the other factor makes the sum NaN.
// So a sum that is NaN is added again from the terms that exist, one by one.
// So is any sum of pieces (see Pieces.h) that is not finite, since first pieces
// may round up and overflow where their elements do not.
// Finite data pays one addition for each sum.

#ifndef KB_LIB_SCHEDULES_CONTRACTION_RESUM_H
#define KB_LIB_SCHEDULES_CONTRACTION_RESUM_H

#include "Gemm.h"

#include "kb/Tile/TileStore.h"

namespace kb::contraction {

/// The sums must be complete. Both do nothing if neither case can arise.
void resumNonFinite(KernelEmitter &out, const Gemm &gemm, const Origin &tile,
                    Fragments &sums);
void resumNonFinite(KernelEmitter &out, const Gemm &gemm, const Origin &tile,
                    Cells &cells);

} // namespace kb::contraction

#endif // KB_LIB_SCHEDULES_CONTRACTION_RESUM_H
