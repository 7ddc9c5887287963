// The readers on real files: kb's own, and the public ones where they are
// there.

#include "Reading.h"

#include "kb/Support/Text.h"

#include <cstdlib>
#include <filesystem>

using namespace kb;
using namespace kb::test;
namespace fs = std::filesystem;

static Expected<WorkloadFile> readWorkloads(StringRef path,
                                            ArrayRef<Signature> known) {
  KB_ASSIGN(std::string bytes, readFile(path));
  return parseWorkloads(bytes, path, known);
}

static WorkloadFile workloadsIn(const fs::path &path,
                                ArrayRef<Signature> known = operators()) {
  Expected<WorkloadFile> file = readWorkloads(path.string(), known);
  if (file)
    return std::move(*file);
  throw std::runtime_error(takeFailure(file.takeError()).message);
}

TEST(Files, OurOwnCasesReadWithNoComplaint) {
  size_t cases = 0;
  for (const auto &entry :
       fs::recursive_directory_iterator(KB_SOURCE_DIR "/cases")) {
    if (entry.path().extension() != ".json" &&
        entry.path().extension() != ".txt")
      continue;
    WorkloadFile file = workloadsIn(entry.path());
    EXPECT_EQ(file.warnings, std::vector<std::string>());
    for (const Workload &workload : file.workloads) {
      // These tests bring only some of the operators.
      if (StringRef(causeOf(workload)).starts_with("unknown operator"))
        continue;
      EXPECT_EQ(causeOf(workload), "") << workload.where();
      EXPECT_EQ(workload.warnings, std::vector<std::string>());
      ++cases;
    }
  }
  EXPECT_GE(cases, 85U);
}

TEST(Files, AMissingFileOrAFolderIsInvalid) {
  for (const char *path :
       {KB_SOURCE_DIR "/cases/absent.json", KB_SOURCE_DIR "/cases"}) {
    Failure failure = takeFailure(readWorkloads(path, operators()).takeError());
    EXPECT_EQ(failure.kind, ErrorKind::Invalid);
    EXPECT_HAS(failure.message, std::string(path) + ": cannot be read");
  }
}

namespace {
class PublicData : public testing::Test {
protected:
  void SetUp() override {
    const char *given = std::getenv("KB_DATA");
    data = given ? given : KB_SOURCE_DIR "/../shared/data";
    if (!fs::is_directory(data))
      GTEST_SKIP() << "no public data at " << data;
  }
  fs::path data;
};
} // namespace

TEST_F(PublicData, PastedTextEqualsTheFiles) {
  for (auto [pasted, clean, count] :
       {std::tuple("cases-a.txt", "compress.json", 10U),
        {"cases-b.txt", "col2im.json", 7U},
        {"dataset-page.txt", "bmm.csv", 95U}}) {
    WorkloadFile got = workloadsIn(data / "pasted" / pasted),
                 want = workloadsIn(data / clean);
    ASSERT_EQ(want.workloads.size(), count);
    ASSERT_EQ(namesOf(got), namesOf(want));
    for (auto [a, b] : llvm::zip_equal(got.workloads, want.workloads)) {
      ASSERT_EQ(causeOf(a) + causeOf(b), "");
      EXPECT_EQ(a.op, b.op);
      EXPECT_EQ(a.filledInputs(), b.filledInputs());
      EXPECT_EQ(a.graph.nodes[0].attrs, b.graph.nodes[0].attrs);
      EXPECT_EQ(a.totalCalls(), b.totalCalls());
    }
  }
}

TEST_F(PublicData, EveryCaseAndMetricReads) {
  size_t metrics = 0;
  for (const char *folder : {"casefiles", "edge"})
    for (const auto &entry : fs::directory_iterator(data / folder)) {
      std::string stem =
          StringRef(entry.path().filename().string()).split('.').first.str();
      Signature takesAll{(stem == "bmm" ? "aten." : "onnx.") + stem,
                         {{"all", Parameter::Kind::TensorList}},
                         {"result"}};
      WorkloadFile file = workloadsIn(entry.path(), takesAll);
      for (const std::string &warning : file.warnings)
        EXPECT_TRUE(StringRef(warning).contains("the knob") ||
                    StringRef(warning).contains("tunables"))
            << warning;
      for (const Workload &workload : file.workloads) {
        EXPECT_EQ(causeOf(workload), "") << workload.where();
        EXPECT_EQ(workload.warnings, std::vector<std::string>());
        metrics += workload.metrics.size();
      }
    }
  EXPECT_GE(metrics, 397U);
}

TEST_F(PublicData, EveryTraceRowParses) {
  size_t rows = 0;
  for (const auto &entry : fs::recursive_directory_iterator(data / "traces")) {
    if (entry.path().extension() != ".txt")
      continue;
    for (const Workload &row : workloadsIn(entry.path()).workloads) {
      EXPECT_TRUE(!row.failure || row.failure->kind == ErrorKind::Unsupported)
          << row.describe(*row.failure);
      EXPECT_EQ(row.name.find_first_of(" *?[]{}\\"), std::string::npos);
      ++rows;
    }
  }
  EXPECT_GT(rows, 10000U);
}
