// Finds the CUDA driver's functions and translates its errors.

#include "kb/Runtime/Cuda/Driver.h"

#include <cstdlib>
#include <dlfcn.h>

using namespace kb;
using namespace kb::cuda;

/// A copy cares only for the width, but for f32, which it rounds.
int cuda::tensorMapType(DType type, bool roundsToTf32) {
  switch (type) {
  case DType::F16:
    return 6;
  case DType::F32:
    return roundsToTf32 ? 11 : 7;
  case DType::F64:
    return 8;
  case DType::BF16:
    return 9;
  default: // UINT8, UINT16 and UINT32 are 0, 1 and 2, and UINT64 is 4.
    return static_cast<int>(byteWidth(type) / 2);
  }
}

int cuda::tensorMapSwizzle(int bytes) { return bytes == 128 ? 3 : bytes / 32; }

/// Where the next box goes on with the same rows, the L2 takes two lines of
/// each at once. A product that streams its weights gains 5% by that.
int cuda::tensorMapPromotion(const TensorMapSpec &map) {
  constexpr int kOneLine = 2, kTwoLines = 3, kLine = 128;
  int64_t bytes = byteWidth(map.dtype);
  return !map.isIm2col() && map.box[0] * bytes == kLine &&
                 map.sizes[0] * bytes % (2 * kLine) == 0 &&
                 map.strideBytes[0] % (2 * kLine) == 0
             ? kTwoLines
             : kOneLine;
}

Expected<Driver> Driver::load() {
  const char *name = std::getenv("KB_CUDA_DRIVER");
  if (!name || !*name)
    name = "libcuda.so.1";
  void *library = dlopen(name, RTLD_NOW | RTLD_LOCAL);
  if (!library)
    return unsupported("no CUDA driver was found: {0}", dlerror());

  Driver driver;
  const char *missing = nullptr;
  auto find = [&]<typename F>(F &function, const char *symbol) {
    function = reinterpret_cast<F>(dlsym(library, symbol));
    if (!function)
      missing = symbol;
  };
#define KB_CUDA_FIND(member, symbol, ...) find(driver.member, #symbol);
  KB_CUDA_FUNCTIONS(KB_CUDA_FIND)
#undef KB_CUDA_FIND
  if (missing)
    return unsupported("the CUDA driver {0} lacks {1}: kb needs a driver for "
                       "CUDA 12.0 or later",
                       name, missing);
  find(driver.graphAddEdges, "cuGraphAddDependencies_v2");
  int version = 0;
  driver.driverVersion(&version);
  driver.version =
      llvm::formatv("{0}.{1}", version / 1000, version % 1000 / 10);
  if (Error error = driver.check(driver.init(0), "starting the CUDA driver"))
    return makeError(
        {ErrorKind::Unsupported, takeFailure(std::move(error)).message});
  return driver;
}

static ErrorKind kindOf(Result result) {
  switch (result) {
  case 2: // OUT_OF_MEMORY
    return ErrorKind::OutOfMemory;
  case 201: // INVALID_CONTEXT
  case 400: // INVALID_HANDLE
  case 709: // CONTEXT_IS_DESTROYED
  case 900: // STREAM_CAPTURE_UNSUPPORTED
  case 901: // STREAM_CAPTURE_INVALIDATED
  case 906: // STREAM_CAPTURE_IMPLICIT
    return ErrorKind::Invalid;
  case 3:   // NOT_INITIALIZED
  case 36:  // CALL_REQUIRES_NEWER_DRIVER
  case 46:  // DEVICE_UNAVAILABLE
  case 102: // DEVICE_NOT_LICENSED
  case 209: // NO_BINARY_FOR_GPU
  case 221: // JIT_COMPILER_NOT_FOUND
  case 222: // UNSUPPORTED_PTX_VERSION
  case 223: // JIT_COMPILATION_DISABLED
  case 701: // LAUNCH_OUT_OF_RESOURCES
  case 801: // NOT_SUPPORTED
  case 912: // INVALID_CLUSTER_SIZE
    return ErrorKind::Unsupported;
  case 214: // ECC_UNCORRECTABLE
  case 220: // NVLINK_UNCORRECTABLE
  case 226: // CONTAINED
  case 700: // ILLEGAL_ADDRESS
  case 702: // LAUNCH_TIMEOUT
  case 710: // ASSERT
  case 714: // HARDWARE_STACK_ERROR
  case 715: // ILLEGAL_INSTRUCTION
  case 716: // MISALIGNED_ADDRESS
  case 717: // INVALID_ADDRESS_SPACE
  case 718: // INVALID_PC
  case 719: // LAUNCH_FAILED
  case 721: // TENSOR_MEMORY_LEAK
  case 810: // MPS_CLIENT_TERMINATED
  case 911: // EXTERNAL_DEVICE
    return ErrorKind::Fault;
  default:
    return ErrorKind::Internal;
  }
}

