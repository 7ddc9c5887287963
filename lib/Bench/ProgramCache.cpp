// Compiles each service Program once, and keeps it in memory and in the store.

#include "kb/Bench/ProgramCache.h"

#include "kb/Ops/Notation.h"

#include <cstring>

using namespace kb;
using namespace kb::bench;

ProgramCache::Entry &ProgramCache::entryFor(const std::string &key) {
  std::scoped_lock lock(mutex);
  return entries[key];
}

/// A stored value is the flops, then the Program, which carries the version.
static ProgramRef loadStored(StringRef bytes, double &flops) {
  if (bytes.size() < sizeof flops)
    return nullptr;
  std::optional<Program> program = llvm::expectedToOptional(
      deserializeProgram(bytes.drop_front(sizeof flops)));
  if (!program)
    return nullptr;
  std::memcpy(&flops, bytes.data(), sizeof flops);
  return std::make_shared<const Program>(std::move(*program));
}

Expected<ProgramRef> ProgramCache::get(Entry &entry, StringRef key,
                                       Compile compile) {
  std::scoped_lock lock(entry.mutex);
  if (entry.program)
    return entry.program;

  std::string storeKey =
      llvm::formatv("{0} {1} {2} {3}", compileTarget.arch, compileTarget.numSms,
                    compileTarget.simulated ? "sim" : "gpu", key);
  if (store.load)
    if (std::optional<std::string> bytes = store.load(storeKey))
      entry.program = loadStored(*bytes, entry.flops);
  if (entry.program)
    return entry.program;

  KB_ASSIGN(Program program, compile(entry.flops));
  if (store.save) {
    std::string bytes(reinterpret_cast<const char *>(&entry.flops),
                      sizeof entry.flops);
    store.save(storeKey, bytes + serialize(program));
  }
  entry.program = std::make_shared<const Program>(std::move(program));
  return entry.program;
}

Expected<ProgramRef> ProgramCache::service(Service service, DType dtype) {
  std::string key = llvm::formatv("service {0} {1}", static_cast<int>(service),
                                  toString(dtype));
  return get(entryFor(key), key, [&](double &) {
    return compileService(service, dtype, compileTarget);
  });
}

Expected<ProgramRef> ProgramCache::stream(int64_t bytes) {
  // A case that moves nothing still pays for a launch.
  bytes = std::max<int64_t>(bytes, 32);
  std::string key =
      llvm::formatv("stream {0} {1}", bytes, compileTarget.allowsDependents());
  return get(entryFor(key), key,
             [&](double &) { return compileStream(bytes, compileTarget); });
}

Expected<ProgramRef> ProgramCache::peak(Arithmetic &arithmetic) {
  std::string key = llvm::formatv("peak {0} {1}", toString(arithmetic.dtype),
                                  arithmetic.tf32);
  Entry &entry = entryFor(key);
  auto compile = [&](double &flops) {
    Expected<Program> program = compilePeak(arithmetic, compileTarget);
    flops = arithmetic.flops;
    return program;
  };
  KB_ASSIGN(ProgramRef program, get(entry, key, compile));
  arithmetic.flops = entry.flops;
  return program;
}

Expected<ProgramRef> ProgramCache::reference(StringRef source,
                                             ReferenceKind kind) {
  Entry entry;
  std::string key =
      llvm::formatv("reference {0}{1}\n{2}", static_cast<int>(kind),
                    definitionsDigest(), source);
  return get(entry, key, [&](double &) {
    return compileReference(source, compileTarget, kind);
  });
}
