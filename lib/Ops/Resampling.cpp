#include "Resampling.h"

#include <cmath>

using namespace kb;
using namespace kb::ops;

/// The denominator of the simplest fraction that rounds to `value`, by
/// continued fractions; or of a close one, if that would pass 2^26.
static int64_t denominatorOf(double value) {
  double before = 0, now = 1, rest = value - std::floor(value);
  while (rest > 0 && std::abs(value * now - std::round(value * now)) >
                         std::abs(value) * now * 0x1p-49) {
    double whole = std::floor(1 / rest), next = whole * now + before;
    if (next > 0x1p26)
      break;
    rest = 1 / rest - whole;
    before = std::exchange(now, next);
  }
  return static_cast<int64_t>(now);
}

void Mapping::place(double step, double start, int64_t finest) {
  // A lone pixel has no use for a step, which may then be of any size.
  step = to > 1 ? step : 0;
  // Centres lie at halves.
  unit = 2 * denominatorOf(to > 1 ? step : start);
  unit *= llvm::divideCeilSigned(finest, unit);
  slope = std::llround(step * static_cast<double>(unit));
  offset = std::llround(start * static_cast<double>(unit));
  int64_t common = std::gcd(std::gcd(slope, offset), unit);
  slope /= common;
  offset /= common;
  unit /= common;
}

Idx Mapping::pixelBelow(const Idx &i) const {
  Idx pixel = locate(i) / unit;
  // Without a clamp, the index stays affine.
  int64_t last = offset + slope * (to - 1);
  if (std::min(offset, last) < 0)
    pixel = max(pixel, 0);
  return std::max(offset, last) / unit < from ? pixel : min(pixel, from - 1);
}

Val Filter::weightAt(const Val &distance) const {
  Val d = abs(distance);
  if (!cubic)
    return max(1 - d, 0);
  double a = *cubic;
  return select(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1,
                select(d < 2, a * (d - 1) * (d - 2) * (d - 2), 0));
}

Expected<Shape> ops::resizedShape(ArrayRef<int64_t> source,
                                  ArrayRef<Mapping> mappings, StringRef name) {
  Shape shape(source);
  for (const Mapping &mapping : mappings) {
    if (std::max(mapping.from, mapping.to) > INT32_MAX || mapping.to < 0 ||
        (mapping.from == 0 && mapping.to > 0))
      return invalid("'{0}' resizes axis {1} from {2} to {3}, must have sizes "
                     "in [1, 2^31)",
                     name, mapping.axis, mapping.from, mapping.to);
    shape[mapping.axis] = mapping.to;
  }
  KB_TRY(checkShape(name, shape));
  return shape;
}

Tensor ops::interpolate(const Tensor &x, ArrayRef<int64_t> shape,
                        Mappings mappings, const Filter &filter) {
  if (product(shape) == 0)
    return full(shape, x.dtype(), 0);
  llvm::erase_if(mappings, std::mem_fn(&Mapping::isIdentity));
  if (mappings.empty())
    return x;
  DType real = computedIn(x.dtype());
  Shape taps;
  bool isNormalized = !filter.excludesOutside, hasZeroWeights = false;
  for (const Mapping &mapping : mappings) {
    taps.push_back(2 *
                   std::llround(std::ceil(static_cast<double>(filter.radius()) /
                                          mapping.sharpness)));
    isNormalized &= mapping.sharpness == 1;
    hasZeroWeights |= !isNormalized || mapping.hitsPixels();
  }
  SmallVector<Fold> folds(isNormalized ? 1 : 2, {Combiner::Add, real});
  Tensors sums = reduce(folds, shape, taps, [&](Idxs i, Idxs k) {
    IdxList from(i);
    Val weight = constant(1, real);
    for (auto [mapping, tap, count] : llvm::zip_equal(mappings, k, taps)) {
      Idx place = mapping.locate(i[mapping.axis]),
          ahead = tap - (count / 2 - 1);
      Idx pixel = place / mapping.unit + ahead;
      Val fraction = (place % mapping.unit).to(real) *
                     (1 / static_cast<double>(mapping.unit));
      weight = weight *
               filter.weightAt((ahead.to(real) - fraction) * mapping.sharpness);
      if (filter.excludesOutside)
        weight = select(inside(pixel, mapping.from), weight, 0);
      from[mapping.axis] = min(max(pixel, 0), mapping.from - 1);
    }
    Val term = hasZeroWeights ? weighted(weight, x(from)) : weight * x(from);
    return isNormalized ? Vals{term} : Vals{term, weight};
  });
  return map(shape, x.dtype(), [&](Idxs i) {
    return isNormalized ? sums[0](i) : sums[0](i) / sums[1](i);
  });
}
