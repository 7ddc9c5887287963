// Graphs of many layers: their inputs, their tolerances, and their launches one
// by one.

#include "Fixture.h"

#include "kb/Bench/Launches.h"
#include "kb/Ops/Notation.h"

#include <cmath>
#include <numbers>

using namespace kb;
using namespace kb::bench;
using namespace kb::bench::fixture;

static constexpr int64_t kRows = 16, kWidth = 64;

/// Inputs: x, then a weight and a bias for each layer.
static Net perceptron(DType dtype, unsigned layers) {
  std::vector<Shape> shapes = {{kRows, kWidth}};
  for (unsigned layer = 0; layer < layers; ++layer)
    shapes.insert(shapes.end(), {{kWidth, kWidth}, {kWidth}});
  Net net(dtype, shapes);
  for (unsigned layer = 0, x = 0; layer < layers; ++layer)
    x = net("Relu",
            {net("Add", {net("MatMul", {x, 2 * layer + 1}), 2 * layer + 2})});
  return net;
}

namespace {
struct Bench {
  explicit Bench(const Net &net)
      : plan(net.plan()), compiled(compilePlan(plan, net.fills(), {})) {}

  /// After each run, `change` has its way with the first result's elements.
  Verdict check(const std::function<double(int64_t, double)> &change) {
    const TensorSpec &spec = compiled.problem.output(0).spec;
    auto instance = must(device->instantiate(compiled.program));
    Tampered tampered(*instance, [&](ArrayRef<Span> buffers, const auto &run) {
      run();
      Span result = buffers[compiled.problem.numInputs()];
      std::string bytes(result.bytes, 0);
      must(device->download(bytes.data(), result));
      for (int64_t i = 0; i < spec.numElements(); ++i) {
        char *at = &bytes[i * byteWidth(spec.dtype)];
        encodeElement(spec.dtype, change(i, decodeElement(spec.dtype, at)), at);
      }
      must(device->upload(result, bytes.data()));
    });
    return must(must(Harness::create(deviceHarness, compiled.problem))
                    ->check(tampered));
  }
  Verdict check() {
    return check([](int64_t, double value) { return value; });
  }
  Verdict checkAlone(const Program &program) {
    TestProblem deep = compiled.problem;
    deep.numerics.depth = 4;
    return must(LaunchCheck().confirm(deviceHarness, plan, deep,
                                      std::make_shared<Program>(program), {}));
  }

  Plan plan;
  Compiled compiled;
  std::unique_ptr<Device> device = must(openSimulator());
  DeviceHarness deviceHarness{*device, sharedPrograms()};
};
} // namespace

TEST(DeepGraph, ActivationsOfFortyLayersStayNearOne) {
  Bench bench(perceptron(DType::F16, 40));
  double squares = 0;
  Verdict verdict = bench.check([&](int64_t i, double value) {
    squares = (i == 0 ? 0 : squares) + value * value;
    return value;
  });
  EXPECT_TRUE(verdict.passed()) << verdict.message;
  EXPECT_NEAR(std::log10(std::sqrt(squares / (kRows * kWidth))), 0, 1);
}

TEST(DeepGraph, VariancesArePositiveAndIndicesInBounds) {
  Net net(DType::F32, {{7, 4, 3}, {5}, {4}, {4}, {4}, {4}});
  net.graph.inputs[1].spec.dtype = DType::I64;
  net("BatchNormalization", {net("Gather", {0, 1}), 2, 3, 4, 5});
  std::vector<Fill> fills = net.fills();
  EXPECT_EQ(fills[0].offset, -1);
  EXPECT_EQ(fills[1].min, 0);
  EXPECT_EQ(fills[1].range, 7U);
  EXPECT_GT(fills[5].offset, 0);
  net.graph.inputs[1].range = {2, 4};
  EXPECT_EQ(net.fills()[1].min, 2);
}

TEST(DeepGraph, RightResultsPassAndSmallErrorsFail) {
  struct Case {
    DType dtype;
    bool tf32;
    double error;
  };
  for (auto [dtype, tf32, error] : {Case{DType::F32, false, 1e-3},
                                    {DType::F32, true, 0.05},
                                    {DType::F16, false, 0.05}}) {
    SCOPED_TRACE(error);
    Net net = perceptron(dtype, 24);
    net.graph.allowTf32 = tf32;
    Bench bench(net);
    Verdict verdict = bench.check();
    EXPECT_TRUE(verdict.passed()) << verdict.message;
    EXPECT_FALSE(bench.check([&](int64_t, double x) { return x * (1 + error); })
                     .passed());
    EXPECT_FALSE(bench.check([](int64_t i, double x) { return x + (i == 77); })
                     .passed());
  }
}

