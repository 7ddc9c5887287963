// The default tolerance against sums that are computed here, as hardware would.

#include "kb/Bench/Tolerance.h"

#include <gtest/gtest.h>

#include <cmath>
#include <random>

using namespace kb;
using namespace kb::bench;

static TestProblem sumOf(int64_t terms, DType result) {
  TestProblem problem;
  problem.buffers.push_back(
      {ProgramBuffer::Role::Output, "y", TensorSpec::rowMajor(result, {1})});
  problem.numerics.longestSum = terms;
  return problem;
}

static Summary only(double value) {
  return {1, value * value, std::abs(value)};
}

static bool accepts(const Tolerance &tolerance, double got, double want) {
  return tolerance.accepts(DType::F64, &got, &want);
}

TEST(Tolerance, ZerosFailForEveryTypeAndLength) {
  for (DType dtype : {DType::F16, DType::BF16, DType::F32, DType::F64})
    for (int64_t terms : {int64_t(0), int64_t(4096), int64_t(1) << 40})
      for (double want : {1e-6, 1.0, -6e4}) {
        TestProblem problem = sumOf(terms, dtype);
        problem.arithmetic = {1, DType::F32, /*tf32=*/true};
        EXPECT_FALSE(accepts(toleranceFor(problem, 0, only(want)), 0, want));
      }
}

TEST(Tolerance, HalfPrecisionMayBeOffByOneUnitButNotByTwo) {
  Tolerance tolerance = toleranceFor(sumOf(0, DType::F16), 0, only(1));
  EXPECT_TRUE(accepts(tolerance, 1 + 0x1p-10, 1));
  EXPECT_FALSE(accepts(tolerance, 1 + 0x1p-9, 1));
}

TEST(Tolerance, OnlyTensorCoresMayTruncate) {
  constexpr int kTerms = 16384;
  std::mt19937 random(1);
  double want = 0;
  float got = 0;
  for (int i = 0; i < kTerms; i += 2) {
    double pair =
        (static_cast<double>(random()) + static_cast<double>(random())) *
        0x1p-32;
    want += pair;
    double exact = got + pair;
    got = static_cast<float>(exact);
    if (got > exact)
      got = std::nextafter(got, 0.0F);
  }
  TestProblem problem = sumOf(kTerms, DType::F32);
  problem.arithmetic = {1, DType::F16};
  EXPECT_TRUE(accepts(toleranceFor(problem, 0, only(want)), got, want));
  problem.arithmetic = {1, DType::F32};
  EXPECT_FALSE(accepts(toleranceFor(problem, 0, only(want)), got, want));
}

TEST(Tolerance, ASumThatCancelsTakesItsScaleFromTheMagnitudes) {
  constexpr int kTerms = 10001;
  double want = 0, magnitude = 0;
  float got = 0;
  for (int i = 0; i < kTerms; ++i) {
    auto term = static_cast<float>(-1 + 2.0 * i / (kTerms - 1));
    want += term;
    magnitude += std::abs(term);
    got += term;
  }
  TestProblem problem = sumOf(kTerms, DType::F32);
  EXPECT_FALSE(accepts(toleranceFor(problem, 0, only(want)), got, want));
  Tolerance tolerance = toleranceFor(problem, 0, only(want), only(magnitude));
  EXPECT_TRUE(accepts(tolerance, got, want));
  EXPECT_FALSE(accepts(tolerance, got + 0.5, want));
}

TEST(Tolerance, LargeIntegersAreNotComparedAsDoubles) {
  int64_t want = int64_t(1) << 60, got = want + 1;
  EXPECT_FALSE(toleranceFor(sumOf(0, DType::I64), 0, {})
                   .accepts(DType::I64, &got, &want));
}

TEST(Tolerance, SmallIntegersKeepPartialSumsExact) {
  for (int64_t terms : {1, 1000, 1 << 20, 1 << 24}) {
    int64_t bound = smallIntegerBound(sumOf(terms, DType::F32));
    EXPECT_GE(bound, 1);
    EXPECT_LE(terms * bound * bound, 1 << 24);
  }
}
