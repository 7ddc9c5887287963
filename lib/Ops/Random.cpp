// The generator, and the operators that draw from it. An element's value
// depends on the seed and on its row-major position, and on no layout or
// config.

#include "Random.h"
#include "Movement.h"

#include <cmath>
#include <numbers>

using namespace kb;
using namespace kb::ops;

Expected<Philox> Philox::seededBy(const Call &call, ArrayRef<int64_t> shape) {
  KB_TRY(call.requireType("seed", DType::I32));
  KB_TRY(call.requireShape("seed", {3}));
  return Philox(call.tensor("seed"), product(shape) > UINT32_MAX);
}

Philox::Block Philox::block(const Idx &counter) const {
  // From Salmon et al., "Parallel Random Numbers: As Easy as 1, 2, 3", 2011.
  constexpr int64_t kRounds = 10, kMultiplier = 0xD256D193,
                    kKeyStep = 0x9E3779B9;
  auto word = [&](int64_t place) { return seed(Idx(place)).to(DType::U32); };
  Val key = word(0);
  Val first = counter.to(DType::I32).to(DType::U32) + word(1), second = word(2);
  if (isLong)
    second = second + shiftRight(counter.to(DType::U64), 32).to(DType::U32);
  for (int64_t round = 0; round < kRounds; ++round) {
    Val wide = first.to(DType::U64) * kMultiplier;
    Val roundKey = key + round * kKeyStep;
    first = shiftRight(wide, 32).to(DType::U32) ^ roundKey ^ second;
    second = wide.to(DType::U32);
  }
  return {first, second};
}

static Val wordOf(const Philox::Block &block, const Idx &which) {
  return select(which == 0, block.first, block.second);
}

Val Philox::chance(double p, const Idx &counter, const Idx &row,
                   const Idx &column) const {
  // 16 bits take half the arithmetic. From here on they miss neither outcome's
  // probability by more than a 2,048th of it.
  constexpr double kLeastOf16Bits = 1.0 / 64;
  if (std::min(p, 1 - p) >= kLeastOf16Bits) {
    Val word = wordOf(block(counter), row);
    return select(column == 0, word, shiftLeft(word, 16)) <
           std::llround(std::ldexp(p, 16)) << 16;
  }
  return wordOf(block(counter * 2 + row), column) <
         std::llround(std::ldexp(p, 32));
}

Expected<double> ops::probability(const Call &call, StringRef name) {
  double p = call.real(name);
  if (std::isnan(p) || p < 0 || p > 1)
    return invalid("'{0}' is {1}, must be in [0, 1]", name, p);
  return p;
}

static Val chanceAt(const Philox &philox, double p, const Idx &position) {
  return philox.chance(p, position / 4, position / 2 % 2, position % 2);
}

static Val joined(const Philox::Block &block) {
  return shiftLeft(block.first.to(DType::U64), 32) |
         block.second.to(DType::U64);
}

/// In [0, 1), from as many bits as f32 or f64 holds, so that nothing rounds.
static Val fraction(const Val &bits) {
  if (bits.dtype == DType::U64)
    return shiftRight(bits, 11).to(DType::F64) * 0x1p-53;
  return shiftRight(bits, 8).to(DType::F32) * 0x1p-24;
}

static Val uniformAt(const Philox &philox, DType dtype, const Idx &position) {
  return fraction(dtype == DType::F64
                      ? joined(philox.block(position))
                      : wordOf(philox.block(position / 2), position % 2));
}

static Expected<Shape> sizeOf(const Call &call) {
  Shape shape = call.integers("size");
  KB_TRY(checkShape("size", shape));
  return shape;
}

static Expected<DType> wideFloatOf(const Call &call) {
  KB_ASSIGN(DType dtype, call.dtype("dtype"));
  if (dtype != DType::F32 && dtype != DType::F64)
    return invalid("'dtype' must be float32 or float64");
  return dtype;
}

static Error requireBroadcast(const Call &call, StringRef name,
                              ArrayRef<int64_t> shape) {
  Tensor tensor = call.tensor(name);
  if (tensor && !broadcastsTo(tensor.shape(), shape))
    return invalid("'{0}' has the shape {1}, must broadcast to {2}", name,
                   toString(tensor.shape()), toString(shape));
  return Error::success();
}

/// An independent seed for each `stream`. It costs too much to be inlined, so
/// the kernels that draw from it are the same for every stream.
static Expected<Tensors> split(const Call &call) {
  int64_t stream = call.integer("stream");
  if (stream < 0 || stream > INT32_MAX)
    return invalid("'stream' is {0}, must be in [0, {1}]", stream, INT32_MAX);
  KB_ASSIGN(Philox philox, Philox::seededBy(call, 2 * stream + 2));
  return Tensors{map(3, DType::I32, [&](Idxs i) {
    return wordOf(philox.block(i[0] / 2 + 2 * stream), i[0] % 2);
  })};
}

