// Turns a kernel's addresses into host pointers, or faults.

#ifndef KB_RUNTIME_SIM_ACCESS_H
#define KB_RUNTIME_SIM_ACCESS_H

#include "State.h"

namespace kb::sim {

struct Request {
  /// For messages: "a load", "ldmatrix".
  const char *what;
  uint64_t address;
  uint64_t bytes;
  /// A power of two.
  uint64_t alignment;
};

enum class GlobalUse : uint8_t {
  Read,
  Write,
  /// A read that may run on to the end of the buffer's last 16-byte chunk.
  ReadChunks,
};

/// Checks a request against the parameter of the thread's current site, or
/// against all of them if the site names none.
const Binding &checkGlobal(const Thread &thread, const Request &request,
                           GlobalUse use);
void checkBinding(const Thread &thread, const Binding &binding,
                  const Request &request, GlobalUse use);

struct SharedPlace {
  Block *block;
  uint32_t offset;

  uint8_t *data() const { return block->shared.data() + offset; }
};

/// The address may be in any block of the thread's cluster.
SharedPlace checkShared(const Thread &thread, const Request &request);
SharedPlace checkOwnShared(const Thread &thread, const Request &request);
/// What `mapa` gives.
uint64_t mapShared(const Thread &thread, uint64_t address, uint64_t rank);

/// Tensor copies and wgmma permute the 16-byte chunks of each `span` bytes by
/// the bits of the address from 7 up. With a span of 128, chunk 2 of row 3
/// lies where chunk 2 ^ 3 = 1 would. A span of 16 changes nothing.
inline uint64_t swizzle(uint64_t address, uint64_t span) {
  return address ^ (address >> 3 & (span - 16));
}

/// The fast path's window for each site.
std::vector<Window> openWindows(const Grid &grid);

} // namespace kb::sim

#endif // KB_RUNTIME_SIM_ACCESS_H
