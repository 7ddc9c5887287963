// Index against plain integer arithmetic, at every point of small ranges.

#include "kb/Analysis/Index.h"

#include "gtest/gtest.h"

#include <random>

using namespace kb;

static int64_t floorDiv(int64_t a, int64_t b) {
  return a / b - (a % b < 0 ? 1 : 0);
}
static int64_t modulo(int64_t a, int64_t b) { return a - floorDiv(a, b) * b; }

namespace {
/// An expression, and what plain integers give for it at each point.
struct Sample {
  Index index;
  std::vector<int64_t> values;
  std::string text;
};

/// Three variables, which are the first atoms of the pool.
class World {
public:
  explicit World(uint64_t seed);

  int64_t draw(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(random() % (high - low + 1));
  }
  Sample expression(int depth);
  int64_t valueAt(const Index &index, size_t point) const;
  /// Whether `index` has these values, and a range that holds them.
  testing::AssertionResult gives(const Index &index,
                                 ArrayRef<int64_t> values) const;

  std::vector<Sample> variables;

private:
  int64_t divisor();

  std::mt19937_64 random;
  IndexPool pool;
};
} // namespace

World::World(uint64_t seed) : random(seed) {
  std::array sizes = {draw(2, 4), draw(2, 6), draw(2, 13)};
  int64_t points = product(sizes), period = 1;
  for (int64_t size : sizes) {
    int64_t low = draw(0, 2) == 0 ? draw(-7, 7) : 0;
    Sample &variable = variables.emplace_back();
    variable.index = pool.variable({low, low + size - 1});
    variable.text = llvm::formatv("[{0}..{1}]", low, low + size - 1);
    for (int64_t point = 0; point < points; ++point)
      variable.values.push_back(low + point / period % size);
    period *= size;
  }
}

/// These have many factors in common, which is when the rules apply.
int64_t World::divisor() {
  constexpr std::array kDivisors = {1, 2, 3, 4, 5, 6, 8, 12, 16, 24};
  return kDivisors[draw(0, kDivisors.size() - 1)];
}

template <typename Operation>
static Sample apply(const Sample &x, Index index, const std::string &text,
                    Operation operation) {
  Sample result{std::move(index), {}, "(" + x.text + text + ")"};
  for (int64_t value : x.values)
    result.values.push_back(operation(value));
  return result;
}

Sample World::expression(int depth) {
  if (depth == 0)
    return variables[draw(0, 2)];
  Sample x = expression(depth - 1);
  int64_t c = divisor(), d = divisor();
  std::string number = std::to_string(c);
  switch (draw(0, 7)) {
  case 0:
    return apply(x, x.index / c, " / " + number,
                 [&](int64_t v) { return floorDiv(v, c); });
  case 1:
    return apply(x, x.index % c, " % " + number,
                 [&](int64_t v) { return modulo(v, c); });
  case 2:
    return apply(x, x.index + (c - d), " + " + std::to_string(c - d),
                 [&](int64_t v) { return v + c - d; });
  case 3:
    return apply(x, x.index / c * (c * d) + x.index % c * d,
                 " split by " + number + " times " + std::to_string(d),
                 [&](int64_t v) { return v * d; });
  case 4:
    return {x.index.recombined(), x.values, x.text + ".recombined()"};
  default:
    Sample y = expression(static_cast<int>(draw(0, depth - 1)));
    c = draw(0, 4) == 0 ? -c : c;
    size_t point = 0;
    return apply(x, x.index * c + y.index,
                 " * " + std::to_string(c) + " + " + y.text,
                 [&](int64_t v) { return v * c + y.values[point++]; });
  }
}

int64_t World::valueAt(const Index &index, size_t point) const {
  int64_t sum = index.constant();
  for (auto [atom, factor] : index.terms()) {
    if (atom->kind == Atom::Kind::Variable) {
      sum += factor * variables[atom->number].values[point];
      continue;
    }
    int64_t dividend = valueAt(atom->dividend, point);
    sum += factor * (atom->kind == Atom::Kind::Quotient
                         ? floorDiv(dividend, atom->divisor)
                         : modulo(dividend, atom->divisor));
  }
  return sum;
}

testing::AssertionResult World::gives(const Index &index,
                                      ArrayRef<int64_t> values) const {
  Interval range = index.range();
  for (auto [point, want] : llvm::enumerate(values))
    if (valueAt(index, point) != want || want < range.min || want > range.max)
      return testing::AssertionFailure()
             << "at point " << point << " it is " << valueAt(index, point)
             << " in [" << range.min << ", " << range.max << "], not " << want;
  return testing::AssertionSuccess();
}