/// Hidden GPUs look just like missing ones.
static std::string visibleDevices() {
  const char *value = std::getenv("CUDA_VISIBLE_DEVICES");
  return value ? llvm::formatv("; CUDA_VISIBLE_DEVICES is '{0}'", value).str()
               : "";
}

static std::string adviceFor(Result result, StringRef version) {
  switch (result) {
  case 3: // NOT_INITIALIZED
    return "; a process that was forked after CUDA started cannot use it";
  case 34: // STUB_LIBRARY
    return "; take the toolkit's stubs off LD_LIBRARY_PATH";
  case 46: // DEVICE_UNAVAILABLE
    return "; another process may hold the GPU in exclusive mode";
  case 100: // NO_DEVICE
  case 101: // INVALID_DEVICE
    return visibleDevices();
  case 201: // INVALID_CONTEXT
  case 400: // INVALID_HANDLE
    return "; a stream must belong to the primary context of the same GPU";
  case 222: // UNSUPPORTED_PTX_VERSION
    return llvm::formatv("; the driver is for CUDA {0}, and kb's PTX needs "
                         "12.3, or 12.8 from sm_100 on",
                         version);
  default:
    return "";
  }
}

Error Driver::describe(Result result, const llvm::Twine &action) const {
  const char *name = nullptr, *text = nullptr;
  std::string advice = adviceFor(result, version);
  if (errorName(result, &name) != 0 || errorString(result, &text) != 0)
    return makeError(kindOf(result), "{0}: CUDA error {1}{2}", action, result,
                     advice);
  return makeError(kindOf(result), "{0}: {1} ({2}){3}", action, name, text,
                   advice);
}

Expected<std::shared_ptr<const Context>> Context::open(int ordinal) {
  KB_ASSIGN(Driver driver, Driver::load());
  int count = 0;
  KB_TRY(driver.check(driver.deviceCount(&count), "counting CUDA devices"));
  if (ordinal < 0 || ordinal >= count)
    return invalid("there is no device cuda:{0}: the driver has {1}{2}",
                   ordinal, count, visibleDevices());
  int device = 0;
  ContextHandle handle = nullptr;
  KB_TRY(driver.check(driver.deviceGet(&device, ordinal), "finding the GPU"));
  KB_TRY(driver.check(driver.contextRetain(&handle, device),
                      "opening cuda:" + llvm::Twine(ordinal)));
  return std::make_shared<const Context>(driver, device, handle);
}

Expected<int> Context::attribute(int which) const {
  int value = 0;
  KB_TRY(
      driver.check(driver.deviceAttribute(&value, which, device),
                   "reading attribute " + llvm::Twine(which) + " of the GPU"));
  return value;
}

/// Freeing memory waits for whatever might still use it.
Error Context::drain() const {
  Current cuda(*this);
  RelaxedCapture relaxed(driver);
  DevicePointer memory = 0;
  KB_TRY(cuda->check(cuda->memoryAllocate(&memory, 1), "waiting for the GPU"));
  return cuda->check(cuda->memoryFree(memory), "waiting for the GPU");
}

Expected<Target> Context::target() const {
  KB_ASSIGN(int major, attribute(kDeviceMajor));
  KB_ASSIGN(int minor, attribute(kDeviceMinor));
  KB_ASSIGN(Target target, Target::forCapability(10 * major + minor));
  KB_ASSIGN(target.numSms, attribute(kDeviceSmCount));
  KB_ASSIGN(target.maxThreadsPerSm, attribute(kDeviceThreadsPerSm));
  KB_ASSIGN(target.sharedBytesPerSm, attribute(kDeviceSharedPerSm));
  KB_ASSIGN(target.sharedBytesPerBlock, attribute(kDeviceSharedPerBlockOptIn));
  return target;
}
