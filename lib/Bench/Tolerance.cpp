// The default tolerance: one unit in the last place of the result's type, plus
// the error that a correct kernel's arithmetic may gather on the way.

#include "kb/Bench/Tolerance.h"

#include <cmath>

using namespace kb;
using namespace kb::bench;

/// The distance from 1 to the next value.
static double epsilonOf(DType dtype) {
  switch (dtype) {
  case DType::E5M2:
    return 0x1p-2;
  case DType::E4M3:
    return 0x1p-3;
  case DType::BF16:
    return 0x1p-7;
  case DType::F16:
    return 0x1p-10;
  case DType::F32:
    return 0x1p-23;
  default:
    return 0x1p-52;
  }
}

static double smallestSubnormalOf(DType dtype) {
  switch (dtype) {
  case DType::E5M2:
    return 0x1p-16;
  case DType::E4M3:
    return 0x1p-9;
  case DType::BF16:
    return 0x1p-133;
  case DType::F16:
    return 0x1p-24;
  case DType::F32:
    return 0x1p-149;
  default:
    return 0x1p-1074;
  }
}

bool Tolerance::accepts(DType dtype, const void *got, const void *want) const {
  if (!isFloat(dtype) && dtype != DType::Bool)
    return decodeInteger(dtype, got) == decodeInteger(dtype, want);
  double a = decodeElement(dtype, got), b = decodeElement(dtype, want);
  if (a == b)
    return !signedZeros || std::signbit(a) == std::signbit(b);
  if (!std::isfinite(a) || !std::isfinite(b))
    return std::isnan(a) && std::isnan(b);
  return isFloat(dtype) && std::abs(a - b) <= absolute + relative * std::abs(b);
}

/// The error of the arithmetic, as a share of the values' size.
static double arithmeticError(const TestProblem &problem, DType result) {
  const Arithmetic &arithmetic = problem.arithmetic;
  auto terms = static_cast<double>(problem.numerics.longestSum);
  // A few operations and library functions, then a sum whose roundings go both
  // ways and so grow as a random walk does.
  double units = 16 + 4 * std::sqrt(terms);
  // Each further function may be 4 units off.
  units += 4 * static_cast<double>(
                   std::max<int64_t>(problem.numerics.functions - 1, 0));
  // Tensor cores truncate, so their errors all point one way and add up.
  bool tf32 = arithmetic.flops > 0 && arithmetic.tf32;
  if (tf32 || (arithmetic.flops > 0 && byteWidth(arithmetic.dtype) <= 2))
    units += terms / 4;

  // An f64 result may have been computed in f32 and widened.
  bool allF64 = result == DType::F64;
  for (const ProgramBuffer &buffer : problem.buffers)
    allF64 &= !isFloat(buffer.spec.dtype) || buffer.spec.dtype == DType::F64;
  double error = units * epsilonOf(allF64 ? DType::F64 : DType::F32);
  if (tf32)
    error += 4 * 0x1p-10;
  // They keep 13 bits of a sum of FP8, over 128 terms at a time.
  if (arithmetic.flops > 0 && isFloat8(arithmetic.dtype))
    error += 0x1p-7;
  // However long the sum, a result that is 5% off must fail.
  return std::min(error, 0x1p-6);
}

double bench::smallestReliable(DType dtype) {
  if (!isFloat(dtype))
    return 0;
  if (dtype == DType::F16 || isFloat8(dtype))
    return smallestSubnormalOf(dtype);
  return dtype == DType::F64 ? 0x1p-1022 : 0x1p-126;
}

double bench::baselineTolerance(DType dtype) {
  if (!isFloat(dtype))
    return 0;
  if (isFloat8(dtype))
    return epsilonOf(dtype);
  // A few roundings of 16 bits, or the error of a long sum in any order.
  return dtype == DType::F16    ? 4e-3
         : dtype == DType::BF16 ? 3e-2
         : dtype == DType::F32  ? 1e-4
                                : 1e-11;
}

Tolerance bench::toleranceFor(const TestProblem &problem, size_t output,
                              const Summary &values,
                              const Summary &magnitudes) {
  DType dtype = problem.output(output).spec.dtype;
  if (!isFloat(dtype))
    return {};
  const DeclaredOutput *declared = problem.declared(output);
  if (problem.hasOwnTolerance(output))
    return {declared->absoluteTolerance.value_or(0),
            declared->relativeTolerance.value_or(0), /*signedZeros=*/false};
  if (problem.numerics.movesOnly)
    return {0, 0, /*signedZeros=*/true};

  // n terms of random sign give about their magnitude over sqrt(n). A result
  // below that has cancelled, and its rounding error has not shrunk with it.
  auto terms =
      static_cast<double>(std::max<int64_t>(problem.numerics.longestSum, 1));
  double scale = std::max(values.rootMeanSquare(),
                          magnitudes.rootMeanSquare() / std::sqrt(terms));
  double error = arithmeticError(problem, dtype);
  Tolerance tolerance{error * scale, epsilonOf(dtype) + error};
  // Among subnormals, a unit in the last place stops shrinking.
  if (values.maxAbs > 4 * smallestSubnormalOf(dtype))
    tolerance.absolute += smallestSubnormalOf(dtype);
  return tolerance;
}

int64_t bench::smallIntegerBound(const TestProblem &problem) {
  // The largest sum in which the results' type still shows a change of 1.
  double resolved = 0x1p24;
  for (size_t index = 0; index < problem.numOutputs(); ++index)
    if (DType dtype = problem.output(index).spec.dtype; isFloat(dtype))
      resolved = std::min(resolved, 2 / epsilonOf(dtype));

  auto terms = static_cast<double>(problem.numerics.longestSum);
  for (auto bound = static_cast<int>(problem.numerics.exactBound); bound > 1;
       --bound) {
    // A product of two draws has an RMS of bound * (bound + 1) / 3.
    double typicalSum = std::sqrt(terms) * bound * (bound + 1) / 3;
    if (terms * bound * bound <= 0x1p22 && typicalSum <= resolved)
      return bound;
  }
  return 1;
}
