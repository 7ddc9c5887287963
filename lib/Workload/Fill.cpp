// Generates the fills that are not random. An element depends on its position
// alone, so a tensor may be generated in pieces of any size.

#include "Element.h"

#include <array>
#include <cassert>
#include <cmath>
#include <cstring>

using namespace kb;

/// Elements are computed, and then converted, this many at a time.
static constexpr int64_t kBatch = 256;

uint64_t kb::streamSeed(int64_t seed, unsigned place) {
  auto mix = [](uint64_t bits) {
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return bits ^ bits >> 31;
  };
  // 53 bits, so that a record's JSON holds it exactly.
  return mix(mix(static_cast<uint64_t>(seed) + 0x9e3779b97f4a7c15) + place) >>
         11;
}

/// Calls `element` for each position in turn, and stores what it gives.
template <typename Element>
static void generate(DType dtype, int64_t first, int64_t count, char *out,
                     Element element) {
  using Number = decltype(element(first));
  std::array<Number, kBatch> batch{};
  for (int64_t done = 0; done < count; done += kBatch) {
    int64_t length = std::min(kBatch, count - done);
    for (int64_t j = 0; j < length; ++j)
      batch[j] = element(first + done + j);
    encodeAll(dtype, ArrayRef<Number>(batch.data(), length),
              out + (done * byteWidth(dtype)));
  }
}

static void repeat(StringRef pattern, size_t firstByte, size_t bytes,
                   char *out) {
  assert(!pattern.empty() && "a fill of values has none");
  StringRef head = pattern.substr(firstByte % pattern.size(), bytes);
  size_t done = std::min(bytes, pattern.size());
  std::memcpy(out, head.data(), head.size());
  std::memcpy(out + head.size(), pattern.data(), done - head.size());
  // What is written is a whole number of periods, so it can double itself.
  for (; done < bytes; done *= 2)
    std::memcpy(out + done, out, std::min(done, bytes - done));
}

static void generateLinearMod(const Fill &fill, DType dtype, int64_t first,
                              int64_t count, char *out) {
  auto reduce = [&](WideInteger value) {
    return static_cast<uint64_t>(((value % fill.modulus) + fill.modulus) %
                                 fill.modulus);
  };
  auto modulus = static_cast<uint64_t>(fill.modulus);
  uint64_t step = reduce(fill.step);
  uint64_t residue = reduce((WideInteger(first) * fill.step) + fill.phase);
  auto next = [&](int64_t) {
    auto current = static_cast<int64_t>(residue);
    residue += step;
    residue -= residue >= modulus ? modulus : 0;
    return current;
  };
  if (fill.offset == 0 && fill.scale == 1)
    generate(dtype, first, count, out, next);
  else
    generate(dtype, first, count, out, [&](int64_t i) {
      return fill.offset + (fill.scale * static_cast<double>(next(i)));
    });
}

namespace {
/// The sine and cosine of `i * step`, from those of the start of `i`'s batch
/// and a table of the angles within a batch. That is ten times as fast as
/// asking the C library for each, and agrees with it to a few units of 2^-53.
class Oscillator {
public:
  struct Point {
    double sin = 0;
    double cos = 1;
  };

  explicit Oscillator(double step) : step(step) {
    for (int64_t j = 0; j < kBatch; ++j)
      table[j] = exact(angle(j));
  }

  Point at(int64_t i) {
    int64_t j = i % kBatch;
    if (i - j != baseIndex) {
      baseIndex = i - j;
      base = exact(angle(baseIndex));
    }
    // The three products are rounded, so their angles do not quite add up.
    double rest = (angle(i) - angle(baseIndex)) - angle(j);
    if (!(std::abs(rest) < 2e-8))
      return exact(angle(i));
    double sin = (base.sin * table[j].cos) + (base.cos * table[j].sin);
    double cos = (base.cos * table[j].cos) - (base.sin * table[j].sin);
    return {sin + (rest * cos), cos - (rest * sin)};
  }

private:
  double angle(int64_t i) const { return static_cast<double>(i) * step; }
  static Point exact(double angle) {
    return {std::sin(angle), std::cos(angle)};
  }

  double step;
  std::array<Point, kBatch> table;
  int64_t baseIndex = 0;
  Point base;
};
} // namespace

void kb::generateFill(const Fill &fill, const TensorSpec &spec, int64_t first,
                      int64_t count, void *out) {
  assert(!fill.isRandom() && "the device generates random fills");
  if (count == 0)
    return;
  auto *bytes = static_cast<char *>(out);
  int64_t width = byteWidth(spec.dtype);
  if (fill.kind == Fill::Kind::Values) {
    repeat(fill.values, first * width, count * width, bytes);
  } else if (fill.kind == Fill::Kind::LinearMod) {
    generateLinearMod(fill, spec.dtype, first, count, bytes);
  } else if (fill.kind == Fill::Kind::Linspace) {
    auto last =
        static_cast<double>(std::max<int64_t>(spec.numElements() - 1, 1));
    generate(spec.dtype, first, count, bytes, [&](int64_t i) {
      return fill.start +
             ((fill.end - fill.start) * static_cast<double>(i) / last);
    });
  } else {
    Oscillator sine(fill.sinStep);
    Oscillator cosine(fill.cosStep);
    generate(spec.dtype, first, count, bytes, [&](int64_t i) {
      return fill.offset +
             (fill.scale * (sine.at(i).sin + cosine.at(i).cos) / 2);
    });
  }
}
