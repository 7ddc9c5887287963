// A CUDA driver with one device, whose memory is the host's and whose kernels
// do nothing. An image loads unless its text starts with "bad".

#include "Common.h"

#include <cstdio>
#include <cstdlib>
#include <cstring>

MockState &mockState() {
  static MockState state;
  return state;
}

template <typename T> static CUresult create(T *handle, size_t bytes = 16) {
  *handle =
      reinterpret_cast<T>(std::aligned_alloc(256, (bytes + 255) & ~255UL));
  ++mock.liveObjects;
  return note();
}

template <typename T> static CUresult destroy(T handle) {
  if (mock.contextDepth == 0)
    return CUDA_ERROR_INVALID_CONTEXT;
  std::free(reinterpret_cast<void *>(handle));
  --mock.liveObjects;
  return CUDA_SUCCESS;
}

static void *host(CUdeviceptr address) {
  return reinterpret_cast<void *>(address);
}

CUresult cuInit(unsigned) {
  MOCK_MAY_FAIL();
  return CUDA_SUCCESS;
}
CUresult cuDriverGetVersion(int *version) { return give(version, 12040); }
CUresult cuGetErrorName(CUresult, const char **name) {
  return give(name, "NAME");
}
CUresult cuGetErrorString(CUresult, const char **text) {
  return give(text, "text");
}
CUresult cuDeviceGetCount(int *count) { return give(count, 1); }
CUresult cuDeviceGet(CUdevice *device, int) { return give(device, 7); }
CUresult cuDeviceGetName(char *name, int size, CUdevice device) {
  std::snprintf(name, size, "Mock %d", device);
  return CUDA_SUCCESS;
}
extern "C" CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice) {
  for (int i = 0; i < 16; ++i)
    uuid->bytes[i] = static_cast<char>(17 * i);
  return CUDA_SUCCESS;
}
CUresult cuDeviceTotalMem(size_t *bytes, CUdevice) {
  return give(bytes, 5UL << 32);
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute which, CUdevice) {
  switch (which) {
  case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
    return give(value, mock.capability / 10);
  case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
    return give(value, mock.capability % 10);
  case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
    return give(value, 114);
  case CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE:
    return give(value, 5000);
  case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR:
    return give(value, 1536);
  case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR:
    return give(value, 233000);
  case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:
    return give(value, 232448);
  default:
    return CUDA_ERROR_INVALID_VALUE;
  }
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice) {
  ++mock.liveObjects;
  return give(context, reinterpret_cast<CUcontext>(&mock));
}
CUresult cuDevicePrimaryCtxRelease(CUdevice) {
  return give(&mock.liveObjects, mock.liveObjects - 1);
}
CUresult cuCtxPushCurrent(CUcontext) {
  return give(&mock.contextDepth, mock.contextDepth + 1);
}
CUresult cuCtxPopCurrent(CUcontext *) {
  return give(&mock.contextDepth, mock.contextDepth - 1);
}

CUresult cuMemGetInfo(size_t *free, size_t *total) {
  *free = 1 << 20, *total = 5UL << 32;
  return note();
}
CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) {
  MOCK_UNSAFE_IN_CAPTURE();
  if (bytes == 0)
    return CUDA_ERROR_INVALID_VALUE;
  // The one large buffer is that with which the timer evicts the L2.
  if ((bytes > 1 << 20 && bytes != 256 << 20) || mock.isFull)
    return CUDA_ERROR_OUT_OF_MEMORY;
  create(address, bytes);
  std::memset(host(*address), 0xab, bytes);
  return note("allocate ", bytes);
}
CUresult cuMemFree(CUdeviceptr address) {
  MOCK_UNSAFE_IN_CAPTURE();
  ++mock.frees;
  return destroy(address);
}
CUresult cuMemHostAlloc(void **address, size_t bytes, unsigned flags) {
  MOCK_UNSAFE_IN_CAPTURE();
  if (flags != (CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP))
    return CUDA_ERROR_INVALID_VALUE;
  *address = std::memset(std::malloc(bytes), 0xab, bytes);
  return note();
}
CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t bytes,
                           CUstream) {
  std::memcpy(host(to), from, bytes);
  return note();
}
CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t bytes, CUstream) {
  std::memcpy(to, host(from), bytes);
  return note();
}
CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes,
                           CUstream) {
  std::memcpy(host(to), host(from), bytes);
  return note();
}
CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t bytes,
                         CUstream) {
  std::memset(host(to), value, bytes);
  return note();
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
  return flags == CU_STREAM_NON_BLOCKING ? create(stream)
                                         : CUDA_ERROR_INVALID_VALUE;
}
CUresult cuStreamDestroy(CUstream stream) { return destroy(stream); }
CUresult cuStreamGetId(CUstream stream, unsigned long long *id) {
  if (mock.capturing && stream == mock.capturedStream)
    return mock.captureSpoilt = true, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  return give(id, reinterpret_cast<uintptr_t>(stream) + mock.streamGeneration);
}
CUresult cuStreamSynchronize(CUstream stream) {
  MOCK_UNSAFE_IN_CAPTURE();
  // The default stream waits for the one that is being captured.
  if (mock.capturing && !stream)
    return mock.captureSpoilt = true, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
  return mock.faulted ? CUDA_ERROR_ILLEGAL_ADDRESS : note();
}
CUresult cuEventCreate(CUevent *event, unsigned) { return create(event); }
CUresult cuEventDestroy(CUevent event) { return destroy(event); }
CUresult cuEventRecord(CUevent event, CUstream) {
  return give(reinterpret_cast<float *>(event), mock.clockMs);
}
// Drivers before CUDA 12.8 have only the first version.
#undef cuEventElapsedTime
extern "C" CUresult cuEventElapsedTime(float *ms, CUevent start, CUevent end) {
  return give(ms, *reinterpret_cast<float *>(end) -
                      *reinterpret_cast<float *>(start));
}

