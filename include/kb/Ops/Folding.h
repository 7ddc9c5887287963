// Folds batch norms into weights. This header is free of MLIR.

#ifndef KB_OPS_FOLDING_H
#define KB_OPS_FOLDING_H

#include "kb/Support/Graph.h"

namespace kb {

/// Where a batch norm in inference is the only reader of a convolution or a
/// linear layer, and both have constant parameters, the layer takes over its
/// work. The new weight and bias are nodes that read only constants:
///
///   y = norm(conv(x, w, b), ...)
///   y = conv(x, kb.folded_weight(w, ...), kb.folded_bias(b, ...))
///
/// Weights of 16 bits are left alone: rounding them again can double a
/// network's error, and a factor for each channel costs next to nothing in an
/// epilogue.
///
/// `graph` must be legal, and `specs` describes each of its values. Gives
/// nothing if no norm folds.
std::optional<Graph> foldNorms(const Graph &graph, ArrayRef<TensorSpec> specs);

} // namespace kb

#endif // KB_OPS_FOLDING_H
