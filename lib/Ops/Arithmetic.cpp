// Elementwise arithmetic and mathematical functions.

#include "Pointwise.h"

#include "mlir/IR/Matchers.h"

#include <cmath>

using namespace kb;
using namespace kb::ops;

static Val sign(const Val &x) {
  Val rest = select(x < 0, -1, x);
  return select(x > 0, 1, rest);
}

static Val reciprocal(const Val &x) { return 1 / x; }

static void registerFunctions(Registry &registry) {
  struct Function {
    StringRef onnx, input, aten;
    Val (*apply)(const Val &);
    Typing typing = Typing::ToFloat;
  };
  const Function functions[] = {
      {"Abs", "X", "abs", abs, Typing::Numbers},
      {"Neg", "X", "neg", operator-, Typing::Numbers},
      {"Ceil", "X", "ceil", ceil, Typing::Numbers},
      {"Floor", "X", "floor", floor, Typing::Numbers},
      {"Round", "X", "round", roundEven, Typing::Numbers},
      {"", "", "trunc", trunc, Typing::Numbers},
      {"Reciprocal", "X", "reciprocal", reciprocal},
      {"Sqrt", "X", "sqrt", sqrt},
      {"", "", "rsqrt", rsqrt},
      {"Exp", "input", "exp", exp},
      {"", "", "exp2", exp2},
      {"Expm1", "input", "expm1", expm1},
      {"Log", "input", "log", log},
      {"", "", "log2", log2},
      {"", "", "log10", log10},
      {"Log1p", "input", "log1p", log1p},
      {"Sin", "input", "sin", sin},
      {"Cos", "input", "cos", cos},
      {"Tan", "input", "tan", tan},
      {"Asin", "input", "asin", asin},
      {"Acos", "input", "acos", acos},
      {"Atan", "input", "atan", atan},
      {"Sinh", "input", "sinh", sinh},
      {"Cosh", "input", "cosh", cosh},
      {"Tanh", "input", "tanh", tanh},
      {"Asinh", "input", "asinh", asinh},
      {"Acosh", "input", "acosh", acosh},
      {"Atanh", "input", "atanh", atanh},
      {"Erf", "input", "erf", erf},
      {"", "", "erfc", erfc},
      {"Sigmoid", "X", "sigmoid", sigmoid}};
  for (const auto &[onnx, input, aten, apply, typing] : functions) {
    Body body = pointwise(typing, apply);
    if (!onnx.empty())
      registry.add("onnx." + onnx.str(),
                   input == "X" ? "X -> Y" : "input -> output", body);
    addAten(registry, aten, "self", body);
  }
  registry.add("onnx.Sign", "input -> output",
               pointwise(Typing::Numbers, sign));
  addAten(registry, "sign", "self", pointwise(Typing::Any, [](const Point &x) {
            return x.dtype == DType::Bool ? x[0]
                                          : sign(select(isNan(x[0]), 0, x[0]));
          }));
}

/// `divide` of the two operands. An integer divided by 0 is an error, or with
/// the parameter `unchecked` gives 0.
static Body dividing(Val (*divide)(const Operand &, const Operand &)) {
  return pointwise(Typing::Numbers, [=](const Point &x) {
    if (!isFloat(x.dtype) && !x.call.flag("unchecked") &&
        !mlir::matchPattern(x[1].value, mlir::m_NonZero()))
      check(x[1] != 0, "an integer is divided by zero");
    return divide(x[0], x[1]);
  });
}

/// A float's zero takes the sign of the divisor too.
static Val modulo(const Operand &a, const Operand &b) {
  auto [x, y] = unify(a, b);
  Val rest = floorMod(x, y);
  if (!isFloat(rest.dtype))
    return rest;
  Val zero = select(y < 0, -0.0, constant(0, rest.dtype));
  return select(rest == 0, zero, rest);
}

static Expected<Tensors> onnxMod(const Call &call) {
  if (call.integer("fmod") != 0 && call.integer("fmod") != 1)
    return invalid("'fmod' is {0}, must be 0 or 1", call.integer("fmod"));
  return (call.flag("fmod") ? dividing(operator%) : dividing(modulo))(call);
}

