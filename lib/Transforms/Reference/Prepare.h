// What kb-reference does to a graph before it makes the kernels.

#ifndef KB_LIB_TRANSFORMS_REFERENCE_PREPARE_H
#define KB_LIB_TRANSFORMS_REFERENCE_PREPARE_H

#include "kb/Dialect/KB/KB.h"

namespace kb {

/// On a primitive that must have a kernel of its own.
constexpr llvm::StringLiteral kStoredAttr = "kb.stored";

/// Cuts long sums and scans into pieces, so that they have threads enough for a
/// GPU; gives each scatter a copy of its initial tensor; and breaks long
/// chains.
LogicalResult prepareForReference(Block &block);

} // namespace kb

#endif // KB_LIB_TRANSFORMS_REFERENCE_PREPARE_H
