// Contractions in forms that no matrix product has: several axes in each role,
// factors that are views or computed, and epilogues of any kind.

#include "Verify.h"

#include "gtest/gtest.h"

#include <numeric>

using namespace kb;
using namespace kb::test;

/// A tensor of this shape: an input, or a view of one.
static const Array &anyFactor(Model &m, DType dtype, const Shape &shape) {
  auto input = [&](const Shape &sizes) -> const Array & {
    return m.input(m.anyLayout(dtype, sizes), -3, 3);
  };
  auto axis = static_cast<size_t>(m.draw(0, shape.size() - 1));
  Shape longer = shape;
  longer[axis] += 8;
  switch (m.draw(0, 7)) {
  case 0:
    return m.window(input(longer), axis, m.draw(0, 8), 1, shape[axis]);
  case 1:
    return m.window(input(shape), axis, shape[axis] - 1, -1, shape[axis]);
  case 2:
    return m.window(input(shape), axis, -1, 1, shape[axis]);
  case 3:
    return m.reshape(input({product(shape) / shape[axis], shape[axis]}), shape);
  default:
    return input(shape);
  }
}

static std::vector<const Array *> anyEpilogue(Model &m, const Array &sums) {
  DType dtype = sums.spec.dtype;
  const Array &y = dtype == DType::F32 && m.draw(0, 1) == 0
                       ? m.convert(sums, DType::F16)
                       : sums;
  Shape order(y.shape().size()), bias = y.shape();
  std::iota(order.rbegin(), order.rend(), 0);
  bias[m.draw(0, bias.size() - 1)] = 1;
  switch (m.draw(0, 7)) {
  case 0:
  case 1:
    return {&m.transpose(y, order)};
  case 2:
    return {
        &m.binary("max", y, m.input(m.anyLayout(y.spec.dtype, bias), -9, 9))};
  case 3:
    return {&m.isPositive(y)};
  case 4:
    return {&m.reshape(y, {product(y.shape())}), &sums};
  default:
    return {&y};
  }
}

class RandomContraction : public testing::TestWithParam<int> {};
INSTANTIATE_TEST_SUITE_P(Seeds, RandomContraction, testing::Range(0, 24));

TEST_P(RandomContraction, MatchesPlainLoops) {
  Model m(GetParam());
  constexpr std::array kTypes = {DType::F16, DType::BF16, DType::F16,
                                 DType::F32, DType::F64,  DType::I32};
  DType dtype = kTypes[GetParam() % kTypes.size()];
  // Sizes by eights keep rows aligned, as tensor copies need.
  int64_t unit = m.draw(0, 1) == 0 ? 8 : 1;
  auto size = [&](int64_t most) {
    return m.draw(unit == 1 ? 6 : 1, most / unit) * unit;
  };
  int64_t rows = size(72), columns = size(72), terms = size(136);
  // The first axis is a batch, or more of m, n or k.
  int64_t extra = m.draw(1, 3), role = m.draw(0, 3);
  const Array &a = anyFactor(m, dtype, {role == 1 ? 1 : extra, rows, 1, terms});
  const Array &b =
      anyFactor(m, dtype, {role == 2 ? 1 : extra, 1, columns, terms});
  const Array &sums = m.contract(a, b, role == 3 ? Shape{0, 3} : Shape{3});
  // With few multiprocessors, grids loop over their tiles.
  verify(m, anyEpilogue(m, sums),
         {.numSms = m.draw(0, 1) == 0 ? 2 : 0,
          .arch = m.draw(0, 3) == 0 ? "sm_80" : "sm_90a"});
}

TEST(Contraction, ConvolutionGathersItsPaddedWindows) {
  for (DType dtype : {DType::F16, DType::F32, DType::I64}) {
    Model m(byteWidth(dtype));
    int64_t channels = m.draw(2, 17);
    const Array &x =
        m.input(m.anyLayout(dtype, {2, channels, m.draw(8, 50)}), -3, 3);
    const Array &weights = m.input(
        m.anyLayout(dtype, {m.draw(4, 24), channels, m.draw(2, 5)}), -3, 3);
    verify(m, anyEpilogue(m, m.convolve(x, weights, m.draw(1, 2))),
           {.launches = 1});
  }
}

TEST(Contraction, AttentionChainsTwoThroughARowKernel) {
  Model m;
  const Array &q = m.input(m.anyLayout(DType::F32, {2, 20, 1, 8}), -1, 1);
  const Array &k = m.input(m.anyLayout(DType::F32, {2, 1, 60, 8}), -1, 1);
  const Array &v = m.input(m.anyLayout(DType::F32, {2, 1, 60, 12}), 0, 3);
  const Array &scores = m.contract(q, k, {3});
  const Array &powers =
      m.exp(m.binary("sub", scores, m.reduce("max", scores, {2})));
  const Array &weights = m.binary("div", powers, m.reduce("add", powers, {2}));
  verify(m, &m.contract(weights, v, {2}), {.launches = 3, .tolerance = 1e-5});
}
