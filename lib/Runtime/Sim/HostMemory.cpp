// Maps memory, and reads the host's limits from /proc and /sys.

#include "HostMemory.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/MemoryBuffer.h"

#include <cstring>
#include <sys/mman.h>
#include <unistd.h>

using namespace kb;
using namespace kb::sim;

constexpr int64_t kMiB = 1 << 20;

static uint64_t pageBytes() { return sysconf(_SC_PAGESIZE); }

Expected<std::unique_ptr<Mapping>> Mapping::create(size_t bytes, Pages pages) {
  size_t size = llvm::alignTo(std::max<size_t>(bytes, 1), pageBytes());
  void *data = mmap(nullptr, size, PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (data == MAP_FAILED)
    return makeError(ErrorKind::OutOfMemory,
                     "the host cannot map {0} bytes of memory", bytes);
  madvise(data, size, pages == Pages::Huge ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
  return std::make_unique<Mapping>(static_cast<uint8_t *>(data), size);
}

Mapping::~Mapping() { munmap(data, size); }

void sim::fillBytes(Span span, uint8_t value) {
  if (span.bytes == 0)
    return;
  uint64_t end = span.address + span.bytes;
  uint64_t first = llvm::alignTo(span.address, pageBytes());
  uint64_t last = llvm::alignDown(end, pageBytes());
  if (value == 0 && span.bytes >= 16 * kMiB &&
      madvise(hostPointer(first), last - first, MADV_DONTNEED) == 0) {
    std::memset(hostPointer(span.address), 0, first - span.address);
    std::memset(hostPointer(last), 0, end - last);
    return;
  }
  std::memset(hostPointer(span.address), value, span.bytes);
}

static std::string readText(const llvm::Twine &path) {
  auto buffer = llvm::MemoryBuffer::getFileAsStream(path);
  return buffer ? (*buffer)->getBuffer().str() : "";
}

/// The number that follows `key` at the start of a line.
static std::optional<int64_t> numberAfter(StringRef text, StringRef key = "") {
  for (StringRef line : llvm::split(text, '\n')) {
    int64_t value = 0;
    if (line.consume_front(key) &&
        !line.ltrim().split(' ').first.getAsInteger(10, value))
      return value;
  }
  return std::nullopt;
}

namespace {
struct CgroupNames {
  StringRef mount, limit, usage, reclaimable;
};
} // namespace

/// Applies the limit of `group` and of each group above it.
static void applyCgroup(HostMemory &memory, StringRef root, StringRef group,
                        const CgroupNames &names) {
  for (;; group = group.rsplit('/').first) {
    std::string folder = (root + names.mount + group + "/").str();
    if (auto limit = numberAfter(readText(folder + names.limit))) {
      int64_t used =
          numberAfter(readText(folder + names.usage)).value_or(0) -
          numberAfter(readText(folder + "memory.stat"), names.reclaimable)
              .value_or(0);
      memory.totalBytes = std::min(memory.totalBytes, *limit);
      memory.availableBytes = std::clamp<int64_t>(
          *limit - std::max<int64_t>(used, 0), 0, memory.availableBytes);
    }
    if (!group.contains('/'))
      return;
  }
}

HostMemory sim::readHostMemory(StringRef root) {
  std::string info = readText(root + "/proc/meminfo");
  auto physicalKiB =
      static_cast<int64_t>(sysconf(_SC_PHYS_PAGES) * pageBytes() / 1024);
  HostMemory memory = {
      1024 * numberAfter(info, "MemTotal:").value_or(physicalKiB),
      1024 * numberAfter(info, "MemAvailable:").value_or(physicalKiB / 2)};

  std::string groups = readText(root + "/proc/self/cgroup");
  for (StringRef line : llvm::split(groups, '\n')) {
    auto [controllers, group] = line.split(':').second.split(':');
    if (controllers.empty() && !group.empty())
      applyCgroup(
          memory, root, group,
          {"/sys/fs/cgroup", "memory.max", "memory.current", "inactive_file "});
    else if (controllers.contains("memory"))
      applyCgroup(memory, root, group,
                  {"/sys/fs/cgroup/memory", "memory.limit_in_bytes",
                   "memory.usage_in_bytes", "total_inactive_file "});
  }
  return memory;
}

class Heap::Owner final : public Allocation {
public:
  Owner(Heap &heap, std::unique_ptr<Mapping> mapping, int64_t bytes)
      : heap(heap), memory{reinterpret_cast<uint64_t>(mapping->data), bytes},
        mapping(std::move(mapping)) {
    heap.live[memory.address] = bytes;
    heap.usedBytes += bytes;
  }
  ~Owner() override {
    heap.live.erase(memory.address);
    heap.usedBytes -= memory.bytes;
  }
  Span span() const override { return memory; }

private:
  Heap &heap;
  Span memory;
  std::unique_ptr<Mapping> mapping;
};

int64_t Heap::freeBytes() const {
  return std::clamp<int64_t>(initial.availableBytes - usedBytes, 0,
                             readHostMemory().availableBytes);
}

Expected<std::unique_ptr<Allocation>> Heap::allocate(int64_t bytes) {
  if (bytes < 0)
    return invalid("cannot allocate {0} bytes", bytes);
  // Asking the host takes longer than mapping a small buffer.
  int64_t free =
      bytes < 16 * kMiB ? initial.availableBytes - usedBytes : freeBytes();
  if (bytes > free)
    return makeError(ErrorKind::OutOfMemory,
                     "cannot allocate {0} bytes: the simulator has {1} bytes "
                     "of memory free",
                     bytes, free);
  // Huge pages make the first touch cheaper. The very large buffers are those
  // of tests with huge strides, which touch a few scattered pages.
  auto pages =
      bytes <= 1024 * kMiB ? Mapping::Pages::Huge : Mapping::Pages::Small;
  KB_ASSIGN(auto mapping, Mapping::create(bytes, pages));
  return std::make_unique<Owner>(*this, std::move(mapping), bytes);
}

Error Heap::check(Span span) const {
  if (span.bytes == 0)
    return Error::success();
  auto after = live.upper_bound(span.address);
  if (span.bytes > 0 && after != live.begin()) {
    auto [address, bytes] = *std::prev(after);
    if (span.bytes <= bytes &&
        span.address - address <= static_cast<uint64_t>(bytes - span.bytes))
      return Error::success();
  }
  return invalid("the {0} bytes at {1:x} are not inside an allocation",
                 span.bytes, span.address);
}
