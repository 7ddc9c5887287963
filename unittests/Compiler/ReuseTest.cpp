// How a plan lets one launch find another's tensors in the L2.

#include "Verify.h"

#include "gtest/gtest.h"

using namespace kb;
using namespace kb::test;
using llvm::cantFail;

/// Of a graph from the matrix `%x`, the weights `%w` and the rows `%i` to `%z`.
static Plan planOf(int64_t rows, StringRef body) {
  std::string text =
      llvm::formatv("!m = tensor<{0}x256xf16>\n!w = tensor<256x256xf16>\n"
                    "!i = tensor<256xi64>\n"
                    "func.func @f(%x: !m, %w: !w, %i: !i) -> !m {{\n{1}\n"
                    "return %z : !m }",
                    rows, body);
  return cantFail(
      planText(text, "f.mlir", cantFail(Target::forArch("sm_90a"))));
}

static std::vector<bool> directionsOf(const Plan &plan) {
  std::vector<bool> found;
  found.reserve(plan.skeleton.launches.size());
  for (const Launch &launch : plan.skeleton.launches)
    found.push_back(plan.kernels[launch.kernel].backward);
  return found;
}

static constexpr StringRef kLayers = R"(
  %a = kb.op "aten.mm"(%x, %w) : (!m, !w) -> !m
  %b = kb.op "aten.mm"(%a, %w) : (!m, !w) -> !m
  %c = kb.op "aten.relu"(%b) : (!m) -> !m
  %d = kb.op "aten.mm"(%c, %w) : (!m, !w) -> !m
  %z = kb.op "aten.neg"(%d) : (!m) -> !m)";

TEST(Reuse, AReaderStartsWhereTheWriterOfALargeTensorEnded) {
  EXPECT_EQ(directionsOf(planOf(1 << 17, kLayers)),
            (std::vector{false, true, false}));
}

TEST(Reuse, TensorsThatStayInTheL2AreWalkedForward) {
  EXPECT_EQ(directionsOf(planOf(1 << 12, kLayers)),
            (std::vector{false, false, false}));
}

TEST(Reuse, AKernelHasTheSameKeyInBothDirections) {
  Plan plan = planOf(1 << 17, kLayers);
  KernelPlan forward = plan.kernels[1];
  forward.backward = false;
  Config config = cantFail(forward.space->defaultConfig());
  EXPECT_FALSE(StringRef(plan.kernels[1].ir).contains("backward"));
  EXPECT_NE(cantFail(compileKernel(plan.kernels[1], config, plan.target)).ptx,
            cantFail(compileKernel(forward, config, plan.target)).ptx);
}

/// How many matrices the workspace holds if `%c` is made of `%a` and `%b` so.
static int64_t matricesFor(StringRef middle, StringRef end = "%c") {
  constexpr int64_t kRows = 256;
  std::string body = llvm::formatv(R"(
    %a = kb.op "aten.cumsum"(%x) {{dim = 0} : (!m) -> !m
    %b = kb.op "aten.mm"(%x, %w) : (!m, !w) -> !m
    {0}
    %z = kb.op "aten.mm"(%c, {1}) : (!m, !m) -> !m)",
                                   middle, end);
  return planOf(kRows, body).skeleton.workspaceBytes / (kRows * 256 * 2);
}

TEST(Reuse, AResultTakesTheMemoryOfAnInputThatEndsThere) {
  constexpr StringRef kSum =
      R"(%c = kb.op "aten.add"(%b, %a) : (!m, !m) -> !m)";
  EXPECT_EQ(matricesFor(kSum), 1);
  EXPECT_EQ(matricesFor(kSum, /*end=*/"%a"), 2);
}

TEST(Reuse, AResultSparesAnInputThatOtherThreadsRead) {
  EXPECT_EQ(matricesFor(R"(
    %f = kb.op "aten.index_select"(%a, %i) {dim = 0} : (!m, !i) -> !m
    %c = kb.op "aten.add"(%b, %f) : (!m, !m) -> !m)"),
            2);
  EXPECT_EQ(matricesFor(R"(
    %p = kb.op "aten.mm"(%a, %w) : (!m, !w) -> !m
    %c = kb.op "aten.add"(%p, %a) : (!m, !m) -> !m)"),
            2);
}
