#include "Modules.h"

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
    Failure failure = takeFailure(cuda->check(result, "loading the cubin"));
    if (kernel.ptx.empty() || failure.kind == ErrorKind::OutOfMemory ||
        failure.kind == ErrorKind::Fault)
      return makeError(std::move(failure));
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

Modules::~Modules() {
  Current cuda(*context);
  RelaxedCapture relaxed(context->driver);
  for (Module module : modules)
    cuda->moduleUnload(module);
}

/// The compiler counted on its target's multiprocessors. With fewer, a block
/// could wait for ever for one that has no room to start.
static Error checkResident(const Current &cuda, const Kernel &kernel,
                           Function function, const Target &gpu) {
  int blocksPerSm = 0;
  KB_TRY(cuda->check(cuda->occupancy(&blocksPerSm, function, kernel.threads,
                                     kernel.sharedBytes),
                     "reading its occupancy"));
  int64_t room = int64_t(blocksPerSm) * gpu.numSms;
  if (kernel.blocks <= room)
    return Error::success();
  return unsupported("its {0} blocks must run at once, and this GPU holds {1}; "
                     "compile it for this GPU",
                     kernel.blocks, room);
}

Error Modules::loadKernel(const Current &cuda, const Kernel &kernel,
                          const Target &gpu) {
  constexpr int kPortableClusterBlocks = 8;
  Function &function = functions.emplace_back();
  if (kernel.blocks == 0)
    return Error::success();
  if (kernel.sharedBytes > gpu.sharedBytesPerBlock)
    return unsupported("it needs {0} bytes of shared memory, and this GPU has "
                       "{1}",
                       kernel.sharedBytes, gpu.sharedBytesPerBlock);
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
  return kernel.waitsForEarlierBlocks
             ? checkResident(cuda, kernel, function, gpu)
             : Error::success();
}

Expected<std::shared_ptr<const Modules>>
Modules::load(std::shared_ptr<const Context> context,
              std::shared_ptr<const Program> program) {
  if (program->simulated)
    return invalid("the program was compiled for the simulator, not a GPU");
  KB_TRY(validate(*program));
  KB_ASSIGN(Target built, Target::forArch(program->arch));
  KB_ASSIGN(Target gpu, context->target());
  // Newer GPUs take older PTX, except that of sm_90a.
  if (gpu.capability < built.capability ||
      (built.hasWarpGroups() && !gpu.hasWarpGroups()))
    return unsupported("the program was compiled for {0}, and this GPU takes "
                       "{1}",
                       built.arch, gpu.arch);
  auto loaded =
      std::make_shared<Modules>(std::move(context), std::move(program));
  Current cuda(*loaded->context);
  RelaxedCapture relaxed(loaded->context->driver);
  for (const Kernel &kernel : loaded->program->kernels)
    KB_TRY(withContext("kernel '" + llvm::Twine(kernel.name) + "' for " +
                           built.arch,
                       loaded->loadKernel(cuda, kernel, gpu)));
  return loaded;
}

std::vector<KernelResources> Modules::resources() const {
  Current cuda(*context);
  std::vector<KernelResources> all;
  for (auto [kernel, function] : llvm::zip_equal(program->kernels, functions)) {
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
