// The scan schedule against plain loops.

#include "Verify.h"

#include "gtest/gtest.h"

#include <cmath>

using namespace kb;
using namespace kb::test;

/// The inputs drift, so that a running maximum or minimum keeps changing.
static void checkScan(StringRef combiner, DType dtype, const Shape &shape,
                      size_t axis, const Trials &trials = {}) {
  Model m(product(shape));
  Array &x = m.input(m.anyLayout(dtype, shape), -9, 9);
  for (auto [i, value] : llvm::enumerate(x.values))
    if (combiner != "add")
      value = decode(encode(value + std::floor(static_cast<double>(i) / 8) *
                                        (combiner == "min" ? -1 : 1),
                            dtype),
                     dtype);
  verify(m, &m.scan(combiner, x, axis), trials);
}

class Carry : public testing::TestWithParam<const char *> {
protected:
  static Trials trials() {
    return {.pins = std::string("carry=") + GetParam()};
  }
};

INSTANTIATE_TEST_SUITE_P(Scan, Carry,
                         testing::Values("none", "recount", "look_back",
                                         "serial"),
                         [](const auto &info) { return info.param; });

TEST_P(Carry, SumsAlongTheLastAxis) {
  checkScan("add", DType::F32, {3, 1001}, 1, trials());
  checkScan("add", DType::I8, {700}, 0, trials());
}

TEST_P(Carry, ExtremesAlongOuterAxes) {
  checkScan("max", DType::F16, {150, 5}, 0, trials());
  checkScan("min", DType::I64, {2, 99, 3}, 1, trials());
}

TEST_P(Carry, EpilogueAndTotalShareTheLaunch) {
  Model m;
  const Array &x = m.input(m.anyLayout(DType::F64, {4, 333}), -9, 9);
  const Array &sums = m.scan("add", x, 1);
  Trials one = trials();
  one.launches = 1;
  verify(m, {&m.binary("sub", sums, x), &m.window(sums, 1, 332, 1, 1), &sums},
         one);
}

TEST_P(Carry, CountsTheTrueElements) {
  Model m;
  const Array &x = m.input(m.anyLayout(DType::F32, {2, 900}), -1, 3);
  verify(m, &m.scan("add", m.convert(m.isPositive(x), DType::I32), 1),
         trials());
}

TEST(Scan, NanStaysInARunningMaximum) {
  Model m;
  Array &x = m.input(m.anyLayout(DType::F32, {2, 300}), -99, -1);
  x.values[170] = NAN;
  verify(m, &m.scan("max", x, 1));
}

TEST(Scan, RunningOr) {
  Model m;
  Array &x = m.input(m.anyLayout(DType::Bool, {3, 260}), 0, 0);
  x.values[131] = x.values[519] = 1;
  verify(m, &m.scan("umax", x, 1));
}

TEST(Scan, ProductOfSigns) {
  Model m;
  Array &x = m.input(m.anyLayout(DType::I32, {2, 410}), 0, 1);
  for (double &value : x.values)
    value = 2 * value - 1;
  verify(m, &m.scan("mul", x, 1));
}

TEST(Scan, FansOutToABroadcast) {
  for (const Shape &shape : {Shape{2, 150, 6}, Shape{1, 7, 300}}) {
    Model m(shape[1]);
    const Array &x =
        m.input(m.anyLayout(DType::I32, {shape[0], shape[1], 1}), -9, 9);
    const Array &sums = m.scan("add", x, 1);
    const Array &wide = m.input(m.anyLayout(DType::I32, shape), -9, 9);
    verify(m, {&m.binary("add", wide, sums), &sums}, {.launches = 1});
  }
}

TEST(Scan, CompactsByAComputedCondition) {
  for (size_t axis : {0, 1}) {
    Model m(axis);
    const Array &x = m.input(m.anyLayout(DType::F32, {90, 41}), -9, 9);
    const Array &key =
        m.input(m.anyLayout(DType::F32, {x.shape()[axis]}), -1, 2);
    verify(m, &m.compress(m.binary("mul", x, x), m.isPositive(key), axis));
  }
}

static constexpr const char *kTinyTiles =
    "carry=look_back,threads=32,vector=1,items=1";

// One multiprocessor holds 32 blocks, and these grids have more.
TEST(LookBack, TakesTicketsInAGridThatTheGpuCannotHold) {
  checkScan("add", DType::I32, {3, 1500}, 1,
            {.configs = 1, .pins = kTinyTiles, .numSms = 1});
}

// A group has 512 tiles, so 33000 elements make three.
TEST(LookBack, CarriesFromGroupToGroup) {
  checkScan("add", DType::F64, {33000}, 0, {.configs = 1, .pins = kTinyTiles});
}

TEST(LookBack, CarriesFromGroupToGroupWithTickets) {
  checkScan("max", DType::F32, {2, 16500}, 1,
            {.configs = 1, .pins = kTinyTiles, .numSms = 1});
}
