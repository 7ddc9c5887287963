// How an axis that varies lies in a tensor of the upper bounds. An axis of
// `4 * n` that came from flattening [4, n] keeps those two *digits*: its index
// `n * b + s` lies at `512 * b + s`. Reshapes then move nothing, and indices
// need no arithmetic with sizes at run time.

#ifndef KB_LIB_TRANSFORMS_RANGED_DIGITS_H
#define KB_LIB_TRANSFORMS_RANGED_DIGITS_H

#include "kb/Emit/Sizes.h"

namespace kb::ranged {

/// The live size of each digit, from the outermost.
using Digits = Formulas;

/// The same places in the fewest digits: all but the first vary.
Digits merged(ArrayRef<Formula> digits);
/// The runs of `digits`, cut anywhere in a fixed factor, that make up `size`.
std::vector<Digits> runsOf(ArrayRef<Formula> digits, const Formula &size);

/// An index of the definition: a sum of `Index`es times formulas.
struct LiveIndex {
  struct Term {
    Index atom;
    Formula factor;
    /// If known: at live points, the atom is in [0, end).
    std::optional<Formula> end;
  };

  LiveIndex(Formula constant = 0) : constant(std::move(constant)) {}
  LiveIndex(const Index &atom, std::optional<Formula> end);

  LiveIndex operator+(const LiveIndex &other) const;
  LiveIndex operator*(const Formula &factor) const;

  SmallVector<Term, 2> terms;
  Formula constant;
};

/// Emits the indices of one body.
class LiveIndices {
public:
  LiveIndices(Emitter &out, SizeRanges sizes)
      : out(out), sizes(sizes), highest(highestSteps(sizes)) {}

  Index size(const Formula &formula) {
    return emitFormula(out, formula, sizes);
  }
  Index lower(const LiveIndex &index);
  std::pair<LiveIndex, LiveIndex> divide(const LiveIndex &index,
                                         const Formula &divisor);

  /// The index that lies at `place` along an axis. It adds the conditions under
  /// which there is one to `live`.
  LiveIndex indexAt(const Index &place, const Digits &digits, Value &live);
  Index placeOf(LiveIndex index, const Digits &digits);

  /// Of the multiplications and divisions that were left to run time.
  int64_t cost = 0;
  /// Whether one of those met a value of no known range.
  bool failed = false;

private:
  bool isNeverNegative(const Formula &formula) const {
    return formula.bounds(sizes).first >= 0;
  }
  std::optional<Formula> endOf(const LiveIndex &index) const;

  Emitter &out;
  SizeRanges sizes;
  Shape highest;
};

} // namespace kb::ranged

#endif // KB_LIB_TRANSFORMS_RANGED_DIGITS_H
