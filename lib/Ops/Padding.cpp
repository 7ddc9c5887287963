// Operators that add a border to a tensor, or cut one off.

#include "Movement.h"

using namespace kb;
using namespace kb::ops;

namespace {
/// A negative width cuts.
struct Border {
  int64_t axis, before, after;
};
using Borders = SmallVector<Border>;
} // namespace

static Expected<Shape> paddedShape(ArrayRef<int64_t> shape,
                                   ArrayRef<Border> borders, StringRef name) {
  Shape padded(shape);
  for (auto [axis, before, after] : borders) {
    for (int64_t width : {before, after})
      if (width < -kMaxElements || width > kMaxElements)
        return invalid("'{0}' has the entry {1}, must be in [-2^46, 2^46]",
                       name, width);
    padded[axis] += before + after;
  }
  KB_TRY(checkShape(name, padded));
  return padded;
}

static Expected<Tensors> padWith(const Tensor &x, ArrayRef<Border> borders,
                                 StringRef name, function_ref<Val()> filler) {
  KB_ASSIGN(Shape shape, paddedShape(x.shape(), borders, name));
  return Tensors{map(shape, x.dtype(), [&](Idxs i) {
    IdxList from(i);
    Val isInside = always();
    for (const Border &border : borders) {
      from[border.axis] = i[border.axis] - border.before;
      isInside = isInside && inBand(i, shape, border.axis, border.before,
                                    x.size(border.axis));
    }
    return x.where(isInside, from, filler());
  })};
}

/// Where the position `at`, which lies at most `reach` outside [0, size), takes
/// its value from.
static Idx fold(StringRef mode, const Idx &at, int64_t size, int64_t reach) {
  if (mode == "wrap" || size == 1)
    return at % size;
  if (mode == "edge")
    return min(max(at, 0), size - 1);
  int64_t period = 2 * (size - 1);
  Idx ahead = reach < size ? max(at, -at) : at % period;
  return min(ahead, Idx(period) - ahead);
}

/// Fills the border from `x` itself. Where `cutsFirst`, it does so from what
/// negative widths leave.
static Expected<Tensors> padFromInside(const Tensor &x, Borders borders,
                                       StringRef name, StringRef mode,
                                       bool cutsFirst) {
  KB_ASSIGN(Shape shape, paddedShape(x.shape(), borders, name));
  auto cut = [&](int64_t width) {
    return cutsFirst ? std::max<int64_t>(-width, 0) : 0;
  };
  auto kept = [&](const Border &border) {
    return x.size(border.axis) - cut(border.before) - cut(border.after);
  };
  for (const Border &border : borders)
    if (kept(border) <= 0 && product(shape) > 0)
      return invalid("'{0}' leaves nothing on axis {1} to fill the border from",
                     name, border.axis);
  return Tensors{gather(x, shape, [&](Idxs i) {
    IdxList from(i);
    for (const Border &border : borders) {
      int64_t reach = std::max(border.before, border.after);
      Idx at = i[border.axis] - (border.before + cut(border.before));
      from[border.axis] =
          (reach > 0 ? fold(mode, at, kept(border), reach) : at) +
          cut(border.before);
    }
    return from;
  })};
}

static Expected<Tensors> onnxPad(const Call &call) {
  Tensor data = call.tensor("data");
  KB_ASSIGN(StringRef mode,
            call.choice("mode", {"constant", "reflect", "edge", "wrap"}));
  KB_ASSIGN(Shape axes, axesOrAll(call, "axes", data.rank()));
  Shape pads = call.integers("pads");
  if (pads.size() != 2 * axes.size())
    return invalid("'pads' is {0}, must have {1} entries", toString(pads),
                   2 * axes.size());
  Borders borders;
  for (auto [k, axis] : llvm::enumerate(axes))
    borders.push_back({axis, pads[k], pads[axes.size() + k]});
  if (mode != "constant")
    return padFromInside(data, borders, "pads", mode, /*cutsFirst=*/true);
  KB_TRY(call.requireSingle("constant_value"));
  return padWith(data, borders, "pads", [&] {
    return call.element("constant_value", data.dtype(), call.scalar("value"));
  });
}

static Expected<Tensors> centerCropPad(const Call &call) {
  Tensor x = call.tensor("input_data");
  KB_ASSIGN(Shape axes, axesOrAll(call, "axes", x.rank()));
  KB_ASSIGN(Shape sizes, call.sizes("shape", axes.size(), 0));
  Borders borders;
  for (auto [axis, size] : llvm::zip_equal(axes, sizes)) {
    int64_t more = size - x.size(axis);
    borders.push_back({axis, more / 2, more - more / 2});
  }
  return padWith(x, borders, "shape", [&] { return constant(0, x.dtype()); });
}

