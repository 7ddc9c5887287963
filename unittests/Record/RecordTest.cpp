#include "kb/Record/Record.h"

#include "kb/Record/Digest.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"
#include "gtest/gtest.h"

#include <cstdlib>
#include <filesystem>
#include <set>
#include <thread>

using namespace kb;
using namespace kb::record;
namespace json = llvm::json;
namespace fs = std::filesystem;

static json::Value parsed(StringRef text) {
  return llvm::cantFail(json::parse(text));
}

/// The value at a path such as "run.spec.status", as canonical text.
static std::string at(const json::Value &root, StringRef path) {
  const json::Value *value = &root;
  for (StringRef key : llvm::split(path, '.'))
    value = value ? value->getAsObject()->get(key) : nullptr;
  return value ? canonicalJson(*value) : "absent";
}

static std::string quotedDigest(const json::Value &record, StringRef document) {
  return '"' + digestOfDocument(*record.getAsObject()->getObject(document)) +
         '"';
}

static Workload compress() {
  Workload workload{
      .file = "dir/cases.json", .name = "Rows 4", .op = "onnx.Compress"};
  workload.graph.inputs = {
      {"X", {DType::F16, {4, 2}, {2, 1}, 3}},
      {"condition", TensorSpec::rowMajor(DType::Bool, {})}};
  workload.graph.nodes = {{"onnx.Compress", {0, 1}, {{"axis", int64_t(0)}}}};
  workload.fills = {{.kind = Fill::Kind::Normal},
                    {.kind = Fill::Kind::Values, .values = "\1"}};
  workload.outputs = {{"x", DType::F16, {1, 2}}};
  return workload;
}

static record::Run timedRun() {
  return {.environment = {false, "NVIDIA H100 80GB HBM3", "sm_90a", "13.0",
                          int64_t(80) << 30},
          .kernels = {{"scan", "threads=256,items=4", "ptx text"}},
          .launches = 1,
          .maxError = 0.5,
          .timing = Timing{.samplesUs = {9, 2, 4, 1}, .floorUs = 0.75},
          .compileSeconds = 0.25,
          .observedAt = std::chrono::system_clock::time_point(
              std::chrono::milliseconds(1000000000007))};
}

static json::Value recordOf(const record::Run &run,
                            const Workload &workload = compress()) {
  return parsed(llvm::cantFail(format(workload, run)));
}

TEST(Digest, NumbersAreJavaScripts) {
  EXPECT_EQ(canonicalJson(parsed("[1.0, -0.0, 1e-5, 1e-6, 1e-7, -1.5e-7, "
                                 "123.456, 1e20, 1e21, 0.30000000000000004]")),
            "[1,0,0.00001,0.000001,1e-7,-1.5e-7,123.456,100000000000000000000,"
            "1e+21,0.30000000000000004]");
}

TEST(Digest, KeysSortByUtf16AndFewCharactersAreEscaped) {
  EXPECT_EQ(
      canonicalJson(parsed(
          R"({"\uff21": null, "\ud83d\ude00": [true], "b": "/\u00e9\u001f\n\"", "B": {}})")),
      "{\"B\":{},\"b\":\"/"
      "\u00e9\\u001f\\n\\\"\",\"\U0001f600\":[true],\"\uff21\":null}");
}

TEST(Digest, ReproducesThePublishedRecord) {
  const char *given = std::getenv("KB_DATA");
  auto file = llvm::MemoryBuffer::getFile(
      llvm::Twine(given ? given : KB_SOURCE_DIR "/../shared/data") +
      "/shufflenet-torch-compile.record.json");
  if (!file)
    GTEST_SKIP() << "no public data";
  json::Value record = parsed((*file)->getBuffer());
  EXPECT_EQ(quotedDigest(record, "protocol"),
            at(record, "run.spec.protocolDigest"));
  EXPECT_EQ(quotedDigest(record, "environment"),
            at(record, "run.spec.environmentDigest"));
}

TEST(Record, GraphReplayGivesTheMedianAndTheFloor) {
  json::Value record = recordOf(timedRun());
  EXPECT_EQ(at(record, "run.spec.timing.primaryStatistic"), "\"median\"");
  EXPECT_EQ(at(record, "run.spec.timing.latencyNs.median"), "3000");
  // 4000 - 1.96 * 3082.2 / 2 lies under the minimum, and is raised to it.
  EXPECT_EQ(at(record, "run.spec.timing.latencyNs.confidence95"),
            "[1000,7021]");
  EXPECT_EQ(
      at(record, "run.spec.measurements"),
      R"([{"metric":"latency","statistic":"std","unit":"ns","value":3082},)"
      R"({"metric":"floor","statistic":"value","unit":"ns","value":750}])");
  EXPECT_EQ(at(record, "run.spec.observedAt"), "\"2001-09-09T01:46:40.007Z\"");
  EXPECT_EQ(at(record, "environment.spec.hardware.architecture"), "\"sm_90\"");
  EXPECT_EQ(at(record, "run.spec.sourceNative.metrics.control_drifted"),
            "absent");
}

