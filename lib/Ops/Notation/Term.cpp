// Floats are computed in f32 at least, and integers in 32 bits at least. `/` is
// true division, and `//` and `%` round down, as in Python.

#include "Term.h"

#include "Functions.h"

#include "llvm/Support/CheckedArithmetic.h"

#include <cmath>

using namespace kb;
using namespace kb::notation;
using ops::Scalar;
using ops::Val;

static constexpr auto kMaxReach = static_cast<double>(kMaxElements);

std::optional<int64_t> notation::integerOf(const Term &term) {
  const auto *number = std::get_if<Scalar>(&term);
  return number ? number->integer : std::nullopt;
}

std::optional<Affine> notation::affineOf(const Term &term) {
  if (const auto *affine = std::get_if<Affine>(&term))
    return *affine;
  std::optional<int64_t> value = integerOf(term);
  if (!value || *value < -kMaxElements || *value > kMaxElements)
    return std::nullopt;
  return Affine{*value, *value, *value, std::abs(static_cast<double>(*value))};
}

bool notation::isInteger(const Term &term) {
  if (const auto *val = std::get_if<Val>(&term))
    return !isFloat(val->dtype);
  return std::holds_alternative<Affine>(term) || integerOf(term);
}

bool notation::fitsIn(const Term &term, DType dtype) {
  const auto *number = std::get_if<Scalar>(&term);
  if (!number)
    return false;
  double value = number->real;
  if (isFloat(dtype))
    return ops::computedIn(dtype) == dtype || !std::isfinite(value) ||
           (value == std::trunc(value) && std::abs(value) <= 256);
  return number->integer && value <= (dtype == DType::Bool ? 1 : INT8_MAX) &&
         value >= (isSignedInteger(dtype) ? INT8_MIN : 0);
}

static bool isComparison(StringRef mark) {
  return StringRef("<>=!").contains(mark.front());
}

template <typename T>
static auto compare(StringRef mark, const T &a, const T &b) {
  if (mark.front() == '<')
    return mark == "<" ? a < b : a <= b;
  if (mark.front() == '>')
    return mark == ">" ? a > b : a >= b;
  return mark == "==" ? a == b : a != b;
}

static Expected<Term> foldIntegers(StringRef mark, int64_t a, int64_t b) {
  std::optional<int64_t> result;
  if (isComparison(mark))
    result = compare(mark, a, b);
  else if (mark == "+")
    result = llvm::checkedAdd(a, b);
  else if (mark == "-")
    result = llvm::checkedSub(a, b);
  else if (mark == "*")
    result = llvm::checkedMul(a, b);
  else if (b == 0)
    return invalid("the divisor is 0");
  else if (b == -1)
    result = mark == "%" ? 0 : llvm::checkedMul(a, b);
  else if (mark == "%")
    result = a % b != 0 && (a < 0) != (b < 0) ? (a % b) + b : a % b;
  else
    result = llvm::divideFloorSigned(a, b);
  if (!result)
    return invalid("{0} {1} {2} does not fit in 64 bits", a, mark, b);
  return Scalar(*result);
}

static Expected<Term> fold(StringRef mark, const Scalar &a, const Scalar &b) {
  // An exact quotient stays an integer, so that `D / 2` can be a subscript.
  if (a.integer && b.integer &&
      (mark != "/" || (*b.integer > 0 && *a.integer % *b.integer == 0)))
    return foldIntegers(mark, *a.integer, *b.integer);
  double x = a.real, y = b.real;
  if (isComparison(mark))
    return Scalar(compare(mark, x, y));
  if (mark == "+" || mark == "-")
    return Scalar(mark == "+" ? x + y : x - y);
  if (mark == "*" || mark == "/")
    return Scalar(mark == "*" ? x * y : x / y);
  double quotient = std::floor(x / y);
  return Scalar(mark == "//" ? quotient : x - (quotient * y));
}

static std::optional<Affine> scaled(Affine a, int64_t factor) {
  a.reach *= std::max(1.0, std::abs(static_cast<double>(factor)));
  if (a.reach > kMaxReach)
    return std::nullopt;
  a.index = a.index * factor;
  std::tie(a.low, a.high) = std::minmax({a.low * factor, a.high * factor});
  return a;
}

static Affine divided(Affine a, int64_t divisor, bool keepsRemainder) {
  int64_t low = llvm::divideFloorSigned(a.low, divisor),
          high = llvm::divideFloorSigned(a.high, divisor);
  if (!keepsRemainder)
    return {a.index / divisor, low, high, a.reach, a.uses, a.isTight};
  a.index = a.index % divisor;
  a.reach = std::max(a.reach, static_cast<double>(divisor));
  a.isTight &= low == high;
  a.low = low == high ? a.low - (low * divisor) : 0;
  a.high = low == high ? a.high - (low * divisor) : divisor - 1;
  return a;
}

