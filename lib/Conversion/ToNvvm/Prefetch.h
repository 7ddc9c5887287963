#ifndef KB_LIB_CONVERSION_TONVVM_PREFETCH_H
#define KB_LIB_CONVERSION_TONVVM_PREFETCH_H

#include "Lowering.h"

namespace kb {

/// Starts `kernel` with prefetches of the arguments that `kbt.prefetch` names.
/// `pointers` begins with one for each of its `numBuffers` buffers.
LogicalResult prefetchWeights(mlir::func::FuncOp kernel, ValueRange pointers,
                              unsigned numBuffers, const Target &target);
/// Starts it with prefetches of those parameters, which its first copies would
/// otherwise wait for.
void prefetchTensorMaps(mlir::func::FuncOp kernel, ValueRange maps);

} // namespace kb

#endif // KB_LIB_CONVERSION_TONVVM_PREFETCH_H
