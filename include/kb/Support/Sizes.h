// Sizes that vary from run to run, and polynomials in them.
//
//   SizeRange n{"n", 16, 512, /*multiple=*/8};
//   Formula rows = *Formula::parse("4 * n + 1", n);
//   rows.at(stepsOf(n, {64}));   // 257
//
// A formula's variables are *steps*: each size divided by its multiple. So
// `n // 2` has integer factors, and `4 * n` is known to be a multiple of 32.

#ifndef KB_SUPPORT_SIZES_H
#define KB_SUPPORT_SIZES_H

#include "kb/Support/Tensor.h"

#include <vector>

namespace kb {

/// Both ends belong to it, and are multiples.
struct SizeRange {
  std::string name;
  int64_t low = 0, high = 0, multiple = 1;

  /// Refuses a value that the range does not hold.
  Error check(int64_t value) const;
};
using SizeRanges = ArrayRef<SizeRange>;

constexpr size_t kMaxSizes = 64;

/// Refuses ranges that are empty or too large, and names that are no distinct
/// identifiers.
Error validate(SizeRanges sizes);
Shape stepsOf(SizeRanges sizes, ArrayRef<int64_t> values);
Shape highestSteps(SizeRanges sizes);

/// Arithmetic wraps.
struct Formula {
  struct Term {
    int64_t factor = 0;
    /// The numbers of the sizes that it multiplies, in order, with repeats.
    SmallVector<unsigned, 2> sizes;
    bool operator==(const Term &) const = default;
  };

  Formula(int64_t constant = 0);
  static Formula steps(unsigned size);
  /// Python's syntax: integers, names, `+`, `-`, `*`, parentheses, and `//` by
  /// what divides exactly.
  static Expected<Formula> parse(StringRef text, SizeRanges sizes);
  std::string toString(SizeRanges sizes) const;

  int64_t at(ArrayRef<int64_t> steps) const;
  std::optional<int64_t> asConstant() const;
  bool varies() const { return !asConstant(); }
  /// The greatest common divisor of its factors.
  int64_t commonFactor() const;
  /// Whether it is sure not to fall when a size rises.
  bool neverFalls(SizeRanges sizes) const;
  /// Bounds on its values, which may not be reached.
  std::pair<int64_t, int64_t> bounds(SizeRanges sizes) const;
  /// Null unless the quotient is a formula.
  std::optional<Formula> dividedBy(const Formula &divisor) const;

  friend Formula operator+(const Formula &a, const Formula &b);
  friend Formula operator*(const Formula &a, const Formula &b);
  friend Formula operator-(const Formula &a, const Formula &b) {
    return a + b * -1;
  }
  bool operator==(const Formula &) const = default;

  /// Those of the highest degree come first, and none is 0.
  std::vector<Term> terms;
};
using Formulas = std::vector<Formula>;

/// Formulas with commas between them.
Expected<Formulas> parseFormulas(StringRef text, SizeRanges sizes);
std::string toString(ArrayRef<Formula> formulas, SizeRanges sizes);
Shape valuesAt(ArrayRef<Formula> formulas, ArrayRef<int64_t> steps);
bool anyVaries(ArrayRef<Formula> formulas);
Formula productOf(ArrayRef<Formula> formulas);

/// What stands for an operator, or a formula, that serves only one value of a
/// size. Callers find the size by this wording, and compile again with it
/// fixed.
Error needsNumber(const SizeRange &size);

} // namespace kb

#endif // KB_SUPPORT_SIZES_H
