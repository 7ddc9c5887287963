// The simulator's memory: anonymous mappings, whose pages cost nothing until
// they are touched, and how much the host has to give.

#ifndef KB_RUNTIME_SIM_HOSTMEMORY_H
#define KB_RUNTIME_SIM_HOSTMEMORY_H

#include "kb/Runtime/Device.h"

#include <map>

namespace kb::sim {

/// A global address is a host address.
inline uint8_t *hostPointer(uint64_t address) {
  return reinterpret_cast<uint8_t *>(address);
}

/// Zeroed pages, at least one.
class Mapping {
public:
  enum class Pages : uint8_t { Small, Huge };
  static Expected<std::unique_ptr<Mapping>> create(size_t bytes, Pages pages);

  Mapping(uint8_t *data, size_t size) : data(data), size(size) {}
  Mapping(const Mapping &) = delete;
  Mapping &operator=(const Mapping &) = delete;
  ~Mapping();

  uint8_t *const data;
  const size_t size;
};

/// Sets every byte. Whole pages of zeros are handed back to the host instead.
void fillBytes(Span span, uint8_t value);

struct HostMemory {
  int64_t totalBytes = 0;
  int64_t availableBytes = 0;
};
/// The least of what the machine and the process's control groups allow.
/// `root` is put before "/proc" and "/sys".
HostMemory readHostMemory(StringRef root = "");

/// The allocations of one device. The host would promise more than it has and
/// kill the process later, so they count in full even while untouched.
class Heap {
public:
  Heap() : initial(readHostMemory()) {}

  int64_t totalBytes() const { return initial.totalBytes; }
  int64_t freeBytes() const;
  Expected<std::unique_ptr<Allocation>> allocate(int64_t bytes);
  /// Refuses a span that does not lie inside one live allocation.
  Error check(Span span) const;

private:
  class Owner;

  HostMemory initial;
  int64_t usedBytes = 0;
  /// Sizes by address.
  std::map<uint64_t, int64_t> live;
};

} // namespace kb::sim

#endif // KB_RUNTIME_SIM_HOSTMEMORY_H
