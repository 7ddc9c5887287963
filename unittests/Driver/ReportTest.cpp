// How times are shown. Only a GPU gives any, so these runs are made up.

#include "Report.h"

#include "JsonLine.h"

#include <gtest/gtest.h>

using namespace kb;
using namespace kb::driver;

/// A case that moves 8 MB, whose floor is 2 us.
static CaseRun timedRun(StringRef name, double us, int64_t calls) {
  CaseRun run;
  run.workload.name = name;
  run.workload.models = {{"model", calls}};
  run.workload.metrics = {{Metric::Kind::Flops, "", 1e6}};
  run.problem.traffic = {{0, 8000000}};
  Program program;
  program.kernels = {{"copy", "pointwise", "threads=64"}};
  program.launches.resize(1);
  run.chosen = {std::make_shared<const Program>(program), {KernelChoice()}};
  run.timing = {bench::Protocol::Replay, {us + 50, us, us - 1}};
  run.floor = {2, 1};
  return run;
}

static void expectContains(StringRef text, StringRef part) {
  EXPECT_TRUE(text.contains(part)) << text.str();
}

TEST(Report, TheTableGivesTimesRatesAndBothGeometricMeans) {
  Options options;
  DeviceInfo device;
  Console console;
  Report report(options, device, console, std::vector<Case>(2));
  Tally tally;
  testing::internal::CaptureStdout();
  report.printHeader();
  for (const CaseRun &run : {timedRun("a", 4, 3), timedRun("b", 64, 1)}) {
    report.print(run);
    tally.add(run);
  }
  report.printSummary(tally);
  std::string text = testing::internal::GetCapturedStdout();

  expectContains(text, "case  status        time us  floor us   x floor      "
                       "GB/s file's metric  config\n"
                       "a     passed           4.00      2.00      2.00      "
                       "2000   250 GFLOP/s  threads=64\n");
  expectContains(text, "geometric mean: 16.00 us, 8.000x the floor\n"
                       "weighted by calls: 8.00 us, 4.000x the floor\n");
}

TEST(Report, AJsonLineGivesTheTimeBesideItsFloor) {
  expectContains(formatJsonLine(timedRun("a", 4, 1), {}),
                 R"("latency_us":4.0,"floor_us":2.0,"stream_us":2.0,)"
                 R"("arithmetic_us":1.0,"floor_ratio":2.0,"gb_per_s":2000.0,)");
}
