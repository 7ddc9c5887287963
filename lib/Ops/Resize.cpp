// ONNX's Resize and Upsample.

#include "Pointwise.h"
#include "Resampling.h"

#include <cmath>

using namespace kb;
using namespace kb::ops;

namespace {
/// What the call asks of one axis.
struct Stretch {
  int64_t axis;
  double from, scale = 1, to = 0;
  /// The part to crop, as shares of the axis.
  double begin = 0, end = 1;
};
using Stretches = SmallVector<Stretch>;
} // namespace

/// Below it, f32 holds every half.
static constexpr double kExactInF32 = 1 << 22;

static Error applyScales(const Call &call, Stretches &stretches) {
  SmallVector<double> scales = call.reals("scales");
  if (scales.size() != stretches.size())
    return invalid("'scales' has {0} entries, must have {1}", scales.size(),
                   stretches.size());
  for (auto [stretch, scale] : llvm::zip_equal(stretches, scales)) {
    if (std::isnan(scale) || scale < 0x1p-31 || scale > 0x1p31)
      return invalid("'scales' has the entry {0}, must be in [2^-31, 2^31]",
                     scale);
    stretch.scale = static_cast<float>(scale);
    // The product is in f32, as in onnxruntime: 10 * 0.7 is 7.
    double exact = stretch.from * stretch.scale;
    stretch.to =
        std::floor(exact < kExactInF32 ? static_cast<float>(exact) : exact);
  }
  return Error::success();
}

static Error applySizes(const Call &call, Stretches &stretches) {
  KB_ASSIGN(Shape sizes, call.sizes("sizes", stretches.size(), 0));
  KB_ASSIGN(StringRef policy,
            call.choice("keep_aspect_ratio_policy",
                        {"stretch", "not_larger", "not_smaller"}));
  double least = HUGE_VAL, most = 0;
  for (auto [stretch, size] : llvm::zip_equal(stretches, sizes)) {
    stretch.to = static_cast<double>(size);
    stretch.scale = stretch.to / std::max(stretch.from, 1.0);
    least = std::min(least, stretch.scale);
    most = std::max(most, stretch.scale);
  }
  if (policy != "stretch")
    for (Stretch &stretch : stretches) {
      stretch.scale = policy == "not_larger" ? least : most;
      stretch.to = std::round(stretch.from * stretch.scale);
    }
  return Error::success();
}

static Error applyCrop(const Call &call, Stretches &stretches) {
  SmallVector<double> roi = call.reals("roi");
  if (roi.size() != 2 * stretches.size() ||
      !llvm::all_of(roi, [](double share) { return std::abs(share) <= 4; }))
    return invalid("'roi' must have {0} entries, each in [-4, 4]",
                   2 * stretches.size());
  for (auto [k, stretch] : llvm::enumerate(stretches)) {
    stretch.begin = roi[k];
    stretch.end = roi[stretches.size() + k];
  }
  return Error::success();
}

static void placeMapping(Mapping &mapping, const Stretch &stretch,
                         StringRef mode) {
  double step = 1 / stretch.scale, last = stretch.from - 1;
  double span = std::max(stretch.to - 1, 1.0);
  if (mode == "tf_crop_and_resize") {
    constexpr int64_t kFinest = 1 << 24;
    double width = (stretch.end - stretch.begin) * last;
    mapping.place(width / span,
                  stretch.begin * last + (mapping.to > 1 ? 0 : width / 2),
                  kFinest);
  } else if (mode == "align_corners") {
    mapping.place(last / span, 0);
  } else if (mode == "asymmetric" ||
             (mode == "pytorch_half_pixel" && mapping.to == 1)) {
    mapping.place(step, 0);
  } else if (mode == "tf_half_pixel_for_nn") {
    mapping.place(step, step / 2);
  } else if (mode == "half_pixel_symmetric") {
    mapping.place(step, (last - (stretch.to - 1) * step) / 2);
  } else {
    mapping.place(step, (step - 1) / 2);
  }
}

