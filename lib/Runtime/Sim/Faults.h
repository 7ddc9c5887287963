// How the simulator reports a kernel that breaks a rule.

#ifndef KB_RUNTIME_SIM_FAULTS_H
#define KB_RUNTIME_SIM_FAULTS_H

#include "State.h"

namespace kb::sim {

/// For a thread that is at no instruction.
constexpr uint32_t kNoSite = UINT32_MAX;

StringRef locationOf(const Thread &thread, uint32_t site);

/// Gives the worker its fault: kernel, block, thread, location and `cause`.
void recordFault(const Thread &thread, StringRef cause);
/// For a cluster whose live threads all wait for each other.
void recordDeadlock(const Cluster &cluster);

/// Leaves the running fiber for good.
[[noreturn]] void abandonFiber(Worker &worker);

/// Blames `thread` and stops the launch. No destructor on the fiber's stack
/// runs, so callers must hold nothing that owns memory.
template <typename... Args>
[[noreturn, gnu::cold, gnu::noinline]] void
fault(const Thread &thread, const char *format, Args... args) {
  static_assert((std::is_trivially_destructible_v<Args> && ...));
  recordFault(thread, llvm::formatv(format, args...).str());
  abandonFiber(workerOf(thread));
}

} // namespace kb::sim

#endif // KB_RUNTIME_SIM_FAULTS_H