static Expected<Tensors> uniform(const Call &call) {
  KB_ASSIGN(Shape shape, sizeOf(call));
  KB_ASSIGN(Philox philox, Philox::seededBy(call, shape));
  KB_ASSIGN(DType dtype, wideFloatOf(call));
  return Tensors{map(shape, dtype, [&](Idxs i) {
    return uniformAt(philox, dtype, flatten(i, shape));
  })};
}

/// By the Box-Muller transform, which makes two neighbours of two fractions.
static Expected<Tensors> normal(const Call &call) {
  KB_ASSIGN(Shape shape, sizeOf(call));
  KB_ASSIGN(Philox philox, Philox::seededBy(call, shape));
  KB_ASSIGN(DType dtype, wideFloatOf(call));
  KB_TRY(requireBroadcast(call, "std", shape));
  if (std::isnan(call.real("std")) || call.real("std") < 0)
    return invalid("'std' is {0}, must be at least 0", call.real("std"));
  return Tensors{map(shape, dtype, [&](Idxs i) {
    Idx position = flatten(i, shape), even = position / 2 * 2;
    Val radius = sqrt(log(1 - uniformAt(philox, dtype, even)) * -2);
    Val angle =
        (uniformAt(philox, dtype, even + 1) - 0.5) * (2 * std::numbers::pi);
    Val standard = radius * select(position % 2 == 0, cos(angle), sin(angle));
    if (!call.has("std") || call.isNumber("std"))
      return standard * call.real("std", 1);
    Val deviation = call.tensor("std").broadcast(i).to(dtype);
    check(deviation >= 0, "'std' must be at least 0");
    return standard * deviation;
  })};
}

/// From `low` to `high`, both included, so that all of i64 can be asked for.
static Expected<Tensors> integers(const Call &call) {
  KB_ASSIGN(Shape shape, sizeOf(call));
  KB_ASSIGN(Philox philox, Philox::seededBy(call, shape));
  int64_t low = call.integer("low"), high = call.integer("high");
  if (high < low)
    return invalid("'high' is {0}, must be at least 'low', {1}", high, low);
  uint64_t count = static_cast<uint64_t>(high) - static_cast<uint64_t>(low) + 1;
  return Tensors{map(shape, DType::I64, [&](Idxs i) {
    Val bits = joined(philox.block(flatten(i, shape)));
    return (count == 0 ? bits : bits % count) + low;
  })};
}

static Expected<Tensors> bernoulli(const Call &call) {
  KB_ASSIGN(Shape shape, sizeOf(call));
  KB_ASSIGN(Philox philox, Philox::seededBy(call, shape));
  if (call.isNumber("p")) {
    KB_ASSIGN(double p, probability(call, "p"));
    return Tensors{map(shape, DType::Bool, [&](Idxs i) {
      return chanceAt(philox, p, flatten(i, shape));
    })};
  }
  KB_TRY(call.requireFloat("p"));
  KB_TRY(requireBroadcast(call, "p", shape));
  return Tensors{map(shape, DType::Bool, [&](Idxs i) {
    Val p = call.tensor("p").broadcast(i).wide();
    Val isNotNegative = p >= 0;
    check(isNotNegative && p <= 1, "'p' must be in [0, 1]");
    return uniformAt(philox, p.dtype, flatten(i, shape)) < p;
  })};
}

/// A product, as in PyTorch, so that a NaN stays one where it is dropped.
static Expected<Tensors> dropout(const Call &call) {
  KB_TRY(call.requireFloat("input"));
  KB_ASSIGN(double p, probability(call, "p"));
  Tensor x = call.tensor("input");
  KB_ASSIGN(Philox philox, Philox::seededBy(call, x.shape()));
  auto keeps = [&](Idxs i) {
    return chanceAt(philox, 1 - p, flatten(i, x.shape()));
  };
  Tensor output = map(x.shape(), x.dtype(), [&](Idxs i) {
    DType wide = computedIn(x.dtype());
    Val factor = select(keeps(i), constant(dropoutScale(p), wide), 0);
    return x(i) * factor;
  });
  return Tensors{output, map(x.shape(), DType::Bool, keeps)};
}

void ops::registerRandom(Registry &registry) {
  registry.add("random.split", "seed, stream: int -> output", split);
  registry.add("random.uniform", "seed, size: ints, dtype: dtype? -> output",
               uniform);
  registry.add("random.normal",
               "seed, size: ints, dtype: dtype?, std: any? -> output", normal);
  registry.add("random.integers",
               "seed, size: ints, low: int, high: int -> output", integers);
  registry.add("random.bernoulli", "seed, size: ints, p: any -> output",
               bernoulli);
  registry.add("random.dropout", "seed, input, p: float -> output, mask",
               dropout);
}
