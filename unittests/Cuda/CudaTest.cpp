// The CUDA device and the C interface, against the mock driver.

#include "Fixture.h"

#include "kb/CAPI/Runtime.h"

#include <cuda.h>

using namespace kb;
using namespace kb::test;

namespace {

TEST_F(Cuda, DescribesTheDevice) {
  const DeviceInfo &info = device->info();
  EXPECT_EQ(info.id, "cuda:0");
  EXPECT_EQ(info.product, "Mock 7");
  EXPECT_EQ(info.uuid, "GPU-00112233-4455-6677-8899-aabbccddeeff");
  EXPECT_EQ(info.driverVersion, "12.4");
  EXPECT_EQ(info.memoryBytes, int64_t(5) << 32);
  EXPECT_EQ(info.l2Bytes, 5000);
  EXPECT_EQ(info.target.arch, "sm_90a");
  EXPECT_EQ(info.target.numSms, 114);
  EXPECT_EQ(info.target.maxThreadsPerSm, 1536);
  EXPECT_EQ(info.target.sharedBytesPerBlock, 232448);
  EXPECT_EQ(info.target.sharedBytesPerSm, 233000);
  EXPECT_EQ(cantFail(device->freeBytes()), 1 << 20);
}

TEST_F(Cuda, SaysWhenThereIsNoSuchDeviceOrDriver) {
  EXPECT_EQ(countCudaDevices(), 1);
  EXPECT_EQ(failureOf(openCudaDevice(1)).message,
            "there is no device cuda:1: the driver has 1");
  setenv("KB_CUDA_DRIVER", KB_MOCK_DRIVER ".absent", 1);
  EXPECT_EQ(countCudaDevices(), 0);
  EXPECT_EQ(failureOf(openCudaDevice(0)).kind, ErrorKind::Unsupported);
}

TEST_F(Cuda, MovesBytes) {
  auto memory = cantFail(device->allocate(8));
  Span span = memory->span();
  std::string text(8, ' ');
  cantFail(device->setBytes(span, '.'));
  cantFail(device->upload(span.slice(0, 3), "abc"));
  cantFail(device->copy(span.slice(4, 2), span.slice(1, 2)));
  cantFail(device->download(text.data(), span));
  EXPECT_EQ(text, "abc.bc..");
  EXPECT_EQ(cantFail(device->allocate(0))->span().bytes, 0);
  EXPECT_EQ(failureOf(device->allocate(1 << 21)).kind, ErrorKind::OutOfMemory);
}

TEST_F(Cuda, LaunchesClustersWithZeroedScratch) {
  kernel().clusterBlocks = 16;
  kernel().sharedBytes = 70000;
  auto instance = cantFail(instantiate());
  cantFail(instance->run(x));
  EXPECT_EQ(mock.log,
            (Log{"load cubin", "find k", "allow shared 70000",
                 "allow large clusters 1", "allocate 512",
                 "launch 32x1x1 of 128x1x1 shared 70000", "cluster 16x1x1"}));
  EXPECT_EQ(mock.params[0], x.address);
  EXPECT_EQ(wordAt(mock.params[1]), 0U);
  KernelResources used = instance->resources().at(0);
  EXPECT_EQ(std::tie(used.registers, used.localBytes, used.blocksPerSm),
            std::tuple(40, 8, 12));
}

TEST_F(Cuda, SkipsAnEmptyGrid) {
  kernel().blocks = 0;
  cantFail(cantFail(instantiate())->run(x));
  EXPECT_EQ(mock.log, Log{"allocate 512"});
}

TEST_F(Cuda, FallsBackToPtxAndShowsItsLog) {
  kernel().cubin = "bad cubin";
  cantFail(instantiate());
  EXPECT_EQ(mock.log.at(1), "load ptx");
  kernel().ptx = "bad ptx";
  EXPECT_EQ(failureOf(instantiate()).message,
            "kernel 'k' for sm_90a: loading the PTX: NAME (text): line 1: "
            "unknown word");
}

TEST_F(Cuda, EncodesTensorMaps) {
  struct Case {
    DType dtype;
    int swizzleBytes;
    CUtensorMapDataType type;
    CUtensorMapSwizzle swizzle;
    bool roundsToTf32 = false;
  };
  for (Case c : std::initializer_list<Case>{
           {DType::F16, 128, CU_TENSOR_MAP_DATA_TYPE_FLOAT16,
            CU_TENSOR_MAP_SWIZZLE_128B},
           {DType::BF16, 32, CU_TENSOR_MAP_DATA_TYPE_BFLOAT16,
            CU_TENSOR_MAP_SWIZZLE_32B},
           {DType::F32, 64, CU_TENSOR_MAP_DATA_TYPE_TFLOAT32,
            CU_TENSOR_MAP_SWIZZLE_64B, true},
           {DType::F32, 64, CU_TENSOR_MAP_DATA_TYPE_FLOAT32,
            CU_TENSOR_MAP_SWIZZLE_64B},
           {DType::F64, 0, CU_TENSOR_MAP_DATA_TYPE_FLOAT64,
            CU_TENSOR_MAP_SWIZZLE_NONE},
           {DType::I8, 0, CU_TENSOR_MAP_DATA_TYPE_UINT8,
            CU_TENSOR_MAP_SWIZZLE_NONE},
           {DType::I16, 0, CU_TENSOR_MAP_DATA_TYPE_UINT16,
            CU_TENSOR_MAP_SWIZZLE_NONE},
           {DType::I32, 0, CU_TENSOR_MAP_DATA_TYPE_UINT32,
            CU_TENSOR_MAP_SWIZZLE_NONE},
           {DType::I64, 0, CU_TENSOR_MAP_DATA_TYPE_UINT64,
            CU_TENSOR_MAP_SWIZZLE_NONE}}) {
    kernel().params[1] = {
        Kind::TensorMap,
        0,
        0,
        {c.dtype, 32, {49, 9}, {400}, {16, 8}, c.swizzleBytes, c.roundsToTf32}};
    cantFail(cantFail(instantiate())->run(x));
    EXPECT_EQ(mock.log.end()[-2], "map type " + std::to_string(c.type) +
                                      " swizzle " + std::to_string(c.swizzle) +
                                      " sizes 49x9 stride 400 box 16x8");
    EXPECT_EQ(mock.params[1], x.address + 32);
  }
}

TEST_F(Cuda, ReportsAFailedCheckOnceAndAStickyErrorAsAFault) {
  auto instance = cantFail(instantiate());
  cantFail(instance->run(x));
  wordAt(mock.params[2]) = 1;
  EXPECT_EQ(llvm::toString(instance->finish()), "index out of range");
  EXPECT_EQ(llvm::toString(instance->finish()), "");
  mock.faulted = true;
  EXPECT_EQ(takeFailure(instance->finish()).kind, ErrorKind::Fault);
}

TEST_F(Cuda, CapturesAndEndsACaptureThatFails) {
  auto instance = cantFail(instantiate());
  mock.log.clear();
  auto replay = cantFail(device->capture([&] { return instance->run(x); }));
  cantFail(replay->run());
  EXPECT_EQ(mock.log,
            (Log{"capture this thread", "launch 32x1x1 of 128x1x1 shared 0",
                 "upload graph", "launch graph"}));
  EXPECT_EQ(
      failureOf(device->capture([&] { return instance->run({}); })).message,
      "0 buffers are bound, and the program needs 1");
  EXPECT_FALSE(mock.capturing);
}

TEST_F(Cuda, TimesTheWorkAndNotItsPreparation) {
  auto instance = cantFail(instantiate());
  auto run = [&] { return instance->run(x); };
  EXPECT_EQ(cantFail(device->timeUs(run, run, 3)),
            std::vector<double>(3, 1000));
  EXPECT_EQ(mock.clockMs, 6);
}

TEST_F(Cuda, CInterfaceRunsOnTheCallersCapturingStream) {
  std::string bytes = serialize(program);
  kb_program *handle = nullptr;
  ASSERT_EQ(kb_program_load(bytes.data(), bytes.size(), 0, &handle), KB_OK);
  EXPECT_EQ(kb_program_num_buffers(handle), 1);
  EXPECT_EQ(kb_program_num_launches(handle), 1);
  kb_buffer buffer;
  ASSERT_EQ(kb_program_buffer(handle, 0, &buffer), KB_OK);
  EXPECT_STREQ(buffer.name, "x");
  EXPECT_STREQ(buffer.dtype, "bfloat16");
  EXPECT_EQ(std::tie(buffer.rank, buffer.shape[1], buffer.strides[0],
                     buffer.offset, buffer.storage_bytes, buffer.count_buffer),
            std::tuple(2, 3, 4, 1, 16, -1));

  int stream = 0;
  mock.capturing = true;
  EXPECT_EQ(kb_program_run(handle, &x.address, 1, &stream), KB_OK);
  mock.capturing = false;
  EXPECT_EQ(mock.launchStream, &stream);
  wordAt(mock.params[2]) = 1;
  EXPECT_EQ(kb_program_finish(handle, &stream), KB_INVALID);
  EXPECT_STREQ(kb_last_error(), "index out of range");

  uint64_t misaligned = 0x1008;
  EXPECT_EQ(kb_program_run(handle, &misaligned, 1, nullptr), KB_INVALID);
  EXPECT_EQ(kb_program_run(handle, &x.address, 2, nullptr), KB_INVALID);
  EXPECT_EQ(kb_program_buffer(handle, 1, &buffer), KB_INVALID);
  kb_program_destroy(handle);
}

TEST_F(Cuda, CInterfaceRefusesWhatIsNotAGpuProgram) {
  kb_program *handle = nullptr;
  EXPECT_EQ(kb_program_load("text", 4, 0, &handle), KB_INVALID);
  EXPECT_STREQ(kb_last_error(), "the bytes are not a kb program");
  program.simulated = true;
  std::string bytes = serialize(program);
  EXPECT_EQ(kb_program_load(bytes.data(), bytes.size(), 0, &handle),
            KB_INVALID);
  EXPECT_EQ(handle, nullptr);
  EXPECT_EQ(kb_program_run(handle, nullptr, 0, nullptr), KB_INVALID);
}

} // namespace
