// Where temporaries lie, and the rules for set-up and for replaced inputs.

#include "kb/Program/Program.h"

#include <random>

#include <gtest/gtest.h>

using namespace kb;
using Role = ProgramBuffer::Role;

namespace {

/// A temporary that takes `units` times 256 bytes, from one launch to another.
struct Use {
  int64_t units;
  unsigned first, last;
};

Program programOf(ArrayRef<Use> uses, unsigned numSetUp = 0) {
  Program program;
  for (const Use &use : uses) {
    program.launches.resize(
        std::max<size_t>(program.launches.size(), use.last + 1));
    for (unsigned launch : {use.first, use.last})
      program.launches[launch].operands.push_back(program.buffers.size());
    program.buffers.push_back(
        {Role::Temporary, "t",
         TensorSpec::rowMajor(DType::U8, {use.units * 256 - 1})});
  }
  for (unsigned i = 0; i < numSetUp; ++i)
    program.launches[i].setUp = true;
  placeTemporaries(program);
  return program;
}

TEST(Workspace, ASmallTensorThatLivesLongSplitsNoRoom) {
  // In the order of launches, the last would not fit below the second.
  EXPECT_EQ(programOf({{4, 0, 1}, {1, 1, 3}, {5, 2, 3}}).workspaceBytes,
            6 * 256);
}

TEST(Workspace, OnlyWhatARunReadsOutlivesTheSetUp) {
  EXPECT_EQ(programOf({{8, 0, 1}, {2, 1, 2}, {8, 3, 3}}, 2).workspaceBytes,
            10 * 256);
}

TEST(Workspace, ThousandsOfTensorsNeverCollideAndWasteLittle) {
  constexpr unsigned kLaunches = 5000, kSetUp = 200;
  std::mt19937 random(1);
  std::vector<Use> uses;
  for (unsigned i = 0; i < kLaunches; ++i) {
    // Most are read soon, and some are kept as for a backward pass.
    unsigned last = random() % 8 == 0 ? kLaunches - i : i + random() % 6;
    uses.push_back({int64_t(1) << random() % 12, i, std::max(i, last)});
  }
  Program program = programOf(uses, kSetUp);
  std::vector<int64_t> live(kLaunches + 6);
  for (Use &use : uses) {
    if (use.first < kSetUp && use.last >= kSetUp)
      use.last = live.size() - 1;
    for (unsigned step = use.first; step <= use.last; ++step)
      live[step] += use.units * 256;
  }
  for (size_t a = 0; a < uses.size(); ++a) {
    int64_t at = program.buffers[a].workspaceOffset;
    ASSERT_EQ(at % 256, 0);
    ASSERT_LE(at + uses[a].units * 256, program.workspaceBytes);
    for (size_t b = a + 1; b < uses.size() && b <= uses[a].last; ++b) {
      int64_t other = program.buffers[b].workspaceOffset;
      ASSERT_TRUE(at + uses[a].units * 256 <= other ||
                  other + uses[b].units * 256 <= at)
          << a << " and " << b;
    }
  }
  EXPECT_LE(program.workspaceBytes, std::ranges::max(live) * 21 / 20);
}

Program updatesInPlace() {
  TensorSpec spec = TensorSpec::rowMajor(DType::F32, {4});
  return {.buffers = {{.name = "x", .spec = spec},
                      {.name = "w", .spec = spec, .constant = true},
                      {Role::Output, "y", spec, -1, 0, 0, false, 0},
                      {Role::Temporary, "t", spec}},
          .workspaceBytes = 256,
          .kernels = {{.dependent = true}, {.blocks = 0}},
          .launches = {{0, {1, 3}, true}, {1, {0}}, {0, {0, 3, 2}}}};
}

TEST(Places, AreStoredAndLeftOutOfTheCount) {
  Program program =
      llvm::cantFail(deserializeProgram(serialize(updatesInPlace())));
  EXPECT_TRUE(program.buffers[1].constant);
  EXPECT_EQ(program.buffers[2].replaces, 0);
  EXPECT_TRUE(program.launches[0].setUp);
  EXPECT_TRUE(program.kernels[0].dependent);
  EXPECT_EQ(program.numRunLaunches(), 1U);
}

TEST(Places, AreValidated) {
  auto refusal = [](llvm::function_ref<void(Program &)> edit) {
    Program program = updatesInPlace();
    edit(program);
    return llvm::toString(validate(program));
  };
  EXPECT_EQ(refusal([](Program &p) { p.launches[1].setUp = true; }),
            "launch 1: it sets up, so 'x' must be a constant or a temporary");
  EXPECT_EQ(
      refusal([](Program &p) { std::swap(p.launches[1], p.launches[2]); }),
      "launch 2 reads 'x' after an output has replaced it");
  EXPECT_EQ(refusal([](Program &p) { p.buffers[2].constant = true; }),
            "buffer 'y': only an input can be constant");
  EXPECT_EQ(refusal([](Program &p) { p.buffers[2].replaces = 4; }),
            "buffer 'y': 'replaces' is 4, must be in [0, 3]");
  EXPECT_EQ(refusal([](Program &p) { p.buffers[2].replaces = 1; }),
            "buffer 'y': 'replaces' is 1, must lead from an output to an input "
            "that is laid out alike and is not constant");
}

} // namespace
