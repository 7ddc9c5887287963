// Graphs of several primitives against plain loops: fusion, layouts and
// temporaries.

#include "Verify.h"

#include "gtest/gtest.h"

#include <cmath>
#include <numeric>

using namespace kb;
using namespace kb::test;

TEST(Graph, ViewsFuseIntoOneCopy) {
  Model m;
  const Array &x = m.input(m.anyLayout(DType::I16, {6, 10, 14}), -999, 999);
  const Array &flat = m.reshape(m.transpose(x, {2, 0, 1}), {21, 40});
  verify(m, &m.window(m.window(flat, 1, -3, 2, 25), 0, 22, -1, 24),
         {.launches = 1});
}

TEST(Graph, FunctionsOfHalvesAreRoundedOnce) {
  for (DType dtype : {DType::F16, DType::BF16}) {
    Model m;
    verify(m, &m.exp(m.input(m.anyLayout(dtype, {70}), -4, 4)));
  }
}

TEST(Graph, AnEpilogueMayTranspose) {
  Model m;
  const Array &x = m.input(m.anyLayout(DType::F32, {6, 10, 60}), -9, 9);
  const Array &sums = m.reshape(m.reduce("add", x, {2}), {4, 15});
  verify(m, &m.transpose(sums, {1, 0}), {.launches = 1});
}

TEST(Graph, ACostlyMapIsStoredInItsInputsLayout) {
  Model m;
  const Array &x = m.input({DType::F32, {52, 60}, {1, 52}, 0}, -2, 0);
  const Array &costly = m.exp(m.binary("sub", m.exp(x), m.exp(m.exp(x))));
  verify(m,
         {&m.reduce("add", costly, {0}), &m.scan("max", costly, 1),
          &m.reshape(costly, {60, 52})},
         {.launches = 4, .tolerance = 1e-5});
}

TEST(Graph, TemporariesShareTheWorkspace) {
  Model m;
  const Array &x = m.input(m.anyLayout(DType::I64, {20, 35}), -3, 3);
  const Array &first = m.scan("add", x, 0);
  const Array *last = &first;
  for (size_t axis : {1, 0, 1, 0})
    last = &m.scan("add", *last, axis);
  verify(m, &m.binary("sub", *last, first), {.configs = 1, .launches = 5});
}

TEST(Graph, AMapDoesNotJoinAKernelThatItsOtherInputWaitsFor) {
  Model m;
  const Array &x = m.input(m.anyLayout(DType::I32, {60, 60}), -9, 9);
  const Array &rows = m.reduce("add", x, {1});
  const Array &running = m.scan("add", rows, 0);
  verify(m, &m.binary("sub", m.binary("sub", x, running), rows));
}

TEST(Graph, EmptyTensorsLaunchNothingWrong) {
  Model m;
  const Array &x = m.input(TensorSpec::rowMajor(DType::F32, {0, 70}), 0, 0);
  verify(m, &m.window(m.scan("add", m.reduce("max", x, {1}), 0), 0, -1, 1, 5));
}

TEST(Graph, AReversedScanIsOneLaunch) {
  Model m;
  const Array &x = m.input(m.anyLayout(DType::I32, {5, 200}), -9, 9);
  const Array &running = m.scan("add", m.window(x, 1, 199, -1, 200), 1);
  verify(m, &m.window(running, 1, 199, -1, 200), {.launches = 1});
}

TEST(Graph, AnEpilogueMayMergeTransposedAxes) {
  Model m;
  const Array &x = m.input(m.anyLayout(DType::F32, {6, 10, 4, 60}), -9, 9);
  const Array &heads = m.transpose(m.reduce("add", x, {3}), {1, 0, 2, 3});
  const Array &bias = m.input(m.anyLayout(DType::F32, {1, 24}), -9, 9);
  verify(m, &m.binary("add", m.reshape(heads, {10, 24}), bias),
         {.launches = 1});
}

TEST(Graph, ALongChainOfMapsNeedsNoDeepStack) {
  Model m;
  const Array &x = m.input(TensorSpec::rowMajor(DType::I32, {2, 60}), -9, 9);
  const Array *last = &m.reduce("add", x, {1});
  for (int i = 0; i < 1000; ++i)
    last = &m.binary(i % 2 == 0 ? "max" : "sub", *last, x);
  verify(m, last, {.configs = 1});
}

TEST(Graph, TransposedReadsGoThroughATile) {
  for (DType dtype : {DType::Bool, DType::F16, DType::F32, DType::I64}) {
    for (const char *tile : {"tile=4", "tile=32"}) {
      Model m(byteWidth(dtype));
      int64_t unit = m.draw(0, 1) == 0 ? 8 : 1;
      Shape shape = {2, m.draw(40, 90) / unit * unit,
                     m.draw(40, 90) / unit * unit};
      const Array &x = m.input(TensorSpec::rowMajor(dtype, shape), 0,
                               dtype == DType::Bool ? 1 : 999);
      const Array &y = m.transpose(x, {0, 2, 1});
      const Array &z = m.input(y.spec, 0, 1);
      verify(m, dtype == DType::Bool ? &y : &m.binary("sub", y, z),
             {.configs = 2, .pins = tile, .launches = 1});
    }
  }
}

