// The float formats that are narrower than f32, and the one way to round to
// them. Values of these formats are held as their bits.
//
//   kF16.encode(1.5) == 0x3e00      kF16.decode(0x3e00) == 1.5F

#ifndef KB_SUPPORT_FLOATFORMAT_H
#define KB_SUPPORT_FLOATFORMAT_H

#include <algorithm>
#include <bit>
#include <cstdint>
#include <type_traits>

namespace kb {

/// A sign, then the exponent, then the fraction, as in IEEE 754.
struct FloatFormat {
  int exponentBits = 0;
  int fractionBits = 0;
  /// Without infinities the top exponent holds numbers too, and only a
  /// magnitude of all ones is NaN. What overflows then becomes NaN.
  bool hasInfinity = true;

  constexpr int bias() const { return (1 << (exponentBits - 1)) - 1; }
  constexpr uint32_t signBit() const {
    return 1U << (exponentBits + fractionBits);
  }
  /// The least magnitude that is not finite.
  constexpr uint32_t overflow() const {
    return signBit() - (hasInfinity ? 1U << fractionBits : 1);
  }

  constexpr float greatest() const { return decode(overflow() - 1); }

  /// Rounds once, to nearest and ties to even. Going through f32 would round
  /// twice: 1 + 2^-11 + 2^-30 lies above the tie between two f16 values, but
  /// its nearest f32 is the tie itself.
  constexpr uint32_t encode(double value) const {
    constexpr uint64_t kOne = uint64_t(1) << 52;
    auto bits = std::bit_cast<uint64_t>(value);
    uint32_t sign = bits >> 63 ? signBit() : 0;
    if (value != value)
      return sign | overflow() | 1U << (fractionBits - 1);

    // A subnormal result has the lowest exponent, and drops more bits instead.
    int exponent = static_cast<int>(bits >> 52 & 0x7ff) - 1023 + bias();
    int dropped = std::min(52 - fractionBits + std::max(1 - exponent, 0), 63);
    uint64_t significand = (bits & (kOne - 1)) | kOne;
    uint64_t underHalf = (uint64_t(1) << (dropped - 1)) - 1;
    uint64_t rounded =
        (significand + underHalf + (significand >> dropped & 1)) >> dropped;
    // The leading one, and any carry out of it, add to the exponent.
    uint64_t magnitude =
        (static_cast<uint64_t>(std::max(exponent, 1) - 1) << fractionBits) +
        rounded;
    return sign | std::min<uint64_t>(magnitude, overflow());
  }

  /// Likewise. Past 2^53, the bits that a double would round away are folded
  /// into one sticky bit, so that the only rounding is the last.
  template <typename Integer>
    requires std::is_integral_v<Integer>
  constexpr uint32_t encode(Integer value) const {
    auto magnitude = static_cast<uint64_t>(value);
    if (value < Integer())
      magnitude = 0 - magnitude;
    if (magnitude >> 53 != 0 && (magnitude & 0x7ff) != 0)
      magnitude = (magnitude & ~uint64_t(0x7ff)) | 0x800;
    auto wide = static_cast<double>(magnitude);
    return encode(value < Integer() ? -wide : wide);
  }

  /// Exact. For a constant format it has no branch, so loops over it are
  /// vectorised.
  constexpr float decode(uint32_t bits) const {
    int shift = 23 - fractionBits;
    if (exponentBits == 8)
      return std::bit_cast<float>(bits << shift);
    uint32_t magnitude = bits & (signBit() - 1);
    auto leastStep = std::bit_cast<float>((128 - bias() - fractionBits) << 23);
    auto subnormal = std::bit_cast<uint32_t>(
        static_cast<float>(static_cast<int32_t>(magnitude)) * leastStep);
    uint32_t normal = (magnitude << shift) + ((127 - bias()) << 23);
    uint32_t wide = magnitude >> fractionBits ? normal : subnormal;
    wide = magnitude >= overflow() ? magnitude << shift | 0x7f800000U : wide;
    return std::bit_cast<float>(wide | (bits & signBit() ? 1U << 31 : 0));
  }
};

constexpr FloatFormat kF16 = {5, 10};
constexpr FloatFormat kBF16 = {8, 7};
constexpr FloatFormat kTF32 = {8, 10};
constexpr FloatFormat kE4M3 = {4, 3, /*hasInfinity=*/false};
constexpr FloatFormat kE5M2 = {5, 2};

} // namespace kb

#endif // KB_SUPPORT_FLOATFORMAT_H
