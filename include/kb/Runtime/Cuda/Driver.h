// The part of the CUDA driver API that kb uses. It is declared here and found
// with dlopen, so kb builds without a toolkit and starts without a driver.

#ifndef KB_RUNTIME_CUDA_DRIVER_H
#define KB_RUNTIME_CUDA_DRIVER_H

#include "kb/Program/Program.h"
#include "kb/Support/Target.h"

#include <array>
#include <memory>

namespace kb::cuda {

using Result = int;
using DevicePointer = uint64_t;
using ContextHandle = struct OpaqueContext *;
using Stream = struct OpaqueStream *;
using Event = struct OpaqueEvent *;
using Module = struct OpaqueModule *;
using Function = struct OpaqueFunction *;
using GraphHandle = struct OpaqueGraph *;
using GraphNode = struct OpaqueGraphNode *;
using GraphExec = struct OpaqueGraphExec *;
using UserObject = struct OpaqueUserObject *;

// Values of the driver's enumerations, each of which is passed as an int.
constexpr int kDeviceSmCount = 16, kDeviceL2Bytes = 38,
              kDeviceThreadsPerSm = 39, kDeviceMajor = 75, kDeviceMinor = 76,
              kDeviceSharedPerSm = 81, kDeviceSharedPerBlockOptIn = 97;
constexpr int kFunctionLocalBytes = 3, kFunctionRegisters = 4,
              kFunctionMaxDynamicShared = 8, kFunctionNonPortableCluster = 14;
constexpr int kJitErrorLog = 5, kJitErrorLogBytes = 6;
constexpr int kLaunchClusterSize = 4, kLaunchDependent = 6;
constexpr int kStreamNonBlocking = 1;
constexpr int kCaptureThreadLocal = 1, kCaptureRelaxed = 2;

/// CUlaunchAttribute, whose union is taken as words.
struct alignas(8) LaunchAttribute {
  int id = 0;
  int padding = 0;
  std::array<unsigned, 16> value = {};
};

/// CUlaunchConfig.
struct LaunchConfig {
  std::array<unsigned, 3> grid = {1, 1, 1};
  std::array<unsigned, 3> block = {1, 1, 1};
  unsigned sharedBytes = 0;
  Stream stream = nullptr;
  LaunchAttribute *attributes = nullptr;
  unsigned numAttributes = 0;
};

/// CUDA_KERNEL_NODE_PARAMS_v2.
struct KernelNode {
  Function function = nullptr;
  std::array<unsigned, 3> grid = {1, 1, 1};
  std::array<unsigned, 3> block = {1, 1, 1};
  unsigned sharedBytes = 0;
  void **arguments = nullptr;
  std::array<void *, 3> unused = {};
};

/// CUgraphEdgeData, for an edge to a kernel that waits by itself.
struct ProgrammaticEdge {
  uint8_t fromPort = 1, toPort = 0, type = 1;
  std::array<uint8_t, 5> reserved = {};
};

/// CUtensorMap.
struct alignas(128) TensorMap {
  std::array<uint64_t, 16> opaque;
};

static_assert(sizeof(LaunchAttribute) == 72 && sizeof(LaunchConfig) == 56 &&
              sizeof(KernelNode) == 72 && sizeof(TensorMap) == 128);

/// The CUtensorMapDataType and the CUtensorMapSwizzle.
int tensorMapType(DType type, bool roundsToTf32);
int tensorMapSwizzle(int bytes);
/// The CUtensorMapL2promotion.
int tensorMapPromotion(const TensorMapSpec &map);

/// X(member, symbol, parameter types...). All are in drivers from CUDA 12.0 on.
#define KB_CUDA_FUNCTIONS(X)                                                   \
  X(init, cuInit, unsigned)                                                    \
  X(driverVersion, cuDriverGetVersion, int *)                                  \
  X(errorName, cuGetErrorName, Result, const char **)                          \
  X(errorString, cuGetErrorString, Result, const char **)                      \
  X(deviceCount, cuDeviceGetCount, int *)                                      \
  X(deviceGet, cuDeviceGet, int *, int)                                        \
  X(deviceName, cuDeviceGetName, char *, int, int)                             \
  X(deviceUuid, cuDeviceGetUuid_v2, uint8_t *, int)                            \
  X(deviceMemory, cuDeviceTotalMem_v2, size_t *, int)                          \
  X(deviceAttribute, cuDeviceGetAttribute, int *, int, int)                    \
  X(contextRetain, cuDevicePrimaryCtxRetain, ContextHandle *, int)             \
  X(contextRelease, cuDevicePrimaryCtxRelease_v2, int)                         \
  X(contextPush, cuCtxPushCurrent_v2, ContextHandle)                           \
  X(contextPop, cuCtxPopCurrent_v2, ContextHandle *)                           \
  X(contextWait, cuCtxSynchronize, void)                                       \
  X(userObjectCreate, cuUserObjectCreate, UserObject *, void *,                \
    void (*)(void *), unsigned, unsigned)                                      \
  X(graphRetainObject, cuGraphRetainUserObject, GraphHandle, UserObject,       \
    unsigned, unsigned)                                                        \
  X(memoryInfo, cuMemGetInfo_v2, size_t *, size_t *)                           \
  X(memoryAllocate, cuMemAlloc_v2, DevicePointer *, size_t)                    \
  X(memoryFree, cuMemFree_v2, DevicePointer)                                   \
  X(hostAllocate, cuMemHostAlloc, void **, size_t, unsigned)                   \
  X(upload, cuMemcpyHtoDAsync_v2, DevicePointer, const void *, size_t, Stream) \
  X(download, cuMemcpyDtoHAsync_v2, void *, DevicePointer, size_t, Stream)     \
  X(copy, cuMemcpyDtoDAsync_v2, DevicePointer, DevicePointer, size_t, Stream)  \
  X(setBytes, cuMemsetD8Async, DevicePointer, uint8_t, size_t, Stream)         \
  X(streamCreate, cuStreamCreate, Stream *, unsigned)                          \
  X(streamDestroy, cuStreamDestroy_v2, Stream)                                 \
  X(streamWait, cuStreamSynchronize, Stream)                                   \
  X(streamId, cuStreamGetId, Stream, unsigned long long *)                     \
  X(captureBegin, cuStreamBeginCapture_v2, Stream, int)                        \
  X(captureEnd, cuStreamEndCapture, Stream, GraphHandle *)                     \
  X(captureStatus, cuStreamIsCapturing, Stream, int *)                         \
  X(captureInfo, cuStreamGetCaptureInfo_v2, Stream, int *, uint64_t *,         \
    GraphHandle *, const GraphNode **, size_t *)                               \
  X(exchangeCaptureMode, cuThreadExchangeStreamCaptureMode, int *)             \
  X(graphCreate, cuGraphCreate, GraphHandle *, unsigned)                       \
  X(graphAddKernel, cuGraphAddKernelNode_v2, GraphNode *, GraphHandle,         \
    const GraphNode *, size_t, const KernelNode *)                             \
  X(graphSetAttribute, cuGraphKernelNodeSetAttribute, GraphNode, int,          \
    const void *)                                                              \
  X(graphUpdateKernel, cuGraphExecKernelNodeSetParams_v2, GraphExec,           \
    GraphNode, const KernelNode *)                                             \
  X(graphInstantiate, cuGraphInstantiateWithFlags, GraphExec *, GraphHandle,   \
    unsigned long long)                                                        \
  X(graphUpload, cuGraphUpload, GraphExec, Stream)                             \
  X(graphLaunch, cuGraphLaunch, GraphExec, Stream)                             \
  X(graphDestroy, cuGraphDestroy, GraphHandle)                                 \
  X(graphExecDestroy, cuGraphExecDestroy, GraphExec)                           \
  X(eventCreate, cuEventCreate, Event *, unsigned)                             \
  X(eventDestroy, cuEventDestroy_v2, Event)                                    \
  X(eventRecord, cuEventRecord, Event, Stream)                                 \
  X(eventElapsedMs, cuEventElapsedTime, float *, Event, Event)                 \
  X(moduleLoad, cuModuleLoadDataEx, Module *, const void *, unsigned, int *,   \
    void **)                                                                   \
  X(moduleUnload, cuModuleUnload, Module)                                      \
  X(moduleFunction, cuModuleGetFunction, Function *, Module, const char *)     \
  X(functionSet, cuFuncSetAttribute, Function, int, int)                       \
  X(functionGet, cuFuncGetAttribute, int *, int, Function)                     \
  X(occupancy, cuOccupancyMaxActiveBlocksPerMultiprocessor, int *, Function,   \
    int, size_t)                                                               \
  X(launch, cuLaunchKernelEx, const LaunchConfig *, Function, void **,         \
    void **)                                                                   \
  X(encodeTensorMap, cuTensorMapEncodeTiled, TensorMap *, int, uint32_t,       \
    DevicePointer, const uint64_t *, const uint64_t *, const uint32_t *,       \
    const uint32_t *, int, int, int, int)                                      \
  X(encodeIm2colMap, cuTensorMapEncodeIm2col, TensorMap *, int, uint32_t,      \
    DevicePointer, const uint64_t *, const uint64_t *, const int *,            \
    const int *, uint32_t, uint32_t, const uint32_t *, int, int, int, int)

struct Driver {
#define KB_CUDA_MEMBER(member, symbol, ...)                                    \
  Result (*member)(__VA_ARGS__) = nullptr;
  KB_CUDA_FUNCTIONS(KB_CUDA_MEMBER)
#undef KB_CUDA_MEMBER
  /// cuGraphAddDependencies_v2. It is null before CUDA 12.3, whose graphs
  /// cannot hold a dependent launch.
  Result (*graphAddEdges)(GraphHandle, const GraphNode *, const GraphNode *,
                          const ProgrammaticEdge *, size_t) = nullptr;
  /// As in "12.4".
  std::string version;