TEST(Graph, AVectorMayLieInTwoChannels) {
  for (int64_t side : {2, 3, 7}) {
    Model m(side);
    const Array &x = m.input(
        TensorSpec::rowMajor(DType::I16, {3, 11, side, side + 2}), -99, 99);
    const Array &scale = m.input(m.anyLayout(DType::I16, {1, 11, 1, 1}), -9, 9);
    const Array &shift =
        m.input(m.anyLayout(DType::I16, {3, 11, side, 1}), -9, 9);
    const Array &y = m.binary("mul", x, m.binary("mul", scale, scale));
    const Array &z = m.binary("add", y, shift);
    for (const char *pins : {"vector=4", "vector=8"})
      verify(m, &z, {.configs = 2, .pins = pins});
  }
}

TEST(Graph, TheReferenceCutsLongSumsAndScans) {
  Model m;
  const Array &x = m.input(m.anyLayout(DType::F32, {70001, 2}), -3, 3);
  auto [most, where] = m.reduceWithArg("max", m.scan("add", x, 0), 0);
  verify(m, {&m.reduce("add", x, {0, 1}), &most, &where}, {.configs = 0});
}

namespace {
/// Grows a graph by random steps, each on one of the latest tensors.
class Grower {
public:
  explicit Grower(Model &model) : m(model) {}
  std::vector<const Array *> grow(int steps);

private:
  int64_t below(size_t size) {
    return m.draw(0, static_cast<int64_t>(size) - 1);
  }
  const Array &partnerOf(const Array &x);
  const Array &view(const Array &x, int64_t axis);
  const Array &step(const Array &x);

  Model &m;
  std::vector<const Array *> all, results;
};
} // namespace

/// An earlier tensor that broadcasts with `x` to the shape of one of them.
const Array &Grower::partnerOf(const Array &x) {
  for (int tries = 0; tries < 6; ++tries) {
    const Array &y = *all[below(all.size())];
    Shape both = x.shape();
    for (auto [size, other] : llvm::zip_equal(both, y.shape()))
      size = size == other || other == 1 ? size : size == 1 ? other : 0;
    if (&y != &x && (both == x.shape() || both == y.shape()))
      return y;
  }
  Shape shape = x.shape();
  int64_t &size = shape[below(shape.size())];
  size = size == 1 && product(shape) < 500 ? m.draw(2, 9) : 1;
  return m.input(m.anyLayout(x.spec.dtype, shape), -3, 3);
}

const Array &Grower::view(const Array &x, int64_t axis) {
  Shape shape = x.shape(), order = {0, 1, 2};
  int64_t size = shape[axis], other = (axis + m.draw(1, 2)) % 3;
  switch (m.draw(0, 6)) {
  case 0:
    std::swap(order[axis], order[other]);
    return m.transpose(x, order);
  case 1:
    shape[axis] = std::gcd(size, m.draw(1, 12));
    shape[other] *= size / shape[axis];
    return m.reshape(x, shape);
  case 2:
    return m.window(x, axis, size - 1, -1, m.draw(0, 1) == 0 ? 1 : size);
  case 3:
    return m.window(x, axis, m.draw(-2, 2), 1, size);
  case 4:
    return m.window(x, axis, m.draw(-2, 2), m.draw(1, 3), m.draw(1, size + 2));
  case 5: {
    Array &order = m.input(TensorSpec::rowMajor(DType::I32, {size}), 0, 0);
    std::iota(order.values.begin(), order.values.end(), 0);
    std::rotate(order.values.begin(), order.values.begin() + size / 3,
                order.values.end());
    return m.scatter(x, axis, order);
  }
  default:
    return m.gather(
        x, axis,
        m.input(TensorSpec::rowMajor(DType::I32, {size}), 0, size - 1));
  }
}