/// PyTorch lists the two widths of the last axis first.
static Expected<Borders> atenBorders(const Call &call, StringRef name) {
  int64_t axis = call.tensor("self").rank();
  Shape widths = call.integers(name);
  if (widths.size() % 2 != 0 || std::ssize(widths) > 2 * axis)
    return invalid(
        "'{0}' is {1}, must have two entries for each of at most {2} "
        "axes",
        name, toString(widths), axis);
  Borders borders;
  for (size_t k = 0; k < widths.size(); k += 2)
    borders.push_back({--axis, widths[k], widths[k + 1]});
  return borders;
}

static Expected<Tensors> constantPad(const Call &call) {
  Tensor self = call.tensor("self");
  KB_ASSIGN(Borders borders, atenBorders(call, "pad"));
  KB_TRY(call.requireFits("value", self.dtype()));
  return padWith(self, borders, "pad",
                 [&] { return constant(call.scalar("value"), self.dtype()); });
}

static Expected<Borders> imageBorders(const Call &call, StringRef mode) {
  if (call.tensor("self").rank() != 3)
    KB_TRY(call.tensorOfRank("self", 4).takeError());
  KB_TRY(call.sizes("padding", 4, INT32_MIN).takeError());
  KB_ASSIGN(Borders borders, atenBorders(call, "padding"));
  for (auto [axis, before, after] : borders)
    if (int64_t size = call.tensor("self").size(axis);
        mode == "reflect" && std::max(before, after) >= size)
      return invalid("'padding' has the entry {0}, must be below the size {1}",
                     std::max(before, after), size);
  return borders;
}

static Body padImage(StringRef mode) {
  return [=](const Call &call) -> Expected<Tensors> {
    KB_ASSIGN(Borders borders, imageBorders(call, mode));
    return padFromInside(call.tensor("self"), borders, "padding", mode,
                         /*cutsFirst=*/false);
  };
}

/// Along each axis, a pixel appears at most thrice: as itself, and in a mirror
/// at either end.
static Expected<Tensors> reflectionBackward(const Call &call) {
  Tensor grad = call.tensor("grad_output"), self = call.tensor("self");
  KB_TRY(call.requireFloat("grad_output"));
  KB_TRY(call.requireType("self", grad.dtype()));
  KB_ASSIGN(Borders borders, imageBorders(call, "reflect"));
  KB_ASSIGN(Shape padded, paddedShape(self.shape(), borders, "padding"));
  KB_TRY(call.requireShape("grad_output", padded));
  auto imagesOf = [&](Idxs i, const Border &border) {
    Idx pixel = i[border.axis];
    int64_t last = self.size(border.axis) - 1;
    SmallVector<std::pair<Idx, Val>> images = {
        {pixel + border.before, always()},
        {Idx(border.before) - pixel, pixel > 0},
        {Idx(border.before + 2 * last) - pixel, pixel < last}};
    for (auto &[at, exists] : images)
      exists = exists && inside(at, padded[border.axis]);
    return images;
  };
  return Tensors{map(self.shape(), grad.dtype(), [&](Idxs i) {
    Val total = constant(0, computedIn(grad.dtype()));
    for (auto [y, hasRow] : imagesOf(i, borders[1]))
      for (auto [x, hasColumn] : imagesOf(i, borders[0]))
        total = total + grad.where(hasRow && hasColumn,
                                   splice(i, self.rank() - 2, 2, {y, x}));
    return total;
  })};
}

void ops::registerPadding(Registry &registry) {
  registry.add("onnx.Pad",
               "data, pads: const ints, constant_value: any?, "
               "axes: const ints?, mode: string?, value: float? -> output",
               onnxPad);
  registry.add("onnx.CenterCropPad",
               "input_data, shape: const ints, axes: ints? -> output_data",
               centerCropPad);
  registry.add("aten.constant_pad_nd",
               "self, pad: ints, value: float? -> output", constantPad);
  registry.add("aten.reflection_pad2d", "self, padding: ints -> output",
               padImage("reflect"));
  registry.add("aten.replication_pad2d", "self, padding: ints -> output",
               padImage("edge"));
  registry.add("aten.reflection_pad2d_backward",
               "grad_output, self, padding: ints -> output",
               reflectionBackward);
}
