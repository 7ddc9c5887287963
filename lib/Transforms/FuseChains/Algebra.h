// Rewrites of scalar expressions, for a chain that is being traced. They all
// live in one body, where equal expressions are one value.

#ifndef KB_LIB_TRANSFORMS_FUSECHAINS_ALGEBRA_H
#define KB_LIB_TRANSFORMS_FUSECHAINS_ALGEBRA_H

#include "kb/Emit/Primitives.h"

namespace kb::chains {

/// The number that `value` is, if it is a float constant.
std::optional<double> constantOf(Value value);

class Algebra {
public:
  using Replacements = llvm::DenseMap<Value, Value>;
  /// Gives what takes the place of an operation with these operands, or null.
  using Rule = function_ref<Value(Operation *, ValueRange)>;

  explicit Algebra(Emitter &out) : out(out) {}

  /// Rebuilds `root` from its leaves up, with `done` in place of its keys.
  Value rewrite(Value root, Replacements done, Rule rule = {});

  /// Drops the roundings to 16 bits of values that `isWide` picks, joins
  /// constant factors, and turns additions of minus infinity into selections.
  Value simplify(Value root, function_ref<bool(Value)> isWide);
  /// The constant that `root` is after the replacements, taking what stays
  /// unknown to be finite; or null.
  mlir::Attribute foldWith(Value root, const Replacements &replacements);
  /// Allows the fast instructions, whose errors a rounding to 16 bits hides,
  /// for the operations that `applies` picks.
  Value approximate(Value root, function_ref<bool(Value)> applies);
  /// `condition`, or its negation, with negations moved inwards, so that it is
  /// a conjunction wherever it can be.
  Value asConjunction(Value condition, bool negated);

  Value times(Value a, Value b);
  Value f32(double number) {
    return out.real(out.builder.getF32Type(), number);
  }

private:
  Value clone(Operation *op, ValueRange operands);
  Value widen(Value narrow, function_ref<bool(Value)> isWide);
  Value distribute(Operation *op, ValueRange operands);
  Value addMask(Value x, Value mask);
  Value exponential(Value x, double factor);

  Emitter &out;
};

} // namespace kb::chains

#endif // KB_LIB_TRANSFORMS_FUSECHAINS_ALGEBRA_H
