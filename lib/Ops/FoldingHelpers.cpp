// The weight and the bias of a layer that has taken over a batch norm. Only
// kb-fold-norms calls for them, but they can be met in a printed stage.

#include "Definition.h"

using namespace kb;
using namespace kb::ops;

/// Gives the number of channels.
static Expected<int64_t> checkTensors(const Call &call) {
  KB_ASSIGN(Tensor variance, call.tensorOfRank("variance", 1));
  KB_TRY(call.requireFloat("weight"));
  for (StringRef name : {"variance", "scale", "mean", "shift"}) {
    KB_TRY(call.requireFloat(name));
    KB_TRY(call.requireShape(name, variance.shape()));
  }
  return variance.size(0);
}

/// This runs once, so it can afford f64, and rounds only its result.
static Val factorOf(const Call &call, const Idx &channel) {
  Val variance = call.tensor("variance")(channel).to(DType::F64);
  Val factor = 1 / sqrt(variance + call.real("epsilon"));
  Tensor scale = call.tensor("scale");
  return scale ? factor * scale(channel) : factor;
}

static Expected<Tensors> foldedWeight(const Call &call) {
  KB_ASSIGN(int64_t channels, checkTensors(call));
  Tensor weight = call.tensor("weight");
  KB_ASSIGN(int64_t axis, call.axis("axis", weight.rank()));
  if (weight.numElements() == 0)
    return Tensors{weight};
  // A transposed convolution's groups lie along axis 0: of [4, 3, ...] in two
  // groups, [2, 1] serves channel 3 + 1.
  int64_t groups = channels / weight.size(axis);
  if (groups == 0 || groups * weight.size(axis) != channels ||
      weight.size(0) % groups != 0 || (axis == 0 && groups != 1))
    return invalid(
        "'weight' has the shape {0}, which does not fit {1} channels",
        toString(weight.shape()), channels);
  return Tensors{map(weight.shape(), weight.dtype(), [&](Idxs i) {
    Idx group = i[0] / (weight.size(0) / groups);
    return weight(i) * factorOf(call, group * weight.size(axis) + i[axis]);
  })};
}

/// A `beta` of 0 ignores the bias, as it does in a product.
static Expected<Tensors> foldedBias(const Call &call) {
  KB_ASSIGN(int64_t channels, checkTensors(call));
  double beta = call.real("beta");
  Tensor bias = beta == 0 ? Tensor() : call.tensor("bias");
  std::optional<Shape> shape =
      bias ? broadcastShapes(bias.shape(), channels) : Shape{channels};
  if (!shape || shape->back() != channels)
    return invalid("'bias' has the shape {0}, which does not fit {1} channels",
                   toString(bias.shape()), channels);
  return Tensors{map(*shape, call.tensor("weight").dtype(), [&](Idxs i) {
    Val centered = -call.tensor("mean")(i.back()).to(DType::F64);
    if (bias)
      centered = centered + bias.broadcast(i).to(DType::F64) * beta;
    Val scaled = centered * factorOf(call, i.back());
    Tensor shift = call.tensor("shift");
    return shift ? scaled + shift(i.back()) : scaled;
  })};
}

void ops::registerFolding(Registry &registry) {
  registry.add("kb.folded_weight",
               "weight, variance, scale?, epsilon: float, axis: int -> output",
               foldedWeight);
  registry.add("kb.folded_bias",
               "weight, variance, scale?, mean, shift?, bias?, epsilon: float, "
               "beta: float -> output",
               foldedBias);
}
