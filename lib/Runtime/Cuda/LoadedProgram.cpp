// Loads a Program's kernels into a CUDA context and launches them.

#include "kb/Runtime/Cuda/LoadedProgram.h"

#include "llvm/ADT/STLExtras.h"

using namespace kb;
using namespace kb::cuda;

/// The cubin needs no compiling. The PTX serves a driver that is older than the
/// assembler, or a GPU that is newer than the target.
static Expected<Module> loadModule(const Current &cuda, const Kernel &kernel) {
  Module module = nullptr;
  if (!kernel.cubin.empty()) {
    Result result =
        cuda->moduleLoad(&module, kernel.cubin.data(), 0, nullptr, nullptr);
    if (result == 0)
      return module;
    if (kernel.ptx.empty())
      return cuda->check(result, "loading the cubin");
  }
  if (kernel.ptx.empty())
    return invalid("it has neither a cubin nor PTX");

  std::array<char, 4096> log = {};
  std::array<int, 2> options = {kJitErrorLog, kJitErrorLogBytes};
  auto *logBytes = reinterpret_cast<void *>(log.size() - 1);
  std::array<void *, 2> values = {log.data(), logBytes};
  Result result = cuda->moduleLoad(&module, kernel.ptx.c_str(), options.size(),
                                   options.data(), values.data());
  if (result == 0)
    return module;
  Failure failure = takeFailure(cuda->check(result, "loading the PTX"));
  if (StringRef text = StringRef(log.data()).trim(); !text.empty())
    failure.message += ": " + text.str();
  return makeError(std::move(failure));
}

/// The CUtensorMapDataType. A plain copy cares only for the width.
static int tensorMapType(DType type) {
  switch (type) {
  case DType::F16:
    return 6;
  case DType::F32:
    return 7;
  case DType::F64:
    return 8;
  case DType::BF16:
    return 9;
  default: // UINT8, UINT16 and UINT32 are 0, 1 and 2, and UINT64 is 4.
    return static_cast<int>(byteWidth(type) / 2);
  }
}

static Error encode(const Current &cuda, const TensorMapSpec &spec,
                    DevicePointer base, TensorMap &map) {
  constexpr int kNoInterleave = 0, kPromote128Bytes = 2, kFillZeros = 0;
  std::array<uint64_t, 5> sizes = {}, strides = {};
  std::array<uint32_t, 5> box = {}, steps = {1, 1, 1, 1, 1};
  llvm::copy(spec.sizes, sizes.begin());
  llvm::copy(spec.strideBytes, strides.begin());
  llvm::copy(spec.box, box.begin());
  int swizzle = spec.swizzleBytes == 128 ? 3 : spec.swizzleBytes / 32;
  return cuda->check(cuda->encodeTensorMap(
                         &map, tensorMapType(spec.dtype), spec.sizes.size(),
                         base + spec.offsetBytes, sizes.data(), strides.data(),
                         box.data(), steps.data(), kNoInterleave, swizzle,
                         kPromote128Bytes, kFillZeros),
                     "encoding a tensor map");
}

LoadedProgram::LoadedProgram(std::shared_ptr<const Context> context,
                             std::shared_ptr<const Program> program)
    : context(std::move(context)), source(std::move(program)), layout(*source) {
}

LoadedProgram::~LoadedProgram() {
  Current cuda(*context);
  if (memory)
    cuda->memoryFree(memory);
  for (Module module : modules)
    cuda->moduleUnload(module);
}

Expected<std::unique_ptr<LoadedProgram>>
LoadedProgram::load(const std::shared_ptr<const Context> &context,
                    std::shared_ptr<const Program> program, Stream stream) {
  if (program->simulated)
    return invalid("the program was compiled for the simulator, not a GPU");
  KB_TRY(validate(*program));
  std::unique_ptr<LoadedProgram> loaded(
      new LoadedProgram(context, std::move(program)));
  Current cuda(*context);
  for (const Kernel &kernel : loaded->source->kernels)
    KB_TRY(withContext("kernel '" + llvm::Twine(kernel.name) + "' for " +
                           loaded->source->arch,
                       loaded->loadKernel(cuda, kernel)));
  if (int64_t bytes = loaded->layout.totalBytes()) {
    KB_TRY(cuda->check(cuda->memoryAllocate(&loaded->memory, bytes),
                       "allocating a workspace of " + llvm::Twine(bytes) +
                           " bytes"));
    KB_TRY(cuda->check(cuda->setBytes(loaded->memory, 0, bytes, stream),
                       "zeroing the workspace"));
  }
  return loaded;
}

