// Scatters that start from a tensor, and that combine what meets.

#include "Verify.h"

#include "gtest/gtest.h"

#include <cmath>

using namespace kb;
using namespace kb::test;

static const Array &anyIndices(Model &m, int64_t count, int64_t bound) {
  return m.input(TensorSpec::rowMajor(DType::I32, {count}), 0, bound - 1);
}

TEST(Scatter, CombinesEveryType) {
  for (DType dtype : {DType::I8, DType::I16, DType::I32, DType::I64, DType::F16,
                      DType::BF16, DType::F32, DType::F64}) {
    Model m(static_cast<uint64_t>(dtype));
    const Array &init = m.input(m.anyLayout(dtype, {9, 7}), -3, 3);
    const Array &x = m.input(m.anyLayout(dtype, {20, 7}), -2, 2);
    const Array &at = anyIndices(m, 20, 9);
    std::vector<const Array *> results;
    for (const char *combiner : {"add", "mul", "max", "min"})
      results.push_back(&m.scatterInto(combiner, init, x, 0, at));
    verify(m, results, {.configs = 1});
  }
}

TEST(Scatter, CombinesUnsignedTypesAndBools) {
  for (auto [dtype, most] : {std::pair<DType, int64_t>{DType::Bool, 1},
                             {DType::U8, 255},
                             {DType::U32, UINT32_MAX}}) {
    Model m;
    const Array &init = m.input(m.anyLayout(dtype, {30}), 0, most);
    const Array &x = m.input(m.anyLayout(dtype, {50}), 0, most);
    const Array &at = anyIndices(m, 50, 30);
    verify(m,
           {&m.scatterInto("umax", init, x, 0, at),
            &m.scatterInto("umin", init, x, 0, at)},
           {.configs = 1});
  }
}

TEST(Scatter, NanWinsAMaximum) {
  Model m;
  Array &init = m.input(TensorSpec::rowMajor(DType::F32, {6}), -3, 3);
  Array &x = m.input(TensorSpec::rowMajor(DType::F32, {900}), -99, 99);
  init.values[2] = x.values[500] = NAN;
  verify(m, &m.scatterInto("max", init, x, 0, anyIndices(m, 900, 6)));
}

TEST(Scatter, AChainWorksInOneBuffer) {
  Model m;
  const Array &x = m.input(m.anyLayout(DType::I32, {12, 10}), -9, 9);
  const Array *last = &m.scan("add", x, 1);
  for (const char *combiner : {"add", "max", "add"})
    last = &m.scatterInto(combiner, *last, x, 0, anyIndices(m, 12, 12));
  verify(m, &m.scan("add", *last, 0), {.configs = 1, .launches = 5});
}

TEST(Scatter, LeavesAnInitialTensorThatOthersRead) {
  Model m;
  const Array &x = m.input(m.anyLayout(DType::I32, {12, 10}), -9, 9);
  const Array &init = m.scan("add", x, 1);
  const Array &row = m.input(m.anyLayout(DType::I32, {1, 10}), 50, 99);
  const Array &y = m.scatterInto("", init, row, 0, anyIndices(m, 1, 12));
  verify(m, {&y, &m.binary("sub", y, init), &init}, {.configs = 1});
}

TEST(Scatter, NoWritesGiveTheInitialTensor) {
  Model m;
  const Array &init = m.input(m.anyLayout(DType::F32, {5, 3}), -9, 9);
  const Array &x = m.input(TensorSpec::rowMajor(DType::F32, {0, 3}), 0, 0);
  verify(m, &m.scatterInto("add", init, x, 0, anyIndices(m, 0, 5)),
         {.configs = 1, .launches = 1});
}
