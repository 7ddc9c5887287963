// The transpose of a read: each element gets the sum of a term over the points
// that read it.

#ifndef KB_LIB_OPS_GRADIENT_TRANSPOSE_H
#define KB_LIB_OPS_GRADIENT_TRANSPOSE_H

#include "Body.h"

namespace kb::gradient {

/// Must give 0 where `exists` fails.
using Term = function_ref<ops::Val(Point &at, const Mask &exists)>;

/// An index as an expression of the body's; null if it is not affine.
mlir::AffineExpr affineOf(Value index);

/// A tensor with the axes `kept`: the sum of `term` over the others of `axes`.
ops::Tensor sumOnto(const PrimitiveBody &body, Axes axes, Axes kept,
                    DType dtype, Term term);

/// `reads` have one source and equal indices, and the points range over `axes`.
/// The result has the source's shape.
ops::Tensor transpose(const PrimitiveBody &body, Axes axes,
                      ArrayRef<ReadOp> reads, Term term, bool isOrdered);

} // namespace kb::gradient

#endif // KB_LIB_OPS_GRADIENT_TRANSPOSE_H
