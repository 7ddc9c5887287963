// Activation functions, and their gradients.

#include "Pointwise.h"

#include <numbers>

using namespace kb;
using namespace kb::ops;
using enum Typing;

static constexpr double kSixth = 1.0 / 6;
static constexpr double kSqrtHalf = std::numbers::sqrt2 / 2;
/// The normal density at 0.
static constexpr double kDensity = std::numbers::inv_sqrtpi * kSqrtHalf;
static constexpr double kGeluCubic = 0.044715;

static Val relu(const Val &x) { return max(x, 0); }
static Val silu(const Val &x) { return x * sigmoid(x); }
static Val hardSigmoid(const Val &x) { return clamp(x + 3, 0, 6) * kSixth; }
static Val hardSwish(const Val &x) { return x * hardSigmoid(x); }

/// `log(1 + exp(x))`, with no exponential that can overflow.
static Val softplus(const Val &x) {
  Val tail = log1p(exp(-abs(x)));
  return relu(x) + tail;
}

/// `x * tanh(softplus(x))` from one exponential, which past 30 would change
/// nothing.
static Val mish(const Val &x) {
  Val power = exp(min(x.wide(), 30)), rise = power * (power + 2);
  return x * approximated(rise / (rise + 2));
}

static Val leaky(const Val &x, const Val &slope) {
  Val below = x * slope;
  return select(x < 0, below, x);
}

static Val elu(const Val &x, const Val &alpha, const Operand &inputScale = 1) {
  Val below = alpha * expm1(x * inputScale);
  return select(x > 0, x, below);
}

static Val celu(const Point &x) {
  return elu(x[0], x.number("alpha", 1), 1 / x.call.real("alpha", 1));
}

static Val swish(const Point &x) {
  return x[0] * sigmoid(x[0] * x.call.real("alpha", 1));
}

static Val shrink(const Point &x) {
  Val real = isFloat(x.dtype) ? x[0] : x[0].to(DType::F64);
  double bias = x.call.real("bias"), bound = x.call.real("lambd", 0.5);
  Val raised = real + bias, lowered = real - bias;
  Val upper = select(real > bound, lowered, 0);
  return select(real < -bound, raised, upper);
}

/// The share of `x` that GELU lets through. `(1 + tanh(u)) / 2` is taken as
/// `sigmoid(2 * u)`, which is cheaper and does not cancel.
static Val geluShare(const Val &x, bool approximate) {
  if (approximate)
    return sigmoid((x * x * kGeluCubic + 1) * x * (4 * kDensity));
  return erf(x * kSqrtHalf) * 0.5 + 0.5;
}

static Val gelu(const Point &x, bool approximate) {
  return x[0] * geluShare(x[0], approximate);
}

static Val geluBackward(const Point &x, bool approximate) {
  Val share = geluShare(x[1], approximate), square = x[1] * x[1];
  if (!approximate)
    return (exp(square * -0.5) * kDensity * x[1] + share) * x[0];
  Val inner = (square * (3 * kGeluCubic) + 1) * (4 * kDensity);
  return ((1 - share) * share * inner * x[1] + share) * x[0];
}

static Body withApproximate(Val (*formula)(const Point &, bool)) {
  return [=](const Call &call) -> Expected<Tensors> {
    KB_ASSIGN(StringRef mode, call.choice("approximate", {"none", "tanh"}));
    return pointwise(Floats, [&](const Point &x) {
      return formula(x, mode == "tanh");
    })(call);
  };
}

/// ONNX's gated units do not broadcast.
static Body gated(Body body) {
  return [body = std::move(body)](const Call &call) -> Expected<Tensors> {
    KB_TRY(call.requireShape("B", call.tensor("A").shape()));
    return body(call);
  };
}

static Expected<Tensors> checkedCelu(const Call &call) {
  if (call.real("alpha", 1) == 0)
    return invalid("'alpha' is 0, which Celu divides by");
  return pointwise(Floats, celu)(call);
}

