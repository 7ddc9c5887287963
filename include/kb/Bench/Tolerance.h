// How far a result may lie from the expected one.

#ifndef KB_BENCH_TOLERANCE_H
#define KB_BENCH_TOLERANCE_H

#include "kb/Bench/TestProblem.h"

namespace kb::bench {

/// As in `CompareParams`. By default it is exact.
struct Tolerance {
  double absolute = 0;
  double relative = 0;
  bool signedZeros = false;
  /// How many elements may fail it. Only a deep graph's integers get any, since
  /// a near tie may fall either way.
  uint64_t strays = 0;

  /// What the `Compare` service decides, for one pair of elements on the host.
  bool accepts(DType dtype, const void *got, const void *want) const;
};

/// The tolerance of one output: the case's own, else the default. `values`
/// summarises the expected values, and `magnitudes` the result of
/// `TestProblem::magnitudes`, or nothing.
Tolerance toleranceFor(const TestProblem &problem, size_t output,
                       const Summary &values, const Summary &magnitudes = {});

/// How far, as a share of its size, to move each float input so that the
/// reference errs as much as a correct kernel may.
double roundingDisturbance(const TestProblem &problem);

/// The check on integers draws them from [-bound, bound].
int64_t smallIntegerBound(const TestProblem &problem);

} // namespace kb::bench

#endif // KB_BENCH_TOLERANCE_H
