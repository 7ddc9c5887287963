// Whether a map costs less computed where it is read than stored.

#ifndef KB_LIB_TRANSFORMS_FUSE_INLINING_H
#define KB_LIB_TRANSFORMS_FUSE_INLINING_H

#include "kb/Dialect/KB/KB.h"

namespace kb {

/// The most that inlining may add to one body, in the terms of `costOf`.
constexpr int64_t kLargestBody = 1024;

/// Roughly the instructions that a map's element costs beyond one load.
int64_t costOf(MapOp map);

/// Why `map` is better stored than computed in `reader`, or null.
const char *whyNotInlined(MapOp map, Operation *reader);

/// Whether the other answer than that of `whyNotInlined` could be the faster.
bool isInliningInDoubt(MapOp map, Operation *reader);

/// Whether `map` computes something, and ends in memory wherever it is placed.
bool needsStoring(MapOp map);

bool isMatrixTimesVector(Operation *op);

/// Whether `op` is a cheap map of which its readers take only a few elements,
/// as a loss does of a log-softmax.
bool isReadSparsely(Operation *op);

/// Whether running `contract` again beats writing and reading `stored`, which
/// has an element for each of its sums.
bool isWorthRepeating(ContractOp contract, mlir::Value stored);

/// Whether `map`, at that cost, would hold up a product as its epilogue.
bool isLongForEpilogue(MapOp map, int64_t cost);

/// Whether `op`, as an epilogue, would only store once more what its readers
/// can work out from a tensor that is stored anyway.
bool isBetterInReaders(Operation *op,
                       function_ref<bool(Operation *)> followsProduct);

} // namespace kb

#endif // KB_LIB_TRANSFORMS_FUSE_INLINING_H
