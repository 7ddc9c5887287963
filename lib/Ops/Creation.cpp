// Operators that make a tensor from a shape and a few numbers.

#include "Pointwise.h"

#include <cmath>
#include <numbers>

using namespace kb;
using namespace kb::ops;

/// A list becomes a chain of choices, so it must be short.
static constexpr size_t kMaxListed = 1024;

/// For a result whose type the attributes do not carry.
static DType wantedOr(const Call &call, DType otherwise) {
  return call.wanted.empty() ? otherwise : call.wanted[0].value_or(otherwise);
}

static Expected<Shape> shapeIn(const Call &call, StringRef name) {
  Shape shape = call.integers(name);
  KB_TRY(checkShape(name, shape));
  return shape;
}

static Expected<Tensors> constantOfShape(const Call &call) {
  KB_ASSIGN(Shape shape, shapeIn(call, "input"));
  KB_ASSIGN(DType dtype, call.dtype("dtype", wantedOr(call, DType::F32)));
  return Tensors{full(shape, dtype, call.scalar("value"))};
}

static Expected<Tensors> listedConstant(const Call &call) {
  if (call.attrs.size() != 1)
    return invalid("'value_float', 'value_floats', 'value_int' or "
                   "'value_ints' must be given, and only one");
  StringRef name = call.attrs.begin()->getKey();
  bool isInteger = name.contains("int");
  SmallVector<Scalar> values;
  if (isInteger)
    llvm::append_range(values, call.integers(name));
  else
    llvm::append_range(values, call.reals(name));
  if (values.size() > kMaxListed)
    return unsupported("'{0}' has {1} entries, must have at most {2}", name,
                       values.size(), kMaxListed);
  DType dtype = isInteger ? call.indexType() : DType::F32;
  if (!name.ends_with("s"))
    return Tensors{full({}, dtype, values[0])};
  return Tensors{map(static_cast<int64_t>(values.size()), dtype, [&](Idxs i) {
    Val element = constant(0, dtype);
    for (auto [place, value] : llvm::enumerate(values))
      element = select(i[0] == static_cast<int64_t>(place), value, element);
    return element;
  })};
}

/// More than `kMaxElements` stands for any count that is too large.
static int64_t stepsBetween(Scalar start, Scalar end, Scalar step) {
  if (!start.integer || !end.integer || !step.integer)
    return static_cast<int64_t>(std::clamp(
        std::ceil((end.real - start.real) / step.real), 0.0, 0x1p62));
  auto wide = [](int64_t value) { return llvm::APInt(66, value, true); };
  llvm::APInt count = llvm::APIntOps::RoundingSDiv(
      wide(*end.integer) - wide(*start.integer), wide(*step.integer),
      llvm::APInt::Rounding::UP);
  return count.isNegative()
             ? 0
             : static_cast<int64_t>(count.getLimitedValue(INT64_MAX));
}

static Body range(StringRef startName, StringRef endName, StringRef stepName) {
  return [=](const Call &call) -> Expected<Tensors> {
    Scalar start = call.scalar(startName), end = call.scalar(endName),
           step = call.scalar(stepName, 1);
    for (StringRef name : {startName, endName, stepName})
      if (!std::isfinite(call.real(name)))
        return invalid("'{0}' must be finite", name);
    if (step.real == 0)
      return invalid("'{0}' must not be 0", stepName);
    if (call.isAten() && (end.real - start.real) * step.real < 0)
      return invalid("'step' leads away from 'end'");
    int64_t count = stepsBetween(start, end, step);
    KB_TRY(checkShape(endName, count));
    bool isWhole = start.integer && end.integer && step.integer;
    KB_ASSIGN(
        DType dtype,
        call.dtype("dtype", wantedOr(call, isWhole ? DType::I64 : DType::F32)));
    DType exact = isWhole ? DType::I64 : DType::F64;
    return Tensors{map(count, dtype,
                       [&](Idxs i) { return i[0].to(exact) * step + start; })};
  };
}

static Expected<Tensors> eyeLike(const Call &call) {
  KB_ASSIGN(Tensor x, call.tensorOfRank("input", 2));
  KB_ASSIGN(DType dtype, call.dtype("dtype", x.dtype()));
  int64_t diagonal = std::clamp(call.integer("k"), -x.size(0), x.size(1));
  return Tensors{
      map(x.shape(), dtype, [&](Idxs i) { return i[0] + diagonal == i[1]; })};
}

