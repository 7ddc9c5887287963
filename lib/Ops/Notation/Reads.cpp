// No read leaves its tensor. A subscript is proved to be inside, or is guarded;
// and with no `else`, one that is outside where it is used is an error: at once
// if its bounds show that, and otherwise when the kernel runs.

#include "Evaluator.h"

#include "llvm/Support/SaveAndRestore.h"

using namespace kb;
using namespace kb::notation;
using ops::Val;

Expected<Evaluator::Subscript> Evaluator::evaluateSubscript(const Expr &read,
                                                            const Expr &expr,
                                                            size_t axis,
                                                            bool hasElse) {
  int64_t size = tensors.at(read.text).shape()[axis];
  llvm::SaveAndRestore rounds(scope.roundsDivision, true);
  KB_ASSIGN(Term term, evaluate(expr));
  if (!isInteger(term))
    return source.error(expr.text,
                        "the subscript of axis {0} of '{1}' is a float, must "
                        "be an integer",
                        axis, read.text);
  bool mustBeInside = !hasElse && !neverRuns() && !scope.skipsChecks;

  std::optional<Affine> affine = affineOf(term);
  if (!affine) {
    Val integer = arithmetic.convert(term, DType::I64);
    Val isInside = integer >= 0 && integer < size;
    return Subscript{ops::trustedIndex(ops::select(isInside, integer, 0), size),
                     isInside, mustBeInside};
  }
  bool fits = affine->low >= 0 && affine->high < size;
  if (fits && scope.premises.empty())
    return Subscript{affine->index};
  if (mustBeInside && affine->isTight && scope.premises.empty())
    return source.error(expr.text,
                        "this subscript reaches {0}, but axis {1} of '{2}' has "
                        "size {3}; add 'else 0' to read past the edge",
                        affine->low < 0 ? affine->low : affine->high, axis,
                        read.text, size);
  // The bounds hold only where the premises do, and the read happens anyway.
  return Subscript{affine->index, ops::inside(affine->index, size),
                   mustBeInside && !fits};
}

Expected<Term> Evaluator::evaluateRead(const Expr &read, const Expr *other) {
  ops::Tensor tensor = tensors.at(read.text);
  ops::IdxList indices;
  std::optional<Val> guard;
  for (const Expr &expr : read.operands) {
    if (expr.kind == Expr::Kind::Ellipsis) {
      for (Value position : scope.variables[expr.slot].positions)
        indices.emplace_back(position);
      continue;
    }
    size_t axis = indices.size();
    KB_ASSIGN(Subscript subscript,
              evaluateSubscript(read, expr, axis, other != nullptr));
    indices.push_back(subscript.index);
    if (!subscript.isInside)
      continue;
    const Val &isInside = *subscript.isInside;
    guard = guard ? *guard && isInside : isInside;
    if (!subscript.needsCheck)
      continue;
    KB_ASSIGN(Val isUsed, premisesAreMet());
    ops::check(scope.premises.empty() ? isInside : isInside || !isUsed,
               llvm::formatv("an index for axis {0} of '{1}' is out of range, "
                             "must be in [0, {2})",
                             axis, read.text, tensor.shape()[axis]));
  }
  if (!other)
    return guard ? tensor.where(*guard, indices) : tensor(indices);

  Val isInside = guard ? *guard : ops::always();
  llvm::SaveAndRestore outer(scope);
  scope.premises.push_back({nullptr, true, !isInside});
  KB_ASSIGN(Term fallback, evaluate(*other));
  if (!fitsIn(fallback, tensor.dtype()))
    return arithmetic.select(isInside, tensor.where(isInside, indices),
                             fallback);
  if (!guard)
    return tensor(indices);
  return tensor.where(isInside, indices,
                      arithmetic.convert(fallback, tensor.dtype()));
}
