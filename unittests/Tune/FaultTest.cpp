// The whole tuner on the simulator, with candidates that are broken on purpose.

#include "Store.h"
#include "Synthetic.h"

#include "kb/Compiler/Stages.h"
#include "kb/Tune/Tuner.h"
#include "kb/Workload/Reader.h"

#include "llvm/Support/Regex.h"

using namespace kb;
using namespace kb::test;
using namespace kb::tune;
using Stop = TuneReport::Stop;

static constexpr const char *kCases = R"({"op": "onnx.Col2Im", "cases": [{
  "name": "small",
  "inputs": {
    "input": {"dtype": "float32", "shape": [1, 8, 225], "dist": "normal"},
    "image_shape": {"dtype": "int64", "shape": [2],
                    "data": {"kind": "values", "values": [16, 16]}},
    "block_shape": {"dtype": "int64", "shape": [2],
                    "data": {"kind": "values", "values": [2, 2]}}},
  "outputs": {"output": {"dtype": "float32", "shape": [1, 2, 16, 16]}}}]})";

namespace {
/// A regular expression over the kbt text, and what replaces its first match.
struct Edit {
  const char *pattern;
  const char *replacement;
};
constexpr Edit kDropsAStore = {"kbt\\.store [^\n]*", ""};
constexpr Edit kStoresFarAway = {"(kbt\\.store [^[]*\\[%[a-z0-9_]+)[^]]*\\]",
                                 "\\1 + 1048576]"};
constexpr Edit kNeverEnds = {"kbt\\.thread_id[^\n]*", R"(\0
  %from = arith.constant 0 : i64
  %by = arith.constant 1 : i64
  %to = arith.constant 4611686018427387904 : i64
  scf.for %trip = %from to %to step %by : i64 { kbt.barrier })"};

class FaultTest : public testing::Test {
protected:
  FaultTest() {
    options.databasePath = folder / "db";
    options.budgetSeconds = 600;
    options.strategy = Strategy::Exhaustive;
    options.jobs = 1;
    options.warn = [&](StringRef message) { warnings += message; };
    options.compile = [&](const KernelPlan &kernel, const Config &config,
                          const Target &) { return compile(kernel, config); };
  }

  Expected<Kernel> compileEdited(const Config &config, Edit edit) {
    TraceOptions first;
    TraceOptions second;
    first.configs = second.configs = {config};
    first.onStage = [&](Stage stage, StringRef text) {
      if (stage == Stage::Kbt)
        second.fromText = llvm::Regex(edit.pattern).sub(edit.replacement, text);
    };
    KB_TRY(compileTraced(plan, first).takeError());
    KB_ASSIGN(Program program, compileTraced(plan, second));
    return program.kernels.front();
  }

  /// Past the first few, all configs share a binary, which keeps tests short.
  Expected<Kernel> compile(const KernelPlan &kernel, const Config &config) {
    ++compiles;
    size_t rank = llvm::find(configs, config) - configs.begin();
    if (auto edit = edits.find(rank); edit != edits.end()) {
      KB_ASSIGN(last, compileEdited(config, edit->second));
    } else if (rank < 6) {
      KB_ASSIGN(last, compileKernel(kernel, config, plan.target));
    }
    last.config = kernel.space->format(config);
    return last;
  }

  Chosen tuneOnce() {
    return must(Tuner(device, options).tune(workload, plan, "case"));
  }
  std::string configAt(size_t rank) {
    return plan.kernels[0].space->format(configs[rank]);
  }

  TempFolder folder;
  DeviceInfo device = must(openSimulator())->info();
  Workload workload =
      must(parseWorkloads(kCases, "cases.json", allSignatures())).workloads[0];
  Plan plan = must(planGraph(workload.graph, device.target));
  std::vector<Config> configs = must(plan.kernels[0].space->enumerate());
  std::map<size_t, Edit> edits;
  TunerOptions options;
  Kernel last;
  int compiles = 0;
  std::string warnings;
};
} // namespace

TEST_F(FaultTest, WrongStrayAndEndlessCandidatesNeitherWinNorEndTheRun) {
  ASSERT_GT(configs.size(), 6U);
  edits = {{1, kDropsAStore}, {2, kStoresFarAway}, {3, kNeverEnds}};
  Chosen chosen = tuneOnce();
  const TuneReport &report = chosen.report.value();
  EXPECT_EQ(report.stop, Stop::Exhausted);
  EXPECT_EQ(report.trials, static_cast<int>(configs.size()));

  std::map<std::string, std::string> expected = {
      {configAt(1), "wrong"}, {configAt(2), "fault"}, {configAt(3), "timeout"}};
  EXPECT_FALSE(expected.contains(chosen.program->kernels[0].config));
  std::map<std::string, std::string> stored;
  llvm::cantFail(must(Database::openToRead(options.databasePath))
                     .forEachTrial([&](const Trial &trial) {
                       if (!trial.cause.empty())
                         stored[trial.config] = trial.cause;
                     }));
  EXPECT_EQ(stored, expected) << report.failures.at(0).message;
}

TEST_F(FaultTest, ASecondRunNeitherCompilesNorSearchesNorNeedsAWorker) {
  Chosen first = tuneOnce();
  compiles = 0;
  options.workerPath = folder / "absent";
  Chosen second = tuneOnce();
  EXPECT_EQ(compiles, 0);
  EXPECT_EQ(second.report.value().stop, Stop::Known);
  EXPECT_EQ(second.kernels[0].source, ConfigSource::Database);
  EXPECT_TRUE(serialize(*second.program) == serialize(*first.program));
  EXPECT_EQ(warnings, "");
}

TEST_F(FaultTest, AWinnerOfAnotherBuildIsCheckedAndTunedAgainOnlyIfItFails) {
  edits = {{1, kDropsAStore}};
  for (size_t rank : {2, 1}) {
    Store(options.databasePath, options.warn)
        .put(Entry{Key::of(plan.kernels[0], device), "", configAt(rank), 1});
    Chosen chosen = tuneOnce();
    bool broken = rank == 1;
    EXPECT_EQ(chosen.report.value().stop,
              broken ? Stop::Exhausted : Stop::Known);
    EXPECT_EQ(chosen.program->kernels[0].config != configAt(rank), broken);
    EXPECT_EQ(StringRef(warnings).contains("tuned again"), broken);
  }
}

TEST_F(FaultTest, AWorkerThatCannotStartOrDiesGivesAWarningAndTheDefault) {
  for (const std::string &path :
       {folder / "absent", std::string("/bin/false")}) {
    options.workerPath = path;
    warnings.clear();
    Chosen chosen = tuneOnce();
    EXPECT_EQ(chosen.report.value().stop, Stop::Failed);
    EXPECT_EQ(chosen.kernels[0].source, ConfigSource::Default);
    EXPECT_TRUE(StringRef(warnings).contains("worker")) << warnings;
  }
}
