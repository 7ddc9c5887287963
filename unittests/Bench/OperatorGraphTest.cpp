// Graphs of real operators: how they fuse, and whether the default tolerance
// passes their kernels and still fails a result of zeros.

#include "Fixture.h"

#include <random>

using namespace kb;
using namespace kb::bench;
using namespace kb::bench::fixture;
using List = std::vector<int64_t>;

static void expectChecked(const Plan &plan) {
  SCOPED_TRACE(plan.source);
  std::vector<Fill> fills;
  for (const ProgramBuffer &buffer : plan.skeleton.buffers)
    if (buffer.role == ProgramBuffer::Role::Input)
      fills.push_back({Fill::Kind::Normal, streamSeed(1, fills.size())});
  Compiled compiled = compilePlan(plan, fills, {});
  auto device = must(openSimulator());
  DeviceHarness deviceHarness(*device, sharedPrograms());
  auto harness = must(Harness::create(deviceHarness, compiled.problem));
  auto instance = must(device->instantiate(compiled.program));
  Verdict verdict = must(harness->check(*instance));
  EXPECT_TRUE(verdict.passed()) << verdict.message;

  Tampered zeros(*instance, [&](ArrayRef<Span> buffers, const auto &) {
    must(device->setBytes(buffers[fills.size()], 0));
  });
  EXPECT_EQ(must(harness->check(zeros)).kind, Verdict::Kind::WrongValues);
}

static void expectOneLaunch(const Net &net) {
  Plan plan = net.plan();
  EXPECT_EQ(plan.skeleton.launches.size(), 1U) << plan.source;
  expectChecked(plan);
}

static Attrs along(int64_t axis) { return {{"axes", List{axis}}}; }

TEST(OperatorGraph, ASoftmaxOfSmallOperatorsIsOneLaunch) {
  for (DType dtype : {DType::F16, DType::F32}) {
    Net net(dtype, {{3, 20, 200}});
    unsigned powers =
        net("Exp", {net("Sub", {0, net("ReduceMax", {0}, along(-1))})});
    net("Div", {powers, net("ReduceSum", {powers}, along(-1))});
    expectOneLaunch(net);
  }
}

TEST(OperatorGraph, ALayerNormOfSmallOperatorsIsOneLaunch) {
  for (DType dtype : {DType::F16, DType::BF16, DType::F32}) {
    Net net(dtype, {{3, 20, 200}, {200}, {200}, {}});
    unsigned centred = net("Sub", {0, net("ReduceMean", {0}, along(-1))});
    unsigned variance =
        net("ReduceMean", {net("Mul", {centred, centred})}, along(-1));
    unsigned spread = net("Sqrt", {net("Add", {variance, net("Abs", {3})})});
    net("Add", {net("Mul", {net("Div", {centred, spread}), 1}), 2});
    expectOneLaunch(net);
  }
}

TEST(OperatorGraph, BiasGeluAndResidualAreOneLaunch) {
  Net net(DType::F16, {{60, 200}, {200}, {60, 200}, {}, {}});
  unsigned biased = net("Add", {0, 1});
  unsigned gate = net("Add", {net("Erf", {net("Mul", {biased, 3})}), 4});
  net("Add", {net("Mul", {net("Mul", {biased, gate}), 3}), 2});
  expectOneLaunch(net);
}

TEST(OperatorGraph, IntegersAreCheckedOnlyWhereSumsStayExact) {
  auto squares = [](int64_t terms) {
    Net net(DType::F32, {{terms}});
    net("ReduceSum", {net("Mul", {0, 0})});
    return net.numerics();
  };
  // 16 * 2^20 is the last sum of squares of 4 that f32 holds with all below it.
  EXPECT_EQ(squares(1 << 20).exactBound, 4);
  EXPECT_EQ(squares(1 << 22).exactBound, 2);
  EXPECT_TRUE(squares(1 << 24).exactOnIntegers);
  EXPECT_FALSE(squares(1 << 25).exactOnIntegers);
}

TEST(OperatorGraph, OnlyComputedIntermediatesCountAsRounded) {
  Net net(DType::F16, {{8, 8}, {8, 8}});
  unsigned product = net("MatMul", {net("Transpose", {0}), 1});
  unsigned turned = net("Transpose", {product});
  EXPECT_FALSE(net.numerics().roundsIntermediates);
  net("Add", {turned, 1});
  EXPECT_TRUE(net.numerics().roundsIntermediates);
}

/// Every tensor of a random graph is a cube, so any two of them go together.
static unsigned anyStep(Net &net, unsigned x, std::mt19937_64 &random) {
  auto below = [&](uint64_t size) {
    return static_cast<unsigned>(random() % size);
  };
  int64_t axis = below(3);
  unsigned other = below(x);
  switch (below(9)) {
  case 0:
    return net(below(2) == 0 ? "Tanh" : "Sigmoid", {x});
  case 1:
    return net(below(2) == 0 ? "Add" : "Max", {x, other});
  case 2:
    return net("Mul", {x, other});
  case 3:
    return net("Sub", {x, net("ReduceMean", {x}, along(axis))});
  case 4:
    return net("Add", {x, net("ReduceMax", {other}, along(axis))});
  case 5:
    return net("Softmax", {x}, {{"axis", axis}});
  case 6:
    return net("Transpose", {x},
               {{"perm", List{axis, (axis + 2) % 3, (axis + 1) % 3}}});
  case 7:
    return net("CumSum", {x}, {{"axis", axis}, {"reverse", int64_t(below(2))}});
  default:
    return net("MatMul", {x, 1});
  }
}

class RandomOperatorGraph : public testing::TestWithParam<int> {};
INSTANTIATE_TEST_SUITE_P(Seeds, RandomOperatorGraph, testing::Range(0, 16));

TEST_P(RandomOperatorGraph, MatchesTheReference) {
  const char *seed = std::getenv("KB_TEST_SEED");
  std::mt19937_64 random(GetParam() * 1000003ULL +
                         (seed ? std::strtoull(seed, nullptr, 10) : 0));
  Shape cube(3, 9 + static_cast<int64_t>(random() % 16));
  Net net(GetParam() % 2 == 0 ? DType::F16 : DType::F32, {cube, cube});
  unsigned last = 1;
  for (int left = 2 + GetParam() % 4; left > 0; --left)
    last = anyStep(net, last, random);
  expectChecked(net.plan());
}