  /// Opens and initialises the library that `KB_CUDA_DRIVER` names, by default
  /// libcuda.so.1. It stays loaded for the rest of the process.
  static Expected<Driver> load();

  /// Turns a failure into "`action`: NAME (text)", and what to do about it. An
  /// error that spoils the context is a `Fault`.
  Error check(Result result, const llvm::Twine &action) const {
    return result == 0 ? Error::success() : describe(result, action);
  }
  Error describe(Result result, const llvm::Twine &action) const;
};

/// A reference to a device's primary context.
class Context {
public:
  static Expected<std::shared_ptr<const Context>> open(int ordinal);

  Context(Driver driver, int device, ContextHandle handle)
      : driver(std::move(driver)), device(device), handle(handle) {}
  Context(const Context &) = delete;
  Context &operator=(const Context &) = delete;
  ~Context() { driver.contextRelease(device); }

  Expected<int> attribute(int which) const;
  /// With the GPU's own counts and sizes.
  Expected<Target> target() const;
  /// Waits for the work of every stream, also of those that were destroyed.
  /// Unlike `contextWait`, it spoils no capture that is under way.
  Error drain() const;

  const Driver driver;
  const int device;
  ContextHandle const handle;
};

/// Makes a context current while it lives, and gives access to the driver. If
/// that fails, so does the first call that needs the context.
class Current {
public:
  explicit Current(const Context &context)
      : driver(context.driver),
        pushed(driver.contextPush(context.handle) == 0) {}
  Current(const Current &) = delete;
  Current &operator=(const Current &) = delete;
  ~Current() {
    ContextHandle popped = nullptr;
    if (pushed)
      driver.contextPop(&popped);
  }

  const Driver *operator->() const { return &driver; }

private:
  const Driver &driver;
  bool pushed;
};

/// While it lives, the thread may allocate, free and wait for a stream of its
/// own without spoiling a capture that is under way elsewhere.
class RelaxedCapture {
public:
  explicit RelaxedCapture(const Driver &driver)
      : driver(driver), exchanged(driver.exchangeCaptureMode(&mode) == 0) {}
  RelaxedCapture(const RelaxedCapture &) = delete;
  RelaxedCapture &operator=(const RelaxedCapture &) = delete;
  ~RelaxedCapture() {
    if (exchanged)
      driver.exchangeCaptureMode(&mode);
  }

private:
  const Driver &driver;
  int mode = kCaptureRelaxed;
  bool exchanged;
};

} // namespace kb::cuda

#endif // KB_RUNTIME_CUDA_DRIVER_H
