// The Programs that checking and timing need, each compiled when first asked
// for.

#ifndef KB_BENCH_PROGRAMCACHE_H
#define KB_BENCH_PROGRAMCACHE_H

#include "kb/BenchIR/Reference.h"
#include "kb/BenchIR/Services.h"

#include <mutex>

namespace kb::bench {

using ProgramRef = std::shared_ptr<const Program>;

using kb::ByteStore;

/// Threads may share it, so other cores can compile ahead of the device.
class ProgramCache {
public:
  explicit ProgramCache(Target target, ByteStore store = {})
      : compileTarget(std::move(target)), store(std::move(store)) {}

  const Target &target() const { return compileTarget; }

  Expected<ProgramRef> service(Service service, DType dtype);
  Expected<ProgramRef> stream(int64_t bytes);
  /// Sets `arithmetic.flops` to the operations of one run.
  Expected<ProgramRef> peak(Arithmetic &arithmetic);
  /// Only the store keeps these, since few are wanted twice in one run.
  Expected<ProgramRef> reference(StringRef source, ReferenceKind kind);

private:
  struct Entry {
    std::mutex mutex;
    ProgramRef program;
    double flops = 0;
  };
  using Compile = llvm::function_ref<Expected<Program>(double &flops)>;

  Entry &entryFor(const std::string &key);
  Expected<ProgramRef> get(Entry &entry, StringRef key, Compile compile);

  Target compileTarget;
  ByteStore store;
  std::mutex mutex;
  std::map<std::string, Entry> entries;
};

} // namespace kb::bench

#endif // KB_BENCH_PROGRAMCACHE_H
