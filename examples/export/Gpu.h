// GPU memory from the driver alone, so that the example builds with no toolkit.
// With one, cudaMalloc and cudaMemcpy do the same.

#ifndef KB_EXAMPLES_EXPORT_GPU_H
#define KB_EXAMPLES_EXPORT_GPU_H

#include <dlfcn.h>
#include <stdexcept>
#include <string>
#include <vector>

constexpr void *kDefaultStream = nullptr;

template <typename... Args> void driver(const char *name, Args... args) {
  static void *library = dlopen("libcuda.so.1", RTLD_NOW);
  auto function = reinterpret_cast<int (*)(Args...)>(
      library ? dlsym(library, name) : nullptr);
  if (!function || function(args...) != 0)
    throw std::runtime_error(std::string(name) + " failed");
}

/// Makes the primary context of GPU 0 current. Exports use that one too.
inline void useFirstGpu() {
  int device = 0;
  void *context = nullptr;
  driver("cuDeviceGet", &device, 0);
  driver("cuDevicePrimaryCtxRetain", &context, device);
  driver("cuCtxPushCurrent_v2", context);
}

/// A copy of `values` that lasts as long as the process. Like all work here, it
/// goes to the default stream.
template <typename T> void *toGpu(const std::vector<T> &values) {
  void *pointer = nullptr;
  size_t bytes = values.size() * sizeof(T);
  driver("cuMemAlloc_v2", &pointer, bytes);
  driver("cuMemcpyHtoDAsync_v2", pointer, values.data(), bytes, kDefaultStream);
  driver("cuStreamSynchronize", kDefaultStream);
  return pointer;
}

template <typename T> std::vector<T> fromGpu(void *pointer, size_t count) {
  std::vector<T> values(count);
  driver("cuMemcpyDtoHAsync_v2", values.data(), pointer, count * sizeof(T),
         kDefaultStream);
  driver("cuStreamSynchronize", kDefaultStream);
  return values;
}

#endif // KB_EXAMPLES_EXPORT_GPU_H
