#include "Reading.h"

#include <cmath>

using namespace kb;
using namespace kb::test;

static uint16_t bitsOf(DType dtype, double value) {
  uint16_t bits = 0;
  encodeElement(dtype, value, &bits);
  return bits;
}

TEST(Element, ShortFloatsHaveTheirStandardBits) {
  EXPECT_EQ(bitsOf(DType::F16, 1), 0x3c00);
  EXPECT_EQ(bitsOf(DType::F16, -0.0), 0x8000);
  EXPECT_EQ(bitsOf(DType::F16, 65519.9), 0x7bff);
  EXPECT_EQ(bitsOf(DType::F16, 65520), 0x7c00);
  EXPECT_EQ(bitsOf(DType::F16, 0x1p-24), 0x0001);
  EXPECT_EQ(bitsOf(DType::F16, 1e-300), 0x0000);
  EXPECT_EQ(bitsOf(DType::F16, NAN), 0x7e00);
  EXPECT_EQ(bitsOf(DType::BF16, -2), 0xc000);
  EXPECT_EQ(bitsOf(DType::BF16, 0x1p-133), 0x0001);
  EXPECT_EQ(bitsOf(DType::BF16, -INFINITY), 0xff80);
}

TEST(Element, EveryTieOfShortFloatsGoesToEvenAndNothingRoundsTwice) {
  for (DType dtype : {DType::F16, DType::BF16})
    for (uint16_t low = 0, high = 1; high < bitsOf(dtype, INFINITY);
         ++low, ++high) {
      double tie =
          (decodeElement(dtype, &low) + decodeElement(dtype, &high)) / 2;
      ASSERT_EQ(bitsOf(dtype, decodeElement(dtype, &low)), low);
      ASSERT_EQ(bitsOf(dtype, tie), low % 2 == 0 ? low : high);
      ASSERT_EQ(bitsOf(dtype, std::nextafter(tie, 0)), low);
      ASSERT_EQ(bitsOf(dtype, std::nextafter(tie, INFINITY)), high);
    }
}

TEST(Element, AWideIntegerIsRoundedOnce) {
  uint16_t bits = 0;
  encodeInteger(DType::BF16, (int64_t(1) << 60) + (int64_t(1) << 52) + 1,
                &bits);
  EXPECT_EQ(decodeElement(DType::BF16, &bits), 0x1p60 + 0x1p53);
}

TEST(Element, FloatsTruncateAndSaturateAsIntegers) {
  int8_t byte = 0;
  for (auto [value, want] :
       {std::pair(-2.9, -2), {300.0, 127}, {-1e30, -128}, {NAN, 0}}) {
    encodeElement(DType::I8, value, &byte);
    EXPECT_EQ(byte, want);
  }
}

TEST(Element, TextIsShortest) {
  float tenth = 0.1F;
  uint16_t largest = 0x7bff;
  uint64_t ones = ~uint64_t(0);
  EXPECT_EQ(formatElement(DType::F32, &tenth), "0.1");
  EXPECT_EQ(formatElement(DType::F16, &largest), "65504");
  EXPECT_EQ(formatElement(DType::U64, &ones), "18446744073709551615");
  EXPECT_EQ(formatElement(DType::I64, &ones), "-1");
}

TEST(Fill, PiecesEqualTheWhole) {
  TensorSpec spec = TensorSpec::rowMajor(DType::F32, {1500});
  for (const Fill &fill :
       {Fill{.kind = Fill::Kind::Values, .values = "aaaabbbbcccc"},
        Fill{.kind = Fill::Kind::LinearMod,
             .modulus = 97,
             .step = -13,
             .phase = 5},
        Fill{.kind = Fill::Kind::Linspace, .start = -3, .end = 8},
        Fill{.kind = Fill::Kind::Wave, .sinStep = 0.13, .cosStep = 0.31}}) {
    std::vector<uint32_t> whole(1500), pieces(1500);
    generateFill(fill, spec, 0, 1500, whole.data());
    for (int64_t at = 0, length = 1; at < 1500; at += length++)
      generateFill(fill, spec, at, std::min(length, 1500 - at), &pieces[at]);
    EXPECT_EQ(whole, pieces);
  }
}

TEST(Fill, WaveAgreesWithTheLibraryFarOut) {
  Fill fill{.kind = Fill::Kind::Wave, .sinStep = 0.173, .cosStep = 1.9};
  TensorSpec spec = TensorSpec::rowMajor(DType::F64, {kMaxElements});
  for (int64_t first : {int64_t(0), int64_t(30000000), int64_t(1) << 40}) {
    std::vector<double> got(600);
    generateFill(fill, spec, first, 600, got.data());
    for (int64_t j = 0; j < 600; ++j) {
      auto i = static_cast<double>(first + j);
      ASSERT_NEAR(got[j], (std::sin(i * 0.173) + std::cos(i * 1.9)) / 2, 1e-15);
    }
  }
}

TEST(Fill, LinearModDoesNotOverflow) {
  int64_t top = std::numeric_limits<int64_t>::max();
  Fill fill{.kind = Fill::Kind::LinearMod, .modulus = top, .step = top - 1};
  EXPECT_EQ(elementsOf(fill, TensorSpec::rowMajor(DType::I64, {3})),
            "0 9223372036854775806 9223372036854775805");
}

TEST(Fill, StreamsDifferBySeedAndPlace) {
  EXPECT_NE(streamSeed(0, 0), streamSeed(0, 1));
  EXPECT_NE(streamSeed(0, 1), streamSeed(1, 0));
}
