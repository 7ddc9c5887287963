// Tuning a graph of many launches: the shares of the budget, kernels alone, and
// the ruling on the whole Program.

#include "Budget.h"
#include "Synthetic.h"
#include "WholeProgram.h"

#include "kb/Bench/TestProblem.h"

#include "llvm/Support/Regex.h"

using namespace kb;
using namespace kb::test;
using namespace kb::tune;
using Stop = TuneReport::Stop;

TEST(Budget, GoesWhereTheTimeAboveTheFloorIs) {
  EXPECT_EQ(possibleGain(12, 30, 20), 120);
  EXPECT_LT(possibleGain(1, 100, 101), possibleGain(1, 10, 2));
  EXPECT_DOUBLE_EQ(shareOfFirst({{0, 30}, {1, 10}}, 10, 1), 1 + 8 * 0.75);
  // Only two searches fit; and one that promises nothing takes nothing away.
  EXPECT_DOUBLE_EQ(shareOfFirst({{0, 1}, {1, 1}, {2, 1}}, 2.5, 1), 1.25);
  EXPECT_DOUBLE_EQ(shareOfFirst({{0, 1000}, {1, 1}}, 10, 1), 10);
  EXPECT_DOUBLE_EQ(shareOfFirst({{0, 1}, {1, 1}}, 0.5, 1), 0.5);
}

namespace {
/// A Program's `workspaceBytes` is its time.
struct ScriptedWhole : Evaluator {
  Expected<double> getReady(const Wait &) override { return 0; }
  std::optional<Outcome> evaluate(const Program &, double,
                                  const Wait &) override {
    return outcome;
  }
  Expected<std::vector<double>> retime(ArrayRef<Program> programs,
                                       const Wait &) override {
    std::vector<double> times;
    for (const Program &program : programs)
      times.push_back(static_cast<double>(program.workspaceBytes));
    return times;
  }
  Expected<double> drift(const Wait &) override { return 0; }

  Ruling rule(int64_t defaults, int64_t winners, int64_t dependent) {
    return must(judgeWholePrograms({{.workspaceBytes = defaults},
                                    {.workspaceBytes = winners},
                                    Program{.workspaceBytes = dependent},
                                    reproducible},
                                   *this, {}));
  }
  Outcome outcome;
  bool reproducible = true;
};
} // namespace

TEST(WholeProgram, DependentLaunchMustBeRightAndNoSlower) {
  ScriptedWhole device;
  EXPECT_TRUE(device.rule(1000, 900, 800).decision.dependent);
  EXPECT_EQ(device.rule(1000, 900, 800).bestValue, 800);
  EXPECT_TRUE(device.rule(1000, 900, 901).decision.dependent);
  EXPECT_FALSE(device.rule(1000, 900, 920).decision.dependent);
  device.outcome = {"wrong", "it differs"};
  Ruling ruling = device.rule(1000, 900, 800);
  EXPECT_FALSE(ruling.decision.dependent);
  EXPECT_EQ(ruling.bestValue, 900);
  EXPECT_EQ(ruling.complaint, "it differs");
  EXPECT_FALSE(device.rule(700, 900, 800).decision.dependent);
  // Where two runs differ anyway, a difference says nothing.
  device.reproducible = false;
  EXPECT_TRUE(device.rule(1000, 900, 800).decision.dependent);
}

TEST(WholeProgram, WinnersThatLoseTogetherGiveWayToTheDefaults) {
  ScriptedWhole device;
  EXPECT_TRUE(device.rule(1000, 1005, 1005).decision.usesWinners);
  Ruling ruling = device.rule(1000, 1100, 1050);
  EXPECT_FALSE(ruling.decision.usesWinners);
  EXPECT_TRUE(ruling.decision.dependent);
  EXPECT_EQ(ruling.bestValue, 1000);
}

namespace {
class GraphTest : public testing::Test {
protected:
  /// A scan of the columns, then five equal ones of the rows.
  GraphTest() {
    Graph &graph = workload.graph;
    graph.inputs = {{"x", TensorSpec::rowMajor(DType::F32, {4, 32})}};
    auto add = [&](const char *op, int64_t axis) {
      graph.nodes.push_back({op,
                             {static_cast<unsigned>(graph.nodes.size())},
                             {{"axis", axis}},
                             {std::nullopt}});
    };
    add("onnx.CumSum", 0);
    for (int i = 0; i < 5; ++i)
      add("onnx.CumSum", 1);
    plan = must(planGraph(graph, device.target));
    workload.fills = bench::fillsFor(graph.inputs, plan.module);
    knobs.pins = must(parseKnobLimits("threads=32,items=1"));
    options.databasePath = folder / "db";
    options.budgetSeconds = 600;
    options.jobs = 1;
    options.warn = [&](StringRef message) { warnings += message; };
  }
  Chosen tuneOnce() {
    return must(Tuner(device, options).tune(workload, plan, "case", knobs));
  }

  TempFolder folder;
  DeviceInfo device = must(openSimulator())->info();
  Workload workload;
  Plan plan;
  KnobRequest knobs;
  TunerOptions options;
  std::string warnings;
};
} // namespace

