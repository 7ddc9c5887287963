// The search's rules for a GPU, against a scripted device.

#include "Search.h"
#include "Measure.h"
#include "Synthetic.h"

#include <csignal>
#include <thread>

using namespace kb;
using namespace kb::test;
using namespace kb::tune;
using Stop = TuneReport::Stop;

namespace {
/// A kernel's `threads` is its knob.
class SearchTest : public testing::Test, public Evaluator {
protected:
  void TearDown() override { setInterrupted(false); }

  Expected<double> getReady(const Wait &) override { return floorUs; }
  std::optional<Outcome> evaluate(const Program &program, double,
                                  const Wait &) override {
    evaluated.push_back(program.kernels[0].threads);
    if (evaluated.size() == interruptAt)
      setInterrupted(true);
    double us = raceUs(evaluated.back());
    return us > 0 ? Outcome{"", "", us} : Outcome{"wrong", "it differs"};
  }
  Expected<std::vector<double>> retime(ArrayRef<Program> programs,
                                       const Wait &) override {
    ++finals;
    if (finalsFail)
      return internalError("the timer failed");
    std::vector<double> times;
    for (const Program &program : programs)
      times.push_back((finalUs ? finalUs : raceUs)(program.kernels[0].threads));
    return times;
  }
  Expected<double> drift(const Wait &) override {
    return finals > 0 && finals <= driftingFinals ? 0.2 : 0;
  }

  std::optional<Winner> run() {
    auto space = std::make_shared<LineSpace>(20);
    ConfigTable table(*space, must(space->enumerate()));
    request.kernel = std::make_shared<KernelPlan>(KernelPlan{"k", "ir", space});
    request.identity.key = Key::of(*request.kernel, fakeGpu());
    request.link = [](const Kernel &kernel) {
      Program program;
      program.kernels = {kernel};
      return program;
    };
    request.start = now();
    request.deadline = now() + seconds;
    options.warn = [&](StringRef message) { warnings += message; };
    auto compile = [&](const KernelPlan &, const Config &config,
                       const Target &) -> Expected<Kernel> {
      Kernel kernel;
      KB_ASSIGN(kernel.threads, binaryOf(config[0]));
      return kernel;
    };
    CompilePool pool(threads, compile, {});
    report = {};
    evaluated.clear();
    return search(request, table, {options, pool, *this, store}, report);
  }
  int winner() { return run().value().config[0]; }
  size_t storedTrials() {
    return store.trials(request.identity.key, "").size();
  }

  std::function<double(int)> raceUs = [](int n) { return n == 7 ? 8 : 10; };
  std::function<double(int)> finalUs;
  std::function<Expected<int>(int)> binaryOf = [](int n) { return n; };
  double floorUs = 0;
  double seconds = 600;
  size_t interruptAt = 0;
  int threads = 1, driftingFinals = 0;
  bool finalsFail = false;

  TempFolder folder;
  Store store{folder / "db",
              [](StringRef message) { FAIL() << message.str(); }};
  TunerOptions options;
  SearchRequest request;
  TuneReport report;
  std::vector<int> evaluated;
  int finals = 0;
  std::string warnings;
};
} // namespace

TEST_F(SearchTest, TheFastestWinsAndEveryTrialIsStored) {
  EXPECT_EQ(winner(), 7);
  EXPECT_EQ(report.stop, Stop::Exhausted);
  EXPECT_EQ(report.defaultValue, 10);
  EXPECT_EQ(report.bestValue, 8);
  ASSERT_EQ(report.curve.size(), 2U);
  EXPECT_EQ(report.curve[1].best, 8);
  EXPECT_EQ(storedTrials(), 20U);
}

TEST_F(SearchTest, NothingWinsBeforeTheDefaultIsMeasured) {
  threads = 2;
  interruptAt = 1;
  binaryOf = [](int n) {
    while (n == 1 && !interrupted())
      std::this_thread::yield();
    return n;
  };
  EXPECT_FALSE(run());
  EXPECT_EQ(evaluated.size(), 1U);
}

TEST(CompilePool, GivesTheFirstSubmittedOfThoseThatAreCompiled) {
  CompilePool *self = nullptr;
  CompilePool pool(
      2,
      [&](const KernelPlan &, const Config &config, const Target &) {
        while (config[0] == 0 && self->waiting() < 2)
          std::this_thread::yield();
        return Kernel();
      },
      {});
  self = &pool;
  for (int n : {0, 1, 2})
    pool.submit(n, std::make_shared<KernelPlan>(), {n});
  while (pool.inFlight() > 0)
    std::this_thread::yield();
  for (size_t index : {0, 1, 2})
    EXPECT_EQ(pool.take().value().index, index);
}

TEST_F(SearchTest, ATieKeepsTheDefault) {
  raceUs = [](int n) { return n == 7 ? 9.93 : 10; };
  EXPECT_EQ(winner(), 1);
}

TEST_F(SearchTest, TheFinalsOverruleALuckyRace) {
  raceUs = [](int n) { return n == 7 ? 8 : n == 9 ? 8.2 : 10; };
  finalUs = [](int n) { return n == 7 ? 8.5 : n == 9 ? 8.1 : 10; };
  EXPECT_EQ(winner(), 9);
  EXPECT_EQ(report.bestValue, 8.1);
}

