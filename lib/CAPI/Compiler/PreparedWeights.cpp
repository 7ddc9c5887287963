#include "PreparedWeights.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/xxhash.h"

using namespace kb;
using namespace kb::capi;

std::array<uint64_t, 2> PreparedWeights::digestOf(const Program &program) {
  std::string text;
  llvm::raw_string_ostream out(text);
  for (const Launch &launch : program.launches) {
    if (!launch.setUp)
      continue;
    const Kernel &kernel = program.kernels[launch.kernel];
    out << kernel.ptx << kernel.cubin << ' ' << kernel.blocks;
    for (const KernelParam &param : kernel.params)
      out << ' ' << param.map.offsetBytes << toString(param.map.sizes)
          << toString(param.map.strideBytes) << param.map.roundsToTf32
          << toString(param.map.lower) << toString(param.map.upper)
          << toString(param.map.steps);
    for (unsigned operand : launch.operands) {
      const ProgramBuffer &buffer = program.buffers[operand];
      out << ' ' << (buffer.constant ? -1 : buffer.workspaceOffset) << ' '
          << buffer.spec.storageBytes();
    }
  }
  llvm::XXH128_hash_t hash =
      llvm::xxh3_128bits(llvm::arrayRefFromStringRef(text));
  return {hash.low64, hash.high64};
}

PreparedWeights::~PreparedWeights() {
  if (!memory)
    return;
  cuda::Current cuda(*key.context);
  cuda::RelaxedCapture relaxed(key.context->driver);
  cuda->memoryFree(memory);
}

Error PreparedWeights::take(std::shared_ptr<PreparedWeights> &held, Key key,
                            int64_t bytes) {
  static std::mutex allMutex;
  static std::vector<std::weak_ptr<PreparedWeights>> all;
  std::scoped_lock lock(allMutex);
  if (held && (held.use_count() == 1 || held->key == key)) {
    held->key = std::move(key);
    return Error::success();
  }
  llvm::erase_if(all, [](const auto &each) { return each.expired(); });
  for (const std::weak_ptr<PreparedWeights> &each : all) {
    if (auto other = each.lock(); other && other->key == key) {
      held = std::move(other);
      return Error::success();
    }
  }
  auto fresh = std::make_shared<PreparedWeights>();
  fresh->key = std::move(key);
  cuda::Current cuda(*fresh->key.context);
  cuda::RelaxedCapture relaxed(fresh->key.context->driver);
  KB_TRY(cuda->check(cuda->memoryAllocate(&fresh->memory, bytes),
                     "allocating " + llvm::Twine(bytes) +
                         " bytes for prepared weights"));
  all.push_back(held = std::move(fresh));
  return Error::success();
}
