// Finds the CUDA driver's functions and translates its errors.

#include "kb/Runtime/Cuda/Driver.h"

#include <cstdlib>
#include <dlfcn.h>

using namespace kb;
using namespace kb::cuda;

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
  if (Error error = driver.check(driver.init(0), "starting the CUDA driver"))
    return makeError(
        {ErrorKind::Unsupported, takeFailure(std::move(error)).message});
  return driver;
}

static ErrorKind kindOf(Result result) {
  switch (result) {
  case 2: // OUT_OF_MEMORY
    return ErrorKind::OutOfMemory;
  case 209: // NO_BINARY_FOR_GPU
  case 222: // UNSUPPORTED_PTX_VERSION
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
    return ErrorKind::Fault;
  default:
    return ErrorKind::Internal;
  }
}

Error Driver::check(Result result, const llvm::Twine &action) const {
  if (result == 0)
    return Error::success();
  const char *name = nullptr, *text = nullptr;
  if (errorName(result, &name) != 0 || errorString(result, &text) != 0)
    return makeError(kindOf(result), "{0}: CUDA error {1}", action, result);
  return makeError(kindOf(result), "{0}: {1} ({2})", action, name, text);
}

Expected<std::shared_ptr<const Context>> Context::open(int ordinal) {
  KB_ASSIGN(Driver driver, Driver::load());
  int count = 0;
  KB_TRY(driver.check(driver.deviceCount(&count), "counting CUDA devices"));
  if (ordinal < 0 || ordinal >= count)
    return invalid("there is no device cuda:{0}: the driver has {1}", ordinal,
                   count);
  int device = 0;
  ContextHandle handle = nullptr;
  KB_TRY(driver.check(driver.deviceGet(&device, ordinal), "finding the GPU"));
  KB_TRY(driver.check(driver.contextRetain(&handle, device),
                      "opening cuda:" + llvm::Twine(ordinal)));
  return std::make_shared<const Context>(driver, device, handle);
}