static Expected<Tensors> hardTanh(const Call &call) {
  if (call.tensor("self").dtype() == DType::U8 &&
      std::min(call.real("min_val", -1), call.real("max_val")) < 0)
    return invalid("'min_val' and 'max_val' must not be negative, as 'self' is "
                   "unsigned");
  return storing({"min_val", "max_val"}, pointwise(Numbers, [](const Point &x) {
                   Val low = x.bound("min_val", -1);
                   return clamp(x[0], low, x.bound("max_val", 1));
                 }))(call);
}

static void registerOnnx(Registry &registry) {
  auto add = [&](StringRef name, StringRef parameters, auto formula) {
    registry.add("onnx." + name.str(), parameters.str() + " -> Y",
                 pointwise(Floats, formula));
  };
  registry.add("onnx.Relu", "X -> Y", pointwise(Numbers, relu));
  add("Softplus", "X", softplus);
  add("Mish", "X", mish);
  add("HardSwish", "X", hardSwish);
  add("Swish", "X, alpha: float?", swish);
  add("Elu", "X, alpha: float?",
      [](const Point &x) { return elu(x[0], x.number("alpha", 1)); });
  add("Selu", "X, alpha: float?, gamma: float?", [](const Point &x) {
    return elu(x[0], x.number("alpha", 1.6732632423543772)) *
           x.call.real("gamma", 1.0507009873554805);
  });
  add("LeakyRelu", "X, alpha: float?",
      [](const Point &x) { return leaky(x[0], x.number("alpha", 0.01)); });
  add("ThresholdedRelu", "X, alpha: float?", [](const Point &x) {
    return select(x[0] > x.number("alpha", 1), x[0], 0);
  });
  add("HardSigmoid", "X, alpha: float?, beta: float?", [](const Point &x) {
    return clamp(x[0] * x.call.real("alpha", 0.2) + x.call.real("beta", 0.5), 0,
                 1);
  });
  registry.add("onnx.Celu", "X, alpha: float? -> Y", checkedCelu);
  registry.add("onnx.Gelu", "X, approximate: string? -> Y",
               withApproximate(gelu));
  registry.add("onnx.GeGLU", "A, B, approximate: string? -> Y",
               gated(withApproximate([](const Point &x, bool approximate) {
                 return gelu(x, approximate) * x[1];
               })));
  registry.add(
      "onnx.SwiGLU", "A, B, alpha: float? -> Y",
      gated(pointwise(Floats, [](const Point &x) { return swish(x) * x[1]; })));
  registry.add(
      "onnx.Softsign", "input -> output",
      pointwise(Floats, [](const Point &x) { return x[0] / (1 + abs(x[0])); }));
  registry.add("onnx.Shrink", "input, bias: float?, lambd: float? -> output",
               pointwise(Numbers, shrink));
  registry.add("onnx.PRelu", "X, slope -> Y",
               within("X", "slope", pointwise(Numbers, [](const Point &x) {
                        return leaky(x[0], x[1]);
                      })));
}

static void registerAten(Registry &registry) {
  addAten(registry, "relu", "self", pointwise(Numbers, relu));
  addAten(registry, "silu", "self", pointwise(Floats, silu));
  addAten(registry, "mish", "self", pointwise(Floats, mish));
  addAten(registry, "hardsigmoid", "self", pointwise(Floats, hardSigmoid));
  addAten(registry, "hardswish", "self", pointwise(Floats, hardSwish));
  addAten(registry, "gelu", "self, approximate: string?",
          withApproximate(gelu));
  addAten(registry, "celu", "self, alpha: float?", checkedCelu);
  addAten(registry, "hardtanh", "self, min_val: float?, max_val: float?",
          hardTanh);
  addAten(registry, "leaky_relu", "self, negative_slope: float?",
          pointwise(Floats, [](const Point &x) {
            return leaky(x[0], x.number("negative_slope", 0.01));
          }));
  addAten(registry, "elu",
          "self, alpha: float?, scale: float?, input_scale: float?",
          pointwise(Floats, [](const Point &x) {
            return elu(x[0], x.number("alpha", 1),
                       x.call.real("input_scale", 1)) *
                   x.call.real("scale", 1);
          }));
  addAten(
      registry, "threshold", "self, threshold: float, value: float",
      storing({"threshold", "value"}, pointwise(Numbers, [](const Point &x) {
                Val isBelow = x[0] <= x.call.scalar("threshold");
                return select(isBelow, x.number("value"), x[0]);
              })));
  registry.add(
      "aten.softplus", "self, beta: float?, threshold: float? -> output",
      pointwise(Floats, [](const Point &x) {
        Val scaled = x[0] * x.call.real("beta", 1);
        Val soft = softplus(scaled) / x.call.real("beta", 1);
        return select(scaled > x.call.real("threshold", 20), x[0], soft);
      }));
}

