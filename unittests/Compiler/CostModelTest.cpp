// Orders that the cost models must keep, whatever their weights.

#include "kb/Compiler/Compiler.h"

#include <gtest/gtest.h>

using namespace kb;

/// A shallow convolution whose result is too large to store for its batch norm.
static Graph normalizedConvolution() {
  auto input = [](const char *name, const Shape &shape) {
    return GraphInput{name, TensorSpec::rowMajor(DType::F32, shape)};
  };
  return {.inputs = {input("x", {8, 48, 64, 64}), input("w", {384, 48, 1, 1}),
                     input("c", {384})},
          .nodes = {{"onnx.Conv", {0, 1}, {}, {std::nullopt}},
                    {"onnx.BatchNormalization",
                     {3, 2, 2, 2, 2},
                     {{"training_mode", int64_t(1)}},
                     {std::nullopt}}},
          .allowTf32 = true};
}

/// The estimates of a graph's products, with their default configs.
static std::vector<double> productTimesUs(const Graph &graph) {
  Plan plan = llvm::cantFail(
      planGraph(graph, llvm::cantFail(Target::forArch("sm_90a"))));
  std::vector<double> timesUs;
  for (const KernelPlan &kernel : plan.kernels)
    if (kernel.space->schedule() == "contraction")
      timesUs.push_back(kernel.space->estimateUs(
          llvm::cantFail(kernel.space->defaultConfig())));
  return timesUs;
}

TEST(CostModel, AProductThatKeepsOnlyStatisticsPaysForNoStores) {
  Graph graph = normalizedConvolution();
  std::vector<double> twice = productTimesUs(graph);
  graph.results = {3, 4};
  std::vector<double> stored = productTimesUs(graph);
  ASSERT_EQ(twice.size(), 2U);
  ASSERT_EQ(stored.size(), 1U);
  EXPECT_LT(twice[0], stored[0]);
}
