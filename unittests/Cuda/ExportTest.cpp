// Exported C, compiled and loaded into this process, must ask of the mock
// driver what the runtime asks.

#include "Fixture.h"

#include "kb/Export/Export.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Program.h"

#include <dlfcn.h>
#include <fstream>
#include <unistd.h>

using namespace kb;
using namespace kb::test;

namespace {

enum Status : uint8_t { Ok, Invalid, Unsupported, OutOfMemory };

class Export : public Cuda {
protected:
  void SetUp() override {
    Cuda::SetUp();
    makeChain();
    ASSERT_FALSE(llvm::sys::fs::createUniqueDirectory("kb-export", folder));
  }
  void TearDown() override {
    if (library) {
      symbol<void(void *)>("destroy")(handle);
      dlclose(library);
    }
    EXPECT_FALSE(llvm::sys::fs::remove_directories(folder));
    Cuda::TearDown();
  }

  std::string path(StringRef name) const { return (folder + "/" + name).str(); }

  void build() {
    for (const auto &[name, bytes] : cantFail(exportProgram(program, request)))
      if (bytes)
        std::ofstream(path(name)) << *bytes;
    std::string source = path("kbx_t.c"), object = path("t.so");
    ASSERT_EQ(llvm::sys::ExecuteAndWait(
                  KB_C_COMPILER, {KB_C_COMPILER, "-std=c11", "-pedantic",
                                  "-Wall", "-Wextra", "-Werror", "-shared",
                                  "-fPIC", source, "-o", object, "-ldl"}),
              0);
    library = dlopen(object.c_str(), RTLD_NOW);
    ASSERT_NE(library, nullptr);
  }

  template <typename F> F *symbol(const std::string &name) {
    return reinterpret_cast<F *>(dlsym(library, ("kbx_t_" + name).c_str()));
  }
  int load(const char *weights = nullptr) {
    symbol<void(void *)>("destroy")(handle);
    return symbol<int(int, const char *, void **)>("load")(0, weights, &handle);
  }
  int call(const char *name) {
    return symbol<int(void *, void *, void *)>(name)(handle, pointers.data(),
                                                     &mock);
  }
  int finish() { return symbol<int(void *, void *)>("finish")(handle, &mock); }
  std::string lastError() { return symbol<const char *()>("last_error")(); }

  /// With the program's own memory counted from its first launch's error word.
  std::vector<MockLaunch> takeLaunches() {
    std::vector<MockLaunch> launches = std::exchange(mock.launches, {});
    uint64_t base = launches.at(0).params[2];
    for (MockLaunch &launch : launches)
      for (uint64_t &address : launch.params)
        address -= address > 0x1000 ? base : 0;
    return launches;
  }