static Val onnxPow(const Point &x) {
  if (isFloat(x[0].dtype) || !isFloat(x[1].dtype))
    return pow(x[0], x[1]);
  // Truncating 8.999... would give 8 for the square of 3.
  Val power = pow(x[0].to(DType::F64), x[1]);
  Val isWhole = x[1] == abs(trunc(x[1]));
  return select(isWhole, roundEven(power), power);
}

static Val atenPower(const Point &x) {
  if (!x.call.isNumber("exponent"))
    return pow(x[0], x[1]);
  Scalar exponent = x.call.scalar("exponent");
  if (std::abs(exponent.real) == 0.5)
    return exponent.real > 0 ? sqrt(x[0]) : rsqrt(x[0]);
  return pow(x[0], exponent);
}

static Expected<Tensors> atenPow(const Call &call) {
  KB_ASSIGN(Tensors results, pointwise(Typing::Numbers, atenPower)(call));
  if (!isFloat(results[0].dtype()) && call.real("exponent") < 0)
    return invalid("'exponent' must not be negative, as 'self' is an integer");
  return results;
}

/// A product is several times cheaper, and its error is far below the last
/// place of a 16-bit result.
static Val trueQuotient(const Point &x) {
  double divisor = x.call.isNumber("other") ? x.call.real("other") : 0;
  if (byteWidth(x.dtype) == 2 && std::abs(divisor) > 0x1p-100 &&
      std::abs(divisor) < 0x1p100)
    return x[0] * (1 / divisor);
  return x[0] / x[1];
}

static Val truncatedQuotient(const Operand &a, const Operand &b) {
  auto [x, y] = unify(a, b);
  return isFloat(x.dtype) ? trunc(quotientIn(x.dtype, x, y)) : x / y;
}

static Expected<Tensors> atenDiv(const Call &call) {
  if (!call.has("rounding_mode"))
    return pointwise(Typing::ToFloat, trueQuotient)(call);
  KB_ASSIGN(StringRef mode, call.choice("rounding_mode", {"floor", "trunc"}));
  return dividing(mode == "floor" ? floorDiv : truncatedQuotient)(call);
}

/// `formula` scales by the attribute `name`, which integers need to be whole.
static Body scaling(StringRef name, Typing typing, Formula formula) {
  return [=, body = pointwise(typing, std::move(formula))](
             const Call &call) -> Expected<Tensors> {
    KB_ASSIGN(Tensors results, body(call));
    if (!isFloat(results[0].dtype()) && std::fmod(call.real(name), 1) != 0)
      return invalid("'{0}' must be an integer, as the operands are", name);
    KB_TRY(call.requireFits(name, computedIn(results[0].dtype())));
    return results;
  };
}

static Val scaled(const Point &x, const Val &term, StringRef name = "alpha") {
  return x.call.real(name, 1) == 1 ? term : term * x.number(name);
}

/// From the nearer end, so that both ends are exact.
static Val interpolate(const Point &x) {
  Val span = x[1] - x[0];
  Val fromStart = x[0] + x[2] * span;
  Val fromEnd = x[1] - (1 - x[2]) * span;
  return select(abs(x[2]) < 0.5, fromStart, fromEnd);
}

static Val clip(const Point &x) {
  auto bound = [&](StringRef name, const Val &operand) {
    return x.call.isNumber(name) ? x.bound(name) : operand;
  };
  Val raised = x.call.has("min") ? max(x[0], bound("min", x[1])) : x[0];
  return x.call.has("max") ? min(raised, bound("max", x.operands.back()))
                           : raised;
}

static Expected<Tensors> atenClamp(const Call &call) {
  if (!call.has("min") && !call.has("max"))
    return invalid("'min' or 'max' must be given");
  return storing({"min", "max"}, pointwise(Typing::Numbers, clip))(call);
}

static Body subtraction(Formula formula) {
  return [body = scaling("alpha", Typing::Numbers, std::move(formula))](
             const Call &call) -> Expected<Tensors> {
    for (StringRef name : {"self", "other"})
      if (call.tensor(name).dtype() == DType::Bool)
        return invalid("'{0}' is bool, must be a number", name);
    return body(call);
  };
}

