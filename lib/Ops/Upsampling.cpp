// PyTorch's operators that resize images, and their gradients. In a gradient,
// each pixel sums over the few that it fed, so nothing is added atomically.

#include "Resampling.h"

#include <cmath>

using namespace kb;
using namespace kb::ops;

namespace {
struct Images {
  Mappings mappings;
  /// The resized shape.
  Shape shape;
};
} // namespace

/// `centred` puts each pixel's value at its middle, and not at its corner.
static Expected<Images> describe(const Call &call, ArrayRef<int64_t> source,
                                 bool centred) {
  bool bySize = call.has("output_size");
  if (bySize == call.has("scale_factors"))
    return invalid("exactly one of 'output_size' and 'scale_factors' must be "
                   "given");
  KB_ASSIGN(Shape sizes, call.sizes("output_size", 2, 1, 1));
  SmallVector<double> scales = call.reals("scale_factors", {1, 1});
  if (scales.size() != 2 || !llvm::all_of(scales, [](double scale) {
        return scale >= 0x1p-16 && scale <= 0x1p16;
      }))
    return invalid("'scale_factors' must have 2 entries in [2^-16, 2^16]");
  Images images;
  for (int64_t k : {0, 1}) {
    double scaled = static_cast<double>(source[2 + k]) * scales[k];
    images.mappings.push_back(
        {2 + k, source[2 + k],
         bySize ? sizes[k] : static_cast<int64_t>(scaled)});
  }
  KB_ASSIGN(images.shape,
            resizedShape(source, images.mappings,
                         bySize ? "output_size" : "scale_factors"));
  for (auto [mapping, scale] : llvm::zip_equal(images.mappings, scales)) {
    auto from = static_cast<double>(mapping.from),
         to = static_cast<double>(mapping.to);
    double step = bySize || from == to ? from / std::max(to, 1.0) : 1 / scale;
    if (call.flag("align_corners"))
      mapping.place((from - 1) / std::max(to - 1, 1.0), 0);
    else
      mapping.place(step, centred ? (step - 1) / 2 : 0);
  }
  return images;
}

static float stepInF32(const Mapping &mapping) {
  return static_cast<float>(static_cast<double>(mapping.slope) /
                            static_cast<double>(mapping.unit));
}

/// PyTorch finds the nearest pixel by a product in f32, which for some sizes
/// rounds to the other side of an integer.
static bool f32IsExact(const Mapping &mapping) {
  constexpr int64_t kLongest = 1 << 22;
  if (std::max(mapping.from, mapping.to) > kLongest)
    return true;
  return llvm::all_of(llvm::seq(mapping.to), [&](int64_t i) {
    return static_cast<int64_t>(static_cast<float>(i) * stepInF32(mapping)) ==
           i * mapping.slope / mapping.unit;
  });
}

/// The reference would widen a product in f32, so it is rounded in integers.
static Idx nearestPixel(const Mapping &mapping, const Idx &i) {
  if (f32IsExact(mapping))
    return mapping.pixelBelow(i);
  int exponent = 0;
  auto mantissa = static_cast<int64_t>(
      std::ldexp(std::frexp(stepInF32(mapping), &exponent), 24));
  Val exact = i.to(DType::I64) * mantissa, ones = exact;
  for (int shift = 1; shift < 64; shift *= 2)
    ones = ones | shiftRight(ones, shift);
  Val halfUlp = shiftRight(ones + 1, 25);
  return clampedIndex(shiftRight(exact + halfUlp, 24 - exponent), mapping.from);
}

static Expected<Tensors> nearest(const Call &call) {
  KB_ASSIGN(Tensor input, call.tensorOfRank("input", 4));
  KB_ASSIGN(Images images, describe(call, input.shape(), /*centred=*/false));
  return Tensors{gather(input, images.shape, [&](Idxs i) {
    return IdxList{i[0], i[1], nearestPixel(images.mappings[0], i[2]),
                   nearestPixel(images.mappings[1], i[3])};
  })};
}

