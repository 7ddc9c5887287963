// Conversions of the 16-bit float formats, which are held as their bits.

#ifndef KB_RUNTIME_SIM_FLOATS_H
#define KB_RUNTIME_SIM_FLOATS_H

#include <algorithm>
#include <bit>
#include <cstdint>

namespace kb::sim {

/// Has no branch, so that loops over it are vectorised.
inline float halfToFloat(uint16_t half) {
  uint32_t magnitude = half & 0x7fffU;
  uint32_t normal = (magnitude << 13) + ((127 - 15) << 23);
  uint32_t special = magnitude << 13 | 0x7f800000U;
  auto subnormal = std::bit_cast<uint32_t>(
      static_cast<float>(static_cast<int32_t>(magnitude)) * 0x1p-24F);
  uint32_t bits = magnitude < 0x400 ? subnormal : normal;
  bits = magnitude >= 0x7c00 ? special : bits;
  return std::bit_cast<float>(bits | (half & 0x8000U) << 16);
}

inline float bfloatToFloat(uint16_t bits) {
  return std::bit_cast<float>(static_cast<uint32_t>(bits) << 16);
}

/// As a tensor copy rounds an f32: to nearest, and ties to even.
inline uint32_t roundToTf32(uint32_t bits) {
  constexpr uint32_t kDropped = 0x1fff;
  if ((bits & 0x7fffffffU) > 0x7f800000U)
    return 0x7fffffffU & ~kDropped;
  return (bits + kDropped / 2 + (bits >> 13 & 1)) & ~kDropped;
}

/// Rounds once, to nearest and ties to even, to the 16-bit format with
/// `FractionBits`: 10 for f16 and 7 for bf16.
template <int FractionBits> uint16_t roundToShort(double value) {
  constexpr int kBias = (1 << (14 - FractionBits)) - 1;
  constexpr uint64_t kInfinity = uint64_t(2 * kBias + 1) << FractionBits;
  constexpr uint64_t kOne = uint64_t(1) << 52;
  auto bits = std::bit_cast<uint64_t>(value);
  uint64_t sign = bits >> 63 << 15;
  if (value != value)
    return sign | kInfinity | 1U << (FractionBits - 1);

  // A subnormal result has the lowest exponent, and drops more bits instead.
  int exponent = static_cast<int>(bits >> 52 & 0x7ff) - 1023 + kBias;
  int dropped = std::min(52 - FractionBits + std::max(1 - exponent, 0), 63);
  uint64_t significand = (bits & (kOne - 1)) | kOne;
  uint64_t underHalf = (uint64_t(1) << (dropped - 1)) - 1;
  uint64_t rounded =
      (significand + underHalf + (significand >> dropped & 1)) >> dropped;
  // The leading one, and any carry out of it, add to the exponent.
  uint64_t result =
      (static_cast<uint64_t>(std::max(exponent, 1) - 1) << FractionBits) +
      rounded;
  return sign | std::min(result, kInfinity);
}

} // namespace kb::sim

#endif // KB_RUNTIME_SIM_FLOATS_H
