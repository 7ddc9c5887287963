// Links a kernel's host object into this process.

#ifndef KB_RUNTIME_SIM_LOADER_H
#define KB_RUNTIME_SIM_LOADER_H

#include "kb/Program/Program.h"
#include "kb/Program/SimAbi.h"

#include <memory>

namespace kb::sim {

/// Runs one thread.
using KernelEntry = void (*)(SimThread *, const uint64_t *);

/// `entry` is valid while `owner` lives.
struct HostCode {
  KernelEntry entry = nullptr;
  std::shared_ptr<void> owner;
};

Expected<HostCode> loadHostCode(const Kernel &kernel);

/// The address of a function that host objects may call, or 0.
uint64_t findBuiltin(StringRef name);

/// The two hooks of SimAbi.h.
void *accessHook(SimThread *self, uint64_t address, uint32_t site);
void instructionHook(SimThread *self, uint32_t instruction, uint32_t site,
                     uint64_t *words);

} // namespace kb::sim

#endif // KB_RUNTIME_SIM_LOADER_H
