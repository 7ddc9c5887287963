// Operators over grids of coordinates, in which an image spans [-1, 1].

#include "Resampling.h"

using namespace kb;
using namespace kb::ops;

namespace {
/// One axis of the image that a grid samples.
struct GridAxis {
  int64_t size;
  bool alignsCorners;
  StringRef padding;

  /// In pixels. Each step rounds as in PyTorch and onnxruntime, but from f64,
  /// so that the reference picks the same pixels.
  Val placeOf(const Val &coordinate) const {
    auto rounded = [&](const Val &x) {
      return x.to(computedIn(coordinate.dtype)).to(DType::F64);
    };
    Val share = rounded(coordinate.to(DType::F64) + 1) * 0.5;
    return alignsCorners ? rounded(share * (size - 1))
                         : rounded(rounded(share * size) - 0.5);
  }
  /// Where a place outside the image takes its value from.
  Val padded(const Val &place) const {
    if (padding == "zeros")
      return place;
    if (padding == "border" || size == 1)
      return clamp(place, 0, size - 1);
    double low = alignsCorners ? 0 : -0.5;
    int64_t span = alignsCorners ? size - 1 : size;
    Val phase = abs(place - low) % (2 * span);
    return clamp(min(phase, 2 * span - phase) + low, 0, size - 1);
  }
};
} // namespace

static Expected<Tensors> gridSample(const Call &call) {
  KB_TRY(requireRankFrom(call, "X", 3));
  Tensor x = call.tensor("X");
  KB_ASSIGN(Tensor grid, call.tensorOfRank("grid", x.rank()));
  KB_TRY(call.requireFloat("grid"));
  KB_ASSIGN(StringRef mode, call.choice("mode", {"linear", "nearest", "cubic",
                                                 "bilinear", "bicubic"}));
  KB_ASSIGN(StringRef padding,
            call.choice("padding_mode", {"zeros", "border", "reflection"}));
  int64_t rank = x.rank() - 2;
  if (grid.size(0) != x.size(0) || grid.size(-1) != rank ||
      product(x.shape().drop_front(2)) == 0)
    return invalid("'grid' has the shape {0}, which cannot sample 'X' of the "
                   "shape {1}",
                   toString(grid.shape()), toString(x.shape()));
  if (!isFloat(x.dtype()))
    return unsupported("'X' is {0}, must be a float", toString(x.dtype()));
  Shape shape = splice(grid.shape().drop_back(), 1, 0, x.size(1));
  KB_TRY(checkShape("grid", shape));

  Filter filter;
  if (mode.ends_with("cubic"))
    filter.cubic = -0.75;
  bool isNearest = mode == "nearest";
  Shape taps(rank, isNearest ? 1 : 2 * filter.radius());
  DType real = computedIn(x.dtype());
  Tensor sums = sum(shape, taps, real, [&](Idxs i, Idxs k) {
    IdxList from(i);
    Val weight = constant(1, real), exists = always();
    for (int64_t d = 0; d < rank; ++d) {
      GridAxis axis{x.size(2 + d), call.flag("align_corners"), padding};
      // A grid gives the last axis first.
      Val place = axis.placeOf(
          grid(splice(splice(i, 1, 1), rank + 1, 0, Idx(rank - 1 - d))));
      if (!filter.cubic)
        place = axis.padded(place);
      Val pixel = isNearest ? roundEven(place)
                            : floor(place) +
                                  (k[d] - (filter.radius() - 1)).to(DType::I32);
      if (!isNearest)
        weight = weight * filter.weightAt((pixel - place).to(real));
      if (filter.cubic)
        pixel = axis.padded(pixel);
      exists = exists && pixel >= 0 && pixel < axis.size;
      from[2 + d] = clampedIndex(pixel, axis.size);
    }
    return select(exists,
                  isNearest ? weight * x(from) : weighted(weight, x(from)), 0);
  });
  return Tensors{convert(sums, x.dtype())};
}

static Expected<Tensors> affineGrid(const Call &call) {
  KB_TRY(call.requireFloat("theta"));
  Tensor theta = call.tensor("theta");
  int64_t rank = call.integers("size").size() == 5 ? 3 : 2;
  KB_ASSIGN(Shape size, call.sizes("size", rank + 2, 0));
  KB_TRY(call.requireShape("theta", {size[0], rank, rank + 1}));
  Shape shape = splice(size, 1, 1);
  shape.push_back(rank);
  KB_TRY(checkShape("size", shape));
  return Tensors{map(shape, theta.dtype(), [&](Idxs i) {
    Val total = theta({i[0], i.back(), Idx(rank)});
    for (int64_t d = 0; d < rank; ++d) {
      int64_t pixels = size[2 + d];
      int64_t span = call.flag("align_corners") ? pixels - 1 : pixels;
      Val twice = (i[1 + d] * 2 - (pixels - 1)).to(computedIn(theta.dtype()));
      Val place = span > 0 ? twice / span : twice - 1;
      total = total + theta({i[0], i.back(), Idx(rank - 1 - d)}) * place;
    }
    return total;
  })};
}

void ops::registerGrids(Registry &registry) {
  registry.add("onnx.GridSample",
               "X, grid, align_corners: int?, mode: string?, "
               "padding_mode: string? -> Y",
               gridSample);
  registry.add("onnx.AffineGrid",
               "theta, size: const ints, align_corners: int? -> grid",
               affineGrid);
}
