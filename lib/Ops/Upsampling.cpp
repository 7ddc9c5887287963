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

/// The factor of each axis, or 0 where only the sizes count.
static Expected<SmallVector<double>> scalesOf(const Call &call, size_t rank) {
  constexpr std::array<StringRef, 3> kNames = {"scales_d", "scales_h",
                                               "scales_w"};
  SmallVector<double> scales;
  for (StringRef name : ArrayRef(kNames).take_back(rank))
    scales.push_back(std::max(call.real(rank == 1 ? "scales" : name), 0.0));
  bool isList = call.has("scale_factors");
  if (isList == call.has("output_size"))
    return invalid("exactly one of 'output_size' and 'scale_factors' must be "
                   "given");
  if (isList)
    scales = call.reals("scale_factors");
  if (scales.size() != rank || !llvm::all_of(scales, [&](double scale) {
        return (scale == 0 && !isList) || (scale >= 0x1p-16 && scale <= 0x1p16);
      }))
    return invalid("'scale_factors' must have {0} entries in [2^-16, 2^16]",
                   rank);
  return scales;
}

/// With a filter, each pixel's value is at its middle, and not at its corner.
static Expected<Images> describe(const Call &call, ArrayRef<int64_t> source,
                                 const std::optional<Filter> &filter) {
  size_t rank = source.size() - 2;
  KB_ASSIGN(SmallVector<double> scales, scalesOf(call, rank));
  KB_ASSIGN(Shape sizes, call.sizes("output_size", rank, 1, 1));
  bool bySize = call.has("output_size");
  Images images;
  for (auto [k, from] : llvm::enumerate(source.drop_front(2))) {
    double scaled = static_cast<double>(from) * scales[k];
    images.mappings.push_back(
        {static_cast<int64_t>(2 + k), from,
         bySize ? sizes[k] : static_cast<int64_t>(scaled)});
    if (images.mappings.back().to == 0)
      return invalid("'scale_factors' leaves no pixel on axis {0}", 2 + k);
  }
  KB_ASSIGN(images.shape,
            resizedShape(source, images.mappings,
                         bySize ? "output_size" : "scale_factors"));
  for (auto [mapping, scale] : llvm::zip_equal(images.mappings, scales)) {
    auto from = static_cast<double>(mapping.from),
         to = static_cast<double>(mapping.to);
    if (scale > 0 && to > from * scale)
      return unsupported("'output_size' is more than the scales give");
    bool isCopy = from == to && !(filter && filter->cubic);
    double step = scale == 0 || isCopy ? from / to : 1 / scale;
    if (call.flag("align_corners"))
      mapping.place((from - 1) / std::max(to - 1, 1.0), 0);
    else
      mapping.place(step, filter ? (step - 1) / 2 : 0);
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

/// With no filter it takes the nearest pixel.
static Body forward(StringRef name, int64_t rank,
                    std::optional<Filter> filter) {
  return [=](const Call &call) -> Expected<Tensors> {
    KB_ASSIGN(Tensor x, call.tensorOfRank(name, 2 + rank));
    KB_ASSIGN(Images images, describe(call, x.shape(), filter));
    if (filter) {
      KB_TRY(call.requireFloat(name));
      return Tensors{interpolate(x, images.shape, images.mappings, *filter)};
    }
    return Tensors{gather(x, images.shape, [&](Idxs i) {
      IdxList from(i);
      for (const Mapping &mapping : images.mappings)
        from[mapping.axis] = nearestPixel(mapping, i[mapping.axis]);
      return from;
    })};
  };
}

/// How far before a source pixel, in `unit`s, lies the first of the result's
/// pixels that it may feed; and the length of the stretch that holds them all.
static std::pair<int64_t, int64_t>
reachOf(const Mapping &mapping, const std::optional<Filter> &filter) {
  if (filter) {
    int64_t radius = filter->radius() * mapping.unit;
    return {radius - 1, 2 * radius - 1};
  }
  int64_t slack = f32IsExact(mapping) ? 0 : mapping.slope;
  return {slack, mapping.unit + 2 * slack};
}

/// A pixel at the edge also has the weights of those that would lie beyond it.
static Val weightOf(const Filter &filter, const Mapping &mapping,
                    const Idx &fed, const Idx &pixel, DType real) {
  auto weightAt = [&](const Idx &place, const Idx &at) {
    return filter.weightAt((place - at * mapping.unit).to(real) /
                           static_cast<double>(mapping.unit));
  };
  Idx place = mapping.locate(fed);
  int64_t last = mapping.from - 1;
  if (!filter.cubic)
    return weightAt(min(max(place, 0), last * mapping.unit), pixel);
  Val weight = weightAt(place, pixel);
  for (int64_t beyond = 1; beyond <= filter.radius(); ++beyond) {
    weight = weight + select(pixel == Idx(0), weightAt(place, -beyond), 0);
    weight =
        weight + select(pixel == Idx(last), weightAt(place, last + beyond), 0);
  }
  return weight;
}

static Body backward(int64_t rank, std::optional<Filter> filter) {
  return [=](const Call &call) -> Expected<Tensors> {
    Tensor grad = call.tensor("grad_output");
    KB_TRY(call.requireFloat("grad_output"));
    KB_ASSIGN(Shape shape, call.sizes("input_size", 2 + rank, 0));
    KB_TRY(checkShape("input_size", shape));
    KB_ASSIGN(Images images, describe(call, shape, filter));
    KB_TRY(call.requireShape("grad_output", images.shape));
    Shape taps;
    for (const Mapping &mapping : images.mappings)
      taps.push_back(mapping.slope <= 0
                         ? mapping.to
                         : llvm::divideCeilSigned(
                               reachOf(mapping, filter).second, mapping.slope));
    // Only a whole factor gives each pixel the same taps, all of which count.
    bool hasZeroWeights =
        filter && llvm::any_of(images.mappings, [](const Mapping &mapping) {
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
          int64_t back = reachOf(mapping, filter).first + mapping.offset;
          fed = (pixel * mapping.unit + (mapping.slope - 1 - back)) /
                    mapping.slope +
                tap;
        }
        exists = exists && inside(fed, mapping.to);
        if (filter)
          weight = weight * weightOf(*filter, mapping, fed, pixel, real);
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
  auto add = [&](StringRef kind, int64_t rank, std::optional<Filter> filter) {
    std::string name = llvm::formatv("aten.upsample_{0}{1}d", kind, rank);
    std::string corners = filter ? "align_corners: int, " : "";
    std::string scales =
        rank == 1 ? "scales: float?" : "scales_h: float?, scales_w: float?";
    scales = corners + (rank == 3 ? "scales_d: float?, " : "") + scales;
    registry.add(name, "self, output_size: ints, " + scales + " -> output",
                 forward("self", rank, filter));
    registry.add(name + "_backward",
                 "grad_output, output_size: ints, input_size: ints, " + scales +
                     " -> output",
                 backward(rank, filter));
    if (rank != 2)
      return;
    std::string list = corners + "scale_factors: floats? -> output";
    registry.add(name + ".vec", "input, output_size: ints?, " + list,
                 forward("input", rank, filter));
    registry.add(name + "_backward.vec",
                 "grad_output, output_size: ints?, input_size: ints, " + list,
                 backward(rank, filter));
  };
  for (int64_t rank : {1, 2, 3})
    add("nearest", rank, std::nullopt);
  add("linear", 1, Filter());
  add("bilinear", 2, Filter());
  add("trilinear", 3, Filter());
  add("bicubic", 2, Filter{.cubic = -0.75});
}