CUresult cuModuleLoadDataEx(CUmodule *module, const void *image, unsigned count,
                            CUjit_option *options, void **values) {
  std::string text = static_cast<const char *>(image);
  note("load ", text);
  MOCK_MAY_FAIL();
  if (!text.starts_with("bad"))
    return make(module);
  if (count == 2 && options[0] == CU_JIT_ERROR_LOG_BUFFER &&
      options[1] == CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES)
    std::snprintf(static_cast<char *>(values[0]),
                  reinterpret_cast<size_t>(values[1]),
                  "line 1: unknown word\n");
  return CUDA_ERROR_INVALID_PTX;
}
CUresult cuModuleUnload(CUmodule module) {
  MOCK_UNSAFE_IN_CAPTURE();
  return release(module);
}
CUresult cuModuleGetFunction(CUfunction *function, CUmodule module,
                             const char *name) {
  module->function.name = name;
  *function = &module->function;
  return note("find ", name);
}
CUresult cuFuncSetAttribute(CUfunction, CUfunction_attribute which, int value) {
  if (which == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)
    return note("allow shared ", value);
  if (which == CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED)
    return note("allow large clusters ", value);
  return CUDA_ERROR_INVALID_VALUE;
}
CUresult cuFuncGetAttribute(int *value, CUfunction_attribute which,
                            CUfunction) {
  if (which == CU_FUNC_ATTRIBUTE_NUM_REGS)
    return give(value, 40);
  return give(value, which == CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES ? 8 : -1);
}
CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, CUfunction,
                                                     int threads, size_t) {
  return give(blocks, 1536 / threads);
}

/// Notes the first two axes, and puts the address at the map's start.
CUresult cuTensorMapEncodeTiled(
    CUtensorMap *map, CUtensorMapDataType type, cuuint32_t rank, void *address,
    const cuuint64_t *sizes, const cuuint64_t *strides, const cuuint32_t *box,
    const cuuint32_t *steps, CUtensorMapInterleave interleave,
    CUtensorMapSwizzle swizzle, CUtensorMapL2promotion promotion,
    CUtensorMapFloatOOBfill fill) {
  if (reinterpret_cast<uintptr_t>(map) % 64 != 0 || rank < 2 || steps[0] != 1 ||
      steps[1] != 1 || interleave != CU_TENSOR_MAP_INTERLEAVE_NONE ||
      promotion < CU_TENSOR_MAP_L2_PROMOTION_L2_128B ||
      promotion > CU_TENSOR_MAP_L2_PROMOTION_L2_256B ||
      fill != CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE)
    return CUDA_ERROR_INVALID_VALUE;
  map->opaque[0] = reinterpret_cast<uint64_t>(address);
  return note("map type ", type, " swizzle ", swizzle, " sizes ", sizes[0], "x",
              sizes[1], " stride ", strides[0], " box ", box[0], "x", box[1]);
}

/// Notes the windows along the first axis of the image.
CUresult
cuTensorMapEncodeIm2col(CUtensorMap *map, CUtensorMapDataType, cuuint32_t rank,
                        void *address, const cuuint64_t *, const cuuint64_t *,
                        const int *lower, const int *upper, cuuint32_t channels,
                        cuuint32_t windows, const cuuint32_t *steps,
                        CUtensorMapInterleave, CUtensorMapSwizzle swizzle,
                        CUtensorMapL2promotion, CUtensorMapFloatOOBfill) {
  if (reinterpret_cast<uintptr_t>(map) % 64 != 0 || rank < 3 || steps[0] != 1 ||
      steps[rank - 1] != 1)
    return CUDA_ERROR_INVALID_VALUE;
  map->opaque[0] = reinterpret_cast<uint64_t>(address);
  return note("im2col swizzle ", swizzle, " corners ", lower[0], " and ",
              upper[0], " step ", steps[1], " box ", channels, "x", windows);
}