TEST(Index, RandomExpressionsKeepTheirValuesAndRanges) {
  for (int seed = 0; seed < 20000; ++seed) {
    World world(seed);
    Sample x = world.expression(1 + seed % 7);
    ASSERT_TRUE(world.gives(x.index, x.values)) << x.text;
    ASSERT_TRUE(world.gives(x.index.recombined(), x.values)) << x.text;
    for (int64_t divisor : {2, 3, 4})
      if (x.index.isMultipleOf(divisor))
        for (int64_t value : x.values)
          ASSERT_EQ(value % divisor, 0) << x.text;
  }
}

TEST(Index, PositionsAndAddressesMatchPlainArithmetic) {
  for (int seed = 0; seed < 3000; ++seed) {
    World world(seed);
    TensorSpec spec{DType::F32, {}, {}, world.draw(0, 9)};
    for (int axis = 0; axis < 2 + seed % 3; ++axis) {
      spec.shape.push_back(world.draw(1, 6));
      spec.strides.push_back(world.draw(0, 30));
    }
    if (seed % 4 == 0)
      spec.strides = rowMajorStrides(spec.shape);
    Sample x = world.expression(seed % 4);
    int64_t count = spec.numElements();
    x = apply(x, x.index % count, " % " + std::to_string(count),
              [&](int64_t v) { return modulo(v, count); });
    SCOPED_TRACE(x.text + " in " + toString(spec.shape));

    Indices indices = delinearize(x.index, spec.shape);
    std::vector<int64_t> rest = x.values, digits = rest;
    std::vector<int64_t> addresses(rest.size(), spec.offset);
    for (size_t axis = indices.size(); axis-- > 0;) {
      for (size_t point = 0; point < rest.size(); ++point) {
        digits[point] = rest[point] % spec.shape[axis];
        rest[point] /= spec.shape[axis];
        addresses[point] += digits[point] * spec.strides[axis];
      }
      ASSERT_TRUE(world.gives(indices[axis], digits));
    }
    ASSERT_TRUE(world.gives(linearize(indices, spec.shape), x.values));
    ASSERT_TRUE(world.gives(addressOf(spec, indices), addresses));
    ASSERT_TRUE(world.gives(addressOf(spec, x.index), addresses));
  }
}

TEST(Index, RangesRemoveDivisions) {
  IndexPool pool;
  Index t = pool.below(256), b = pool.below(8);
  Index x = b * 1024 + t * 4 + 1;
  EXPECT_EQ(x / 4, b * 256 + t);
  EXPECT_EQ(x % 1024, t * 4 + 1);
  EXPECT_EQ(x / 48, (b * 256 + t) / 12);
  EXPECT_EQ((x + 2) / 48, x / 48);
  EXPECT_EQ((x / 48 * 48 + x % 48).recombined(), x);
}

TEST(Index, ADenseTensorIsAddressedWithoutDivisions) {
  IndexPool pool;
  Index position = pool.below(1000);
  auto spec = TensorSpec::rowMajor(DType::F32, {3, 1, 7, 5, 9});
  EXPECT_EQ(addressOf(spec, delinearize(position, spec.shape)), position);
}

TEST(Index, KnowsWhichVariablesItHolds) {
  IndexPool pool;
  Index i = pool.below(10), j = pool.below(10), k = pool.below(10);
  Index x = i * 6 + j / 3 * 4;
  EXPECT_EQ(x.factorOf(i), 6);
  EXPECT_EQ(x.factorOf(j), 0);
  EXPECT_TRUE(x.dependsOn(j));
  EXPECT_FALSE(x.dependsOn(k));
  EXPECT_FALSE(x.isLinear());
  EXPECT_EQ(x.commonFactor(), 2);
  EXPECT_EQ(pool.below(1), Index(0));
}

TEST(Index, AnUnboundedVariableStaysUnbounded) {
  IndexPool pool;
  Index x = pool.variable({});
  Interval range = ((x * 1000 + 7) / 16 - 5).range();
  EXPECT_EQ(range.min, -Interval::kUnbounded);
  EXPECT_EQ(range.max, Interval::kUnbounded);
  EXPECT_TRUE((x % 6).range().within(0, 5));
}
