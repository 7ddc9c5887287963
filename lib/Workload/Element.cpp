// Converts between numbers and the bytes of an element.

#include "Element.h"

#include "kb/Support/FloatFormat.h"

#include "llvm/Support/ErrorHandling.h"

#include <array>
#include <charconv>
#include <cmath>
#include <cstring>

using namespace kb;

namespace {
template <FloatFormat Format> struct ShortFloat {
  std::conditional_t<(Format.signBit() > 0x80), uint16_t, uint8_t> bits = 0;

  ShortFloat() = default;
  explicit ShortFloat(auto value) : bits(Format.encode(value)) {}
  explicit operator double() const { return Format.decode(bits); }
};

struct Boolean {
  uint8_t byte = 0;

  Boolean() = default;
  explicit Boolean(auto value) : byte(value != 0) {}
  explicit operator double() const { return byte != 0; }
};
} // namespace

/// Calls `visit` with a value of the C++ type that stores `dtype`.
template <typename Visit> static auto withType(DType dtype, Visit visit) {
  switch (dtype) {
  case DType::Bool:
    return visit(Boolean{});
  case DType::I8:
    return visit(int8_t{});
  case DType::I16:
    return visit(int16_t{});
  case DType::I32:
    return visit(int32_t{});
  case DType::I64:
    return visit(int64_t{});
  case DType::U8:
    return visit(uint8_t{});
  case DType::U16:
    return visit(uint16_t{});
  case DType::U32:
    return visit(uint32_t{});
  case DType::U64:
    return visit(uint64_t{});
  case DType::F16:
    return visit(ShortFloat<kF16>{});
  case DType::BF16:
    return visit(ShortFloat<kBF16>{});
  case DType::F32:
    return visit(float{});
  case DType::F64:
    return visit(double{});
  case DType::E4M3:
    return visit(ShortFloat<kE4M3>{});
  case DType::E5M2:
    return visit(ShortFloat<kE5M2>{});
  }
  llvm_unreachable("unknown dtype");
}

template <typename T> static T convert(double value) {
  if constexpr (std::is_integral_v<T>) {
    using Limits = std::numeric_limits<T>;
    if (std::isnan(value))
      return 0;
    if (value <= static_cast<double>(Limits::min()))
      return Limits::min();
    if (value >= static_cast<double>(Limits::max()))
      return Limits::max();
  }
  return static_cast<T>(value);
}

template <typename T> static T convert(int64_t value) {
  return static_cast<T>(value);
}

template <typename From>
static void convertAll(DType dtype, ArrayRef<From> values, void *out) {
  withType(dtype, [&]<typename T>(T) {
    auto *bytes = static_cast<char *>(out);
    for (From value : values) {
      T element = convert<T>(value);
      std::memcpy(bytes, &element, sizeof(T));
      bytes += sizeof(T);
    }
  });
}

void kb::encodeAll(DType dtype, ArrayRef<double> values, void *out) {
  convertAll(dtype, values, out);
}

void kb::encodeAll(DType dtype, ArrayRef<int64_t> values, void *out) {
  convertAll(dtype, values, out);
}

void kb::encodeElement(DType dtype, double value, void *out) {
  convertAll<double>(dtype, value, out);
}

void kb::encodeInteger(DType dtype, int64_t value, void *out) {
  convertAll<int64_t>(dtype, value, out);
}

double kb::decodeElement(DType dtype, const void *element) {
  return withType(dtype, [&]<typename T>(T value) {
    std::memcpy(&value, element, sizeof(T));
    return static_cast<double>(value);
  });
}

int64_t kb::decodeInteger(DType dtype, const void *element) {
  return withType(dtype, [&]<typename T>(T value) {
    std::memcpy(&value, element, sizeof(T));
    if constexpr (std::is_integral_v<T>)
      return static_cast<int64_t>(value);
    else
      return convert<int64_t>(static_cast<double>(value));
  });
}

std::pair<WideInteger, WideInteger> kb::integerBounds(DType dtype) {
  WideInteger count = WideInteger(1) << (8 * byteWidth(dtype));
  if (isSignedInteger(dtype))
    return {-count / 2, (count / 2) - 1};
  return {0, count - 1};
}

/// The number with the fewest digits that `dtype` rounds to `value`.
static double withFewestDigits(DType dtype, double value) {
  std::array<char, 32> text{};
  std::array<char, 8> element{};
  for (int digits = 1; digits < 17; ++digits) {
    char *end = std::to_chars(text.begin(), text.end(), value,
                              std::chars_format::general, digits)
                    .ptr;
    double rounded = 0;
    std::from_chars(text.begin(), end, rounded);
    encodeElement(dtype, rounded, element.data());
    if (decodeElement(dtype, element.data()) == value)
      return rounded;
  }
  return value;
}

std::string kb::formatElement(DType dtype, const void *element) {
  if (!isFloat(dtype)) {
    int64_t value = decodeInteger(dtype, element);
    return dtype == DType::U64 ? std::to_string(static_cast<uint64_t>(value))
                               : std::to_string(value);
  }
  double value = decodeElement(dtype, element);
  if (std::isnan(value))
    return "nan";
  // The f16 value 65504 would read as 65500, which is no shorter.
  if (value != std::trunc(value) || std::abs(value) >= 1e6)
    value = withFewestDigits(dtype, value);
  std::array<char, 32> text{};
  return {text.begin(), std::to_chars(text.begin(), text.end(), value).ptr};
}
