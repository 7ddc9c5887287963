// The value of an expression while it is built, and arithmetic on such values.
// Each stays in the most telling form that it can: a constant, then an affine
// index with known bounds, and only then an element.

#ifndef KB_LIB_OPS_NOTATION_TERM_H
#define KB_LIB_OPS_NOTATION_TERM_H

#include "Syntax.h"

#include <variant>

namespace kb::notation {

struct Affine {
  ops::Idx index;
  /// Both included. They hold wherever the enclosing conditions do.
  int64_t low = 0, high = 0;
  /// Bounds every coefficient and partial sum, so that none can overflow.
  double reach = 1;
  Slots uses = 0;
  /// Whether it does take both bounds, as `i + j` does and `i - i` does not.
  bool isTight = true;
};

using Term = std::variant<ops::Scalar, Affine, ops::Val>;

/// Null unless `term` is a constant integer.
std::optional<int64_t> integerOf(const Term &term);
/// For an index, or a constant integer of an index's size.
std::optional<Affine> affineOf(const Term &term);
bool isInteger(const Term &term);
/// Whether `term` is a constant that `dtype` is sure to hold exactly.
bool fitsIn(const Term &term, DType dtype);

/// Constants give a constant, and build nothing. An error is the cause alone.
class Arithmetic {
public:
  /// The type of a fraction that nothing else gives a type.
  DType realType = DType::F32;

  ops::Val element(const Term &term) const;
  ops::Val convert(const Term &term, DType dtype) const;
  ops::Val truth(const Term &term) const { return convert(term, DType::Bool); }

  /// For all but `&&` and `||`.
  Expected<Term> binary(StringRef mark, const Term &a, const Term &b) const;
  Expected<Term> unary(StringRef mark, const Term &a) const;
  /// With `wantsInteger`, a power of integers truncates instead of giving a
  /// fraction.
  Term call(StringRef name, ArrayRef<Term> arguments, bool wantsInteger) const;
  Term select(const ops::Val &condition, const Term &a, const Term &b) const;

private:
  Expected<Term> bitwise(StringRef mark, const Term &a, const Term &b) const;
  ops::Val power(const Term &base, const Term &exponent,
                 bool wantsInteger) const;
  /// All of `terms` in the type that they are computed in.
  ops::Vals unify(ArrayRef<Term> terms, bool asFloats) const;
};

} // namespace kb::notation

#endif // KB_LIB_OPS_NOTATION_TERM_H
