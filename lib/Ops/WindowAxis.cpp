#include "WindowAxis.h"

using namespace kb;
using namespace kb::ops;

/// The `x` in [0, modulus) with `a * x = 1`, by Euclid's algorithm.
static int64_t inverseModulo(int64_t a, int64_t modulus) {
  int64_t x = 0, nextX = 1;
  for (int64_t rest = modulus; a != 0; rest = std::exchange(a, rest % a))
    x = std::exchange(nextX, x - rest / a * nextX);
  return llvm::mod(x, modulus);
}

WindowAxis::Source WindowAxis::tapOn(const Idx &pixel, const Idx &n) const {
  int64_t common = std::gcd(stride, dilation);
  Idx at = pixel + pad;
  Idx first = at / common *
              inverseModulo(dilation / common % period(), period()) % period();
  Idx tap = first + n * period();
  Idx window = (at - first * dilation) / stride - n * (dilation / common);
  return {tap, window, at % common == 0 && inside(tap, taps)};
}

WindowAxis::Source WindowAxis::tapOf(const Idx &window,
                                     const Idx &pixel) const {
  Idx offset = pixel - startOf(window);
  return {offset / dilation, window,
          offset % dilation == 0 && inside(offset, extent())};
}

WindowAxis::Source WindowAxis::sourceOf(const Idx &pixel, const Idx &n) const {
  Source source = tapOn(pixel, n);
  source.exists = source.exists && inside(source.window, windows);
  return source;
}

int64_t WindowAxis::padToCover(int64_t size, bool oddOneFirst) {
  int64_t lastStep = llvm::mod(size - 1, stride) + 1;
  int64_t total = std::max<int64_t>(extent() - lastStep, 0);
  pad = (total + (oddOneFirst ? 1 : 0)) / 2;
  return total - pad;
}
