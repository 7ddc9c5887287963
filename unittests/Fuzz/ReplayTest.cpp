// The fuzzers' seeds and past findings, whole and cut off at every byte. A
// target aborts if a promise breaks.

#include "../../fuzz/Targets.h"

#include "kb/Support/Text.h"

#include "gtest/gtest.h"

#include <filesystem>

using namespace kb;

static size_t replay(const std::string &folder, void (*target)(StringRef)) {
  size_t files = 0;
  for (const auto &entry : std::filesystem::directory_iterator(
           KB_SOURCE_DIR "/fuzz/inputs/" + folder)) {
    std::string bytes = llvm::cantFail(readFile(entry.path().string()));
    for (size_t length = 0; length <= bytes.size(); ++length)
      target(StringRef(bytes).take_front(length));
    ++files;
  }
  return files;
}

TEST(Replay, CaseFiles) {
  EXPECT_GT(replay("case_file", fuzz::readWorkloadFile), 0U);
}

TEST(Replay, Traces) { EXPECT_GT(replay("trace", fuzz::readWorkloadFile), 0U); }

TEST(Replay, Expressions) {
  EXPECT_GT(replay("expression", fuzz::evaluateMetric), 0U);
}

TEST(Replay, Notation) {
  EXPECT_GT(replay("notation", fuzz::checkNotation), 0U);
}