TEST(Record, EventsGiveTheMeanAndItsInterval) {
  record::Run run = timedRun();
  run.protocol = Protocol::KernelBench;
  run.timing = Timing{.samplesUs = std::vector(50, 8340 - 85.2),
                      .warmups = 3,
                      .controlDrifted = true};
  run.timing->samplesUs.resize(100, 8340 + 85.2);
  json::Value record = recordOf(run);
  EXPECT_EQ(at(record, "run.spec.timing.primaryStatistic"), "\"mean\"");
  EXPECT_EQ(at(record, "run.spec.timing.latencyNs.mean"), "8340000");
  EXPECT_EQ(at(record, "run.spec.timing.latencyNs.confidence95"),
            "[8323301,8356699]");
  EXPECT_EQ(at(record, "protocol.spec.measurement.warmupIterations"), "3");
  EXPECT_EQ(at(record, "run.spec.sourceNative.metrics.control_drifted"), "1");
}

TEST(Record, SimulatedAndFailedRunsHaveNoTime) {
  record::Run simulated = timedRun(), failed = timedRun();
  simulated.environment.simulated = true;
  failed.status = Status::IncorrectNumerical;
  failed.maxError = std::numeric_limits<double>::infinity();
  for (const record::Run &run : {simulated, failed}) {
    json::Value record = recordOf(run);
    EXPECT_EQ(at(record, "run.spec.timing"), "absent");
    EXPECT_EQ(at(record, "run.spec.measurements"), "absent");
    EXPECT_EQ(at(record, "protocol.spec.measurement.timer"), "\"none\"");
  }
  EXPECT_EQ(at(recordOf(simulated), "run.spec.sourceNative.metrics"),
            R"({"launches":1})");
  EXPECT_EQ(at(recordOf(simulated), "environment.spec.hardware.product"),
            "\"simulator\"");
  EXPECT_EQ(at(recordOf(failed), "run.spec.status"), "\"incorrect_numerical\"");
}

TEST(Record, DocumentsLinkByDigest) {
  json::Value record = recordOf(timedRun());
  for (std::string name :
       {"implementation", "workload", "protocol", "environment"})
    EXPECT_EQ(at(record, "run.spec." + name + "Digest"),
              quotedDigest(record, name));
  EXPECT_EQ(at(record, "workload.spec.operationSpecDigest"),
            quotedDigest(record, "operation"));
  EXPECT_EQ(at(record, "implementation.spec.operation.specDigest"),
            quotedDigest(record, "operation"));
  EXPECT_EQ(at(record, "workload.spec.axes"),
            R"({"condition_d0":1,"x_2_d0":1,"x_2_d1":2,"x_d0":4,"x_d1":2})");
  EXPECT_EQ(at(record, "workload.spec.tensors.x.alignmentBytes"), "2");
  EXPECT_NE(at(record, "implementation.spec.buildVariants")
                .find(R"("kernel0_threads":"256")"),
            std::string::npos);
}

TEST(Record, TheWorkloadsDigestFollowsTheProblemAndNotItsName) {
  auto digestAfter = [](void (*change)(Workload &)) {
    Workload workload = compress();
    change(workload);
    return quotedDigest(recordOf(timedRun(), workload), "workload");
  };
  std::string plain = digestAfter([](Workload &) {});
  EXPECT_EQ(plain, digestAfter([](Workload &w) { w.name = w.file = "other"; }));
  EXPECT_NE(plain, digestAfter([](Workload &w) { w.fills[1].values = "\2"; }));
  EXPECT_NE(plain, digestAfter([](Workload &w) {
              w.graph.inputs[0].spec.strides[0] = 3;
            }));
  EXPECT_NE(plain, digestAfter([](Workload &w) {
              w.graph.nodes[0].attrs["axis"] = int64_t(1);
            }));
  EXPECT_NE(plain, digestAfter([](Workload &w) { w.graph.allowTf32 = true; }));
}

TEST(Record, ACaseWithNoKnownOutputHasNone) {
  Workload workload = compress();
  workload.outputs.clear();
  EXPECT_EQ(takeFailure(format(workload, timedRun()).takeError()).kind,
            ErrorKind::Unsupported);
}

TEST(RecordFiles, WritersAtOnceLoseNothingAndStayInTheDirectory) {
  llvm::SmallString<128> root;
  ASSERT_FALSE(llvm::sys::fs::createUniqueDirectory("kb-records", root));
  std::string directory = root.str().str() + "/100% new/out";
  llvm::cantFail(prepareDirectory(directory));
  Workload workload = compress();
  workload.name = "../\xff \u00e9/Up";
  std::vector<std::jthread> writers;
  writers.reserve(3);
  for (int i = 0; i < 3; ++i)
    writers.emplace_back(
        [&] { llvm::cantFail(write(directory, workload, timedRun())); });
  writers.clear();

  std::set<std::string> names;
  for (const auto &entry : fs::directory_iterator(directory)) {
    names.insert(entry.path().filename());
    EXPECT_EQ(entry.file_size(),
              llvm::cantFail(format(workload, timedRun())).size());
  }
  EXPECT_EQ(names, (std::set<std::string>{"onnx-compress-up.record.json",
                                          "onnx-compress-up.2.record.json",
                                          "onnx-compress-up.3.record.json"}));
  EXPECT_EQ(
      takeFailure(prepareDirectory(directory + "/" + *names.begin())).kind,
      ErrorKind::Invalid);
  fs::remove_all(root.str().str());
}
