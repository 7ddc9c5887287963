// The code of kernels that are compiled for programmatic dependent launch.

#include "Verify.h"

#include "gtest/gtest.h"

using namespace kb;
using namespace kb::test;
using llvm::cantFail;

static Plan planFor(StringRef arch) {
  Model m;
  const Array &a = m.input(TensorSpec::rowMajor(DType::F16, {64, 32, 1}), 0, 1);
  const Array &b = m.input(TensorSpec::rowMajor(DType::F16, {1, 32, 64}), 0, 1);
  const Array &sums = m.scan("add", m.contract(a, b, {1}), 2);
  return cantFail(planText(m.text({&m.reduce("add", sums, {0}), &m.exp(a)}),
                           "model.mlir", cantFail(Target::forArch(arch))));
}

static Kernel compile(KernelPlan kernel, const Target &target, bool dependent) {
  kernel.dependent = dependent;
  return cantFail(
      compileKernel(kernel, cantFail(kernel.space->defaultConfig()), target));
}

TEST(Dependent, AKernelWaitsBeforeItTouchesMemoryOrLetsTheNextStart) {
  Plan plan = planFor("sm_90a");
  for (KernelPlan &each : plan.kernels) {
    SCOPED_TRACE(each.name);
    each.selfContained = false;
    Kernel kernel = compile(each, plan.target, true);
    EXPECT_TRUE(kernel.dependent);
    auto [before, after] = StringRef(kernel.ptx)
                               .split(".entry")
                               .second.split("griddepcontrol.wait;");
    EXPECT_TRUE(after.contains("griddepcontrol.launch_dependents;"));
    for (StringRef early :
         {"ld.global", "st.global", "cp.", "atom.", "bra", "ret"})
      EXPECT_FALSE(before.contains(early)) << early.str();
    EXPECT_FALSE(after.contains(".nc."));
  }
}

TEST(Dependent, OtherKernelsAndOlderGpusGoWithout) {
  for (auto [arch, asked] : {std::pair("sm_90a", false), {"sm_89", true}}) {
    Plan plan = planFor(arch);
    Kernel kernel = compile(plan.kernels.back(), plan.target, asked);
    EXPECT_FALSE(kernel.dependent);
    EXPECT_FALSE(StringRef(kernel.ptx).contains("griddepcontrol"));
  }
}

/// For each launch of a graph of `%x` and `%y`, whether it works beside the
/// last.
static std::vector<bool> overlapsOf(StringRef results, StringRef body) {
  std::string text =
      ("!m = tensor<64x32xf32>\n!r = tensor<64x1xf32>\n"
       "!c = tensor<1x32xf32>\nfunc.func @f(%x: !m, %y: !m) -> (" +
       results +
       ") {\n%r = kb.op \"onnx.ReduceMax\"(%x) {axes = [1]} : (!m) -> !r\n" +
       body + "}")
          .str();
  Plan plan =
      cantFail(planText(text, "f.mlir", cantFail(Target::forArch("sm_90a"))));
  std::vector<bool> found;
  for (const Launch &launch : plan.skeleton.launches) {
    const KernelPlan &kernel = plan.kernels[launch.kernel];
    std::string ptx = compile(kernel, plan.target, true).ptx;
    found.push_back(ptx.find("griddepcontrol.wait") > ptx.rfind("st.global"));
  }
  return found;
}

TEST(Dependent, AKernelThatReadsOnlyInputsWorksBesideTheOneBefore) {
  EXPECT_EQ(overlapsOf("!r, !c", R"(
    %c = kb.op "onnx.ReduceMin"(%x) {axes = [0]} : (!m) -> !c
    return %r, %c : !r, !c)"),
            (std::vector{false, true}));
}

TEST(Dependent, AKernelWaitsFirstForWhatAnyEarlierOneWrote) {
  EXPECT_EQ(overlapsOf("!c, !c", R"(
    %c = kb.op "onnx.ReduceMin"(%y) {axes = [0]} : (!m) -> !c
    %d = kb.op "onnx.Sub"(%y, %r) : (!m, !r) -> !m
    %e = kb.op "onnx.ReduceMin"(%d) {axes = [0]} : (!m) -> !c
    return %c, %e : !c, !c)"),
            (std::vector{false, true, false}));
}

TEST(Dependent, AKernelWaitsFirstToOverwriteWhatTheOneBeforeReads) {
  constexpr StringRef kBody = R"(
    %s = kb.op "onnx.Neg"(%y) : (!m) -> !m
    return %r, %s : !r, !m)";
  EXPECT_EQ(overlapsOf("!r, !m {kb.replaces = 1}", kBody),
            (std::vector{false, true}));
  EXPECT_EQ(overlapsOf("!r, !m {kb.replaces = 0}", kBody),
            (std::vector{false, false}));
}
