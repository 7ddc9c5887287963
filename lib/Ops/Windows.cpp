// Operators over windows that slide across an image.

#include "Definition.h"

#include <numeric>

using namespace kb;
using namespace kb::ops;

namespace {
/// Tap `k` of window `w` lies on the pixel `w * stride + k * dilation - pad`.
struct WindowAxis {
  int64_t taps, stride, dilation, pad, windows;

  /// Only every `period`-th tap can lie on a given pixel. With stride 4 and
  /// dilation 1, pixel 6 has tap 2 of window 1, tap 6 of window 0, and no
  /// other.
  int64_t period() const { return stride / std::gcd(stride, dilation); }
  int64_t tapsOnPixel() const { return llvm::divideCeilSigned(taps, period()); }

  struct Source {
    Idx tap, window;
    Val exists;
  };
  /// The `n`-th of those taps.
  Source sourceOf(const Idx &pixel, const Idx &n) const;
};
} // namespace

/// The `x` in [0, modulus) with `a * x = 1`, by Euclid's algorithm.
static int64_t inverseModulo(int64_t a, int64_t modulus) {
  int64_t x = 0, nextX = 1;
  for (int64_t rest = modulus; a != 0; rest = std::exchange(a, rest % a))
    x = std::exchange(nextX, x - rest / a * nextX);
  return llvm::mod(x, modulus);
}

WindowAxis::Source WindowAxis::sourceOf(const Idx &pixel, const Idx &n) const {
  int64_t common = std::gcd(stride, dilation);
  Idx at = pixel + pad;
  Idx first = at / common *
              inverseModulo(dilation / common % period(), period()) % period();
  Idx tap = first + n * period();
  Idx window = (at - first * dilation) / stride - n * (dilation / common);
  return {tap, window,
          at % common == 0 && inside(tap, taps) && inside(window, windows)};
}

/// Each pixel gathers the taps that lie on it, so nothing is zeroed or added
/// atomically.
static Expected<Tensors> col2im(const Call &call) {
  KB_ASSIGN(Tensor input, call.tensorOfRank("input", 3));
  size_t rank = call.integers("image_shape").size();
  if (rank == 0 || rank + 2 > kMaxRank)
    return invalid("'image_shape' has {0} entries, must have from 1 to {1}",
                   rank, kMaxRank - 2);
  KB_ASSIGN(Shape image, call.sizes("image_shape", rank, 0));
  KB_ASSIGN(Shape taps, call.sizes("block_shape", rank, 1));
  KB_ASSIGN(Shape strides, call.sizes("strides", rank, 1, 1));
  KB_ASSIGN(Shape dilations, call.sizes("dilations", rank, 1, 1));
  KB_ASSIGN(Shape pads, call.sizes("pads", 2 * rank, 0));
  if (input.size(1) % product(taps) != 0)
    return invalid("'block_shape' is {0}, whose product must divide the {1} "
                   "rows of 'input'",
                   toString(taps), input.size(1));

  SmallVector<WindowAxis> axes;
  Shape windows, inner;
  for (size_t d = 0; d < rank; ++d) {
    int64_t slack =
        image[d] + pads[d] + pads[rank + d] - (taps[d] - 1) * dilations[d] - 1;
    windows.push_back(slack < 0 ? 0 : slack / strides[d] + 1);
    axes.push_back({taps[d], strides[d], dilations[d], pads[d], windows[d]});
    inner.push_back(axes[d].tapsOnPixel());
  }
  if (input.size(2) != product(windows))
    return invalid("'input' has the shape {0}, must end in {1}: the image "
                   "holds {2} blocks",
                   toString(input.shape()), product(windows),
                   toString(windows));

  Shape shape = {input.size(0), input.size(1) / product(taps)};
  shape.append(image);
  KB_TRY(withContext("'image_shape'",
                     TensorSpec::rowMajor(input.dtype(), shape).validate()));
  Tensor sums = sum(shape, inner, input.dtype(), [&](Idxs i, Idxs n) {
    IdxList tap, window;
    Val exists = always();
    for (size_t d = 0; d < rank; ++d) {
      WindowAxis::Source source = axes[d].sourceOf(i[2 + d], n[d]);
      tap.push_back(source.tap);
      window.push_back(source.window);
      exists = exists && source.exists;
    }
    return input.where(exists, {i[0], i[1] * product(taps) + flatten(tap, taps),
                                flatten(window, windows)});
  });
  return Tensors{convert(sums, input.dtype())};
}

void ops::registerWindows(Registry &registry) {
  registry.add("onnx.Col2Im",
               "input, image_shape: const ints, block_shape: const ints, "
               "dilations: ints?, pads: ints?, strides: ints? -> output",
               col2im);
}
