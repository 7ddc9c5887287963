// The code of kernels that are compiled for programmatic dependent launch.

#include "Model.h"

#include "kb/Compiler/Pipeline.h"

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
  for (const KernelPlan &each : plan.kernels) {
    SCOPED_TRACE(each.name);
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
