// Where a contraction lacks terms (see Terms.h), the tensor cores still
// multiply their zeros, and an infinity in the other factor makes the sum NaN.
// So a sum that is NaN is added again from the terms that exist, one by one.
// Finite data pays one addition for each sum.

#ifndef KB_LIB_SCHEDULES_CONTRACTION_RESUM_H
#define KB_LIB_SCHEDULES_CONTRACTION_RESUM_H

#include "Gemm.h"

#include "kb/Tile/TileStore.h"

namespace kb::contraction {

/// The sums must be complete. Both do nothing if all terms exist.
void resumNans(KernelEmitter &out, const Gemm &gemm, const Origin &tile,
               Fragments &sums);
void resumNans(KernelEmitter &out, const Gemm &gemm, const Origin &tile,
               Cells &cells);

} // namespace kb::contraction

#endif // KB_LIB_SCHEDULES_CONTRACTION_RESUM_H