TEST_F(SearchTest, StopsAtTheFloorOnlyAboveFiveMicroseconds) {
  floorUs = 9.9;
  run();
  EXPECT_EQ(report.stop, Stop::Floor);
  EXPECT_EQ(report.trials, 1);

  options.retune = true;
  floorUs = 4;
  raceUs = [](int) { return 4; };
  run();
  EXPECT_EQ(report.stop, Stop::Exhausted);
}

TEST_F(SearchTest, NeighboursAreTriedRightAfterTheDefault) {
  request.seeds = {"n=13", "n=900"};
  run();
  evaluated.resize(3);
  EXPECT_EQ(evaluated, (std::vector<int>{1, 13, 20}));
}

TEST_F(SearchTest, AnIdenticalBinaryIsNotRunAgain) {
  binaryOf = [](int n) { return std::min(n, 7); };
  run();
  EXPECT_EQ(evaluated.size(), 7U);
  EXPECT_EQ(report.duplicates, 13);
}

TEST_F(SearchTest, ACompilerThatRefusesOrCrashesCostsOneCandidate) {
  binaryOf = [](int n) -> Expected<int> {
    if (n == 3)
      std::raise(SIGSEGV);
    if (n == 4)
      return internalError("no such instruction");
    return n;
  };
  EXPECT_EQ(winner(), 7);
  std::map<std::string, std::string> messages;
  for (const TuneReport::FailedTrial &failure : report.failures)
    messages[failure.config] = failure.cause + ": " + failure.message;
  EXPECT_EQ(messages,
            (decltype(messages){{"n=3", "compile: the compiler crashed"},
                                {"n=4", "compile: no such instruction"}}));
}

TEST_F(SearchTest, AWrongDefaultLosesEvenToSlowerConfigs) {
  raceUs = [](int n) { return n == 1 ? 0 : 10 + n; };
  EXPECT_EQ(winner(), 2);
}

TEST_F(SearchTest, GivesUpWithAWarningWhenNothingPasses) {
  raceUs = [](int) { return 0; };
  EXPECT_FALSE(run());
  EXPECT_EQ(report.stop, Stop::Failed);
  EXPECT_NE(warnings.find("it differs"), std::string::npos);
}

TEST_F(SearchTest, NoBudgetGivesNoWinner) {
  seconds = 0;
  EXPECT_FALSE(run());
  EXPECT_EQ(report.stop, Stop::Budget);
  EXPECT_NE(warnings.find("--budget"), std::string::npos);
}

TEST_F(SearchTest, OneDriftRepeatsTheFinals) {
  driftingFinals = 1;
  EXPECT_TRUE(run().value().finished);
  EXPECT_EQ(finals, 2);
  EXPECT_FALSE(report.drifted);
}

TEST_F(SearchTest, ALastingDriftIsReportedAndItsTrialsAreDropped) {
  driftingFinals = 2;
  EXPECT_EQ(winner(), 7);
  EXPECT_TRUE(report.drifted);
  EXPECT_NE(warnings.find("control kernel"), std::string::npos);
  EXPECT_EQ(storedTrials(), 0U);
}

TEST_F(SearchTest, FailedFinalsLeaveTheSearchUnfinished) {
  finalsFail = true;
  EXPECT_FALSE(run().value().finished);
}

TEST_F(SearchTest, AnInterruptKeepsTheBestAndTheNextSearchResumes) {
  options.strategy = Strategy::Exhaustive;
  interruptAt = 12;
  Winner early = run().value();
  EXPECT_EQ(report.stop, Stop::Interrupted);
  EXPECT_EQ(early.config[0], 7);
  EXPECT_FALSE(early.finished);

  setInterrupted(false);
  interruptAt = 0;
  EXPECT_EQ(winner(), 7);
  EXPECT_EQ(report.resumed, 12);
  EXPECT_EQ(evaluated,
            (std::vector<int>{1, 7, 2, 13, 14, 15, 16, 17, 18, 19, 20}));
}

TEST(Race, CloseCandidatesGetMoreSamplesThanHopelessOnes) {
  EXPECT_EQ(samplesDeserved(1, 30, 300, 10), 1);
  EXPECT_EQ(samplesDeserved(1, 13, 300, 10), 3);
  EXPECT_EQ(samplesDeserved(3, 10.1, 300, 10), 11);
  EXPECT_EQ(samplesDeserved(1, 10, 300, 0), 11);
  // A long kernel needs few samples, and cannot afford more.
  EXPECT_EQ(samplesDeserved(1, 5000, 20000, 5000), 3);
}

TEST(Score, PrefersFewerSectorsAndAFullerGpu) {
  auto score = [](int64_t blocks, double sectors) {
    Program program;
    program.kernels.emplace_back().blocks = blocks;
    program.launches = {{}};
    return simulatorScore(program, KernelCounts{1e5, 0, sectors},
                          fakeGpu().target);
  };
  EXPECT_LT(score(132, 1e5), score(132, 2e5));
  EXPECT_LT(score(132, 1e5), score(2, 1e5));
}

TEST_F(SearchTest, APatientSearchGetsOneResultPastItsDeadline) {
  seconds = 0;
  EXPECT_FALSE(run());
  request.patientUntil = now() + 600;
  EXPECT_FALSE(run().value().finished);
  EXPECT_EQ(evaluated, std::vector{1});
}
