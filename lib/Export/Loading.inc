// The second part of an export's source: the driver, and loading.
R"c(
// CUlaunchAttribute, CUlaunchConfig and CUtensorMap.
struct attribute {
  _Alignas(8) int id;
  int padding;
  unsigned value[16];
};
struct config {
  unsigned grid[3], block[3], shared_bytes;
  void *stream;
  struct attribute *attributes;
  unsigned num_attributes;
};
struct tensor_map {
  _Alignas(128) uint64_t opaque[16];
};

#define DRIVER_FUNCTIONS(X)                                                               \
  X(cuInit, unsigned)                                                                     \
  X(cuDriverGetVersion, int *)                                                            \
  X(cuGetErrorName, int, const char **)                                                   \
  X(cuDeviceGet, int *, int)                                                              \
  X(cuDeviceGetAttribute, int *, int, int)                                                \
  X(cuDevicePrimaryCtxRetain, void **, int)                                               \
  X(cuDevicePrimaryCtxRelease_v2, int)                                                    \
  X(cuCtxPushCurrent_v2, void *)                                                          \
  X(cuCtxPopCurrent_v2, void **)                                                          \
  X(cuMemAlloc_v2, uint64_t *, size_t)                                                    \
  X(cuMemFree_v2, uint64_t)                                                               \
  X(cuMemsetD8Async, uint64_t, unsigned char, size_t, void *)                             \
  X(cuMemcpyHtoDAsync_v2, uint64_t, const void *, size_t, void *)                         \
  X(cuMemcpyDtoHAsync_v2, void *, uint64_t, size_t, void *)                               \
  X(cuMemcpyDtoDAsync_v2, uint64_t, uint64_t, size_t, void *)                             \
  X(cuStreamCreate, void **, unsigned)                                                    \
  X(cuStreamDestroy_v2, void *)                                                           \
  X(cuStreamSynchronize, void *)                                                          \
  X(cuStreamIsCapturing, void *, int *)                                                   \
  X(cuModuleLoadDataEx, void **, const void *, unsigned, int *, void **)                  \
  X(cuModuleUnload, void *)                                                               \
  X(cuModuleGetFunction, void **, void *, const char *)                                   \
  X(cuFuncSetAttribute, void *, int, int)                                                 \
  X(cuOccupancyMaxActiveBlocksPerMultiprocessor, int *, void *, int, size_t)              \
  X(cuLaunchKernelEx, const struct config *, void *, void **, void **)                    \
  X(cuTensorMapEncodeTiled, struct tensor_map *, int, uint32_t, uint64_t, const uint64_t *, \
    const uint64_t *, const uint32_t *, const uint32_t *, int, int, int, int)             \
  X(cuTensorMapEncodeIm2col, struct tensor_map *, int, uint32_t, uint64_t, const uint64_t *, \
    const uint64_t *, const int *, const int *, uint32_t, uint32_t, const uint32_t *, int, int, int, int)

typedef $name$_program program;

struct $name$_program {
#define DECLARE(name, ...) int (*name)(__VA_ARGS__);
  DRIVER_FUNCTIONS(DECLARE)
  int device, driver_version, num_sms, prepared;
  void *context, *modules[NUM_KERNELS + 1], *functions[NUM_KERNELS + 1];
  uint64_t memory, weights;
};

static _Thread_local char last_error[1024];

const char *$name$_last_error(void) { return last_error; }

__attribute__((format(printf, 2, 3))) static kbx_status fail(kbx_status status, const char *format,
                                                             ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(last_error, sizeof last_error, format, arguments);
  va_end(arguments);
  return status;
}

static kbx_status check(const program *p, int result, const char *function) {
  const char *name = NULL;
  if (result == 0)
    return KBX_OK;
  p->cuGetErrorName(result, &name);
  return fail(result == 2 ? KBX_OUT_OF_MEMORY : KBX_CUDA_ERROR, "%s: %s (%d)", function,
              name ? name : "error", result);
}

#define TRY(call)                \
  do {                           \
    kbx_status failure = (call); \
    if (failure != KBX_OK)       \
      return failure;            \
  } while (0)
#define CUDA(function, ...) check(p, p->function(__VA_ARGS__), #function)

// Ends what cuCtxPushCurrent began.
static kbx_status leave(const program *p, kbx_status status) {
  void *popped;
  p->cuCtxPopCurrent_v2(&popped);
  return status;
}

static kbx_status find(void *library, const char *name, void *function) {
  void *address = dlsym(library, name);
  memcpy(function, &address, sizeof address);
  return address ? KBX_OK
                 : fail(KBX_UNSUPPORTED, "the driver lacks %s, and must be for CUDA 12 or later", name);
}

static kbx_status open_gpu(program *p, int ordinal) {
  enum { SMS = 16, MAJOR = 75, MINOR = 76 };
  int major = 0, minor = 0;
  void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (!library)
    return fail(KBX_UNSUPPORTED, "no CUDA driver was found: %s", dlerror());
#define FIND(name, ...) TRY(find(library, #name, &p->name));
  DRIVER_FUNCTIONS(FIND)
  if (CUDA(cuInit, 0) != KBX_OK)
    return KBX_UNSUPPORTED;
  if (CUDA(cuDeviceGet, &p->device, ordinal) != KBX_OK)
    return fail(KBX_INVALID, "there is no GPU %d", ordinal);
  TRY(CUDA(cuDriverGetVersion, &p->driver_version));
  TRY(CUDA(cuDeviceGetAttribute, &p->num_sms, SMS, p->device));
  TRY(CUDA(cuDeviceGetAttribute, &major, MAJOR, p->device));
  TRY(CUDA(cuDeviceGetAttribute, &minor, MINOR, p->device));
  if (10 * major + minor < CAPABILITY || (ONLY_THAT_CAPABILITY && 10 * major + minor > CAPABILITY))
    return fail(KBX_UNSUPPORTED, "the kernels are for $arch$, and the GPU is sm_%d%d", major, minor);
  return CUDA(cuDevicePrimaryCtxRetain, &p->context, p->device);
}