TEST_F(GraphTest, EqualKernelsAreSearchedOnceAndTheBusiestFirst) {
  ASSERT_EQ(plan.skeleton.launches.size(), 6U);
  Chosen first = tuneOnce();
  const TuneReport &report = first.report.value();
  ASSERT_EQ(report.parts.size(), 2U) << warnings;
  EXPECT_EQ(report.parts[0].launches, 5);
  EXPECT_EQ(report.trials, report.legalConfigs);
  EXPECT_TRUE(report.failures.empty());
  // A part's value is that of one launch.
  EXPECT_GT(report.bestValue, 5 * report.parts[0].bestValue);
  EXPECT_LE(report.bestValue, report.defaultValue);

  options.workerPath = folder / "absent";
  Chosen second = tuneOnce();
  EXPECT_EQ(second.report.value().stop, Stop::Known);
  EXPECT_TRUE(serialize(*second.program) == serialize(*first.program));
  EXPECT_EQ(warnings, "");
}

TEST_F(GraphTest, InPlaceTheLongestKernelIsSearchedFirstAndAllAreReached) {
  workload.graph.nodes.resize(2);
  workload.graph.nodes[0].attrs["axis"] = int64_t(1);
  workload.graph.nodes[1].attrs["axis"] = int64_t(0);
  plan = must(planGraph(workload.graph, device.target));
  auto estimate = [&](const KernelPlan &kernel) {
    return kernel.space->estimateUs(
        must(kernel.space->defaultConfig(knobs.pins)));
  };
  ASSERT_LT(estimate(plan.kernels[0]), estimate(plan.kernels[1]));
  std::vector<std::string> order;
  options.compile = [&](const KernelPlan &kernel, const Config &config,
                        const Target &target) {
    if (config != must(kernel.space->defaultConfig(knobs.pins)))
      order.push_back(kernel.ir);
    return compileKernel(kernel, config, target);
  };
  TuneReport report = tuneOnce().report.value();
  EXPECT_EQ(report.trials, report.legalConfigs);
  ASSERT_FALSE(order.empty());
  EXPECT_EQ(order.front(), plan.kernels[1].ir);
  EXPECT_EQ(order.back(), plan.kernels[0].ir);
}

TEST_F(GraphTest, ACandidateThatDoesNothingOrFaultsDoesNotWin) {
  options.compile = [&](const KernelPlan &kernel, const Config &config,
                        const Target &target) -> Expected<Kernel> {
    KB_ASSIGN(Kernel compiled, compileKernel(kernel, config, target));
    if (config == must(kernel.space->defaultConfig(knobs.pins)))
      return compiled;
    compiled.blocks = kernel.ir == plan.kernels[0].ir ? 1000 : 0;
    compiled.sharedBytes = 0;
    compiled.threads = 1;
    return compiled;
  };
  Chosen chosen = tuneOnce();
  const TuneReport &report = chosen.report.value();
  EXPECT_GT(report.trials, 3);
  EXPECT_EQ(static_cast<int>(report.failures.size()), report.trials - 2);
  for (auto [kernel, choice] : llvm::zip(plan.kernels, chosen.kernels))
    EXPECT_EQ(choice.config, must(kernel.space->defaultConfig(knobs.pins)));
}

TEST_F(GraphTest, ACandidateThatIsOffByAThousandthDoesNotWin) {
  options.compile = [&](KernelPlan kernel, const Config &config,
                        const Target &target) {
    if (config != must(kernel.space->defaultConfig(knobs.pins)))
      kernel.ir = llvm::Regex("kb.yield (%[0-9]+) : f32")
                      .sub(R"(%factor = arith.constant 1.001 : f32
                              %wrong = arith.mulf \1, %factor : f32
                              kb.yield %wrong : f32)",
                           kernel.ir);
    return compileKernel(kernel, config, target);
  };
  Chosen chosen = tuneOnce();
  const TuneReport &report = chosen.report.value();
  EXPECT_GT(report.trials, 3);
  EXPECT_EQ(llvm::count_if(report.failures,
                           [](auto &trial) { return trial.cause == "wrong"; }),
            report.trials - 2);
  for (auto [kernel, choice] : llvm::zip(plan.kernels, chosen.kernels))
    EXPECT_EQ(choice.config, must(kernel.space->defaultConfig(knobs.pins)));
}

TEST_F(GraphTest, TheStoredDecisionShapesLaterPrograms) {
  DeviceInfo gpu = fakeGpu();
  plan = must(planGraph(workload.graph, gpu.target));
  Store store(options.databasePath, options.warn);
  Library library(gpu, options, store);
  const KernelPlan &scan = plan.kernels[1];
  std::string winner = scan.space->format(must(scan.space->enumerate()).back());
  store.put(Entry{Key::of(scan, gpu), "", winner, 1});

  for (const Decision &decision :
       {Decision{true, false}, Decision{true, true}, Decision{false, false}}) {
    library.decide(plan, {}, decision, 1, "case");
    Kernel kernel = must(Tuner(gpu, options).choose(plan)).program->kernels[1];
    EXPECT_EQ(kernel.config == winner, decision.usesWinners);
    EXPECT_EQ(kernel.dependent, decision.dependent);
    EXPECT_EQ(StringRef(kernel.ptx).contains("griddepcontrol"),
              decision.dependent);
  }
}

TEST_F(GraphTest, UntunedLaunchesAreDependentsUnlessTheUserForbidsIt) {
  DeviceInfo gpu = fakeGpu();
  plan = must(planGraph(workload.graph, gpu.target));
  Store store(options.databasePath, options.warn);
  Library library(gpu, options, store);
  EXPECT_TRUE(library.decision(plan, {}).dependent);
  setenv("KB_DEPENDENT_LAUNCH", "0", 1);
  EXPECT_FALSE(library.decision(plan, {}).dependent);
  library.decide(plan, {}, {.dependent = true}, 1, "case");
  EXPECT_FALSE(library.decision(plan, {}).dependent);
  unsetenv("KB_DEPENDENT_LAUNCH");
}
