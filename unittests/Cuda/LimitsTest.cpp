// What the driver's documentation says may go wrong.

#include "Fixture.h"

#include "kb/CAPI/Runtime.h"
#include "kb/Runtime/Cuda/Driver.h"

#include <cuda.h>

using namespace kb;
using namespace kb::test;

static_assert(sizeof(cuda::KernelNode) == sizeof(CUDA_KERNEL_NODE_PARAMS));

namespace {

TEST_F(Cuda, SortsTheDriversErrorsByWhoCanMendThem) {
  auto instance = cantFail(instantiate());
  auto kindOf = [&](int result) {
    mock.failures = {{"cuLaunchKernelEx", result}};
    return takeFailure(instance->run(x)).kind;
  };
  for (CUresult sticky :
       {CUDA_ERROR_ILLEGAL_ADDRESS, CUDA_ERROR_LAUNCH_TIMEOUT,
        CUDA_ERROR_ASSERT, CUDA_ERROR_HARDWARE_STACK_ERROR,
        CUDA_ERROR_ILLEGAL_INSTRUCTION, CUDA_ERROR_MISALIGNED_ADDRESS,
        CUDA_ERROR_INVALID_ADDRESS_SPACE, CUDA_ERROR_INVALID_PC,
        CUDA_ERROR_LAUNCH_FAILED, CUDA_ERROR_ECC_UNCORRECTABLE,
        CUDA_ERROR_MPS_CLIENT_TERMINATED, CUDA_ERROR_EXTERNAL_DEVICE})
    EXPECT_EQ(kindOf(sticky), ErrorKind::Fault) << sticky;
  for (CUresult callers :
       {CUDA_ERROR_INVALID_HANDLE, CUDA_ERROR_INVALID_CONTEXT,
        CUDA_ERROR_CONTEXT_IS_DESTROYED, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
        CUDA_ERROR_STREAM_CAPTURE_INVALIDATED,
        CUDA_ERROR_STREAM_CAPTURE_IMPLICIT})
    EXPECT_EQ(kindOf(callers), ErrorKind::Invalid) << callers;
  for (CUresult machines :
       {CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES, CUDA_ERROR_INVALID_CLUSTER_SIZE,
        CUDA_ERROR_DEVICE_UNAVAILABLE, CUDA_ERROR_NOT_INITIALIZED,
        CUDA_ERROR_JIT_COMPILATION_DISABLED, CUDA_ERROR_JIT_COMPILER_NOT_FOUND,
        CUDA_ERROR_NOT_SUPPORTED})
    EXPECT_EQ(kindOf(machines), ErrorKind::Unsupported) << machines;
  EXPECT_EQ(kindOf(CUDA_ERROR_OUT_OF_MEMORY), ErrorKind::OutOfMemory);
  EXPECT_EQ(kindOf(CUDA_ERROR_UNKNOWN), ErrorKind::Internal);
}

TEST_F(Cuda, SaysThatDevicesAreHidden) {
  setenv("CUDA_VISIBLE_DEVICES", "3", 1);
  EXPECT_EQ(failureOf(openCudaDevice(3)).message,
            "there is no device cuda:3: the driver has 1; CUDA_VISIBLE_DEVICES "
            "is '3'");
  setenv("CUDA_VISIBLE_DEVICES", "", 1);
  mock.failures = {{"cuInit", CUDA_ERROR_NO_DEVICE}};
  EXPECT_EQ(countCudaDevices(), 0);
  EXPECT_EQ(
      failureOf(openCudaDevice(0)).message,
      "starting the CUDA driver: NAME (text); CUDA_VISIBLE_DEVICES is ''");
}

TEST_F(Cuda, NamesTheVersionOfADriverThatIsOlderThanThePtx) {
  mock.failures = {{"cuModuleLoadDataEx", CUDA_ERROR_UNSUPPORTED_PTX_VERSION}};
  Failure failure = failureOf(instantiate());
  EXPECT_EQ(failure.kind, ErrorKind::Unsupported);
  EXPECT_EQ(
      failure.message,
      "kernel 'k' for sm_90a: loading the PTX: NAME (text); the driver is "
      "for CUDA 12.4, and kb's PTX needs 12.3, or 12.8 from sm_100 on");
}

TEST_F(Cuda, RunsOutOfMemoryWithoutTryingThePtxOrLeaking) {
  mock.failures = {{"cuModuleLoadDataEx", CUDA_ERROR_OUT_OF_MEMORY}};
  EXPECT_EQ(failureOf(instantiate()).kind, ErrorKind::OutOfMemory);
  EXPECT_EQ(mock.log, Log{"load cubin"});
  mock.failures.clear();
  program.workspaceBytes = 1 << 21;
  EXPECT_EQ(failureOf(instantiate()).kind, ErrorKind::OutOfMemory);
}

TEST_F(Cuda, RefusesCodeForAnotherGpu) {
  mock.capability = 100;
  EXPECT_EQ(failureOf(instantiate()).message,
            "the program was compiled for sm_90a, and this GPU takes sm_100");
  program.arch = "sm_89";
  EXPECT_EQ(failureOf(instantiate()).message, "no failure");
  mock.capability = 86;
  EXPECT_EQ(failureOf(instantiate()).kind, ErrorKind::Unsupported);
}

TEST_F(Cuda, RefusesWhatDoesNotFitTheGpu) {
  kernel().waitsForEarlierBlocks = true;
  kernel().blocks = 114 * 12;
  EXPECT_EQ(failureOf(instantiate()).message, "no failure");
  ++kernel().blocks;
  EXPECT_EQ(failureOf(instantiate()).message,
            "kernel 'k' for sm_90a: its 1369 blocks must run at once, and this "
            "GPU holds 1368; compile it for this GPU");
  kernel().sharedBytes = 232449;
  EXPECT_EQ(
      failureOf(instantiate()).message,
      "kernel 'k' for sm_90a: it needs 232449 bytes of shared memory, and "
      "this GPU has 232448");
  kernel().params.resize(4096);
  EXPECT_EQ(failureOf(instantiate()).message,
            "kernel 'k': the size of the parameters is 32768, must be in [0, "
            "32764]");
}

TEST_F(Cuda, AlignsTheTensorMapsOfAKernelWithManyParameters) {
  kernel().params.resize(
      40, {Kind::TensorMap, 0, 0, {DType::F16, 0, {8, 2}, {16}, {8, 2}}});
  std::vector<std::unique_ptr<Instance>> instances;
  for (int i = 0; i < 8; ++i)
    EXPECT_EQ(
        llvm::toString(instances.emplace_back(cantFail(instantiate()))->run(x)),
        "");
}

TEST_F(Cuda, CInterfaceLeavesTheCallersCaptureAndContextAlone) {
  std::string bytes = serialize(program);
  kb_program *handle = nullptr;
  mock.capturing = true;
  mock.contextDepth = 1;
  ASSERT_EQ(kb_program_load(bytes.data(), bytes.size(), 0, &handle), KB_OK);
  EXPECT_EQ(kb_program_finish(handle, &mock), KB_INVALID);
  EXPECT_STREQ(kb_last_error(),
               "cannot wait for a stream that is being captured");
  kb_program_destroy(handle);
  EXPECT_EQ(std::exchange(mock.contextDepth, 0), 1);
  mock.capturing = false;
}

} // namespace
