// What the simulator asks of the host: memory and linking.

#include "Harness.h"

#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"

#include <cmath>

using namespace kb;
using llvm::cantFail;

TEST(Loader, LinksAnObjectWithHooksAndBuiltins) {
  auto file = llvm::MemoryBuffer::getFile(KB_SIM_OBJECT);
  ASSERT_TRUE(file);
  Program program = {
      .arch = "sm_80",
      .simulated = true,
      .buffers = {{ProgramBuffer::Role::Output, "y",
                   TensorSpec::rowMajor(DType::F32, {2})}},
      .kernels = {{.name = "power",
                   .params = {{}},
                   .hostObject = (*file)->getBuffer().str(),
                   .sites = {{SimSite::Kind::Store, false, 4, 0}}}},
      .launches = {{0, {0}}}};
  auto device = cantFail(openSimulator());
  auto load = [&] {
    return device->instantiate(std::make_shared<Program>(program));
  };
  auto memory = cantFail(device->allocate(8));
  std::array<float, 2> values = {0.25, 0};
  cantFail(device->upload(memory->span(), &values));
  cantFail(cantFail(load())->run(memory->span()));
  cantFail(device->download(&values, memory->span()));
  EXPECT_EQ(values[1], 1531.0F / 1024);

  Kernel &kernel = program.kernels[0];
  kernel.name = "other";
  EXPECT_EQ(llvm::toString(load().takeError()),
            "loading kernel 'other': it does not define 'other'");
  kernel.name = "power";
  for (size_t at = 0;
       (at = kernel.hostObject.find("powf", at)) != std::string::npos;)
    kernel.hostObject[at + 3] = 'x';
  EXPECT_TRUE(
      test::mentions(llvm::toString(load().takeError()), "it uses 'powx'"));
  kernel.hostObject = "not an object";
  EXPECT_TRUE(llvm::errorToBool(load().takeError()));
}

TEST(Memory, RefusesMoreThanIsFreeAndSpansOutsideAllocations) {
  auto device = cantFail(openSimulator());
  EXPECT_EQ(
      takeFailure(device->allocate(device->info().memoryBytes + 1).takeError())
          .kind,
      ErrorKind::OutOfMemory);
  auto memory = cantFail(device->allocate(100));
  EXPECT_EQ(takeFailure(device->setBytes(memory->span().slice(1, 100), 0)).kind,
            ErrorKind::Invalid);
}

TEST(Memory, ZeroesExactlyALargeSpan) {
  constexpr int64_t kBytes = 17 << 20;
  auto device = cantFail(openSimulator());
  auto memory = cantFail(device->allocate(kBytes));
  cantFail(device->setBytes(memory->span(), 1));
  cantFail(device->setBytes(memory->span().slice(3, kBytes - 5), 0));
  StringRef bytes(
      reinterpret_cast<char *>(sim::hostPointer(memory->span().address)),
      kBytes);
  EXPECT_EQ(bytes.find('\0'), 3U);
  EXPECT_EQ(bytes.find('\1', 3), kBytes - 2U);
}

TEST(Memory, ObeysTheTightestControlGroup) {
  llvm::SmallString<64> root;
  ASSERT_FALSE(llvm::sys::fs::createUniqueDirectory("kb-memory", root));
  auto write = [&](StringRef name, StringRef text) {
    std::string path = (root + name).str();
    std::error_code error =
        llvm::sys::fs::create_directories(llvm::sys::path::parent_path(path));
    llvm::raw_fd_ostream(path, error) << text;
  };
  auto read = [&] {
    sim::HostMemory memory = sim::readHostMemory(root);
    return std::pair<int, int>(memory.totalBytes, memory.availableBytes);
  };
  write("/proc/meminfo", "MemTotal:  100 kB\nMemAvailable:   50 kB\n");
  EXPECT_EQ(read(), std::pair(102400, 51200));

  write("/proc/self/cgroup", "4:memory:/job\n0::/a/b\n");
  write("/sys/fs/cgroup/a/b/memory.max", "max\n");
  write("/sys/fs/cgroup/a/memory.max", "9000\n");
  write("/sys/fs/cgroup/a/memory.current", "5000\n");
  write("/sys/fs/cgroup/a/memory.stat", "anon 1\ninactive_file 2000\n");
  EXPECT_EQ(read(), std::pair(9000, 6000));

  write("/sys/fs/cgroup/memory/job/memory.limit_in_bytes", "700\n");
  EXPECT_EQ(read(), std::pair(700, 700));
  EXPECT_FALSE(llvm::sys::fs::remove_directories(root));
}
