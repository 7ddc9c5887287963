// NVML knows each GPU's load, but numbers GPUs differently from CUDA and
// ignores CUDA_VISIBLE_DEVICES. So the two are matched by UUID.

#include "IdleGpu.h"

#include "kb/Tune/Machine.h"

#include "llvm/ADT/StringExtras.h"

#include <dlfcn.h>

using namespace kb;
using namespace kb::tune;

/// Calls a function of the driver or NVML, both of which give 0 for success.
template <typename... Args>
static bool call(void *library, const char *name, Args... args) {
  auto *function = reinterpret_cast<int (*)(Args...)>(dlsym(library, name));
  return function && function(args...) == 0;
}

/// Creates no context, which would count as load.
static std::optional<std::string> uuidOf(void *cuda, int ordinal) {
  int device = 0;
  std::array<uint8_t, 16> bytes = {};
  if (!call(cuda, "cuDeviceGet", &device, ordinal) ||
      !call(cuda, "cuDeviceGetUuid", bytes.data(), device))
    return std::nullopt;
  std::string text = llvm::toHex(bytes, /*LowerCase=*/true);
  for (size_t dash : {20, 16, 12, 8})
    text.insert(dash, "-");
  return "GPU-" + text;
}

static std::optional<GpuLoad> loadOf(void *nvml, const std::string &uuid) {
  void *device = nullptr;
  struct {
    unsigned gpu, memory;
  } use = {};
  struct {
    uint64_t total, free, used;
  } memory = {};
  if (!call(nvml, "nvmlDeviceGetHandleByUUID", uuid.c_str(), &device) ||
      !call(nvml, "nvmlDeviceGetUtilizationRates", device, &use) ||
      !call(nvml, "nvmlDeviceGetMemoryInfo", device, &memory))
    return std::nullopt;
  return GpuLoad{use.gpu, memory.used};
}

int tune::leastLoaded(ArrayRef<std::optional<GpuLoad>> loads,
                      unsigned preference) {
  // Coarse steps, so that GPUs that are all but idle tie.
  auto rank = [](const std::optional<GpuLoad> &load) {
    return load ? std::pair(load->busyPercent / 5, load->usedBytes >> 31)
                : std::pair(~0U, uint64_t(0));
  };
  std::vector<int> best;
  for (auto [ordinal, load] : llvm::enumerate(loads)) {
    if (!best.empty() && rank(load) < rank(loads[best.front()]))
      best.clear();
    if (best.empty() || rank(load) == rank(loads[best.front()]))
      best.push_back(static_cast<int>(ordinal));
  }
  return best.empty() ? 0 : best[preference % best.size()];
}

int kb::pickIdleGpu(unsigned preference) {
  int count = countCudaDevices();
  if (count < 2)
    return 0;
  std::vector<std::optional<GpuLoad>> loads(count);
  void *cuda = dlopen("libcuda.so.1", RTLD_NOW);
  void *nvml = dlopen("libnvidia-ml.so.1", RTLD_NOW);
  if (cuda && nvml && call(nvml, "nvmlInit_v2")) {
    for (int ordinal = 0; ordinal < count; ++ordinal)
      if (std::optional<std::string> uuid = uuidOf(cuda, ordinal))
        loads[ordinal] = loadOf(nvml, *uuid);
    call(nvml, "nvmlShutdown");
  }
  return leastLoaded(loads, preference);
}
