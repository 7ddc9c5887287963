// Comparisons, logic, operations on bits, and choices between elements.

#include "Pointwise.h"

using namespace kb;
using namespace kb::ops;
using enum Typing;

static void registerComparisons(Registry &registry) {
  struct Comparison {
    StringRef onnx, aten;
    Val (*apply)(const Operand &, const Operand &);
  };
  const Comparison comparisons[] = {
      {"Equal", "eq", operator== },
       {"", "ne", operator!= },
        {"Less", "lt", operator<},
         {"LessOrEqual", "le", operator<= },
          {"Greater", "gt", operator> },
           {"GreaterOrEqual", "ge", operator>= } };
  for (const auto &[onnx, aten, apply] : comparisons) {
    if (!onnx.empty())
      registry.add("onnx." + onnx.str(), "A, B -> C", pointwise(Test, apply));
    addAten(registry, aten, "self, other: any", pointwise(Test, apply));
  }
  registry.add("onnx.IsNaN", "X -> Y", pointwise(Test, isNan));
  registry.add("aten.isnan", "self -> output", pointwise(Test, isNan));
  registry.add("aten.isinf", "self -> output", pointwise(Test, isInf));
  registry.add("onnx.IsInf",
               "X, detect_negative: int?, detect_positive: int? -> Y",
               pointwise(Test, [](const Point &x) {
                 auto detects = [&](StringRef name) {
                   return constant(x.call.flag(name, true), DType::Bool);
                 };
                 Val positive = detects("detect_positive");
                 Val negative = detects("detect_negative");
                 Val wanted = select(x[0] > 0, positive, negative);
                 return wanted && isInf(x[0]);
               }));
}

static Expected<Tensors> bitShift(const Call &call) {
  KB_ASSIGN(StringRef direction, call.choice("direction", {"LEFT", "RIGHT"}));
  return pointwise(Integers,
                   direction == "LEFT" ? shiftLeft : shiftRight)(call);
}

static void registerBits(Registry &registry) {
  struct Connective {
    StringRef onnx;
    Val (*apply)(const Operand &, const Operand &);
  };
  const Connective connectives[] = {
      {"And", operator& }, {"Or", operator| }, {"Xor", operator^ } };
  for (const auto &[onnx, apply] : connectives) {
    Body logical = pointwise(Logic, apply), bitwise = pointwise(Bits, apply);
    registry.add("onnx." + onnx.str(), "A, B -> C", logical);
    registry.add("onnx.Bitwise" + onnx.str(), "A, B -> C", bitwise);
    addAten(registry, "logical_" + onnx.lower(), "self, other", logical);
    addAten(registry, "bitwise_" + onnx.lower(), "self: any, other: any",
            bitwise);
  }
  registry.add("onnx.Not", "X -> Y", pointwise(Logic, operator!));
  registry.add("onnx.BitwiseNot", "X -> Y", pointwise(Bits, operator~));
  registry.add("onnx.BitShift", "X, Y, direction: string -> Z", bitShift);
  addAten(registry, "logical_not", "self", pointwise(Logic, operator!));
  addAten(registry, "bitwise_not", "self", pointwise(Bits, operator~));
  addAten(registry, "bitwise_left_shift", "self: any, other: any",
          pointwise(Integers, shiftLeft));
  addAten(registry, "bitwise_right_shift", "self: any, other: any",
          pointwise(Integers, shiftRight));
}

static Expected<Tensors> maskedFill(const Call &call) {
  KB_TRY(call.requireShape("value", {}));
  KB_TRY(call.requireFits("value", call.tensor("self").dtype()));
  return pointwise(First, [](const Point &x) {
    DType own = x.call.tensor("self").dtype();
    if (!x.call.isNumber("value") && !isFloat(own) && own != DType::Bool &&
        !isFloat(x[2].dtype) && byteWidth(x[2].dtype) > byteWidth(own)) {
      // A negative number may wrap.
      Val least = isSignedInteger(own) ? lowest(own).to(DType::I64)
                                       : -highest(own).to(DType::I64);
      Val isAbove = x[2] >= least;
      check(isAbove && x[2] <= highest(own),
            "'value' does not fit in " + toString(own));
    }
    return select(x[1], x[2].to(x.dtype), x[0]);
  })(call);
}

void ops::registerLogic(Registry &registry) {
  registerComparisons(registry);
  registerBits(registry);
  Body where =
      pointwise(Any, [](const Point &x) { return select(x[0], x[1], x[2]); });
  registry.add("onnx.Where", "condition, X, Y -> output", where);
  registry.add("aten.where", "condition, self: any, other: any -> output",
               where);
  addAten(registry, "masked_fill", "self, mask, value: any", maskedFill);
}
