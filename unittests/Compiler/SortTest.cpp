// Sorts of every type of key, in one block and by merges.

#include "Verify.h"

#include "gtest/gtest.h"

#include <cmath>

using namespace kb;
using namespace kb::test;

TEST(Sort, IsStableForEveryType) {
  for (DType dtype : {DType::Bool, DType::I8, DType::U8, DType::I16, DType::I32,
                      DType::U32, DType::I64, DType::F16, DType::F64}) {
    Model m(static_cast<uint64_t>(dtype));
    int64_t most = dtype == DType::Bool  ? 1
                   : dtype == DType::U32 ? UINT32_MAX
                                         : 200;
    bool isSigned = isFloat(dtype) || isSignedInteger(dtype);
    const Array &x = m.input(
        m.anyLayout(dtype, {m.draw(1, 3), m.draw(2, 150), m.draw(1, 3)}),
        isSigned ? -most : 0, most);
    verify(m, &m.sort(x, 1, m.draw(0, 1) == 0), {.configs = 2, .launches = 1});
  }
}

TEST(Sort, NanIsLargestAndZerosAreEqual) {
  for (DType dtype : {DType::BF16, DType::F32}) {
    Model m;
    Array &x = m.input(TensorSpec::rowMajor(dtype, {9}), 0, 0);
    x.values = {NAN, 0.0, -0.0, INFINITY, -NAN, 0.0, -INFINITY, -1, 0.5};
    const Array &rising = m.sort(x, 0, false), &falling = m.sort(x, 0, true);
    EXPECT_EQ(rising.values, (std::vector<double>{6, 7, 1, 2, 5, 8, 3, 0, 4}));
    EXPECT_EQ(falling.values, (std::vector<double>{0, 4, 3, 8, 1, 2, 5, 7, 6}));
    verify(m, {&rising, &falling}, {.configs = 1});
  }
}

TEST(Sort, RowsOfOneKeyOrNone) {
  for (const Shape &shape : {Shape{70, 1}, Shape{3, 0}, Shape{0, 5}}) {
    Model m;
    verify(m,
           &m.sort(m.input(TensorSpec::rowMajor(DType::F32, shape), -9, 9), 1,
                   true),
           {.configs = 1});
  }
}

TEST(Sort, LongRowsAreMerged) {
  Model m;
  const Array &x = m.input(m.anyLayout(DType::F32, {4500, 2}), -999, 999);
  verify(m, &m.sort(x, 0, true), {.configs = 1});
}