static kbx_status load_kernel(program *p, const struct kernel *k, void **module, void **function) {
  enum { MAX_DYNAMIC_SHARED = 8, NON_PORTABLE_CLUSTER = 14 };
  int per_sm = 0;
  // The PTX serves a driver that is older than the cubin, or a GPU that is newer.
  kbx_status status = k->cubin ? CUDA(cuModuleLoadDataEx, module, k->cubin, 0, NULL, NULL)
                               : fail(KBX_CUDA_ERROR, "kernel %s has no code", k->name);
  if (status == KBX_CUDA_ERROR && k->ptx)
    status = CUDA(cuModuleLoadDataEx, module, k->ptx, 0, NULL, NULL);
  TRY(status);
  TRY(CUDA(cuModuleGetFunction, function, *module, k->name));
  if (k->shared_bytes > 0)
    TRY(CUDA(cuFuncSetAttribute, *function, MAX_DYNAMIC_SHARED, (int)k->shared_bytes));
  if (k->cluster_blocks > 8)
    TRY(CUDA(cuFuncSetAttribute, *function, NON_PORTABLE_CLUSTER, 1));
  if (!k->all_resident)
    return KBX_OK;
  TRY(CUDA(cuOccupancyMaxActiveBlocksPerMultiprocessor, &per_sm, *function, (int)k->threads,
           k->shared_bytes));
  if (k->blocks > (unsigned)(per_sm * p->num_sms))
    return fail(KBX_UNSUPPORTED, "%u blocks must run at once, and this GPU holds %d; export for it",
                k->blocks, per_sm * p->num_sms);
  return KBX_OK;
}

enum { CHUNK_BYTES = 1 << 22 };

static kbx_status upload_weights(program *p, const char *path, FILE *file, char *chunk,
                                 void *stream) {
  size_t size = sizeof weight_header - 1;
  if (fread(chunk, 1, size, file) != size || memcmp(chunk, weight_header, size) != 0)
    return fail(KBX_INVALID, "%s: does not hold the weights of $name$, in version $version$", path);
  if (weight_bytes != 0)
    TRY(CUDA(cuMemAlloc_v2, &p->weights, weight_bytes));
  for (size_t done = 0; done != weight_bytes; done += size) {
    size = weight_bytes - done < CHUNK_BYTES ? weight_bytes - done : CHUNK_BYTES;
    if (fread(chunk, 1, size, file) != size)
      return fail(KBX_INVALID, "%s: is cut off", path);
    TRY(CUDA(cuMemcpyHtoDAsync_v2, p->weights + done, chunk, size, stream));
    TRY(CUDA(cuStreamSynchronize, stream));
  }
  return KBX_OK;
}

static kbx_status fill_memory(program *p, const char *weights, void *stream) {
  if (total_bytes != 0)
    TRY(CUDA(cuMemAlloc_v2, &p->memory, total_bytes));
  if (state_bytes != 0)
    TRY(CUDA(cuMemsetD8Async, p->memory, 0, state_bytes, stream));
  TRY(CUDA(cuStreamSynchronize, stream));
  if (!weights)
    return KBX_OK;
  FILE *file = fopen(weights, "rb");
  if (!file)
    return fail(KBX_INVALID, "%s: cannot be opened", weights);
  char *chunk = malloc(CHUNK_BYTES);
  kbx_status status = chunk ? upload_weights(p, weights, file, chunk, stream)
                            : fail(KBX_OUT_OF_MEMORY, "the host is out of memory");
  free(chunk);
  fclose(file);
  return status;
}

static kbx_status load(program *p, const char *weights) {
  enum { NON_BLOCKING = 1 };
  void *stream = NULL;
  for (int i = 0; i < NUM_KERNELS; ++i)
    if (kernels[i].blocks > 0)
      TRY(load_kernel(p, &kernels[i], &p->modules[i], &p->functions[i]));
  // The default stream would wait for the caller's.
  TRY(CUDA(cuStreamCreate, &stream, NON_BLOCKING));
  kbx_status status = fill_memory(p, weights, stream);
  p->cuStreamDestroy_v2(stream);
  p->prepared = !HAS_SET_UP;
  return status;
}

kbx_status $name$_load(int device, const char *weights, program **result) {
  if (!result)
    return fail(KBX_INVALID, "the place for the program is null");
  *result = NULL;
  program *p = calloc(1, sizeof *p);
  if (!p)
    return fail(KBX_OUT_OF_MEMORY, "the host is out of memory");
  kbx_status status = open_gpu(p, device);
  if (status == KBX_OK && (status = CUDA(cuCtxPushCurrent_v2, p->context)) == KBX_OK)
    status = leave(p, load(p, weights));
  if (status == KBX_OK)
    *result = p;
  else
    $name$_destroy(p);
  return status;
}

void $name$_destroy(program *p) {
  if (p && p->context && p->cuCtxPushCurrent_v2(p->context) == 0) {
    if (p->memory)
      p->cuMemFree_v2(p->memory);
    if (p->weights)
      p->cuMemFree_v2(p->weights);
    for (int i = 0; i < NUM_KERNELS; ++i)
      if (p->modules[i])
        p->cuModuleUnload(p->modules[i]);
    leave(p, KBX_OK);
  }
  if (p && p->context)
    p->cuDevicePrimaryCtxRelease_v2(p->device);
  free(p);
}
)c"