Error LoadedProgram::loadKernel(const Current &cuda, const Kernel &kernel) {
  constexpr int kPortableClusterBlocks = 8;
  Function &function = functions.emplace_back();
  if (kernel.blocks == 0)
    return Error::success();
  KB_ASSIGN(Module module, loadModule(cuda, kernel));
  modules.push_back(module);
  KB_TRY(
      cuda->check(cuda->moduleFunction(&function, module, kernel.name.c_str()),
                  "finding its entry"));
  if (kernel.sharedBytes > 0)
    KB_TRY(cuda->check(cuda->functionSet(function, kFunctionMaxDynamicShared,
                                         static_cast<int>(kernel.sharedBytes)),
                       "asking for " + llvm::Twine(kernel.sharedBytes) +
                           " bytes of shared memory"));
  if (kernel.clusterBlocks > kPortableClusterBlocks)
    KB_TRY(
        cuda->check(cuda->functionSet(function, kFunctionNonPortableCluster, 1),
                    "asking for a large cluster"));
  return Error::success();
}

Error LoadedProgram::launch(const Current &cuda, size_t index,
                            ArrayRef<Span> bound, Stream stream) {
  unsigned which = source->launches[index].kernel;
  const Kernel &kernel = source->kernels[which];
  if (kernel.blocks == 0)
    return Error::success();

  // Each parameter has a slot that can hold a map; a pointer takes its start.
  // The driver copies the values before the launch returns.
  SmallVector<TensorMap, 8> slots;
  slots.resize_for_overwrite(kernel.params.size());
  SmallVector<void *, 8> arguments;
  for (auto [i, param] : llvm::enumerate(kernel.params)) {
    DevicePointer address = layout.spanOf(index, i, bound, memory).address;
    if (param.kind == KernelParam::Kind::TensorMap)
      KB_TRY(encode(cuda, param.map, address, slots[i]));
    else
      slots[i].opaque[0] = address;
    arguments.push_back(&slots[i]);
  }

  LaunchAttribute cluster = {
      .id = kLaunchClusterSize,
      .value = {static_cast<unsigned>(kernel.clusterBlocks), 1, 1}};
  LaunchConfig config = {
      .grid = {static_cast<unsigned>(kernel.blocks), 1, 1},
      .block = {static_cast<unsigned>(kernel.threads), 1, 1},
      .sharedBytes = static_cast<unsigned>(kernel.sharedBytes),
      .stream = stream,
      .attributes = kernel.clusterBlocks > 1 ? &cluster : nullptr,
      .numAttributes = kernel.clusterBlocks > 1 ? 1U : 0U};
  return cuda->check(
      cuda->launch(&config, functions[which], arguments.data(), nullptr),
      "launching kernel '" + llvm::Twine(kernel.name) + "'");
}

Error LoadedProgram::run(ArrayRef<Span> bound, Stream stream) {
  KB_TRY(layout.checkBound(bound));
  Current cuda(*context);
  for (size_t index = 0; index < source->launches.size(); ++index)
    KB_TRY(launch(cuda, index, bound, stream));
  return Error::success();
}

Error LoadedProgram::finish(Stream stream) {
  Current cuda(*context);
  SmallVector<uint32_t> words(layout.numErrorWords());
  size_t bytes = words.size_in_bytes();
  if (bytes > 0)
    KB_TRY(cuda->check(cuda->download(words.data(), memory, bytes, stream),
                       "running the program"));
  KB_TRY(cuda->check(cuda->streamWait(stream), "running the program"));
  if (llvm::all_of(words, [](uint32_t word) { return word == 0; }))
    return Error::success();
  // The next run may be on another stream, so the clearing must be over.
  KB_TRY(cuda->check(cuda->setBytes(memory, 0, bytes, stream),
                     "clearing the error words"));
  KB_TRY(cuda->check(cuda->streamWait(stream), "clearing the error words"));
  return layout.failedCheck(words);
}

std::vector<KernelResources> LoadedProgram::resources() const {
  Current cuda(*context);
  std::vector<KernelResources> all;
  for (auto [kernel, function] : llvm::zip_equal(source->kernels, functions)) {
    KernelResources &used = all.emplace_back();
    if (!function)
      continue;
    // A query that fails leaves its zero.
    int localBytes = 0;
    cuda->functionGet(&used.registers, kFunctionRegisters, function);
    cuda->functionGet(&localBytes, kFunctionLocalBytes, function);
    cuda->occupancy(&used.blocksPerSm, function, kernel.threads,
                    kernel.sharedBytes);
    used.localBytes = localBytes;
  }
  return all;
}