static Body filtered(Filter filter) {
  return [=](const Call &call) -> Expected<Tensors> {
    KB_ASSIGN(Tensor input, call.tensorOfRank("input", 4));
    KB_TRY(call.requireFloat("input"));
    KB_ASSIGN(Images images, describe(call, input.shape(), /*centred=*/true));
    return Tensors{interpolate(input, images.shape, images.mappings, filter)};
  };
}

/// How far before a source pixel, in `unit`s, lies the first of the result's
/// pixels that it may feed; and the length of the stretch that holds them all.
static std::pair<int64_t, int64_t> reachOf(const Mapping &mapping,
                                           bool isLinear) {
  if (isLinear)
    return {mapping.unit - 1, 2 * mapping.unit - 1};
  int64_t slack = f32IsExact(mapping) ? 0 : mapping.slope;
  return {slack, mapping.unit + 2 * slack};
}

static Val linearWeight(const Mapping &mapping, const Idx &fed,
                        const Idx &pixel, DType real) {
  Idx place =
      min(max(mapping.locate(fed), 0), (mapping.from - 1) * mapping.unit);
  return Filter().weightAt((place - pixel * mapping.unit).to(real) /
                           static_cast<double>(mapping.unit));
}

static Body backward(bool isLinear) {
  return [=](const Call &call) -> Expected<Tensors> {
    Tensor grad = call.tensor("grad_output");
    KB_TRY(call.requireFloat("grad_output"));
    KB_ASSIGN(Shape shape, call.sizes("input_size", 4, 0));
    KB_TRY(checkShape("input_size", shape));
    KB_ASSIGN(Images images, describe(call, shape, isLinear));
    KB_TRY(call.requireShape("grad_output", images.shape));
    Shape taps;
    for (const Mapping &mapping : images.mappings)
      taps.push_back(mapping.slope <= 0 ? mapping.to
                                        : llvm::divideCeilSigned(
                                              reachOf(mapping, isLinear).second,
                                              mapping.slope));
    // Only a whole factor gives each pixel the same taps, all of which count.
    bool hasZeroWeights =
        isLinear && llvm::any_of(images.mappings, [](const Mapping &mapping) {
          return mapping.slope <= 0 || mapping.hitsPixels() ||
                 mapping.unit % mapping.slope != 0;
        });
    DType real = computedIn(grad.dtype());
    Tensor sums = sum(shape, taps, real, [&](Idxs i, Idxs k) {
      IdxList from(i);
      Val exists = always(), weight = constant(1, real);
      for (auto [mapping, tap] : llvm::zip_equal(images.mappings, k)) {
        Idx pixel = i[mapping.axis], fed = tap;
        if (mapping.slope > 0) {
          int64_t back = reachOf(mapping, isLinear).first + mapping.offset;
          fed = (pixel * mapping.unit + (mapping.slope - 1 - back)) /
                    mapping.slope +
                tap;
        }
        exists = exists && inside(fed, mapping.to);
        if (isLinear)
          weight = weight * linearWeight(mapping, fed, pixel, real);
        else
          exists = exists && nearestPixel(mapping, fed) == pixel;
        from[mapping.axis] = fed;
      }
      Val term = grad.where(exists, from);
      return hasZeroWeights ? weighted(weight, term) : weight * term;
    });
    return Tensors{convert(sums, grad.dtype())};
  };
}

void ops::registerUpsampling(Registry &registry) {
  registry.add("aten.upsample_nearest2d.vec",
               "input, output_size: ints?, scale_factors: floats? -> output",
               nearest);
  StringRef smooth = "input, output_size: ints?, align_corners: int, "
                     "scale_factors: floats? -> output";
  registry.add("aten.upsample_bilinear2d.vec", smooth, filtered({}));
  registry.add("aten.upsample_bicubic2d.vec", smooth,
               filtered({.cubic = -0.75}));
  registry.add("aten.upsample_nearest2d_backward.vec",
               "grad_output, output_size: ints?, input_size: ints, "
               "scale_factors: floats? -> output",
               backward(/*isLinear=*/false));
  registry.add("aten.upsample_bilinear2d_backward.vec",
               "grad_output, output_size: ints?, input_size: ints, "
               "align_corners: int, scale_factors: floats? -> output",
               backward(/*isLinear=*/true));
}
