#include "Pool.h"

using namespace kb;
using namespace kb::ops;

/// With `roundsUp` the last window may hang over the padding, but it must not
/// start in it.
static int64_t countWindows(const WindowAxis &axis, int64_t size,
                            int64_t padAfter, bool roundsUp) {
  int64_t slack = size + axis.pad + padAfter - axis.extent();
  if (!roundsUp)
    return llvm::divideFloorSigned(slack, axis.stride) + 1;
  int64_t last = llvm::divideCeilSigned(slack, axis.stride);
  return last * axis.stride >= size + axis.pad ? last : last + 1;
}

/// Counts the windows, and sets the shapes that follow from them.
static Expected<Pool> complete(Pool pool, StringRef tapsName, bool roundsUp) {
  pool.shape = Shape(pool.x.shape().drop_back(pool.axes.size()));
  for (auto [axis, size, padAfter] :
       llvm::zip_equal(pool.axes, pool.image(), pool.padsAfter)) {
    axis.windows = countWindows(axis, size, padAfter, roundsUp);
    if (axis.windows < 1)
      return invalid("'{0}' gives a window of {1} pixels, must fit in the {2} "
                     "of the padded image",
                     tapsName, axis.extent(), size + axis.pad + padAfter);
    pool.shape.push_back(axis.windows);
    pool.taps.push_back(axis.taps);
    pool.windowsOnPixel.push_back(axis.tapsOnPixel());
  }
  KB_TRY(checkShape(tapsName, pool.taps));
  KB_TRY(checkShape(tapsName, pool.shape));
  return pool;
}

