// On every architecture, ptxas takes each schedule with each value of each knob
// that picks a kind of code; and a crash of the compiler costs one call.

#include "kb/Compiler/Compiler.h"
#include "kb/Compiler/Stages.h"
#include "kb/Target/Codegen.h"

#include "llvm/Support/ErrorHandling.h"

#include <gtest/gtest.h>

#include <csignal>
#include <set>

using namespace kb;

static Graph callOf(const char *op, DType dtype,
                    const std::vector<Shape> &shapes,
                    std::map<std::string, AttrValue> attrs = {}) {
  Graph graph{.nodes = {{op, {}, std::move(attrs)}}};
  for (const Shape &shape : shapes) {
    graph.nodes[0].operands.push_back(graph.inputs.size());
    graph.inputs.push_back({"x", TensorSpec::rowMajor(dtype, shape)});
  }
  graph.allowTf32 = shapes[0].size() == 3;
  return graph;
}

static std::vector<Graph> everyKindOfKernel() {
  using List = std::vector<int64_t>;
  return {
      callOf("onnx.Transpose", DType::F16, {{256, 256}}),
      callOf("onnx.ReduceSum", DType::BF16, {{16, 65536}}, {{"axes", List{1}}}),
      callOf("onnx.CumSum", DType::F32, {{2, 16384}}, {{"axis", int64_t(1)}}),
      callOf("onnx.TopK", DType::F32, {{4, 64}}, {{"K", List{3}}}),
      callOf("onnx.MatMul", DType::F16, {{2048, 2048}, {2048, 2048}}),
      callOf("onnx.MatMul", DType::F16, {{64, 49, 49}, {64, 49, 32}}),
      callOf("onnx.MatMul", DType::BF16, {{67, 331}, {331, 301}}),
      callOf("onnx.MatMul", DType::F32, {{2, 64, 64}, {2, 64, 64}}),
      callOf("onnx.MatMul", DType::F32, {{32, 32}, {32, 32}}),
      callOf("onnx.Attention", DType::BF16,
             {{1, 2, 200, 64}, {1, 2, 200, 64}, {1, 2, 200, 64}},
             {{"is_causal", int64_t(1)}}),
      callOf("onnx.Conv", DType::F16, {{1, 8, 9, 9}, {16, 8, 3, 3}})};
}

/// Notes the kinds of code in `config`, and says whether one is new. The two
/// factors share the code that copies them.
static bool addKinds(const KnobSpace &space, const Config &config,
                     std::set<std::string> &seen) {
  size_t before = seen.size();
  for (auto [knob, value] : llvm::zip_equal(space.knobs(), config)) {
    if (knob.kind == Knob::Kind::Choice)
      seen.insert((StringRef(knob.name).split('_').first + "=").str() +
                  knob.format(value));
    else if (StringRef(knob.name).starts_with("split") && value > 1)
      seen.insert(knob.name);
  }
  return seen.size() > before;
}

class EveryTarget : public testing::TestWithParam<const char *> {};
INSTANTIATE_TEST_SUITE_P(Archs, EveryTarget,
                         testing::Values("sm_80", "sm_86", "sm_89", "sm_90a",
                                         "sm_100", "sm_120"));

TEST_P(EveryTarget, AssemblesEveryKindOfKernel) {
  Target target = llvm::cantFail(Target::forArch(GetParam()));
  if (findAssembler(target).empty())
    GTEST_SKIP() << "there is no ptxas";
  std::set<std::string> seen;
  std::string ptx;
  for (const Graph &graph : everyKindOfKernel()) {
    for (KernelPlan &plan : llvm::cantFail(planGraph(graph, target)).kernels) {
      seen.insert(plan.space->schedule().str());
      std::vector<Config> configs = llvm::cantFail(plan.space->enumerate());
      for (const Config &config : configs) {
        plan.dependent = &config == &configs.front();
        if (!addKinds(*plan.space, config, seen) && !plan.dependent)
          continue;
        Expected<Kernel> kernel = compileKernel(plan, config, target);
        ASSERT_TRUE(!!kernel) << plan.space->format(config) << ": "
                              << llvm::toString(kernel.takeError());
        EXPECT_FALSE(kernel->cubin.empty());
        ptx += kernel->ptx;
      }
    }
  }
  std::vector<const char *> kinds = {
      "pointwise",       "reduction",   "scan",        "sort",
      "along=columns",   "split",       "split_k",     "carry=recount",
      "carry=look_back", "copy=flat",   "copy=padded", "copy=skewed",
      "chain",           "copy=gather", "store=flat",  "store=rows",
      "store=warp"};
  std::vector<const char *> instructions = {".f16.f16.f32", ".bf16.bf16",
                                            ".tf32.tf32", "fma.rn.f32"};
  if (target.hasWarpGroups()) {
    kinds.insert(kinds.end(),
                 {"copy=bulk", "copy=tensor", "store=bulk", "loader=warp",
                  "loader=multicast", "loader=pingpong", "store=tma",
                  "multiply=overlapped"});
    instructions.push_back("wgmma.mma_async");
  }
  for (const char *kind : kinds)
    EXPECT_TRUE(seen.contains(kind)) << kind;
  for (const char *instruction : instructions)
    EXPECT_TRUE(StringRef(ptx).contains(instruction)) << instruction;
}

TEST(Crash, CostsOnlyTheCallThatItHappensIn) {
  surviveCompilerCrashes();
  Target target = llvm::cantFail(Target::forArch("sm_90a"));
  Plan plan = llvm::cantFail(planGraph(everyKindOfKernel()[0], target));
  std::pair<void (*)(), StringRef> crashes[] = {
      {[] { std::abort(); }, "Aborted"},
      {[] { std::raise(SIGSEGV); }, "Segmentation"},
      {[] { llvm::report_fatal_error("no such type", false); },
       "no such type"}};
  for (auto [crash, words] : crashes) {
    TraceOptions options;
    options.onStage = [crash](Stage, StringRef) { crash(); };
    Failure failure = takeFailure(compileTraced(plan, options).takeError());
    EXPECT_EQ(failure.kind, ErrorKind::Internal);
    EXPECT_TRUE(StringRef(failure.message).contains(words)) << failure.message;
    EXPECT_FALSE(llvm::errorToBool(compileTraced(plan, {}).takeError()));
  }
}