namespace {
/// The nearest pixel as onnxruntime finds it, in f32: it rounds
/// `(i + centre) / scale - back`. So with the scale 1.2, pixel 6 is at 5 and
/// not just below.
struct NearestInF32 {
  StringRef rounding;
  float scale, centre, back;

  /// The place rounds up or down after this is taken from it.
  double shift() const {
    // What is within a millionth of a half counts as one.
    constexpr double kHalf = 0.5 + 1e-6;
    if (rounding.starts_with("round"))
      return back + (rounding == "round_prefer_floor" ? kHalf : -kHalf);
    return back;
  }
  bool roundsUp() const {
    return rounding == "ceil" || rounding == "round_prefer_floor";
  }
  int64_t pixelAt(float quotient, int64_t size) const {
    double place = quotient - shift();
    return std::clamp<int64_t>(
        std::llround(roundsUp() ? std::ceil(place) : std::floor(place)), 0,
        size - 1);
  }
  Idx pixelOf(const Idx &i, int64_t size) const {
    Val quotient = quotientIn(DType::F32, i.to(DType::F32) + centre,
                              constant(scale, DType::F32));
    Val place = quotient.to(DType::F64) - shift();
    return clampedIndex(roundsUp() ? ceil(place) : floor(place), size);
  }

  /// Whether it overrules `exact`, which rounds down. For given sizes it does
  /// only where PyTorch, which multiplies by the step, picks the same pixel.
  bool overrules(const Mapping &exact, bool bySizes) const {
    float step = static_cast<float>(exact.from) / static_cast<float>(exact.to);
    return llvm::any_of(llvm::seq(exact.to), [&](int64_t i) {
      float at = static_cast<float>(i) + centre;
      int64_t pixel = pixelAt(at / scale, exact.from);
      int64_t below =
          llvm::divideFloorSigned(i * exact.slope + exact.offset, exact.unit);
      return pixel != std::clamp<int64_t>(below, 0, exact.from - 1) &&
             (!bySizes || pixel == pixelAt(at * step, exact.from));
    });
  }
};
} // namespace

/// Nothing where the exact fractions pick the right pixels, which is cheaper.
static std::optional<NearestInF32>
nearestInF32(const Mapping &exact, const Stretch &stretch, StringRef transform,
             StringRef rounding, bool bySizes) {
  bool isCentred = transform == "half_pixel" ||
                   (transform == "pytorch_half_pixel" && exact.to > 1);
  if ((!isCentred && transform != "asymmetric" &&
       transform != "tf_half_pixel_for_nn") ||
      std::max(stretch.from, stretch.to) >= kExactInF32)
    return std::nullopt;
  NearestInF32 nearest{rounding, static_cast<float>(stretch.scale),
                       transform == "asymmetric" ? 0 : 0.5F,
                       isCentred ? 0.5F : 0};
  return nearest.overrules(exact, bySizes) ? std::optional(nearest)
                                           : std::nullopt;
}

static Tensor pickNearest(const Tensor &x, ArrayRef<int64_t> shape,
                          Mappings mappings, ArrayRef<Stretch> stretches,
                          StringRef transform, StringRef rounding,
                          bool bySizes) {
  // Each way of rounding is a shift, and then a rounding down.
  for (Mapping &mapping : mappings)
    if (rounding == "ceil")
      mapping.offset += mapping.unit - 1;
    else if (rounding != "floor")
      mapping.offset +=
          (mapping.unit - (rounding == "round_prefer_floor" ? 1 : 0)) / 2;
  return gather(x, shape, [&](Idxs i) {
    IdxList from(i);
    for (auto [mapping, stretch] : llvm::zip_equal(mappings, stretches)) {
      Idx &at = from[mapping.axis];
      auto inF32 = nearestInF32(mapping, stretch, transform, rounding, bySizes);
      at = inF32 ? inF32->pixelOf(at, mapping.from) : mapping.pixelBelow(at);
    }
    return from;
  });
}

