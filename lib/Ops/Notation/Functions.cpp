// The tables of names. docs/operators.md lists the same ones.

#include "Functions.h"

#include <numbers>

using namespace kb;
using namespace kb::notation;
using ops::Val;
using Arguments = ArrayRef<Val>;

template <Val (*Build)(const Val &)>
static Function unary(StringRef name, bool takesFloats = true) {
  return {name, 1, takesFloats, [](Arguments x) { return Build(x[0]); }};
}

template <Val (*Build)(const ops::Operand &, const ops::Operand &)>
static Function binary(StringRef name, bool takesFloats) {
  return {name, 2, takesFloats, [](Arguments x) { return Build(x[0], x[1]); }};
}

static Val relu(const Val &x) { return ops::max(x, 0); }
static Val silu(const Val &x) { return x * ops::sigmoid(x); }
static Val gelu(const Val &x) {
  return x * 0.5 * (ops::erf(x * (std::numbers::sqrt2 / 2)) + 1.0);
}
static Val clamp(Arguments x) { return ops::clamp(x[0], x[1], x[2]); }

ArrayRef<Function> notation::allFunctions() {
  static const std::vector<Function> functions = {
      unary<ops::abs>("abs", false),
      unary<ops::floor>("floor", false),
      unary<ops::ceil>("ceil", false),
      unary<ops::trunc>("trunc", false),
      unary<ops::roundEven>("round", false),
      unary<::relu>("relu", false),
      unary<ops::isNan>("isnan"),
      unary<ops::isInf>("isinf"),
      unary<ops::sqrt>("sqrt"),
      unary<ops::rsqrt>("rsqrt"),
      unary<ops::exp>("exp"),
      unary<ops::exp2>("exp2"),
      unary<ops::expm1>("expm1"),
      unary<ops::log>("log"),
      unary<ops::log2>("log2"),
      unary<ops::log10>("log10"),
      unary<ops::log1p>("log1p"),
      unary<ops::sin>("sin"),
      unary<ops::cos>("cos"),
      unary<ops::tan>("tan"),
      unary<ops::asin>("asin"),
      unary<ops::acos>("acos"),
      unary<ops::atan>("atan"),
      unary<ops::sinh>("sinh"),
      unary<ops::cosh>("cosh"),
      unary<ops::tanh>("tanh"),
      unary<ops::erf>("erf"),
      unary<ops::sigmoid>("sigmoid"),
      unary<::silu>("silu"),
      unary<::gelu>("gelu"),
      binary<ops::atan2>("atan2", true),
      binary<ops::pow>("pow", false),
      binary<ops::pow>("**", false),
      binary<ops::min>("min", false),
      binary<ops::max>("max", false),
      {"clamp", 3, false, ::clamp},
  };
  return functions;
}

ArrayRef<Combination> notation::allCombinations() {
  using Kind = Combination::Kind;
  static const std::vector<Combination> combinations = {
      {"sum", Combiner::Add},
      {"prod", Combiner::Mul},
      {"max", Combiner::Max},
      {"min", Combiner::Min},
      {"mean", Combiner::Add, Kind::Mean},
      {"argmax", Combiner::Max, Kind::Position},
      {"argmin", Combiner::Min, Kind::Position},
      {"cumsum", Combiner::Add, Kind::Scan},
      {"cumprod", Combiner::Mul, Kind::Scan},
      {"cummax", Combiner::Max, Kind::Scan},
      {"cummin", Combiner::Min, Kind::Scan},
  };
  return combinations;
}
