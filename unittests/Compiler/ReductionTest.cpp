// The reduction schedule against plain loops. Inputs are small whole numbers,
// so sums are exact in any grouping.

#include "Verify.h"

#include "gtest/gtest.h"

#include <cmath>

using namespace kb;
using namespace kb::test;

static void checkReduce(StringRef combiner, DType dtype, const Shape &shape,
                        const Shape &axes, const Trials &trials = {}) {
  Model m(product(shape));
  const Array &x = m.input(m.anyLayout(dtype, shape), -100, 100);
  verify(m, &m.reduce(combiner, x, axes), trials);
}

TEST(Reduction, Rows) {
  checkReduce("add", DType::F32, {37, 203}, {1}, {.pins = "along=rows"});
  checkReduce("add", DType::I32, {5, 1024}, {1}, {.pins = "along=rows"});
  checkReduce("min", DType::F64, {130, 9}, {1});
}

TEST(Reduction, Columns) {
  checkReduce("add", DType::F32, {131, 70}, {0}, {.pins = "along=columns"});
  checkReduce("max", DType::I16, {64, 96}, {0}, {.pins = "along=columns"});
  checkReduce("add", DType::I64, {3, 77, 10}, {1}, {.pins = "along=columns"});
}

TEST(Reduction, WholeTensor) {
  checkReduce("add", DType::F32, {7, 11, 61}, {0, 1, 2});
  checkReduce("max", DType::BF16, {4099}, {0});
}

TEST(Reduction, AxesThatAreNotNeighbours) {
  checkReduce("add", DType::F64, {6, 13, 20}, {0, 2});
  checkReduce("min", DType::F16, {3, 9, 5, 8}, {3, 1});
}

TEST(Reduction, SplitAcrossBlocks) {
  checkReduce("add", DType::F32, {3, 2500}, {1}, {.pins = "split=4"});
  checkReduce("add", DType::F64, {1100, 12}, {0},
              {.pins = "along=columns,split=5"});
  checkReduce("max", DType::I8, {5000}, {0}, {.pins = "threads=32,split=37"});
}

TEST(Reduction, NarrowIntegersWrap) {
  checkReduce("add", DType::I8, {9, 333}, {1});
}

TEST(Reduction, UnsignedExtremes) {
  checkReduce("umax", DType::U8, {9, 80}, {1});
  checkReduce("umin", DType::U32, {70, 6}, {0});
}

TEST(Reduction, ProductOfSigns) {
  Model m;
  Array &x = m.input(m.anyLayout(DType::F32, {11, 150}), 0, 1);
  for (double &value : x.values)
    value = 2 * value - 1;
  verify(m, &m.reduce("mul", x, {1}));
}

TEST(Reduction, AnyAndAll) {
  for (const char *combiner : {"umax", "umin"}) {
    Model m;
    Array &x = m.input(m.anyLayout(DType::Bool, {4, 600}), 0, 0);
    x.values[599] = x.values[600] = 1;
    std::fill(x.values.begin() + 1800, x.values.end(), 1);
    verify(m, &m.reduce(combiner, x, {1}), {.pins = "split=2"});
  }
}

TEST(Reduction, MaximumOfNegativesIgnoresIdleThreads) {
  Model m;
  verify(m, &m.reduce("max", m.input(m.anyLayout(DType::F32, {7, 67}), -99, -1),
                      {1}));
}

TEST(Reduction, ArgKeepsTheFirstOfTies) {
  for (const char *pins : {"along=rows", "along=columns", "split=3"}) {
    Model m(pins[6]);
    const Array &x = m.input(m.anyLayout(DType::I32, {10, 700}), -40, 40);
    auto [least, where] = m.reduceWithArg("min", x, 1);
    verify(m, {&least, &where}, {.pins = pins, .launches = 1});
  }
}

TEST(Reduction, ArgFindsTheFirstNanAndARowOfInfinities) {
  for (int64_t length : {3, 190}) {
    Model m;
    Array &x = m.input(m.anyLayout(DType::F32, {4, length}), -9, 9);
    x.values[length - 1] = x.values[length - 2] = NAN;
    std::fill_n(x.values.begin() + length, length, -INFINITY);
    auto [most, where] = m.reduceWithArg("max", x, 1);
    verify(m, {&most, &where});
  }
}

TEST(Reduction, HalvesAreSummedInFloatAndRoundedOnce) {
  Model m;
  const Array &x = m.input(m.anyLayout(DType::F16, {12, 800}), 0, 50);
  const Array &sums = m.reduce("add", m.convert(x, DType::F32), {1});
  verify(m, &m.convert(sums, DType::F16), {.launches = 1});
}

static void checkSoftmax(const Shape &shape, int64_t axis, size_t launches) {
  Model m(product(shape));
  const Array &x = m.input(m.anyLayout(DType::F32, shape), -3, 3);
  const Array &powers = m.exp(m.binary("sub", x, m.reduce("max", x, {axis})));
  const Array &sums = m.reduce("add", powers, {axis});
  verify(m, {&m.binary("div", powers, sums), &sums},
         {.launches = launches, .tolerance = 1e-5});
}

TEST(RowKernel, Softmax) {
  checkSoftmax({19, 100}, 1, 1);
  checkSoftmax({2, 1500}, 1, 1);
  checkSoftmax({3, 53, 12}, 1, 1);
}

TEST(RowKernel, OneLongRowTakesSeveralLaunches) {
  Model m;
  const Array &x = m.input(TensorSpec::rowMajor(DType::I32, {17001}), -50, 50);
  verify(m, &m.binary("sub", x, m.reduce("add", x, {0})), {.launches = 2});
}

TEST(RowKernel, NormalisesWithMeanVarianceAndScale) {
  for (const Shape &axes : {Shape{1, 2}, Shape{0, 2}}) {
    Model m(axes[0]);
    const Array &x = m.input(m.anyLayout(DType::F32, {8, 8, 16}), -4, 4);
    const Array &count =
        m.input(TensorSpec::rowMajor(DType::F32, {1, 1, 1}), 128, 128);
    const Array &scale = m.input(m.anyLayout(DType::F32, {1, 8, 16}), 1, 5);
    const Array &mean = m.binary("div", m.reduce("add", x, axes), count);
    const Array &centred = m.binary("sub", x, mean);
    const Array &variance = m.binary(
        "div", m.reduce("add", m.binary("mul", centred, centred), axes), count);
    verify(m,
           {&m.binary("mul", m.binary("div", centred, variance), scale), &mean},
           {.launches = 1, .tolerance = 1e-5});
  }
}

TEST(Reduction, RaggedRowsKeepTheirVectors) {
  for (int64_t length : {65, 131, 1027}) {
    Model m(length);
    const Array &x =
        m.input(TensorSpec::rowMajor(DType::I16, {9, length}), -9, 9);
    const Array &bias =
        m.input(TensorSpec::rowMajor(DType::I16, {1, length}), -9, 9);
    const Array &shifted = m.binary("sub", x, m.reduce("max", x, {1}));
    Trials trials{.pins = "along=rows,vector=8", .launches = 1};
    verify(m, &m.binary("add", shifted, bias), trials);
    auto [least, where] = m.reduceWithArg("min", x, 1);
    verify(m, {&least, &where}, trials);
    verify(m, &m.reduce("add", x, {1}), trials);
  }
}