  ExportRequest request = {"kbx_t", "a test"};
  std::array<uint64_t, 4> pointers = {0x100, 0x200, 0x300};
  llvm::SmallString<128> folder;
  void *library = nullptr, *handle = nullptr;
};

TEST_F(Export, LoadsAndLaunchesAsTheRuntimeDoes) {
  for (Kernel &each : program.kernels)
    each.dependent = true;
  program.kernels[1].clusterBlocks = 16;
  program.kernels[1].params[0].map.offsetBytes = 16;
  program.kernels[2].params[0] = {Kind::Scratch, 0, 300};
  program.kernels[2].cubin = "bad cubin";
  program.kernels.push_back({.name = "empty", .blocks = 0});
  program.launches.insert(program.launches.begin(), Launch{3});
  auto instance = cantFail(instantiate());
  cantFail(instance->run({{0x100, 32}, {0x200, 32}, {0x300, 32}}));
  Log expectedLog = std::exchange(mock.log, {});
  std::vector<MockLaunch> expected = takeLaunches();

  ASSERT_NO_FATAL_FAILURE(build());
  ASSERT_EQ(load(), Ok) << lastError();
  ASSERT_EQ(call("run"), Ok) << lastError();
  EXPECT_EQ(mock.log, expectedLog);
  EXPECT_EQ(wordAt(mock.launches[0].params[0]), 0U);
  EXPECT_EQ(takeLaunches(), expected);
  EXPECT_EQ(mock.launchStream, &mock);
}

TEST_F(Export, PassesSizesAsTheRuntimeDoes) {
  program.sizes = {{"n", 2, 4, 2}};
  program.kernels[1].params[0].map.liveSizes = {8, Formula::steps(0)};
  kernel().params[0] = {.kind = Kind::Size, .bound = 4};
  auto instance = cantFail(instantiate());
  cantFail(instance->run({{0x100, 32}, {0x200, 32}, {0x300, 32}, {2}}));
  Log expectedLog = std::exchange(mock.log, {});
  EXPECT_TRUE(llvm::any_of(
      expectedLog, [](StringRef line) { return line.contains("sizes 8x1"); }));
  EXPECT_EQ(mock.params[0], 2U);
  std::vector<MockLaunch> expected = takeLaunches();

  ASSERT_NO_FATAL_FAILURE(build());
  ASSERT_EQ(load(), Ok) << lastError();
  pointers[3] = 2;
  ASSERT_EQ(call("run"), Ok) << lastError();
  EXPECT_EQ(mock.log, expectedLog);
  EXPECT_EQ(takeLaunches(), expected);
  pointers[3] = 3;
  EXPECT_EQ(call("run"), Invalid);
  EXPECT_EQ(lastError(),
            "the size 'n' is 3, must be a multiple of 2 from 2 to 4");
}

TEST_F(Export, SetsUpOnceOutsideACapture) {
  ASSERT_NO_FATAL_FAILURE(build());
  ASSERT_EQ(load(), Ok);
  auto launchesOf = [&](const char *function) {
    EXPECT_EQ(call(function), Ok);
    return takeLaunches().size();
  };
  mock.capturing = true;
  EXPECT_EQ(launchesOf("run"), 5U);
  EXPECT_EQ(finish(), Invalid);
  mock.capturing = false;
  EXPECT_EQ(launchesOf("run"), 5U);
  EXPECT_EQ(launchesOf("run"), 4U);
  EXPECT_EQ(launchesOf("prepare"), 1U);
}

TEST_F(Export, KeepsAnyTextAsText) {
  std::string text = "a\"; */ ?"
                     "?/\n#error $name$ %s \\\n\xe2\x80\xae\0017\\";
  request.title = program.buffers[0].name = kernel().config = text;
  kernel().checks = {"first", text};
  kernel().cubin = std::string(300, '\x81') + text;
  ASSERT_NO_FATAL_FAILURE(build());
  ASSERT_EQ(load(), Ok);
  EXPECT_EQ(mock.log.at(0), "load " + kernel().cubin);
  ASSERT_EQ(call("run"), Ok);
  wordAt(mock.params[2]) = 2;
  EXPECT_EQ(finish(), Invalid);
  EXPECT_EQ(lastError(), text);
  EXPECT_EQ(finish(), Ok);
  pointers[0] += 8;
  EXPECT_EQ(call("run"), Invalid);
  EXPECT_EQ(lastError(), "buffer '" + text +
                             "' is bound to address 0x108, must "
                             "be a non-zero multiple of 16");
}

TEST_F(Export, LoadsWeightsInTheirLayoutAndRefusesOtherFiles) {
  program.buffers[1].spec = {DType::U8, {2, 3}, {1, 2}, 1};
  request.weights[1] = "abcdef";
  ASSERT_NO_FATAL_FAILURE(build());
  std::string file = path("kbx_t.weights");
  pointers[1] = 0;
  ASSERT_EQ(load(), Ok);
  EXPECT_EQ(call("run"), Invalid);
  ASSERT_EQ(load(file.c_str()), Ok) << lastError();
  ASSERT_EQ(call("prepare"), Ok);
  EXPECT_STREQ(reinterpret_cast<char *>(mock.params[0] + 1), "adbecf");

  ASSERT_EQ(truncate(file.c_str(), 100), 0);
  EXPECT_EQ(load(file.c_str()), Invalid);
  EXPECT_EQ(lastError(), file + ": is cut off");
  program.buffers[1].spec.offset = 0;
  std::ofstream(file)
      << cantFail(exportProgram(program, request)).at(2).bytes.value_or("");
  EXPECT_EQ(load(file.c_str()), Invalid);
  EXPECT_EQ(lastError(),
            file + ": does not hold the weights of kbx_t, in version 1");
  EXPECT_EQ(load(path("absent").c_str()), Invalid);
}

TEST_F(Export, RefusesAGpuThatCannotRunIt) {
  kernel().waitsForEarlierBlocks = true;
  kernel().blocks = 114 * 12 + 1;
  ASSERT_NO_FATAL_FAILURE(build());
  EXPECT_EQ(load(), Unsupported);
  EXPECT_EQ(
      lastError(),
      "1369 blocks must run at once, and this GPU holds 1368; export for it");
  mock.failures = {{"cuModuleLoadDataEx", 2}};
  EXPECT_EQ(load(), OutOfMemory);
  mock.capability = 100;
  EXPECT_EQ(load(), Unsupported);
  EXPECT_EQ(lastError(), "the kernels are for sm_90a, and the GPU is sm_100");
  EXPECT_EQ(handle, nullptr);
}

TEST_F(Export, CompilesWithNothingToLaunch) {
  program = {.arch = "sm_80"};
  ASSERT_NO_FATAL_FAILURE(build());
  ASSERT_EQ(load(), Ok);
  EXPECT_EQ(call("run"), Ok);
  EXPECT_EQ(finish(), Ok);
  EXPECT_TRUE(mock.launches.empty());
}

} // namespace