TEST(DeepGraph, AResultThatCancelsIsJudgedByWhatRoundingDoesToIt) {
  Net net(DType::F32, {{64, 100}, {64, 100}});
  net("Sub", {net("Tanh", {net("Add", {0, 1})}), net("Tanh", {0})});
  Bench bench(net);
  bench.compiled.problem.fills[1].offset = 0;
  bench.compiled.problem.fills[1].scale = 1e-3;
  EXPECT_TRUE(bench.check().passed());
  EXPECT_EQ(bench.check([](int64_t, double x) { return x * 1.1; }).kind,
            Verdict::Kind::WrongValues);
  // Here roundings are all that is left.
  bench.compiled.problem.fills[1].scale = 1e-7;
  for (double factor : {0.0, 1.1})
    EXPECT_EQ(bench.check([&](int64_t, double x) { return x * factor; }).kind,
              Verdict::Kind::BadReference);
}

TEST(DeepGraph, OneOperatorsSmallValuesCountBesideItsLargeOnes) {
  Net net(DType::F32, {{1000}});
  net("Exp", {0});
  Bench bench(net);
  bench.compiled.problem.fills[0].scale = 60;
  EXPECT_TRUE(bench.check().passed());
  EXPECT_EQ(bench.check([](int64_t, double x) { return x < 100 ? 0 : x; }).kind,
            Verdict::Kind::WrongValues);
}

TEST(DeepGraph, ExpectedValuesAreNoPartOfTheNoise) {
  Net net(DType::BF16, {{64}});
  net("Exp", {net("Mul", {0, 0})});
  Bench bench(net);
  TestProblem &problem = bench.compiled.problem;
  problem.fills[0] = {.kind = Fill::Kind::Linspace, .start = 1, .end = 1};
  for (double expected : {std::numbers::e, 1.05 * std::numbers::e}) {
    problem.outputs = {{"y",
                        DType::BF16,
                        {64},
                        Fill{.kind = Fill::Kind::Linspace,
                             .start = expected,
                             .end = expected}}};
    EXPECT_EQ(bench.check().passed(), expected == std::numbers::e);
  }
}

TEST(DeepGraph, AFewWrongIndicesAreNoNearTies) {
  Net net(DType::F16, {{256, kWidth}, {kWidth, kWidth}});
  net("ArgMax", {net("MatMul", {0, 1})}, {{"axis", int64_t(1)}});
  Bench bench(net);
  EXPECT_TRUE(bench.check().passed());
  EXPECT_EQ(
      bench.check([](int64_t i, double x) { return i % 32 ? x : x + 1; }).kind,
      Verdict::Kind::WrongValues);
}

TEST(DeepGraph, NoiseThatWouldHideAFaultLeavesTheVerdictToTheLaunches) {
  // Each rounding of the large term is a few percent of the small one.
  Net net(DType::BF16, {{kRows, kWidth}, {kWidth, kWidth}, {kRows, kWidth}});
  unsigned sum = net("Add", {net("MatMul", {0, 1}), 2});
  net("MatMul", {net("Tanh", {net("Sub", {sum, 2})}), 1});
  Bench bench(net);
  bench.compiled.problem.fills[2].offset = 40;
  Verdict whole = bench.check([](int64_t, double x) { return x * 1.05; });
  ASSERT_EQ(whole.kind, Verdict::Kind::Inconclusive) << whole.message;
  auto confirm = [&](const ProgramRef &program) {
    return must(LaunchCheck().confirm(bench.deviceHarness, bench.plan,
                                      bench.compiled.problem, program, whole))
        .kind;
  };
  EXPECT_EQ(confirm(bench.compiled.program), Verdict::Kind::Passed);
  EXPECT_EQ(confirm(compileDefaults(perceptron(DType::BF16, 2).plan())),
            Verdict::Kind::Inconclusive);
}

TEST(DeepGraph, LargeElementsDoNotWidenTheToleranceOfSmallOnes) {
  // A unit in the last place of the largest results is 2^-9.
  Net net(DType::F16, {{12, 200}, {200}, {12, 200}});
  net("Add", {net("Gelu", {net("Add", {0, 1})}), 2});
  Bench bench(net);
  EXPECT_TRUE(bench.check().passed());
  EXPECT_EQ(bench
                .check([](int64_t, double x) {
                  return std::abs(x) < 0.1 ? x + 0.014 : x;
                })
                .kind,
            Verdict::Kind::WrongValues);
}

TEST(DeepGraph, MasksDoNotWidenTheToleranceOfScores) {
  Net net(DType::F16, {{kRows, kWidth}, {kWidth, kRows}, {kRows, kRows}, {1}});
  net("Add", {net("MatMul", {0, 1}), net("Mul", {net("Floor", {2}), 3})});
  Bench bench(net);
  // The floor is -1 or 0.
  bench.compiled.problem.fills[2].offset = -1;
  bench.compiled.problem.fills[2].scale = 1.5;
  bench.compiled.problem.fills[3].offset = 10000;
  bench.compiled.problem.fills[3].scale = 0;
  Verdict verdict = bench.check();
  EXPECT_TRUE(verdict.passed()) << verdict.message;
  for (double factor : {0.0, 1.1})
    EXPECT_EQ(
        bench
            .check([&](int64_t, double x) { return x < -100 ? x : x * factor; })
            .kind,
        Verdict::Kind::WrongValues);
}