static Tensor fillOutside(const Tensor &resized, ArrayRef<Mapping> mappings,
                          double filler) {
  return map(resized.shape(), resized.dtype(), [&](Idxs i) {
    Val isInside = always();
    for (const Mapping &mapping : mappings) {
      // A crop that ends on the last pixel must not miss it by a rounding.
      int64_t slack = mapping.unit >> 22;
      isInside =
          isInside && inside(mapping.locate(i[mapping.axis]) + slack,
                             (mapping.from - 1) * mapping.unit + 2 * slack + 1);
    }
    return select(isInside, resized(i), constant(filler, resized.dtype()));
  });
}

static Expected<Tensor> filtered(const Call &call, ArrayRef<int64_t> shape,
                                 const Mappings &mappings, StringRef mode) {
  Tensor x = call.tensor("X");
  if (!isFloat(x.dtype()))
    return unsupported("'X' is {0}, which kb resizes only in the mode nearest",
                       toString(x.dtype()));
  Filter filter{.excludesOutside = call.flag("exclude_outside")};
  if (mode == "cubic")
    filter.cubic = call.real("cubic_coeff_a", -0.75);
  return interpolate(x, shape, mappings, filter);
}

static Expected<Tensors> resize(const Call &call, StringRef transform,
                                StringRef rounding) {
  Tensor x = call.tensor("X");
  KB_ASSIGN(Shape axes, axesOrAll(call, "axes", x.rank()));
  Stretches stretches;
  for (int64_t axis : axes)
    stretches.push_back({axis, static_cast<double>(x.size(axis))});
  bool bySizes = !call.integers("sizes").empty();
  if (bySizes == !call.reals("scales").empty())
    return invalid("exactly one of 'scales' and 'sizes' must be given");
  KB_TRY(bySizes ? applySizes(call, stretches) : applyScales(call, stretches));
  bool crops = transform == "tf_crop_and_resize";
  if (crops)
    KB_TRY(applyCrop(call, stretches));

  Mappings mappings;
  for (const Stretch &stretch : stretches)
    mappings.push_back({stretch.axis, x.size(stretch.axis),
                        static_cast<int64_t>(std::min(stretch.to, 0x1p62))});
  KB_ASSIGN(Shape shape,
            resizedShape(x.shape(), mappings, bySizes ? "sizes" : "scales"));
  if (product(shape) == 0)
    return Tensors{full(shape, x.dtype(), 0)};
  for (auto [mapping, stretch] : llvm::zip_equal(mappings, stretches)) {
    placeMapping(mapping, stretch, transform);
    if (call.flag("antialias"))
      mapping.sharpness = std::min(stretch.scale, 1.0);
  }
  KB_ASSIGN(StringRef mode,
            call.choice("mode", {"nearest", "linear", "cubic", "bilinear"}));
  KB_ASSIGN(Tensor y, mode == "nearest"
                          ? pickNearest(x, shape, mappings, stretches,
                                        transform, rounding, bySizes)
                          : filtered(call, shape, mappings, mode));
  return Tensors{
      crops ? fillOutside(y, mappings, call.real("extrapolation_value")) : y};
}

static Expected<Tensors> onnxResize(const Call &call) {
  KB_ASSIGN(StringRef transform,
            call.choice("coordinate_transformation_mode",
                        {"half_pixel", "half_pixel_symmetric",
                         "pytorch_half_pixel", "align_corners", "asymmetric",
                         "tf_half_pixel_for_nn", "tf_crop_and_resize"}));
  KB_ASSIGN(
      StringRef rounding,
      call.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil",
                                   "floor", "ceil"}));
  return resize(call, transform, rounding);
}

void ops::registerResize(Registry &registry) {
  registry.add("onnx.Resize",
               "X, roi: const floats?, scales: const floats?, "
               "sizes: const ints?, antialias: int?, axes: ints?, "
               "coordinate_transformation_mode: string?, "
               "cubic_coeff_a: float?, exclude_outside: int?, "
               "extrapolation_value: float?, "
               "keep_aspect_ratio_policy: string?, mode: string?, "
               "nearest_mode: string? -> Y",
               onnxResize);
  registry.add(
      "onnx.Upsample", "X, scales: const floats, mode: string? -> Y",
      [](const Call &call) { return resize(call, "asymmetric", "floor"); });
}
