// Elements: their types, constants, conversions, arithmetic and comparisons.

#include "Builder.h"

#include "kb/Support/FloatFormat.h"

#include <cmath>

using namespace kb;
using namespace kb::ops;
using FloatTest = arith::CmpFPredicate;
using IntegerTest = arith::CmpIPredicate;

static unsigned bitsOf(DType dtype) {
  return dtype == DType::Bool ? 1 : 8 * byteWidth(dtype);
}

static Val integerConstant(const llvm::APInt &bits, DType dtype) {
  return {create<arith::ConstantOp>(mlir::IntegerAttr::get(
              typeOf(dtype), bits.zextOrTrunc(bitsOf(dtype)))),
          dtype};
}

/// LLVM leaves a conversion undefined outside the integer's range.
static Val floatToInteger(const Val &x, DType dtype) {
  if (byteWidth(dtype) < 4)
    return floatToInteger(x, DType::I32).to(dtype);
  bool isSigned = isSignedInteger(dtype);
  Val inRange = {isSigned
                     ? Value(create<arith::FPToSIOp>(typeOf(dtype), x.value))
                     : Value(create<arith::FPToUIOp>(typeOf(dtype), x.value)),
                 dtype};
  double end = std::ldexp(1.0, static_cast<int>(bitsOf(dtype) - isSigned));
  Val result =
      isSigned ? select(x > -end, inRange, select(isNan(x), 0, lowest(dtype)))
               : select(x > 0, inRange, 0);
  return select(x >= end, highest(dtype), result);
}

static DType typeBeside(const Scalar &number, DType other) {
  if (isFloat(other))
    return other;
  if (!std::isfinite(number.real) || number.real != std::trunc(number.real))
    return DType::F32;
  return other == DType::Bool ? DType::I64 : other;
}

static DType commonType(const Operand &a, const Operand &b) {
  if (a.val)
    return b.val ? promote(a.val->dtype, b.val->dtype)
                 : typeBeside(b.number, a.val->dtype);
  if (b.val)
    return typeBeside(a.number, b.val->dtype);
  return a.number.integer && b.number.integer ? DType::I64 : DType::F32;
}

std::pair<Val, Val> ops::unify(const Operand &a, const Operand &b) {
  DType dtype = computedIn(commonType(a, b));
  return {a.to(dtype), b.to(dtype)};
}

template <typename FloatOp, typename SignedOp, typename UnsignedOp = SignedOp>
static Val binary(const Operand &a, const Operand &b) {
  auto [x, y] = unify(a, b);
  if (isFloat(x.dtype))
    return {create<FloatOp>(x.value, y.value), x.dtype};
  if (isSignedInteger(x.dtype))
    return {create<SignedOp>(x.value, y.value), x.dtype};
  return {create<UnsignedOp>(x.value, y.value), x.dtype};
}

template <typename Op> static Val bitwise(const Operand &a, const Operand &b) {
  return binary<Op, Op>(a, b);
}

static bool holds(DType dtype, const Scalar &number) {
  bool isSigned = isSignedInteger(dtype);
  double end = std::ldexp(1.0, static_cast<int>(bitsOf(dtype) - isSigned));
  return number.real < end && number.real >= (isSigned ? -end : 0);
}

/// A number outside an integer's range must not wrap: 200 < 300 holds in u8.
static Operand roomFor(const Operand &side, const Operand &other) {
  if (!side.val || other.val || isFloat(side.val->dtype) ||
      holds(side.val->dtype, other.number))
    return side;
  bool fits = side.val->dtype != DType::U64 &&
              (other.number.integer || holds(DType::I64, other.number));
  return side.val->to(fits ? DType::I64 : DType::F64);
}

static Val compare(const Operand &a, const Operand &b, FloatTest floats,
                   IntegerTest signeds, IntegerTest unsigneds) {
  Operand left = roomFor(a, b);
  auto [x, y] = unify(left, roomFor(b, a));
  if (isFloat(x.dtype))
    return {create<arith::CmpFOp>(floats, x.value, y.value), DType::Bool};
  return {create<arith::CmpIOp>(isSignedInteger(x.dtype) ? signeds : unsigneds,
                                x.value, y.value),
          DType::Bool};
}

/// Puts 1 for the integers on which a division can trap: 0 and -1.
static Val safeDivisor(const Val &b) {
  Val traps = b == 0;
  return select(isSignedInteger(b.dtype) ? traps || b == -1 : traps,
                constant(1, b.dtype), b);
}

/// Whether rounding down differs from truncating, given what that leaves.
static Val roundsDown(const Val &rest, const Val &divisor) {
  Val isNegative = rest < 0;
  Val differ = isNegative != (divisor < 0);
  return rest != 0 && differ;
}

