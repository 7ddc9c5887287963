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

  /// What the `Compare` service decides, for one pair of elements on the host.
  bool accepts(DType dtype, const void *got, const void *want) const;
};

/// The tolerance of one output: the case's own, else the default. `values`
/// summarises the expected values, and `magnitudes` the result of
/// `TestProblem::magnitudes`, or nothing.
Tolerance toleranceFor(const TestProblem &problem, size_t output,
                       const Summary &values, const Summary &magnitudes = {});

/// Below this size, a float may be a unit or all of its value off: it is
/// subnormal, or would be in f32, where kernels may flush it to zero.
double smallestReliable(DType dtype);

/// For a result that is compared with that of another library, whose arithmetic
/// is unknown: a share of each value plus as much of their RMS.
double baselineTolerance(DType dtype);

/// The check on integers draws them from [-bound, bound].
int64_t smallIntegerBound(const TestProblem &problem);

} // namespace kb::bench

#endif // KB_BENCH_TOLERANCE_H
