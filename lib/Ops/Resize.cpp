// ONNX's Resize and Upsample.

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
    stretch.to = std::floor(stretch.from * stretch.scale);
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

static Tensor pickNearest(const Tensor &x, ArrayRef<int64_t> shape,
                          Mappings mappings, StringRef rounding) {
  // Each way of rounding is a shift, and then a rounding down.
  for (Mapping &mapping : mappings)
    if (rounding == "ceil")
      mapping.offset += mapping.unit - 1;
    else if (rounding != "floor")
      mapping.offset +=
          (mapping.unit - (rounding == "round_prefer_floor" ? 1 : 0)) / 2;
  return gather(x, shape, [&](Idxs i) {
    IdxList from(i);
    for (const Mapping &mapping : mappings)
      from[mapping.axis] = mapping.pixelBelow(i[mapping.axis]);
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

static Expected<Tensor> sample(const Call &call, ArrayRef<int64_t> shape,
                               const Mappings &mappings, StringRef rounding) {
  Tensor x = call.tensor("X");
  KB_ASSIGN(StringRef mode,
            call.choice("mode", {"nearest", "linear", "cubic", "bilinear"}));
  if (mode == "nearest")
    return pickNearest(x, shape, mappings, rounding);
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
  KB_ASSIGN(Tensor y, sample(call, shape, mappings, rounding));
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
