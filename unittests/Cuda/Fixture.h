// A device on the mock driver, and a small Program for it.

#ifndef KB_UNITTESTS_CUDA_FIXTURE_H
#define KB_UNITTESTS_CUDA_FIXTURE_H

#include "Mock/MockDriver.h"

#include "kb/Runtime/Device.h"

#include <cstdlib>

#include <gtest/gtest.h>

namespace kb::test {

using llvm::cantFail;
using Kind = KernelParam::Kind;
using Log = std::vector<std::string>;
using Role = ProgramBuffer::Role;

template <typename T> Failure failureOf(Expected<T> value) {
  return value ? Failure{ErrorKind::Internal, "no failure"}
               : takeFailure(value.takeError());
}

inline uint32_t &wordAt(uint64_t address) {
  return *reinterpret_cast<uint32_t *>(address);
}

class Cuda : public testing::Test {
protected:
  void SetUp() override {
    setenv("KB_CUDA_DRIVER", KB_MOCK_DRIVER, 1);
    unsetenv("CUDA_VISIBLE_DEVICES");
    unsetenv("KB_CUDA_GRAPHS");
    mock = {.numParams = 3};
    device = cantFail(openCudaDevice(0));
  }
  void TearDown() override {
    device.reset();
    EXPECT_EQ(mock.liveObjects, 0);
    EXPECT_EQ(mock.contextDepth, 0);
    EXPECT_FALSE(mock.relaxed);
    EXPECT_FALSE(mock.captureSpoilt);
  }

  Kernel &kernel() { return program.kernels[0]; }
  Expected<std::unique_ptr<Instance>> instantiate() {
    return device->instantiate(std::make_shared<Program>(program));
  }

  /// Makes `program` a chain of four launches from `x` to `y`, with a cluster
  /// and a tensor map, and among them a set-up launch that reads `w`.
  void makeChain() {
    TensorSpec spec = TensorSpec::rowMajor(DType::F16, {2, 8});
    program.buffers = {{.name = "x", .spec = spec},
                       {.name = "w", .spec = spec, .constant = true},
                       {Role::Output, "y", spec}};
    program.buffers.resize(7, {Role::Temporary, "t", spec});
    kernel().params[1] = {Kind::Buffer, 1};
    program.kernels.resize(3, Kernel(kernel()));
    program.kernels[1].name = "mapped";
    program.kernels[1].clusterBlocks = 2;
    program.kernels[1].sharedBytes = 4096;
    program.kernels[1].params[0] = {
        Kind::TensorMap, 0, 0, {DType::F16, 0, {8, 2}, {16}, {8, 2}, 32}};
    program.kernels[2].name = "pack";
    program.launches = {{1, {0, 3}},
                        {2, {1, 4}, true},
                        {0, {3, 5, 4}},
                        {0, {5, 6}},
                        {0, {6, 2}}};
    placeTemporaries(program);
  }

  MockState &mock = mockState();
  std::unique_ptr<Device> device;
  Program program = {
      .arch = "sm_90a",
      .buffers = {{Role::Input, "x", {DType::BF16, {2, 3}, {4, 1}, 1}}},
      .kernels = {{.name = "k",
                   .blocks = 32,
                   .threads = 128,
                   .params = {{Kind::Buffer},
                              {Kind::Scratch, 0, 8},
                              {Kind::ErrorWord}},
                   .checks = {"index out of range"},
                   .ptx = "ptx",
                   .cubin = "cubin"}},
      .launches = {{0, {0}}}};
  Span x = {0x1000, 16};
};

} // namespace kb::test

#endif // KB_UNITTESTS_CUDA_FIXTURE_H
