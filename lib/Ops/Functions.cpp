// Mathematical functions of elements.

#include "Builder.h"

#include "mlir/Dialect/Math/IR/Math.h"

#include <cmath>

using namespace kb;
using namespace kb::ops;
namespace math = mlir::math;

static Val asFloat(const Val &x) {
  return isFloat(x.dtype) ? x.wide() : x.to(DType::F32);
}

template <typename Op> static Val apply(const Val &x) {
  Val real = asFloat(x);
  return {create<Op>(real.value), real.dtype};
}

template <typename Op> static Val rounded(const Val &x) {
  return isFloat(x.dtype) ? apply<Op>(x) : x;
}

/// By squaring, with a step for each bit, since a body has no loops.
static Val integerPower(const Val &base, const Val &exponent) {
  Val one = constant(1, base.dtype);
  Val result = one, square = base;
  for (int64_t bit = 0; bit < 8 * byteWidth(base.dtype); ++bit) {
    Val isSet = (exponent & constant(uint64_t(1) << bit, base.dtype)) != 0;
    result = result * select(isSet, square, one);
    square = square * square;
  }
  if (!isSignedInteger(base.dtype))
    return result;
  Val vanishes = exponent < 0;
  return select(vanishes && abs(base) != 1, 0, result);
}

/// `exponent` is at least 1.
static Val repeatedProduct(const Val &base, int64_t exponent) {
  if (exponent == 1)
    return base;
  Val half = repeatedProduct(base, exponent / 2);
  return exponent % 2 ? half * half * base : half * half;
}

namespace kb::ops {

Val abs(const Val &x) {
  if (isFloat(x.dtype))
    return apply<math::AbsFOp>(x);
  return isSignedInteger(x.dtype) ? max(x, -x) : x;
}

Val isNan(const Val &x) {
  Val same = x.wide();
  return x != same;
}

Val isInf(const Val &x) {
  return isFloat(x.dtype) ? abs(x) == HUGE_VAL : constant(0, DType::Bool);
}

Val floor(const Val &x) { return rounded<math::FloorOp>(x); }
Val ceil(const Val &x) { return rounded<math::CeilOp>(x); }
Val trunc(const Val &x) { return rounded<math::TruncOp>(x); }
Val roundEven(const Val &x) { return rounded<math::RoundEvenOp>(x); }

Val sqrt(const Val &x) { return apply<math::SqrtOp>(x); }
Val rsqrt(const Val &x) { return apply<math::RsqrtOp>(x); }
Val exp(const Val &x) { return apply<math::ExpOp>(x); }
Val exp2(const Val &x) { return apply<math::Exp2Op>(x); }
Val expm1(const Val &x) { return apply<math::ExpM1Op>(x); }
Val log(const Val &x) { return apply<math::LogOp>(x); }
Val log2(const Val &x) { return apply<math::Log2Op>(x); }
Val log10(const Val &x) { return apply<math::Log10Op>(x); }
Val log1p(const Val &x) { return apply<math::Log1pOp>(x); }
Val sin(const Val &x) { return apply<math::SinOp>(x); }
Val cos(const Val &x) { return apply<math::CosOp>(x); }
Val tan(const Val &x) { return apply<math::TanOp>(x); }
Val asin(const Val &x) { return apply<math::AsinOp>(x); }
Val acos(const Val &x) { return apply<math::AcosOp>(x); }
Val atan(const Val &x) { return apply<math::AtanOp>(x); }
Val sinh(const Val &x) { return apply<math::SinhOp>(x); }
Val cosh(const Val &x) { return apply<math::CoshOp>(x); }
Val tanh(const Val &x) { return apply<math::TanhOp>(x); }
Val asinh(const Val &x) { return apply<math::AsinhOp>(x); }
Val acosh(const Val &x) { return apply<math::AcoshOp>(x); }
Val atanh(const Val &x) { return apply<math::AtanhOp>(x); }
Val erf(const Val &x) { return apply<math::ErfOp>(x); }
Val erfc(const Val &x) { return apply<math::ErfcOp>(x); }

Val approximated(const Val &quotient) {
  auto division = quotient.value.getDefiningOp<arith::DivFOp>();
  if (division && quotient.dtype == DType::F32)
    division.setFastmath(arith::FastMathFlags::afn);
  return quotient;
}

/// Where `exp` overflows, the result is below the least normal number anyway.
Val sigmoid(const Val &x) { return approximated(1 / (1 + exp(-asFloat(x)))); }

Val atan2(const Operand &y, const Operand &x) {
  auto [a, b] = unify(y, x);
  a = asFloat(a);
  return {create<math::Atan2Op>(a.value, asFloat(b).value), a.dtype};
}

Val pow(const Operand &base, const Operand &exponent) {
  auto [x, y] = unify(base, exponent);
  // `pow` costs some fifty instructions, and a few products lose no more.
  double power = exponent.number.real;
  if (!exponent.val && power == std::trunc(power)) {
    if (power >= 1 && power <= (isFloat(x.dtype) ? 4 : 64))
      return repeatedProduct(x, static_cast<int64_t>(power));
    if (power == -1 && isFloat(x.dtype))
      return 1 / x;
  }
  if (!isFloat(x.dtype))
    return integerPower(x, y);
  return {create<math::PowFOp>(x.value, y.value), x.dtype};
}

} // namespace kb::ops
