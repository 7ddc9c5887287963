// kb's own kernels for filling, comparing and measuring. They take their sizes
// at run time, so one Program for each type serves every case. Their buffers'
// specs are empty: the spans that are bound give the sizes.

#ifndef KB_BENCHIR_SERVICES_H
#define KB_BENCHIR_SERVICES_H

#include "kb/Compiler/Compiler.h"

#include <cmath>

namespace kb {

/// The buffers of each, in order. Results accumulate, so zero them first.
enum class Service : uint8_t {
  FillUniform, ///< (FillParams, out): `offset + scale * u`, u in [0, 1)
  FillNormal,  ///< (FillParams, out): `offset + scale * z`
  FillInteger, ///< (FillParams, out): uniform in [min, min + range)
  Compare,     ///< (CompareParams, got, want, CompareResult)
  Summarize,   ///< (CompareParams, data, Summary)
  /// (CompareParams, sample, centre, f64 squares, SpreadResult): adds the
  /// square of each difference to `squares`, or infinity if it is no finite
  /// float.
  Spread,
  /// (CompareParams, got, want, f64 squares, CompareResult)
  CompareInNoise,
  /// (int64 count of 16-byte chunks, data, uint64): a sum that depends on each
  /// chunk's place. It only reads, so it also evicts the L2. Any dtype will do.
  Checksum,
};

/// Element `i` depends on `seed` and `i` alone. It is computed in f64 or int64
/// and converted once.
struct FillParams {
  int64_t count = 0;
  uint64_t seed = 0;
  double offset = 0;
  double scale = 1;
  int64_t min = 0;
  uint64_t range = 1;
};

/// Of `count` elements, `i` takes part if `(first + i) % period < valid`: that
/// skips what lies past the count of an output whose size depends on data.
/// Equal values match, as do two NaNs; integers and infinities must be equal;
/// else `abs(got - want) <= absolute + relative * abs(want)`. With both at 0,
/// zeros must also have the same sign if `signedZeros` is not 0.
struct CompareParams {
  int64_t count = 0;
  int64_t first = 0;
  int64_t period = 1;
  int64_t valid = 1;
  double absolute = 0;
  double relative = 0;
  int64_t signedZeros = 0;
  /// `CompareInNoise` gives an element the variance `v = squares / samples +
  /// (absolute + relative * abs(want))^2`. It matches within `bound` times
  /// `sqrt(v + pooledVariance)`, and always if `squares` is infinite.
  double samples = 1;
  double pooledVariance = 0;
  double bound = 0;
};

struct CompareResult {
  uint64_t mismatches = 0;
  /// The complement of the lowest `first + i` that does not match.
  uint64_t firstComplement = 0;
  /// The largest `abs(got - want)`; infinite if only one of them is finite.
  double maxError = 0;
  /// From `CompareInNoise`: the sum of `min((got - want)^2 / v, bound^2)`.
  double sumOfSquares = 0;
};

struct SpreadResult {
  /// The elements whose `squares` is finite and not 0, and the sum of its
  /// biased exponents.
  uint64_t moved = 0;
  uint64_t exponents = 0;
};

struct Summary {
  uint64_t finite = 0;
  /// Over the finite elements.
  double sumOfSquares = 0;
  double maxAbs = 0;
  /// Those larger in size than `CompareParams::absolute`.
  uint64_t above = 0;

  double rootMeanSquare() const {
    // The squares of large f64 values overflow.
    return finite == 0
               ? 0
               : std::min(maxAbs, std::sqrt(sumOfSquares /
                                            static_cast<double>(finite)));
  }
};

Expected<Program> compileService(Service service, DType dtype,
                                 const Target &target);

/// A streaming kernel that reads half of `bytes` and writes the other half:
/// (in, out), with ordinary specs.
Expected<Program> compileStream(int64_t bytes, const Target &target);

/// A kernel that does nothing but multiply-adds of `arithmetic`'s type, on the
/// fastest unit that has it. It binds one output. Sets `arithmetic.flops` to
/// the operations of one run.
Expected<Program> compilePeak(Arithmetic &arithmetic, const Target &target);

} // namespace kb

#endif // KB_BENCHIR_SERVICES_H
