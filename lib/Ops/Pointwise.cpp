#include "Pointwise.h"

using namespace kb;
using namespace kb::ops;

namespace {
struct Input {
  StringRef name;
  /// Null if it is absent.
  Tensor tensor;
  bool isNumber;

  bool isMask() const { return name == "condition" || name == "mask"; }
};
using Inputs = SmallVector<Input>;
} // namespace

static Inputs inputsOf(const Call &call) {
  Inputs inputs;
  for (const auto &[name, kind, optional] : call.signature->parameters) {
    if (kind == Parameter::Kind::Tensor)
      inputs.push_back({name, call.tensor(name), call.isNumber(name)});
    else if (kind == Parameter::Kind::TensorList)
      for (const Tensor &tensor : call.tensors(name))
        if (tensor)
          inputs.push_back({name, tensor, false});
  }
  return inputs;
}

static Expected<Shape> shapeFor(const Inputs &inputs) {
  Shape shape;
  for (const Input &input : inputs) {
    if (!input.tensor)
      continue;
    std::optional<Shape> both = broadcastShapes(shape, input.tensor.shape());
    if (!both)
      return invalid(
          "'{0}' has the shape {1}, which does not broadcast with {2}",
          input.name, toString(input.tensor.shape()), toString(shape));
    shape = *both;
    KB_TRY(checkShape(input.name, shape));
  }
  return shape;
}

static int categoryOf(DType dtype) {
  return isFloat(dtype) ? 2 : dtype != DType::Bool;
}

/// PyTorch's rule: tensors of rank 0, and then numbers, count only if they are
/// of a higher category than those before. Bools, integers, floats is the
/// order.
static DType promoted(const Inputs &inputs) {
  std::array<std::optional<DType>, 3> tiers;
  for (const auto &[name, tensor, isNumber] : inputs) {
    std::optional<DType> &tier = tiers[isNumber ? 2 : tensor.rank() == 0];
    DType own =
        isNumber && isFloat(tensor.dtype()) ? DType::F32 : tensor.dtype();
    tier = promote(tier.value_or(own), own);
  }
  DType result = DType::Bool;
  for (std::optional<DType> tier : tiers)
    if (tier && categoryOf(*tier) > categoryOf(result))
      result = *tier;
  return result;
}

/// What an operand of `dtype` should be instead, or null.
static const char *whyRefused(Typing typing, DType dtype) {
  switch (typing) {
  case Typing::Numbers:
    return dtype != DType::Bool ? nullptr : "a number";
  case Typing::Floats:
  case Typing::ToFloat:
    return isFloat(dtype) ? nullptr : "a float";
  case Typing::Integers:
    return categoryOf(dtype) == 1 ? nullptr : "an integer";
  case Typing::Bits:
    return !isFloat(dtype) ? nullptr : "an integer or bool";
  case Typing::Logic:
    return dtype == DType::Bool ? nullptr : "bool";
  default:
    return nullptr;
  }
}

static Expected<DType> commonType(const Call &call, Typing typing,
                                  Inputs inputs) {
  for (const Input &input : inputs)
    if (input.isMask())
      KB_TRY(call.requireType(input.name, DType::Bool));
  llvm::erase_if(inputs,
                 [](const Input &x) { return !x.tensor || x.isMask(); });
  if (inputs.empty())
    return invalid("'{0}' must hold a tensor",
                   call.signature->parameters[0].name);
  DType dtype = inputs[0].tensor.dtype();
  if (typing == Typing::First)
    return dtype;
  if (call.isAten()) {
    dtype = typing == Typing::Logic ? DType::Bool : promoted(inputs);
    if (typing == Typing::ToFloat && !isFloat(dtype))
      dtype = DType::F32;
  }
  for (const auto &[name, tensor, isNumber] : inputs)
    if (!call.isAten() && !isNumber && tensor.dtype() != dtype)
      return invalid("'{0}' is {1}, must be {2} as '{3}' is", name,
                     toString(tensor.dtype()), toString(dtype), inputs[0].name);
  for (const auto &[name, tensor, isNumber] : inputs)
    if (whyRefused(typing, dtype) && whyRefused(typing, tensor.dtype()))
      return invalid("'{0}' is {1}, must be {2}", name,
                     toString(tensor.dtype()), whyRefused(typing, dtype));
  return dtype;
}