/// The gradient where `x` is strictly between the bounds, and otherwise 0.
static Val between(const Val &gradient, const Val &x, double low, double high) {
  Val isLow = x <= low;
  return select(isLow || x >= high, 0, gradient);
}

static Val eluBackward(const Point &x) {
  double scale = x.call.real("scale"), inputScale = x.call.real("input_scale");
  double floor = x.call.real("alpha") * scale;
  Val below =
      x.call.flag("is_result") ? x[1] + floor : exp(x[1] * inputScale) * floor;
  below = below * inputScale;
  return select(x[1] <= 0, below, scale) * x[0];
}

/// In each formula `x[0]` is the gradient of the output.
static void registerGradients(Registry &registry) {
  auto add = [&](StringRef name, StringRef parameters, Formula formula) {
    registry.add("aten." + name.str() + "_backward",
                 "grad_output, " + parameters.str() + " -> grad_input",
                 pointwise(Floats, std::move(formula)));
  };
  add("threshold", "self, threshold: float", [](const Point &x) {
    return select(x[1] <= x.call.real("threshold"), 0, x[0]);
  });
  add("sigmoid", "output",
      [](const Point &x) { return (1 - x[1]) * x[1] * x[0]; });
  add("tanh", "output",
      [](const Point &x) { return (1 - x[1] * x[1]) * x[0]; });
  add("silu", "self", [](const Point &x) {
    Val share = sigmoid(x[1]);
    return ((1 - share) * x[1] + 1) * share * x[0];
  });
  add("mish", "self", [](const Point &x) {
    Val share = tanh(softplus(x[1])), slope = sigmoid(x[1]);
    return ((1 - share * share) * slope * x[1] + share) * x[0];
  });
  add("hardtanh", "self, min_val: float, max_val: float", [](const Point &x) {
    return between(x[0], x[1], x.call.real("min_val"), x.call.real("max_val"));
  });
  add("hardsigmoid", "self",
      [](const Point &x) { return between(x[0] * kSixth, x[1], -3, 3); });
  add("hardswish", "self", [](const Point &x) {
    Val inner = (x[1] * (1.0 / 3) + 0.5) * x[0];
    Val upper = select(x[1] < 3, inner, x[0]);
    return select(x[1] <= -3, 0, upper);
  });
  add("leaky_relu", "self, negative_slope: float, self_is_result: int",
      [](const Point &x) {
        Val below = x[0] * x.call.real("negative_slope");
        return select(x[1] > 0, x[0], below);
      });
  add("elu",
      "alpha: float, scale: float, input_scale: float, is_result: int, "
      "self_or_result",
      eluBackward);
  add("softplus", "self, beta: float, threshold: float", [](const Point &x) {
    Val scaled = x[1] * x.call.real("beta");
    Val soft = sigmoid(scaled) * x[0];
    return select(scaled > x.call.real("threshold"), x[0], soft);
  });
  registry.add("aten.gelu_backward",
               "grad_output, self, approximate: string? -> grad_input",
               withApproximate(geluBackward));
}

void ops::registerActivations(Registry &registry) {
  registerOnnx(registry);
  registerAten(registry);
  registerGradients(registry);
}
