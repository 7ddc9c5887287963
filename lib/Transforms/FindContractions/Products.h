// The parts of kb-find-contractions.

#ifndef KB_LIB_TRANSFORMS_FINDCONTRACTIONS_PRODUCTS_H
#define KB_LIB_TRANSFORMS_FINDCONTRACTIONS_PRODUCTS_H

#include "kb/Dialect/KB/KB.h"

namespace kb::products {

/// The terms of a sum that may stay in f32 although TF32 is allowed.
constexpr int64_t kShortSum = 32;

/// Each product of the batch is m x k times k x n.
std::array<int64_t, 3> sizesOf(ReduceOp reduce, ArrayRef<Value> factors);
bool hasReuse(ReduceOp reduce, ArrayRef<Value> factors);
bool gainsFromTf32(ReduceOp reduce, ArrayRef<Value> factors);

/// A copy of `reduce`, just before it, in which the maps that `inlines` picks
/// are inlined to any depth.
ReduceOp inlineAll(ReduceOp reduce, const std::function<bool(MapOp)> &inlines);

/// Where the summed axis varies, dead terms are 0. A contraction needs both of
/// their factors to be, since a dead element may be NaN. Gives such a copy of
/// `reduce`, just before it; or null if it is no sum of that kind.
ReduceOp withMaskInFactors(ReduceOp reduce);

/// Whether every value that the float `value` can have is a whole number that
/// the float `type` holds.
bool isWholeIn(Value value, Type type);
/// Makes constants of the integers whose ranges have one value, and erases the
/// checks that this proves.
void foldByRanges(Block &body);

/// Replaces a sum of products of which a factor is, or is decoded from, codes
/// of at most 8 bits. Gives false, and changes nothing, for any other
/// reduction.
bool convertNarrow(ReduceOp reduce, bool allowsTf32);

/// If the rows of a product look up their matrices, and enough share each,
/// replaces it by products of the rows that do, and gives their sum. Otherwise
/// it gives null, and changes nothing.
ReduceOp regroupRows(ReduceOp reduce);

/// Gives `kShortAttr` to the reductions that read `contract`, where it is to
/// take them. That may leave it without readers.
void markShortReductions(ContractOp contract);

} // namespace kb::products

#endif // KB_LIB_TRANSFORMS_FINDCONTRACTIONS_PRODUCTS_H
