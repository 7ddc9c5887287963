// A tensor core multiplies exactly, lines up the products and the sum so far
// with the largest of them, and drops the bits that then lie too far down. So
// its errors all point towards zero. That is modelled for bf16 and FP8, whose
// kernels are built around it. Sums of f16 and TF32 round to nearest here.

#include "Products.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

using namespace kb;
using namespace kb::sim;

namespace {
using Floats [[gnu::vector_size(16)]] = float;
using Integers [[gnu::vector_size(16)]] = int32_t;
} // namespace

static Floats fourAt(const void *first) {
  Floats four;
  std::memcpy(&four, first, sizeof(four));
  return four;
}

template <size_t Depth, bool OfIntegers = false>
static void addRounded(const Panel &a, const Panel &b, SumBits &sums) {
  for (size_t column = 0; column < 8; column += 4) {
    std::array<Floats, 8> rows = {};
    for (size_t k = 0; k < Depth; ++k) {
      Floats right = fourAt(&b[8 * k + column]);
#pragma GCC unroll 8
      for (size_t row = 0; row < 8; ++row)
        rows[row] += a[8 * k + row] * right;
    }
    for (size_t i = 0; i < 32; ++i) {
      uint32_t &sum = sums[i / 4 * 8 + column + i % 4];
      float more = rows[i / 4][i % 4];
      sum = OfIntegers
                ? sum + static_cast<uint32_t>(static_cast<int32_t>(more))
                : std::bit_cast<uint32_t>(std::bit_cast<float>(sum) + more);
    }
  }
}

/// Keeps the `bits` below the leading one, or as many as an f32 has.
static uint32_t truncated(double sum, int bits) {
  auto nearest = static_cast<float>(sum);
  uint32_t word =
      std::bit_cast<uint32_t>(nearest) -
      (std::abs(nearest) > std::abs(sum) && std::abs(sum) < 0x1p128);
  return bits < 23 && sum == sum ? word & ~0U << (23 - bits) : word;
}

/// For any magnitudes, where a product may not fit an f32.
static double sumSlowly(const float *a, const float *b, size_t depth,
                        double start, int bits) {
  double largest = std::abs(start), plain = start;
  for (size_t k = 0; k < depth; ++k) {
    double term = double(a[8 * k]) * b[8 * k];
    largest = std::max(largest, std::abs(term));
    plain += term;
  }
  if (largest == 0 || !std::isfinite(plain))
    return plain;
  double unit = std::ldexp(1.0, std::ilogb(largest) - bits);
  double units = std::trunc(start / unit);
  for (size_t k = 0; k < depth; ++k)
    units += std::trunc(double(a[8 * k]) * b[8 * k] / unit);
  return units * unit;
}

/// `Bits` are kept below the leading one of the largest term.
template <size_t Depth, int Bits>
static void addTruncated(const Panel &a, const Panel &b, SumBits &sums) {
  constexpr int32_t kExponent = 0x7f800000, kLowest = 32 << 23;
  auto exponentsOf = [](Floats four) {
    return std::bit_cast<Floats>(std::bit_cast<Integers>(four) & kExponent);
  };
  for (size_t first = 0; first < sums.size(); first += 4) {
    const float *left = &a[first / 8], *right = &b[first % 8];
    Floats start = fourAt(&sums[first]), largest = exponentsOf(start);
    std::array<Floats, Depth> terms;
    for (size_t k = 0; k < Depth; ++k) {
      terms[k] = left[8 * k] * fourAt(right + 8 * k);
      Floats own = exponentsOf(terms[k]);
      largest = own > largest ? own : largest;
    }
    auto exponents = std::bit_cast<Integers>(largest);
    Integers isUsual = (exponents >= kLowest) & (exponents < kExponent);
    auto scale = std::bit_cast<Floats>(
        (((127 + Bits) << 23) - exponents + (127 << 23)) & isUsual);
    Integers units = {};
    if (isUsual[0] | isUsual[1] | isUsual[2] | isUsual[3]) {
      auto unitsOf = [&](Floats term) {
        auto usual = std::bit_cast<Integers>(term * scale) & isUsual;
        return __builtin_convertvector(std::bit_cast<Floats>(usual), Integers);
      };
      units = unitsOf(start);
      for (Floats term : terms)
        units += unitsOf(term);
    }
    for (size_t i = 0; i < 4; ++i)
      sums[first + i] = truncated(
          isUsual[i] ? units[i] / double(scale[i])
                     : sumSlowly(left, right + i, Depth, start[i], Bits),
          Bits);
  }
}

void sim::addProducts(SimMmaType type, const Panel &a, const Panel &b,
                      SumBits &sums) {
  switch (type) {
  case SimMmaType::F16:
    return addRounded<16>(a, b, sums);
  case SimMmaType::TF32:
    return addRounded<8>(a, b, sums);
  case SimMmaType::I8: // 32 such products add up exactly in f32.
    return addRounded<32, /*OfIntegers=*/true>(a, b, sums);
  case SimMmaType::BF16:
    return addTruncated<16, 25>(a, b, sums);
  default:
    return addTruncated<32, 13>(a, b, sums);
  }
}