TEST(DeepGraph, OneOperatorOfManySumsIsHeldToTheFormula) {
  must(defineOperators(R"(op fifth_power(x: [N, N]) -> y: [N, N]
      a[i, j] = sum(k: x[i, k] * x[k, j])
      b[i, j] = sum(k: a[i, k] * x[k, j])
      c[i, j] = sum(k: b[i, k] * x[k, j])
      y[i, j] = sum(k: c[i, k] * x[k, j]))",
                       "test.kb"));
  Net net(DType::F32, {{8, 8}});
  net.graph.nodes.push_back({"fifth_power", {0}, {}, {std::nullopt}});
  Bench bench(net);
  EXPECT_FALSE(bench.compiled.problem.isNoisy());
  EXPECT_TRUE(bench.check().passed());
}

TEST(DeepGraph, ALaunchAloneShowsAnErrorThatTheResultHides) {
  // The second layer's scale is off by 1/64, which the norm takes out again.
  auto scaledBy = [](double alpha) {
    Net net(DType::F16, {{kRows, kWidth}, {kWidth, kWidth}, {kWidth}});
    unsigned x = net("Gemm", {net("MatMul", {0, 1}), 1}, {{"alpha", alpha}});
    net("MatMul", {net("LayerNormalization", {net("MatMul", {x, 1}), 2}), 1});
    return net;
  };
  Bench bench(scaledBy(0.5));
  EXPECT_TRUE(bench.checkAlone(*bench.compiled.program).passed());
  bench.compiled.program = Bench(scaledBy(0.5 + 0x1p-7)).compiled.program;
  EXPECT_TRUE(bench.check().passed());
  Verdict verdict = bench.checkAlone(*bench.compiled.program);
  EXPECT_EQ(verdict.kind, Verdict::Kind::WrongValues);
  EXPECT_TRUE(StringRef(verdict.message).starts_with("launch 1 (onnx.Gemm#1;"))
      << verdict.message;
}

/// Adds 4,096 floats into 512 places.
static Net scatterOfSums() {
  Net net(DType::F32, {{512}, {4096}, {4096}});
  net.graph.inputs[1].spec.dtype = DType::I32;
  net("ScatterElements", {net("Tanh", {0}), 1, 2}, {{"reduction", "add"}});
  return net;
}

TEST(DeepGraph, AKernelThatWorksInPlaceStandsAlone) {
  Bench bench(scatterOfSums());
  Part part = must(Part::of(bench.plan.kernels.back(), bench.plan.target));
  EXPECT_EQ(part.plan.skeleton.buffers.back().replaces, 0);
  Program program = *bench.compiled.program;
  Verdict verdict = bench.checkAlone(program);
  EXPECT_TRUE(verdict.passed()) << verdict.message;
  program.kernels.back().blocks = 0;
  EXPECT_FALSE(bench.checkAlone(program).passed());
}

TEST(Repeats, OtherBitsFailUnlessFloatsMeetInAScatter) {
  Bench bench(scatterOfSums());
  auto other = must(openSimulator({.seed = 1, .reverseThreads = true}));
  DeviceHarness second(*other, sharedPrograms());
  TestProblem &problem = bench.compiled.problem;
  auto repeat = [&] {
    return must(checkRepeats(bench.deviceHarness, second, problem,
                             bench.compiled.program, 3));
  };
  EXPECT_TRUE(repeat().passed());
  problem.numerics.reproducible = true;
  EXPECT_TRUE(StringRef(repeat().message).contains("of 6 runs"));
}

TEST(DeepGraph, AStoredPlanEqualsAFreshOne) {
  std::map<std::string, std::string> stored;
  int hits = 0;
  ByteStore store = {
      [&](StringRef key) -> std::optional<std::string> {
        auto found = stored.find(key.str());
        hits += found != stored.end();
        return found == stored.end() ? std::nullopt
                                     : std::optional(found->second);
      },
      [&](StringRef key, StringRef bytes) { stored[key.str()] = bytes; }};
  Net net = perceptron(DType::F16, 8);
  net.graph.inputs[1].constant = true;
  net.graph.places = {{.strides = {1, kRows}}};
  auto describe = [](const Plan &plan) {
    std::string text = serialize(plan.skeleton);
    for (const KernelPlan &kernel : plan.kernels)
      text += kernel.ir;
    return std::pair(text, plan.operators);
  };
  for (int round = 0; round < 2; ++round)
    EXPECT_EQ(describe(must(
                  planGraph(net.graph, sharedPrograms().target(), {store}))),
              describe(net.plan()));
  EXPECT_EQ(hits, 1);
}
