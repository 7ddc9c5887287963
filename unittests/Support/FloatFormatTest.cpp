// Every value of each format, and both sides of every tie, against LLVM's.

#include "kb/Support/FloatFormat.h"

#include "llvm/ADT/APFloat.h"

#include <gtest/gtest.h>

#include <cmath>

using namespace kb;
using llvm::APFloat;

static uint32_t roundedBy(const llvm::fltSemantics &semantics, double value) {
  APFloat number(value);
  bool inexact = false;
  number.convert(semantics, APFloat::rmNearestTiesToEven, &inexact);
  return number.bitcastToAPInt().getZExtValue();
}

static void expectLikeLlvm(FloatFormat format,
                           const llvm::fltSemantics &semantics) {
  unsigned width = APFloat::getSizeInBits(semantics);
  double previous = 0;
  for (uint32_t bits = 0; bits < 1U << width; ++bits) {
    APFloat number(semantics, llvm::APInt(width, bits));
    double exact = number.convertToDouble(), decoded = format.decode(bits);
    ASSERT_TRUE(number.isNaN() ? std::isnan(decoded)
                               : std::bit_cast<uint64_t>(decoded) ==
                                     std::bit_cast<uint64_t>(exact))
        << bits;
    if (!number.isFinite())
      continue;
    // The tie above the largest value decides what overflows.
    double half = (exact - std::exchange(previous, exact)) / 2;
    for (double at : {exact, exact - half, exact + half, exact * 0x1p-40,
                      exact * 0x1p40, std::copysign(HUGE_VAL, exact)})
      for (double value :
           {at, std::nextafter(at, 0.0), std::nextafter(at, 2 * at)})
        ASSERT_EQ(format.encode(value), roundedBy(semantics, value)) << value;
  }
  EXPECT_TRUE(std::isnan(format.decode(format.encode(NAN))));
}

TEST(FloatFormat, ConvertsAsLlvmDoes) {
  expectLikeLlvm(kF16, APFloat::IEEEhalf());
  expectLikeLlvm(kBF16, APFloat::BFloat());
  expectLikeLlvm(kTF32, APFloat::FloatTF32());
}

TEST(FloatFormat, ARowDescribesFp8) {
  expectLikeLlvm(kE5M2, APFloat::Float8E5M2());
  expectLikeLlvm(kE4M3, APFloat::Float8E4M3FN());
}

TEST(FloatFormat, AWideIntegerIsRoundedOnce) {
  // The nearest double is the tie between 2^60 and the next bf16.
  int64_t aboveTie = (int64_t(1) << 60) + (int64_t(1) << 52) + 1;
  EXPECT_EQ(kBF16.decode(kBF16.encode(aboveTie)), 0x1.02p60F);
  EXPECT_EQ(kBF16.decode(kBF16.encode(-aboveTie)), -0x1.02p60F);
  EXPECT_EQ(kBF16.decode(kBF16.encode(aboveTie - 1)), 0x1p60F);
}