Expected<OnnxPadding> OnnxPadding::of(const Call &call, size_t imageRank) {
  KB_ASSIGN(Shape pads, call.sizes("pads", 2 * imageRank, 0));
  KB_ASSIGN(
      StringRef mode,
      call.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"}));
  if (mode != "NOTSET" && pads != Shape(2 * imageRank, 0))
    return invalid("'pads' is {0}, must not be given with 'auto_pad'",
                   toString(pads));
  return OnnxPadding{mode, pads};
}

Error ops::requireEntries(const Call &call, ArrayRef<StringRef> names) {
  for (StringRef name : names)
    if (call.has(name) && call.integers(name).empty())
      return invalid("'{0}' is empty, must have 1 entry or one for each axis",
                     name);
  return Error::success();
}

Expected<Pool> Pool::ofOnnx(const Call &call) {
  Pool pool;
  pool.x = call.tensor("X");
  if (pool.x.rank() < 3)
    return invalid("'X' has the shape {0}, must have rank 3 or more",
                   toString(pool.x.shape()));
  size_t rank = pool.x.rank() - 2;
  KB_ASSIGN(Shape taps, call.sizes("kernel_shape", rank, 1));
  KB_ASSIGN(Shape strides, call.sizes("strides", rank, 1, 1));
  KB_ASSIGN(Shape dilations, call.sizes("dilations", rank, 1, 1));
  KB_ASSIGN(OnnxPadding padding, OnnxPadding::of(call, rank));
  auto &[mode, pads] = padding;
  for (size_t d = 0; d < rank; ++d) {
    WindowAxis axis{taps[d], strides[d], dilations[d], pads[d], 0};
    if (mode.starts_with("SAME"))
      pads[rank + d] = axis.padToCover(pool.x.shape()[2 + d],
                                       /*oddOneFirst=*/mode == "SAME_LOWER");
    pool.axes.push_back(axis);
    pool.padsAfter.push_back(pads[rank + d]);
  }
  return complete(pool, "kernel_shape",
                  mode == "NOTSET" && call.flag("ceil_mode"));
}

Expected<Pool> Pool::ofAten(const Call &call, size_t imageRank) {
  Pool pool;
  pool.x = call.tensor("self");
  size_t rank = pool.x.rank();
  if (rank != imageRank + 1 && rank != imageRank + 2)
    return invalid("'self' has the shape {0}, must have rank {1} or {2}",
                   toString(pool.x.shape()), imageRank + 1, imageRank + 2);
  if (product(pool.x.shape().take_back(imageRank + 1)) == 0)
    return invalid("'self' has the shape {0}, of which only the batch may be 0",
                   toString(pool.x.shape()));
  KB_TRY(requireEntries(call, {"kernel_size", "padding", "dilation"}));
  Shape zeros(imageRank, 0), ones(imageRank, 1);
  KB_ASSIGN(Shape taps, call.perAxis("kernel_size", 1, ones));
  KB_ASSIGN(Shape strides, call.perAxis("stride", 1, taps));
  KB_ASSIGN(Shape dilations, call.perAxis("dilation", 1, ones));
  KB_ASSIGN(pool.padsAfter, call.perAxis("padding", 0, zeros));
  for (auto [d, pad] : llvm::enumerate(pool.padsAfter)) {
    pool.axes.push_back({taps[d], strides[d], dilations[d], pad, 0});
    if (pad > taps[d] / 2)
      return invalid("'padding' is {0}, must be at most half of 'kernel_size'",
                     toString(pool.padsAfter));
  }
  return complete(pool, "kernel_size", call.flag("ceil_mode"));
}

Pool::Place Pool::pixelUnder(Idxs window, Idxs tap) const {
  Place pixel{IdxList(window.drop_back(axes.size())), always()};
  for (auto [axis, size, w, k] :
       llvm::zip_equal(axes, image(), inImage(window), tap)) {
    pixel.at.push_back(axis.startOf(w) + k * axis.dilation);
    pixel.exists = pixel.exists && inside(pixel.at.back(), size);
  }
  return pixel;
}

Pool::Place Pool::windowOn(Idxs pixel, Idxs n) const {
  Place window{IdxList(pixel.drop_back(axes.size())), always()};
  for (auto [axis, at, which] : llvm::zip_equal(axes, inImage(pixel), n)) {
    WindowAxis::Source source = axis.sourceOf(at, which);
    window.at.push_back(source.window);
    window.exists = window.exists && source.exists;
  }
  return window;
}

Val Pool::covers(Idxs window, Idxs pixelInImage) const {
  Val all = always();
  for (auto [axis, w, at] :
       llvm::zip_equal(axes, inImage(window), pixelInImage)) {
    Idx offset = at - axis.startOf(w);
    all = all && inside(offset, axis.extent()) && offset % axis.dilation == 0;
  }
  return all;
}

Val Pool::hasPixel(Idxs window) const {
  Val all = always();
  for (auto [axis, size, w] : llvm::zip_equal(axes, image(), inImage(window)))
    if (axis.dilation > size)
      all = all && axis.startOf(w) % axis.dilation < Idx(size);
  return all;
}

// A share for each axis: neighbouring windows have most of them in common.
Val Pool::shareOfTap(Idxs window, bool countsPadding) const {
  DType wide = computedIn(x.dtype());
  double whole = 1;
  Vals shares;
  for (auto [axis, size, padAfter, w] :
       llvm::zip_equal(axes, image(), padsAfter, inImage(window))) {
    // These count from the start of the padding.
    int64_t begin = countsPadding ? 0 : axis.pad;
    int64_t end = axis.pad + size + (countsPadding ? padAfter : 0);
    if (begin == 0 && (axis.windows - 1) * axis.stride + axis.extent() <= end) {
      whole *= static_cast<double>(axis.taps);
      continue;
    }
    auto tapsBefore = [&](int64_t bound) {
      Idx ahead = Idx(bound + axis.dilation - 1) - w * axis.stride;
      return min(max(ahead / axis.dilation, Idx(0)), Idx(axis.taps));
    };
    Idx count = tapsBefore(end) - tapsBefore(begin);
    shares.push_back(1 / max(count.to(DType::I32), 1).to(wide));
  }
  Val share = constant(1 / whole, wide);
  for (const Val &each : shares)
    share = share * each;
  return share;
}
