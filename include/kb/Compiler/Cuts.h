// Smaller graphs, for finding the least one that fails. This header is free of
// MLIR.

#ifndef KB_COMPILER_CUTS_H
#define KB_COMPILER_CUTS_H

#include "kb/Support/Graph.h"

namespace kb {

/// Its operators, primitives and kernels.
Expected<size_t> countOperations(const GraphModule &graph);

/// Takes out `count` operations, from number `first` on. What they gave to the
/// others becomes an input, and what only they read becomes a result.
/// `Unsupported` if such a result could have elements that nothing writes.
Expected<GraphModule> cutOperations(const GraphModule &graph, size_t first,
                                    size_t count);

} // namespace kb

#endif // KB_COMPILER_CUTS_H
