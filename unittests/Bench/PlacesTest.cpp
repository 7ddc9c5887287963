// Constant inputs and results that replace inputs, from a Graph to its checks.

#include "Fixture.h"

#include "kb/Compiler/GraphText.h"

using namespace kb;
using namespace kb::bench;
using namespace kb::bench::fixture;

namespace {

Plan planOf(StringRef text) {
  GraphFunction function = must(parseGraphs(text, "test.mlir")).front();
  if (function.failure)
    must(makeError(*function.failure));
  return must(planModule(function.module, sharedPrograms().target()));
}

size_t numSetUp(const Plan &plan) {
  return llvm::count_if(plan.skeleton.launches, std::mem_fn(&Launch::setUp));
}

struct Checked {
  explicit Checked(const Plan &plan) {
    std::vector<Fill> fills;
    for (const ProgramBuffer &buffer : plan.skeleton.buffers)
      if (buffer.role == ProgramBuffer::Role::Input)
        fills.push_back({isFloat(buffer.spec.dtype) ? Fill::Kind::Normal
                                                    : Fill::Kind::Integer,
                         streamSeed(1, fills.size())});
    Compiled compiled = compilePlan(plan, fills, {});
    harness = must(Harness::create(deviceHarness, compiled.problem));
    instance = must(device->instantiate(compiled.program));
    EXPECT_EQ(must(harness->check(*instance)).message, "");
  }

  std::unique_ptr<Device> device = must(openSimulator());
  DeviceHarness deviceHarness{*device, sharedPrograms()};
  std::unique_ptr<Harness> harness;
  std::unique_ptr<Instance> instance;
};

TEST(Places, RunningStatisticsAreUpdatedInTheKernelOfTheirSums) {
  Plan plan = planOf(R"(
    !c = tensor<6xf32>
    func.func @f(%x: tensor<4x6x500xf32>, %old: !c, %n: tensor<i64>)
        -> (!c {kb.replaces = 1}, tensor<i64> {kb.replaces = 2}) {
      %mean = kb.op "onnx.ReduceMean"(%x) {axes = [0, 2], keepdims = 0} : (tensor<4x6x500xf32>) -> !c
      %kept = kb.op "aten.mul"(%old) {other = 0.9} : (!c) -> !c
      %new = kb.op "aten.add"(%kept, %mean) {alpha = 0.1} : (!c, !c) -> !c
      %more = kb.op "aten.add"(%n) {other = 1} : (tensor<i64>) -> tensor<i64>
      return %new, %more : !c, tensor<i64>
    })");
  EXPECT_LE(plan.skeleton.launches.size(), 2U);
  EXPECT_EQ(plan.skeleton.workspaceBytes, 0);

  // A kernel that clears its result first is right, except in place.
  Checked checked(plan);
  Tampered clears(*checked.instance,
                  [&](ArrayRef<Span> bound, const auto &run) {
                    must(checked.device->setBytes(bound[3], 0));
                    run();
                  });
  Verdict verdict = must(checked.harness->check(clears));
  EXPECT_TRUE(StringRef(verdict.message).starts_with("in place: "))
      << verdict.message;
}

constexpr llvm::StringLiteral kProducts = R"(
    !m = tensor<32x32xf32>
    func.func @f(%x: !m, %a: !m {kb.constant}, %b: !m {kb.constant}) -> !m {
      %w = kb.op "onnx.MatMul"(%a, %b) : (!m, !m) -> !m
      %y = kb.op "onnx.MatMul"(%x, %w) : (!m, !m) -> !m
      return %y : !m
    })";

TEST(Places, WorkOnConstantsIsLeftOutOfARunsFigures) {
  Plan plan = planOf(kProducts);
  EXPECT_EQ(numSetUp(plan), 1U);
  EXPECT_EQ(plan.arithmetic.flops, 2 * 32 * 32 * 32);
  Checked checked(plan);
  EXPECT_EQ(checked.instance->program().numRunLaunches(), 1U);
  EXPECT_EQ(checked.harness->trafficBytes(), 3 * 32 * 32 * 4);
}

TEST(Places, ARunSeesNewConstantsOnlyAfterPrepare) {
  Checked checked(planOf(kProducts));
  Device &device = *checked.device;
  auto instance = must(device.instantiate(
      std::make_shared<Program>(checked.instance->program())));
  auto memory = must(device.allocate(4 * 4096));
  std::vector<Span> bound(4);
  for (int64_t i = 0; i < 4; ++i)
    bound[i] = memory->span().slice(i * 4096, 4096);
  auto fillAll = [&](float value) {
    must(device.upload(memory->span(), std::vector(4096, value).data()));
  };
  auto run = [&] {
    float first = 0;
    must(instance->run(bound));
    must(device.download(&first, bound[3].slice(0, 4)));
    return first;
  };
  fillAll(1);
  EXPECT_EQ(run(), 1024);
  fillAll(2);
  EXPECT_EQ(run(), 2 * 1024);
  must(instance->prepare(bound));
  EXPECT_EQ(run(), 8 * 1024);
}

TEST(Places, WhatARunWritesOrReturnsIsNotSetUp) {
  Plan plan = planOf(R"(
    !v = tensor<64xf32>
    func.func @f(%w: !v {kb.constant}, %at: tensor<8xi64>, %u: tensor<8xf32>) -> (!v, !v, !v) {
      %sums = kb.op "onnx.CumSum"(%w) {axis = 0} : (!v) -> !v
      %y = kb.op "onnx.ScatterElements"(%w, %at, %u) {reduction = "add"}
          : (!v, tensor<8xi64>, tensor<8xf32>) -> !v
      return %y, %sums, %w : !v, !v, !v
    })");
  EXPECT_EQ(numSetUp(plan), 0U);
  Checked checked(plan);
}

TEST(Places, AGraphNeedsAPlaceForEachResultOrNone) {
  Graph graph = must(parseGraphs(kProducts, "test.mlir")).front().graph;
  graph.places.resize(2);
  EXPECT_EQ(
      llvm::toString(planGraph(graph, sharedPrograms().target()).takeError()),
      "the graph has 1 results, and places for 2");
}

} // namespace