/// `a0 - a1 * cos(t) + a2 * cos(2 * t)` over one turn of `t`.
static Body cosineWindow(double a0, double a1, double a2) {
  return [=](const Call &call) -> Expected<Tensors> {
    int64_t size = call.integer("size");
    KB_TRY(checkShape("size", size));
    KB_ASSIGN(DType dtype, call.dtype("output_datatype"));
    int64_t period = call.flag("periodic", true) ? size : size - 1;
    double step = 2 * std::numbers::pi / static_cast<double>(period);
    return Tensors{map(size, dtype, [&](Idxs i) {
      Val cosine = cos(i[0].to(promote(dtype, DType::F32)) * step);
      Val window = call.real("alpha", a0) - cosine * call.real("beta", a1);
      return a2 == 0 ? window : (cosine * cosine * 2 - 1) * a2 + window;
    })};
  };
}

/// The shape and the type come from `self` where the call does not give them.
static Body filled(double otherwise) {
  return [=](const Call &call) -> Expected<Tensors> {
    Tensor self = call.tensor("self");
    Scalar value = call.scalar("fill_value", otherwise);
    KB_ASSIGN(Shape shape, shapeIn(call, "size"));
    if (!call.has("size"))
      shape = Shape(self.shape());
    DType plain = value.integer ? DType::I64 : DType::F32;
    KB_ASSIGN(DType dtype, call.dtype("dtype", self ? self.dtype() : plain));
    // PyTorch lets a single float overflow.
    if (!isFloat(dtype) || product(shape) != 1)
      KB_TRY(call.requireFits("fill_value", dtype));
    return Tensors{full(shape, dtype, value)};
  };
}

static Expected<Tensors> fill(const Call &call) {
  KB_TRY(call.requireShape("value", {}));
  Tensor self = call.tensor("self");
  if (!isFloat(self.dtype()) || self.numElements() != 1)
    KB_TRY(call.requireFits("value", self.dtype()));
  return Tensors{map(self.shape(), self.dtype(), [&](Idxs) {
    return call.element("value", self.dtype());
  })};
}

static void registerAten(Registry &registry) {
  std::string options =
      ", dtype: dtype?, layout: ignored, device: ignored, pin_memory: ignored";
  auto add = [&](const std::string &name, const std::string &parameters,
                 Body body) {
    registry.add("aten." + name, parameters + " -> output", std::move(body));
  };
  // What PyTorch leaves uninitialised is zero, so that a run can be checked.
  for (std::string name : {"empty", "zeros", "ones", "full"}) {
    std::string rest = (name == "full" ? ", fill_value: float" : "") + options;
    Body body = filled(name == "ones" ? 1 : 0);
    add(name, "size: ints" + rest + ", memory_format: ignored", body);
    add(name + "_like", "self" + rest + ", memory_format: ignored", body);
    add("new_" + name, "self, size: ints" + rest, body);
  }
  add("new_empty_strided", "self, size: ints, stride: ignored" + options,
      filled(0));
  addAten(registry, "zero", "self", filled(0));
  addAten(registry, "fill", "self, value: any", fill);
  Body arange = range("start", "end", "step");
  add("arange", "end: float" + options, arange);
  add("arange.start", "start: float, end: float, step: float?" + options,
      arange);
  registry.alias("aten.arange.start_step", "aten.arange.start");
}

void ops::registerCreation(Registry &registry) {
  registry.add("onnx.Constant",
               "value_float: float?, value_floats: floats?, value_int: int?, "
               "value_ints: ints? -> output",
               listedConstant);
  registry.add("onnx.ConstantOfShape",
               "input: const ints, value: float?, dtype: dtype? -> output",
               constantOfShape);
  registry.add("onnx.Range",
               "start: const float, limit: const float, delta: const float, "
               "stash_type: dtype? -> output",
               range("start", "limit", "delta"));
  registry.add("onnx.EyeLike", "input, dtype: dtype?, k: int? -> output",
               eyeLike);
  std::string window =
      "size: const int, output_datatype: dtype?, periodic: int?";
  registry.add("onnx.HannWindow", window + " -> output",
               cosineWindow(0.5, 0.5, 0));
  registry.add("onnx.HammingWindow",
               window + ", alpha: float?, beta: float? -> output",
               cosineWindow(0.54, 0.46, 0));
  registry.add("onnx.BlackmanWindow", window + " -> output",
               cosineWindow(0.42, 0.5, 0.08));
  registerAten(registry);
}
