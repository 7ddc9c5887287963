// A scatter whose floats are added or multiplied in a fixed order.

#ifndef KB_LIB_OPS_ORDEREDSCATTER_H
#define KB_LIB_OPS_ORDEREDSCATTER_H

#include "Selection.h"

namespace kb::ops {

/// `base`, with `value` of each selected element combined into its place.
/// `combiner` is `Add` or `Mul`, and the selection is not empty.
Tensor scatterInOrder(const Tensor &base, const Selection &selection,
                      Combiner combiner, function_ref<Val(Idxs)> value);

} // namespace kb::ops

#endif // KB_LIB_OPS_ORDEREDSCATTER_H