/// Nothing where the result is not affine, or too large.
static std::optional<Affine> combine(StringRef mark, const Term &left,
                                     const Term &right, const Affine &a,
                                     const Affine &b) {
  std::optional<int64_t> first = integerOf(left), second = integerOf(right);
  if (mark == "*" && first)
    return scaled(b, *first);
  if (mark == "*" && second)
    return scaled(a, *second);
  if ((mark == "//" || mark == "%") && second && *second > 0)
    return divided(a, *second, mark == "%");
  double reach = a.reach + b.reach;
  if ((mark != "+" && mark != "-") || reach > kMaxReach)
    return std::nullopt;
  Slots uses = a.uses | b.uses;
  bool isTight = a.isTight && b.isTight && (a.uses & b.uses) == 0;
  if (mark == "+")
    return Affine{a.index + b.index,
                  a.low + b.low,
                  a.high + b.high,
                  reach,
                  uses,
                  isTight};
  return Affine{
      a.index - b.index, a.low - b.high, a.high - b.low, reach, uses, isTight};
}

Val notation::Arithmetic::element(const Term &term) const {
  if (const auto *val = std::get_if<Val>(&term))
    return *val;
  return convert(term, isInteger(term) ? DType::I64 : realType);
}

Val notation::Arithmetic::convert(const Term &term, DType dtype) const {
  if (const auto *val = std::get_if<Val>(&term))
    return val->to(dtype);
  if (const auto *affine = std::get_if<Affine>(&term))
    return affine->index.to(dtype);
  const auto &number = std::get<Scalar>(term);
  if (dtype == DType::Bool)
    return ops::constant(number.real != 0, dtype);
  if (isFloat(dtype) || number.integer)
    return ops::constant(number, dtype);
  return ops::constant(number, realType).to(dtype);
}

/// The narrowest type that `term` is computed in. A constant asks for little.
static DType leastTypeOf(const Term &term) {
  if (const auto *val = std::get_if<Val>(&term)) {
    if (val->dtype == DType::U32)
      return DType::I64;
    return ops::accumulatorFor(val->dtype);
  }
  std::optional<int64_t> integer = integerOf(term);
  return integer && llvm::isInt<32>(*integer) ? DType::I32 : DType::I64;
}

ops::Vals notation::Arithmetic::unify(ArrayRef<Term> terms,
                                      bool asFloats) const {
  DType dtype = DType::I32;
  for (const Term &term : terms) {
    DType own = leastTypeOf(term);
    // Only u64 holds every u64.
    bool staysUnsigned = !isFloat(own) && !isFloat(dtype) &&
                         (own == DType::U64 || dtype == DType::U64);
    dtype = staysUnsigned ? DType::U64 : ops::promote(dtype, own);
    asFloats |= !isInteger(term);
  }
  if (asFloats && !isFloat(dtype))
    dtype = realType;
  ops::Vals vals;
  for (const Term &term : terms)
    vals.push_back(convert(term, dtype));
  return vals;
}

static bool isBool(const Term &term) {
  const auto *val = std::get_if<Val>(&term);
  return val && val->dtype == DType::Bool;
}

/// As the kernel does it: a shift by the width or more moves every bit out.
static int64_t foldBits(StringRef mark, int64_t a, int64_t b) {
  auto count = static_cast<uint64_t>(b);
  if (mark == "<<")
    return count < 64 ? static_cast<int64_t>(static_cast<uint64_t>(a) << count)
                      : 0;
  if (mark == ">>")
    return a >> std::min<uint64_t>(count, 63);
  return mark == "&" ? a & b : mark == "|" ? a | b : a ^ b;
}

Expected<Term> notation::Arithmetic::bitwise(StringRef mark, const Term &a,
                                             const Term &b) const {
  if (!isInteger(a) || !isInteger(b))
    return invalid("'{0}' takes integers{1}", mark,
                   mark == "^" ? "; a power is written **" : "");
  std::optional<int64_t> first = integerOf(a), second = integerOf(b);
  if (first && second)
    return Scalar(foldBits(mark, *first, *second));
  bool isShift = mark.size() == 2;
  // These keep an index affine, so that a read at it needs no check.
  if (std::holds_alternative<Affine>(a) && second && *second >= 0 &&
      *second < (isShift ? 32 : kMaxElements)) {
    if (isShift)
      return binary(mark == "<<" ? "*" : "//", a,
                    Scalar(int64_t(1) << *second));
    if (mark == "&" && llvm::isPowerOf2_64(*second + 1))
      return binary("%", a, Scalar(*second + 1));
  }
  bool isLogic = !isShift && isBool(a) && isBool(b);
  ops::Vals vals = isLogic ? ops::Vals{element(a), element(b)}
                           : unify({a, b}, /*asFloats=*/false);
  const Val &x = vals[0], &y = vals[1];
  if (!isShift)
    return mark == "&" ? x & y : mark == "|" ? x | y : x ^ y;
  Val shifted = mark == "<<" ? ops::shiftLeft(x, y) : ops::shiftRight(x, y);
  // The count's type has no say in which bits fall off.
  const auto *val = std::get_if<Val>(&a);
  return val ? shifted.to(ops::accumulatorFor(val->dtype)) : shifted;
}