static Expected<Tensors> atenLerp(const Call &call) {
  DType dtype = call.tensor("self").dtype();
  KB_TRY(call.requireType("end", dtype));
  if (call.tensor("weight").rank() > 0)
    KB_TRY(call.requireType("weight", dtype));
  return pointwise(Typing::Floats, interpolate)(call);
}

static void registerOnnx(Registry &registry) {
  using enum Typing;
  registry.add("onnx.Add", "A, B -> C", pointwise(Numbers, operator+));
  registry.add("onnx.Sub", "A, B -> C",
               pointwise(Numbers, [](const Point &x) { return x[0] - x[1]; }));
  registry.add("onnx.Mul", "A, B -> C", pointwise(Numbers, operator*));
  registry.add("onnx.Div", "A, B -> C", dividing(operator/));
  registry.add("onnx.Mod", "A, B, fmod: int? -> C", onnxMod);
  registry.add("onnx.Pow", "X, Y -> Z", pointwise(First, onnxPow));
  registry.add("onnx.Max", "data: tensors -> max", pointwise(Any, max));
  registry.add("onnx.Min", "data: tensors -> min", pointwise(Any, min));
  registry.add("onnx.Sum", "data: tensors -> sum",
               pointwise(Numbers, operator+));
  registry.add("onnx.Mean", "data: tensors -> mean",
               pointwise(Floats, [](const Point &x) {
                 Val total = x[0];
                 for (const Val &next : llvm::drop_begin(x.operands))
                   total = total + next;
                 return total / x.operands.size();
               }));
  registry.add("onnx.Clip", "input, min: any?, max: any? -> output",
               [](const Call &call) -> Expected<Tensors> {
                 KB_TRY(call.requireSingle("min"));
                 KB_TRY(call.requireSingle("max"));
                 KB_ASSIGN(Tensors results, pointwise(Numbers, clip)(call));
                 return Tensors{
                     reshape(results[0], call.tensor("input").shape())};
               });
}

static void registerAten(Registry &registry) {
  using enum Typing;
  StringRef withAlpha = "self: any, other: any, alpha: float?";
  addAten(registry, "add", withAlpha, scaling("alpha", Any, [](const Point &x) {
            return x[0] + scaled(x, x[1]);
          }));
  addAten(registry, "sub", withAlpha,
          subtraction([](const Point &x) { return x[0] - scaled(x, x[1]); }));
  registry.add(
      "aten.rsub", withAlpha.str() + " -> output",
      subtraction([](const Point &x) { return x[1] - scaled(x, x[0]); }));
  StringRef two = "self: any, other: any";
  addAten(registry, "mul", two, pointwise(Any, operator*));
  addAten(registry, "div",
          two.str() + ", rounding_mode: string?, unchecked: int?", atenDiv);
  StringRef division = "self: any, other: any, unchecked: int?";
  addAten(registry, "floor_divide", division, dividing(floorDiv));
  addAten(registry, "remainder", division, dividing(floorMod));
  addAten(registry, "fmod", division, dividing(operator%));
  addAten(registry, "atan2", two, pointwise(ToFloat, atan2));
  addAten(registry, "pow", "self: any, exponent: any", atenPow);
  registry.add("aten.maximum", "self, other -> output", pointwise(Any, max));
  registry.add("aten.minimum", "self, other -> output", pointwise(Any, min));
  registry.alias("aten.max.other", "aten.maximum");
  registry.alias("aten.min.other", "aten.minimum");
  addAten(registry, "clamp", "self, min: any?, max: any?", atenClamp);
  addAten(registry, "clamp_min", "self, min: any", atenClamp);
  addAten(registry, "clamp_max", "self, max: any", atenClamp);
  addAten(registry, "lerp", "self, end, weight: any", atenLerp);
  StringRef three = "self, tensor1, tensor2, value: float?";
  addAten(registry, "addcmul", three,
          scaling("value", Numbers, [](const Point &x) {
            return x[0] + scaled(x, x[1], "value") * x[2];
          }));
  addAten(registry, "addcdiv", three, pointwise(Floats, [](const Point &x) {
            return x[0] + scaled(x, x[1], "value") / x[2];
          }));
}

void ops::registerArithmetic(Registry &registry) {
  registerFunctions(registry);
  registerOnnx(registry);
  registerAten(registry);
}