Val Point::bound(StringRef name, Scalar otherwise) const {
  if (isFloat(dtype))
    return number(name, otherwise);
  Scalar given = call.scalar(name, otherwise);
  Val wide =
      constant(given, given.integer ? DType::I64 : DType::F64).to(DType::I64);
  wide = max(wide, lowest(dtype));
  return (dtype == DType::U64 ? wide : min(wide, highest(dtype))).to(dtype);
}

static Val elementOf(const Input &input, Typing typing, const Point &point,
                     Idxs indices) {
  if (!input.tensor)
    return {Value(), point.dtype};
  // Arithmetic takes an operand as exactly as it can. A test first rounds it to
  // the common float type, as PyTorch does, but lets no integer wrap.
  DType dtype = computedIn(point.dtype);
  if (typing == Typing::Test)
    dtype = isFloat(dtype) ? point.dtype : input.tensor.dtype();
  if (input.isNumber)
    return constant(point.call.scalar(input.name), dtype);
  Val element = input.tensor.broadcast(indices);
  bool stays =
      input.isMask() || typing == Typing::First || element.dtype == point.dtype;
  return stays ? element : element.to(dtype);
}

Body ops::pointwise(Typing typing, Formula formula) {
  return [typing,
          formula = std::move(formula)](const Call &call) -> Expected<Tensors> {
    Inputs inputs = inputsOf(call);
    KB_ASSIGN(DType dtype, commonType(call, typing, inputs));
    KB_ASSIGN(Shape shape, shapeFor(inputs));
    return Tensors{
        map(shape, typing == Typing::Test ? DType::Bool : dtype, [&](Idxs i) {
          Point point{call, dtype, {}};
          for (const Input &input : inputs)
            point.operands.push_back(elementOf(input, typing, point, i));
          return formula(point);
        })};
  };
}

Body ops::pointwise(Typing typing, Val (*function)(const Val &)) {
  return pointwise(typing, [=](const Point &x) { return function(x[0]); });
}

Body ops::pointwise(Typing typing,
                    Val (*function)(const Operand &, const Operand &)) {
  return pointwise(typing, [=](const Point &x) {
    Val result = x[0];
    for (const Val &next : llvm::drop_begin(x.operands))
      result = function(result, next);
    return result;
  });
}

Body ops::within(StringRef target, StringRef name, Body body) {
  return [=, body = std::move(body)](const Call &call) -> Expected<Tensors> {
    Shape shape(call.tensor(target).shape());
    Tensor other = call.tensor(name);
    if (broadcastShapes(shape, other.shape()) != shape)
      return invalid("'{0}' has the shape {1}, must broadcast to {2}", name,
                     toString(other.shape()), toString(shape));
    return body(call);
  };
}

Body ops::storing(std::vector<StringRef> names, Body body) {
  return [names = std::move(names),
          body = std::move(body)](const Call &call) -> Expected<Tensors> {
    KB_ASSIGN(Tensors results, body(call));
    for (StringRef name : names)
      KB_TRY(call.requireFits(name, computedIn(results[0].dtype())));
    return results;
  };
}

void ops::addAten(Registry &registry, StringRef name, StringRef parameters,
                  Body body) {
  std::string full = "aten." + name.str();
  registry.add(full, parameters.str() + " -> output", std::move(body));
  registry.addInPlace(full);
}

Val ops::quotientIn(DType dtype, const Val &a, const Val &b) {
  // Rounding twice is harmless from f64, and LLVM divides in f32 again.
  Val dividend = a.to(dtype).to(DType::F64);
  return (dividend / b.to(dtype).to(DType::F64))
      .to(computedIn(dtype))
      .to(dtype);
}
