// One axis of the windows that slide across an image.

#ifndef KB_LIB_OPS_WINDOWAXIS_H
#define KB_LIB_OPS_WINDOWAXIS_H

#include "Builder.h"

#include <numeric>

namespace kb::ops {

/// Tap `k` of window `w` lies on the pixel `w * stride + k * dilation - pad`.
struct WindowAxis {
  int64_t taps, stride, dilation, pad, windows;

  /// The pixels from a window's first tap to its last.
  int64_t extent() const { return (taps - 1) * dilation + 1; }
  Idx startOf(const Idx &window) const { return window * stride - pad; }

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
  /// The same, as if windows went on for ever on both sides.
  Source tapOn(const Idx &pixel, const Idx &n) const;
  /// The tap that `window` has on a pixel.
  Source tapOf(const Idx &window, const Idx &pixel) const;

  /// Sets `pad` so that `size` pixels have a window for each stride, and gives
  /// the padding after them.
  int64_t padToCover(int64_t size, bool oddOneFirst);
};

} // namespace kb::ops

#endif // KB_LIB_OPS_WINDOWAXIS_H
