// A copy of a factor needs only the rows that live results use.

#ifndef KB_LIB_TRANSFORMS_PACKFACTORS_LIVEROWS_H
#define KB_LIB_TRANSFORMS_PACKFACTORS_LIVEROWS_H

#include "kb/Dialect/KB/KB.h"

namespace kb::packing {

/// The note for a copy of `shape`, whose first axes are the `axes` of the
/// contraction's domain. Null if all of it is needed.
mlir::StringAttr liveNoteOfCopy(ContractOp contract, ArrayRef<unsigned> axes,
                                ArrayRef<int64_t> shape);

} // namespace kb::packing

#endif // KB_LIB_TRANSFORMS_PACKFACTORS_LIVEROWS_H
