// Resizes a tensor along some axes. Coordinates are exact fractions, so every
// kernel and the reference pick the same pixels.

#ifndef KB_LIB_OPS_RESAMPLING_H
#define KB_LIB_OPS_RESAMPLING_H

#include "Movement.h"

#include <numeric>

namespace kb::ops {

/// Pixel `i` of the result lies at `(slope * i + offset) / unit` in the source.
/// Doubling with centred pixels gives `(2 * i - 1) / 4`.
struct Mapping {
  int64_t axis = 0;
  /// The axis's size in the source and in the result.
  int64_t from = 0, to = 0;
  int64_t slope = 1, offset = 0, unit = 1;
  /// Below 1, it widens the filter against aliasing.
  double sharpness = 1;

  /// Finds the fractions. `unit` will be at least `finest`.
  void place(double step, double start, int64_t finest = 1);
  bool isIdentity() const {
    return from == to && (from == 1 || (slope == unit && offset == 0));
  }
  /// Whether some pixel of the result may lie exactly on one of the source.
  bool hitsPixels() const { return offset % std::gcd(slope, unit) == 0; }
  /// The numerator.
  Idx locate(const Idx &i) const { return i * slope + offset; }
  /// The pixel at or below the place of `i`, kept inside the source.
  Idx pixelBelow(const Idx &i) const;
};
using Mappings = SmallVector<Mapping>;

struct Filter {
  /// The parameter of the cubic convolution; empty for a linear filter.
  std::optional<double> cubic;
  /// Whether pixels outside the source weigh nothing, or repeat the edge.
  bool excludesOutside = false;

  int64_t radius() const { return cubic ? 2 : 1; }
  Val weightAt(const Val &distance) const;
};

/// `weight * value`, but 0 for a weight of 0 even if the value is infinite.
inline Val weighted(const Val &weight, const Val &value) {
  return select(weight == 0, 0, weight * value);
}

/// Refuses what would overflow a mapping, and blames `name`.
Expected<Shape> resizedShape(ArrayRef<int64_t> source,
                             ArrayRef<Mapping> mappings, StringRef name);
Tensor interpolate(const Tensor &x, ArrayRef<int64_t> shape, Mappings mappings,
                   const Filter &filter);

} // namespace kb::ops

#endif // KB_LIB_OPS_RESAMPLING_H