Expected<Term> notation::Arithmetic::binary(StringRef mark, const Term &a,
                                            const Term &b) const {
  if (llvm::is_contained({"&", "|", "^", "<<", ">>"}, mark))
    return bitwise(mark, a, b);
  if (std::holds_alternative<Scalar>(a) && std::holds_alternative<Scalar>(b))
    return fold(mark, std::get<Scalar>(a), std::get<Scalar>(b));
  if ((mark == "//" || mark == "%") && integerOf(b) == 0)
    return invalid("the divisor is 0");
  if (!std::holds_alternative<Val>(a) && !std::holds_alternative<Val>(b)) {
    std::optional<Affine> x = affineOf(a), y = affineOf(b);
    if (x && y && isComparison(mark))
      return compare(mark, x->index, y->index);
    if (x && y)
      if (std::optional<Affine> result = combine(mark, a, b, *x, *y))
        return *result;
  }
  ops::Vals vals = unify({a, b}, mark == "/");
  const Val &x = vals[0], &y = vals[1];
  if (isComparison(mark))
    return compare(mark, x, y);
  if (mark == "+" || mark == "-")
    return mark == "+" ? x + y : x - y;
  if (mark == "*" || mark == "/")
    return mark == "*" ? x * y : x / y;
  return mark == "//" ? ops::floorDiv(x, y) : ops::floorMod(x, y);
}

Expected<Term> notation::Arithmetic::unary(StringRef mark,
                                           const Term &a) const {
  if (mark == "!")
    return binary("==", a, Scalar(0));
  if (mark == "~") {
    if (!isInteger(a))
      return invalid("'~' takes an integer");
    const auto *val = std::get_if<Val>(&a);
    if (val)
      return ~*val;
    return binary("-", Scalar(-1), a);
  }
  if (std::holds_alternative<Val>(a))
    return -unify(a, /*asFloats=*/false)[0];
  return binary("*", a, Scalar(-1));
}

Term notation::Arithmetic::call(StringRef name, ArrayRef<Term> arguments,
                                bool wantsInteger) const {
  const Function *function = findByName(allFunctions(), name);
  if (!function)
    return convert(arguments[0], parseDType(name).value_or(realType));
  const auto *a = std::get_if<Scalar>(&arguments.front()),
             *b = std::get_if<Scalar>(&arguments.back());
  if (a && b && (name == "min" || name == "max")) {
    bool isLess = a->integer && b->integer ? *a->integer < *b->integer
                                           : a->real < b->real;
    bool takesFirst = std::isnan(a->real) ||
                      (!std::isnan(b->real) && isLess == (name == "min"));
    const Scalar &chosen = takesFirst ? *a : *b;
    return a->integer && b->integer ? chosen : Scalar(chosen.real);
  }
  if (name == "pow" || name == "**")
    return power(arguments[0], arguments[1], wantsInteger);
  return function->build(unify(arguments, function->takesFloats));
}

Val notation::Arithmetic::power(const Term &base, const Term &exponent,
                                bool wantsInteger) const {
  const auto *number = std::get_if<Scalar>(&exponent);
  const auto *index = std::get_if<Affine>(&exponent);
  const auto *data = std::get_if<Val>(&exponent);
  bool mayBeNegative =
      !wantsInteger &&
      ((index && index->low < 0) || (data && isSignedInteger(data->dtype)));
  ops::Vals vals =
      unify({base, exponent}, (number && number->real < 0) ||
                                  (mayBeNegative && index && index->high <= 0));
  if (number && number->real == 2)
    return vals[0] * vals[0];
  Val result = ops::pow(vals[0], vals[1]);
  if (!mayBeNegative || isFloat(result.dtype))
    return result;
  // In f64 the whole powers stay exact.
  Val fraction = ops::pow(vals[0].to(DType::F64), vals[1].to(DType::F64));
  return ops::select(vals[1] < 0, fraction, result.to(DType::F64));
}

Term notation::Arithmetic::select(const Val &condition, const Term &a,
                                  const Term &b) const {
  // A masked f16 stays f16, so that it can still be a factor for tensor cores.
  auto suits = [](const Term &term, DType dtype) {
    const auto *val = std::get_if<Val>(&term);
    return val ? val->dtype == dtype : fitsIn(term, dtype);
  };
  const auto *typed =
      std::get_if<Val>(std::holds_alternative<Val>(a) ? &a : &b);
  if (typed && suits(a, typed->dtype) && suits(b, typed->dtype))
    return ops::select(condition, convert(a, typed->dtype),
                       convert(b, typed->dtype))
        .to(typed->dtype);
  ops::Vals vals = unify({a, b}, /*asFloats=*/false);
  return ops::select(condition, vals[0], vals[1]);
}
