// A contraction whose sums lack some terms, as a transposed convolution's do at
// the border. A factor gives 0 for those, which is right unless the other is
// infinite or NaN. So the contraction also says which terms exist:
//
//   kb.contract [8] over [3] {kb.terms = affine_set<(p, k) : (p - k >= 0)>}

#ifndef KB_EMIT_TERMS_H
#define KB_EMIT_TERMS_H

#include "kb/Emit/Emitter.h"

#include "mlir/IR/IntegerSet.h"

namespace kb {

/// Over the arguments of the bodies. Null if all terms exist.
mlir::IntegerSet termsOf(ContractOp contract);
void setTerms(ContractOp contract, mlir::IntegerSet terms);

/// The conditions that must all hold for `condition` to.
Values conjunctsOf(Value condition);
/// Where a `condition` of a primitive's body holds, or a null set if that is
/// everywhere. Nothing unless it only bounds affine indices.
std::optional<mlir::IntegerSet> pointsWhere(Value condition);

Value hasPoint(Emitter &out, mlir::IntegerSet set, ArrayRef<Index> point);

/// The same points, once the argument `axis` has become the last.
mlir::IntegerSet withAxisLast(mlir::IntegerSet set, unsigned axis);

} // namespace kb

#endif // KB_EMIT_TERMS_H
