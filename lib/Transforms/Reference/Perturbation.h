// Monte Carlo arithmetic for kb-reference: wherever a kernel would round, the
// value stays in f64 and moves by a random error, about twice a typical one.
//
// The error is a hash of the value and a seed. So equal values stay equal, as
// they do under real rounding, and `x == max(x)` still finds the maximum. A
// value that its type holds exactly does not move, so masks and indices stay
// what they are.

#ifndef KB_LIB_TRANSFORMS_REFERENCE_PERTURBATION_H
#define KB_LIB_TRANSFORMS_REFERENCE_PERTURBATION_H

#include "kb/Emit/Emitter.h"

namespace kb {

/// Notes on each operation of a graph what relative error a correct kernel may
/// make there. It must come before long sums are cut.
void annotateErrors(Block &graph);

/// Whether `annotateErrors` has given `op` an error.
bool hasError(Operation *op);

class Perturbation {
public:
  /// `seed` is an i64. With 0, nothing moves.
  Perturbation(Emitter &out, Value seed) : out(out), seed(seed) {}

  /// `exact` is what the scalar operation or map `op` gives in f64.
  Value ofValue(Operation *op, Value exact);

  /// A sum's error follows its terms and partial sums, since it may cancel.
  /// This adds one step of a sum of `count` terms to their `squares`, where
  /// `sum` includes `term`.
  Value addSquares(Operation *op, Value squares, Value term, Value sum,
                   int64_t count);
  Value ofSum(Operation *op, Value exact, Value squares);

private:
  Value move(Value exact, Value size, Value isKept);

  Emitter &out;
  Value seed;
};

} // namespace kb

#endif // KB_LIB_TRANSFORMS_REFERENCE_PERTURBATION_H