const Array &Grower::step(const Array &x) {
  int64_t axis = m.draw(0, 2);
  double magnitude = 0;
  for (double value : x.values)
    magnitude += std::abs(value);
  // Sums must stay exact in f32, whatever their grouping.
  StringRef combiner = magnitude < 1e6 && m.draw(0, 2) > 0 ? "add" : "max";
  switch (m.draw(0, 12)) {
  case 11: {
    int64_t size = x.shape()[axis];
    return m.scatterInto(
        combiner, x, x, axis,
        m.input(TensorSpec::rowMajor(DType::I32, {size}), 0, size - 1));
  }
  case 12:
    results.push_back(&m.sort(x, axis, m.draw(0, 1) == 0));
    return view(x, axis);
  case 0:
  case 1:
    return m.reduce(combiner, x, {axis});
  case 2:
    return m.reduce(combiner, x, {axis, (axis + 1) % 3});
  case 3:
    return m.scan(combiner, x, axis);
  case 4:
  case 5:
    return view(x, axis);
  case 6: {
    auto [least, where] = m.reduceWithArg("min", x, axis);
    results.push_back(&where);
    return least;
  }
  default:
    return m.binary(m.draw(0, 3) == 0 ? "max" : "sub", x, partnerOf(x));
  }
}

std::vector<const Array *> Grower::grow(int steps) {
  const std::array dtypes = {DType::F32, DType::F64, DType::I32, DType::I16};
  Shape shape = {m.draw(1, 6), m.draw(1, 12), m.draw(8, 72)};
  std::swap(shape[2], shape[below(3)]);
  all = {&m.input(m.anyLayout(dtypes[below(dtypes.size())], shape), -3, 3)};
  for (int left = steps; left > 0; --left) {
    size_t back = m.draw(0, 3) == 0 ? below(all.size()) : 0;
    all.push_back(&step(*all[all.size() - 1 - back]));
    if (left == 1 || m.draw(0, 4) == 0)
      results.push_back(all.back());
  }
  return results;
}

class RandomGraph : public testing::TestWithParam<int> {};
INSTANTIATE_TEST_SUITE_P(Seeds, RandomGraph, testing::Range(0, 60));

TEST_P(RandomGraph, MatchesPlainLoops) {
  Model m(GetParam());
  verify(m, Grower(m).grow(3 + GetParam() % 6), {.configs = 1});
}

static ResultPlace anyPlace(Model &m, const Array &result) {
  for (auto [i, input] : llvm::enumerate(m.inputs)) {
    auto isTaken = [&](const ResultPlace &place) {
      return place.replaces == i;
    };
    if (input->shape() == result.shape() &&
        input->spec.dtype == result.spec.dtype && input->spec.isDense() &&
        input->spec.offset == 0 && !llvm::is_contained(m.constants, input) &&
        llvm::none_of(m.places, isTaken))
      return {input->spec.strides, static_cast<unsigned>(i)};
  }
  Shape order(result.shape().size()), strides = order;
  std::iota(order.begin(), order.end(), 0);
  for (int64_t next = 1; !order.empty(); order.pop_back()) {
    std::swap(order.back(),
              order[m.draw(0, static_cast<int64_t>(order.size()) - 1)]);
    strides[order.back()] =
        std::exchange(next, next * result.shape()[order.back()]);
  }
  return {strides};
}

class PlacedGraph : public testing::TestWithParam<int> {};
INSTANTIATE_TEST_SUITE_P(Seeds, PlacedGraph, testing::Range(100, 124));

TEST_P(PlacedGraph, MatchesPlainLoopsWhereverItsResultsLie) {
  Model m(GetParam());
  std::vector<const Array *> results = Grower(m).grow(2 + GetParam() % 4);
  for (const Array *input : m.inputs)
    if (m.draw(0, 1) == 0)
      m.constants.push_back(input);
  // A state that is updated from its own elements, or from its mirror image.
  const Array &last = *results.back();
  TensorSpec spec = TensorSpec::rowMajor(last.spec.dtype, last.shape());
  spec.strides = anyPlace(m, last).strides;
  const Array &state = m.input(spec, -3, 3);
  int64_t size = state.shape()[2];
  const Array &mirror = m.window(state, 2, size - 1, -1, size);
  results.insert(results.begin(),
                 &m.binary("sub", last, GetParam() % 2 ? state : mirror));
  results.push_back(GetParam() % 3 == 0 ? &state : results[GetParam() % 2]);
  for (const Array *result : results)
    m.places.push_back(anyPlace(m, *result));
  verify(m, results, {.configs = 1});
}

TEST(Graph, AContractionWritesAnyOrderOfAxesInPlace) {
  for (DType dtype : {DType::F16, DType::F32}) {
    for (const Shape &strides :
         {Shape{1, 3, 1, 120}, Shape{1920, 1, 1, 40}, Shape{48, 144, 1, 1}}) {
      Model m(strides[0]);
      const Array &sums = m.input({DType::F32, {3, 40, 1, 48}, strides}, -9, 9);
      const Array &y = m.contract(
          m.input(TensorSpec::rowMajor(dtype, {3, 40, 32, 1}), -3, 3),
          m.input(TensorSpec::rowMajor(dtype, {3, 1, 32, 48}), -3, 3), {2});
      m.places = {{strides, 0}, {strides}};
      verify(m, {&m.binary("add", y, sums), &y}, {.configs = 1, .launches = 1});
    }
  }
}
