// What the plain and the quantised matrix products share.

#ifndef KB_LIB_OPS_MATRIXPRODUCTS_H
#define KB_LIB_OPS_MATRIXPRODUCTS_H

#include "Definition.h"

namespace kb::ops {

/// NumPy's `matmul`, in the accumulator's type. Errors use the names.
Expected<Tensor> multiplyMatrices(StringRef left, const Tensor &a,
                                  StringRef right, const Tensor &b);

void registerGroupedProducts(Registry &registry);
void registerQuantizedProducts(Registry &registry);

} // namespace kb::ops

#endif // KB_LIB_OPS_MATRIXPRODUCTS_H