namespace kb::ops {

Type typeOf(DType dtype) {
  return scalarTypeOf(
      elementTypeFor(dtype, BuildScope::current().builder.getContext()));
}

DType computedIn(DType dtype) {
  return isFloat(dtype) && byteWidth(dtype) < 4 ? DType::F32 : dtype;
}

DType accumulatorFor(DType dtype) {
  if (isFloat(dtype) || byteWidth(dtype) >= 4)
    return computedIn(dtype);
  return DType::I32;
}

DType promote(DType a, DType b) {
  if (a == b)
    return a;
  if (std::pair(isFloat(a), bitsOf(a)) < std::pair(isFloat(b), bitsOf(b)))
    std::swap(a, b);
  if (isFloat(a))
    return isFloat(b) && bitsOf(a) == bitsOf(b) ? DType::F32 : a;
  if (bitsOf(a) > bitsOf(b) && (isSignedInteger(a) || !isSignedInteger(b)))
    return a;
  // The unsigned one is as wide as the signed one, or wider.
  return bitsOf(a) == 8    ? DType::I16
         : bitsOf(a) == 16 ? DType::I32
                           : DType::I64;
}

Val constant(Scalar value, DType dtype) {
  if (dtype == DType::E4M3)
    value.real =
        std::clamp<double>(value.real, -kE4M3.greatest(), kE4M3.greatest());
  if (isFloat(dtype))
    return {create<arith::ConstantOp>(
                mlir::FloatAttr::get(typeOf(dtype), value.real)),
            dtype};
  if (dtype == DType::Bool)
    return integerConstant(llvm::APInt(1, value.real != 0), dtype);
  if (value.integer || !std::isfinite(value.real))
    return integerConstant(llvm::APInt(64, value.integer.value_or(0)), dtype);
  return integerConstant(llvm::APIntOps::RoundDoubleToAPInt(value.real, 64),
                         dtype);
}

Val lowest(DType dtype) {
  if (!isSignedInteger(dtype))
    return constant(isFloat(dtype) ? -HUGE_VAL : 0, dtype);
  return integerConstant(llvm::APInt::getSignedMinValue(bitsOf(dtype)), dtype);
}

Val highest(DType dtype) {
  if (!isSignedInteger(dtype))
    return constant(isFloat(dtype) ? Scalar(HUGE_VAL) : Scalar(-1), dtype);
  return integerConstant(llvm::APInt::getSignedMaxValue(bitsOf(dtype)), dtype);
}

Val always() { return constant(1, DType::Bool); }

Val Operand::to(DType dtype) const {
  return val ? val->to(dtype) : constant(number, dtype);
}

Val Val::wide() const { return to(computedIn(dtype)); }

Val Val::to(DType other) const {
  if (other == dtype)
    return *this;
  Type type = typeOf(other);
  bool widens = bitsOf(other) > bitsOf(dtype);
  auto cast = [&](auto op) { return Val{op, other}; };
  if (dtype != computedIn(dtype))
    return Val{create<arith::ExtFOp>(typeOf(DType::F32), value), DType::F32}.to(
        other);
  if (other == DType::Bool)
    return *this != 0;
  if (isFloat8(other) && !isFloat(dtype))
    return to(DType::F32).to(other);
  // It has no infinity, so it saturates, as in PyTorch.
  if (other == DType::E4M3)
    return cast(create<arith::TruncFOp>(
        type, clamp(*this, -kE4M3.greatest(), kE4M3.greatest()).value));
  if (isFloat(dtype) && isFloat(other))
    return widens ? cast(create<arith::ExtFOp>(type, value))
                  : cast(create<arith::TruncFOp>(type, value));
  if (isFloat(dtype))
    return floatToInteger(*this, other);
  if (isFloat(other))
    return isSignedInteger(dtype) ? cast(create<arith::SIToFPOp>(type, value))
                                  : cast(create<arith::UIToFPOp>(type, value));
  if (!widens)
    return type == value.getType() ? cast(value)
                                   : cast(create<arith::TruncIOp>(type, value));
  return isSignedInteger(dtype) ? cast(create<arith::ExtSIOp>(type, value))
                                : cast(create<arith::ExtUIOp>(type, value));
}

Val operator+(const Operand &a, const Operand &b) {
  return commonType(a, b) == DType::Bool
             ? a | b
             : binary<arith::AddFOp, arith::AddIOp>(a, b);
}
Val operator-(const Operand &a, const Operand &b) {
  return binary<arith::SubFOp, arith::SubIOp>(a, b);
}
Val operator*(const Operand &a, const Operand &b) {
  return binary<arith::MulFOp, arith::MulIOp>(a, b);
}
Val operator-(const Val &a) {
  if (!isFloat(a.dtype))
    return 0 - a;
  return {create<arith::NegFOp>(a.wide().value), computedIn(a.dtype)};
}

Val operator/(const Operand &a, const Operand &b) {
  auto [x, y] = unify(a, b);
  auto divide = binary<arith::DivFOp, arith::DivSIOp, arith::DivUIOp>;
  if (isFloat(x.dtype))
    return divide(x, y);
  Val safe = safeDivisor(y);
  Val quotient = divide(x, safe);
  // For 0 and -1 the product is the answer.
  return quotient * select(safe == y, constant(1, y.dtype), y);
}

Val operator%(const Operand &a, const Operand &b) {
  auto [x, y] = unify(a, b);
  return binary<arith::RemFOp, arith::RemSIOp, arith::RemUIOp>(
      x, isFloat(y.dtype) ? y : safeDivisor(y));
}

Val floorDiv(const Operand &a, const Operand &b) {
  auto [x, y] = unify(a, b);
  Val rest = x % y;
  Val step = roundsDown(rest, y).to(x.dtype);
  if (!isFloat(x.dtype))
    return x / y - step;
  // `floor(x / y)` is one too many where the quotient rounds up to an integer.
  Val whole = roundEven((x - rest) / y) - step;
  return select(y == 0, x / y, whole);
}

Val floorMod(const Operand &a, const Operand &b) {
  auto [x, y] = unify(a, b);
  Val rest = x % y;
  Val differs = roundsDown(rest, y);
  return select(differs, rest + y, rest);
}

Val operator==(const Operand &a, const Operand &b) {
  return compare(a, b, FloatTest::OEQ, IntegerTest::eq, IntegerTest::eq);
}
Val operator!=(const Operand &a, const Operand &b) {
  return compare(a, b, FloatTest::UNE, IntegerTest::ne, IntegerTest::ne);
}
Val operator<(const Operand &a, const Operand &b) {
  return compare(a, b, FloatTest::OLT, IntegerTest::slt, IntegerTest::ult);
}
Val operator<=(const Operand &a, const Operand &b) {
  return compare(a, b, FloatTest::OLE, IntegerTest::sle, IntegerTest::ule);
}
Val operator>(const Operand &a, const Operand &b) { return b < a; }
Val operator>=(const Operand &a, const Operand &b) { return b <= a; }

Val operator&&(const Val &a, const Val &b) {
  return a.to(DType::Bool) & b.to(DType::Bool);
}
Val operator||(const Val &a, const Val &b) {
  return a.to(DType::Bool) | b.to(DType::Bool);
}
Val operator!(const Val &a) { return ~a.to(DType::Bool); }

Val select(const Val &condition, const Operand &a, const Operand &b) {
  DType dtype = commonType(a, b);
  if (!a.val || !b.val)
    dtype = computedIn(dtype);
  Val test = condition.to(DType::Bool), yes = a.to(dtype), no = b.to(dtype);
  return {create<arith::SelectOp>(test.value, yes.value, no.value), dtype};
}

Val operator&(const Operand &a, const Operand &b) {
  return bitwise<arith::AndIOp>(a, b);
}
Val operator|(const Operand &a, const Operand &b) {
  return bitwise<arith::OrIOp>(a, b);
}
Val operator^(const Operand &a, const Operand &b) {
  return bitwise<arith::XOrIOp>(a, b);
}
Val operator~(const Val &a) { return a ^ constant(-1, a.dtype); }

Val shiftLeft(const Operand &a, const Operand &b) {
  auto [x, count] = unify(a, b);
  Val last = constant(bitsOf(x.dtype) - 1, x.dtype);
  Val safe = bitwise<arith::MinUIOp>(count, last);
  Val shifted = bitwise<arith::ShLIOp>(x, safe);
  return select(safe == count, shifted, constant(0, x.dtype));
}

Val shiftRight(const Operand &a, const Operand &b) {
  auto [x, count] = unify(a, b);
  Val last = constant(bitsOf(x.dtype) - 1, x.dtype);
  Val safe = bitwise<arith::MinUIOp>(count, last);
  if (isSignedInteger(x.dtype))
    return bitwise<arith::ShRSIOp>(x, safe);
  Val shifted = bitwise<arith::ShRUIOp>(x, safe);
  return select(safe == count, shifted, constant(0, x.dtype));
}

Val min(const Operand &a, const Operand &b) {
  return binary<arith::MinimumFOp, arith::MinSIOp, arith::MinUIOp>(a, b);
}
Val max(const Operand &a, const Operand &b) {
  return binary<arith::MaximumFOp, arith::MaxSIOp, arith::MaxUIOp>(a, b);
}
Val clamp(const Val &x, const Operand &low, const Operand &high) {
  return min(max(x, low), high);
}

} // namespace kb::ops
