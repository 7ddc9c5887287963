// Programs of several launches: set-up, graphs and dependent launches.

#include "Fixture.h"

#include "kb/Runtime/InstanceLayout.h"

#include "kb/CAPI/Runtime.h"
#include "kb/Runtime/Cuda/LoadedProgram.h"

#include <random>

using namespace kb;
using namespace kb::test;

namespace {

class Runs : public Cuda {
protected:
  void SetUp() override {
    Cuda::SetUp();
    makeChain();
  }

  static std::vector<Span> bind(uint64_t x, uint64_t y) {
    return {{x << 12, 32}, {0x500, 32}, {y << 20, 32}};
  }

  /// Leaves only this run in the mock's lists, and gives its kernels' names.
  Log run(Instance &instance, uint64_t x = 1, uint64_t y = 1) {
    mock.log.clear();
    mock.launches.clear();
    cantFail(instance.run(bind(x, y)));
    Log names;
    for (const MockLaunch &launch : mock.launches)
      names.push_back(launch.name);
    return names;
  }

  const Log plain = {"mapped", "k", "k", "k"};
  const Log first = {"pack", "mapped", "k", "k", "k"};
};

TEST_F(Runs, TheFirstRunPreparesUnlessSomebodyHas) {
  auto instance = cantFail(instantiate());
  EXPECT_EQ(run(*instance), first);
  EXPECT_EQ(run(*instance), plain);

  instance = cantFail(instantiate());
  cantFail(instance->prepare(bind(1, 1)));
  EXPECT_EQ(mock.launches.back().name, "pack");
  EXPECT_EQ(mock.launches.back().params[0], 0x500U);
  EXPECT_EQ(run(*instance), plain);
}

TEST_F(Runs, ACapturedRunIsPlainLaunchesAndPreparesOnlyItself) {
  auto instance = cantFail(instantiate());
  mock.capturing = true;
  EXPECT_EQ(run(*instance), first);
  mock.capturing = false;
  EXPECT_EQ(run(*instance), first);
  run(*instance);
  mock.capturing = true;
  EXPECT_EQ(run(*instance), plain);
  EXPECT_FALSE(llvm::is_contained(mock.log, "launch graph"));
  mock.capturing = false;
}

TEST_F(Runs, KeepsAFewGraphsAndUpdatesOnlyWhatChanged) {
  auto instance = cantFail(instantiate());
  run(*instance);
  run(*instance);
  EXPECT_EQ(mock.log, (Log{"instantiate", "launch graph"}));
  for (uint64_t y : {2, 3, 4}) {
    run(*instance, 1, y);
    EXPECT_EQ(mock.log, (Log{"instantiate", "update 3", "launch graph"}));
  }
  for (uint64_t y : {3, 1, 4, 2}) {
    run(*instance, 1, y);
    EXPECT_EQ(mock.log, Log{"launch graph"});
  }
  // The one that has been idle longest has y = 3.
  run(*instance, 9, 3);
  EXPECT_EQ(mock.log, (Log{"map type 6 swizzle 1 sizes 8x2 stride 16 box 8x2",
                           "update 0", "launch graph"}));
}

TEST_F(Runs, AGraphLaunchesWhatPlainLaunchesDo) {
  for (Kernel &each : program.kernels)
    each.dependent = true;
  auto instance = cantFail(instantiate());
  run(*instance);
  std::mt19937 random(1);
  for (int i = 0; i < 200; ++i) {
    uint64_t x = 1 + random() % 3, y = 1 + random() % 3;
    mock.capturing = true;
    run(*instance, x, y);
    mock.capturing = false;
    std::vector<MockLaunch> expected = mock.launches;
    ASSERT_EQ(expected.front().params[0], x << 12);
    ASSERT_EQ(expected.back().params[1], y << 20);
    x = 1 + random() % 3, y = 1 + random() % 3;
    expected.front().params[0] = x << 12;
    expected.back().params[1] = y << 20;
    run(*instance, x, y);
    ASSERT_EQ(mock.log.back(), "launch graph");
    ASSERT_EQ(mock.launches, expected);
  }
}

TEST_F(Runs, OnlyLaunchesWithinARunOverlap) {
  for (Kernel &each : program.kernels)
    each.dependent = true;
  program.kernels.push_back({.name = "empty", .blocks = 0});
  program.launches.insert(program.launches.begin(), Launch{3});
  run(*cantFail(instantiate()));
  ASSERT_EQ(mock.launches.size(), 5U);
  for (auto [i, launch] : llvm::enumerate(mock.launches))
    EXPECT_EQ(launch.overlaps, i >= 2) << i;
}

TEST_F(Runs, NoLaunchOverlapsAcrossAnEmptyGrid) {
  Program chain{.kernels = {{.blocks = 1}, {.blocks = 0}},
                .launches = {{0}, {0}, {1}, {0}, {0}}};
  chain.kernels[0].dependent = true;
  EXPECT_EQ(overlappingLaunches(chain),
            (std::vector{false, true, false, false, true}));
}

TEST_F(Runs, AFailedGraphCallLeavesNoStaleGraph) {
  auto instance = cantFail(instantiate());
  run(*instance);
  uint64_t y = 1;
  for (const char *name :
       {"cuGraphAddKernelNode_v2", "cuGraphExecKernelNodeSetParams_v2"}) {
    mock.failures = {{name, 2}};
    EXPECT_EQ(takeFailure(instance->run(bind(1, ++y))).kind,
              ErrorKind::OutOfMemory);
    mock.failures.clear();
    EXPECT_EQ(run(*instance, 1, y), plain);
    EXPECT_EQ(mock.launches.back().params[1], y << 20);
  }
}

TEST_F(Runs, FewLaunchesOrTheEnvironmentRuleOutAGraph) {
  auto usesGraph = [&] {
    auto instance = cantFail(instantiate());
    run(*instance);
    run(*instance);
    return mock.log.back() == "launch graph";
  };
  EXPECT_TRUE(usesGraph());
  setenv("KB_CUDA_GRAPHS", "0", 1);
  EXPECT_FALSE(usesGraph());
  unsetenv("KB_CUDA_GRAPHS");
  program.launches.pop_back();
  EXPECT_FALSE(usesGraph());
}

TEST_F(Runs, AnotherSharesTheCodeAndNotTheMemory) {
  auto one = cantFail(cuda::LoadedProgram::load(
      cantFail(cuda::Context::open(0)), std::make_shared<Program>(program)));
  cantFail(one->run(bind(1, 1), nullptr));
  uint64_t temporary = mock.params[0];
  mock.log.clear();
  auto other = cantFail(one->another());
  one.reset();
  EXPECT_EQ(mock.log, Log{"allocate 1024"});
  cantFail(other->run(bind(1, 1), nullptr));
  EXPECT_NE(mock.params[0], temporary);
  EXPECT_EQ(mock.launches.size(), 10U);
}

TEST_F(Runs, CInterfacePreparesAndDescribesPlaces) {
  program.buffers[2].replaces = 0;
  std::string bytes = serialize(program);
  kb_program *handle = nullptr;
  ASSERT_EQ(kb_program_load(bytes.data(), bytes.size(), 0, &handle), KB_OK);
  EXPECT_EQ(kb_program_num_launches(handle), 4);
  std::vector<std::pair<int, int>> described;
  for (kb_buffer buffer;
       kb_program_buffer(handle, static_cast<int>(described.size()), &buffer) ==
       KB_OK;)
    described.emplace_back(buffer.constant, buffer.replaces);
  EXPECT_EQ(described, (decltype(described){{0, -1}, {1, -1}, {0, 0}}));

  std::array<uint64_t, 3> pointers = {0x100, 0x200, 0x100};
  EXPECT_EQ(kb_program_prepare(handle, pointers.data(), 2, nullptr),
            KB_INVALID);
  EXPECT_EQ(kb_program_prepare(handle, pointers.data(), 3, nullptr), KB_OK);
  EXPECT_EQ(mock.launches.size(), 1U);
  int stream = 0;
  for (int i = 0; i < 2; ++i)
    EXPECT_EQ(kb_program_run(handle, pointers.data(), 3, &stream), KB_OK);
  EXPECT_EQ(mock.launches.size(), 9U);
  EXPECT_EQ(mock.log.back(), "launch graph");
  EXPECT_EQ(mock.launchStream, &stream);
  kb_program_destroy(handle);
}

} // namespace
