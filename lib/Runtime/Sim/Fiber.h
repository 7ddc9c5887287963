// Fibers: stacks, and a switch between them that makes no system call.

#ifndef KB_RUNTIME_SIM_FIBER_H
#define KB_RUNTIME_SIM_FIBER_H

#include "HostMemory.h"

namespace kb::sim {

/// A suspended fiber is its stack pointer: its registers lie on that stack.
using Fiber = void *;

/// Suspends the caller into `from` and resumes `to`.
void switchFiber(Fiber *from, Fiber to) asm("kb_sim_switch_fiber");

/// A fiber that will call `body(argument)`, which must never return.
Fiber makeFiber(uint8_t *stackTop, void (*body)(void *), void *argument);

/// Stacks that are kept between launches, so that their pages fault only once.
/// Guard pages would pass the host's limit on mappings; see `Thread::stackEnd`.
class Stacks {
public:
  /// Not a power of two, or the tops of all stacks would share a cache set.
  static constexpr size_t kBytes = 256 * 1024 + 4096 + 576;

  /// May move the stacks that exist.
  Error reserve(size_t count);
  uint8_t *bottom(size_t index) const {
    // The first slot is left empty, to take the overflow of the second.
    return mapping->data + (index + 1) * kBytes;
  }
  uint8_t *top(size_t index) const { return bottom(index + 1); }

private:
  std::unique_ptr<Mapping> mapping;
};

} // namespace kb::sim

#endif // KB_RUNTIME_SIM_FIBER_H
