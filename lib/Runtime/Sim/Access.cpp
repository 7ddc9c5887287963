// The bounds and alignment checks. Nearly every access passes through its
// site's Window; the rest, and all that fault, take the slow way.

#include "Access.h"

#include "Counters.h"
#include "Faults.h"
#include "Sync.h"

#include <cstring>

using namespace kb;
using namespace kb::sim;

constexpr uint64_t kOwnAddressMask = (uint64_t(1) << kSimRankShift) - 1;

static bool contains(uint64_t base, uint64_t size, const Request &request) {
  return request.bytes <= size &&
         request.address - base <= size - request.bytes;
}

static bool contains(const Binding &binding, const Request &request,
                     GlobalUse use) {
  uint64_t size = binding.span.bytes;
  if (use == GlobalUse::ReadChunks)
    size = llvm::alignTo(size, 16);
  return contains(binding.span.address, size, request);
}

void sim::checkBinding(const Thread &thread, const Binding &binding,
                       const Request &request, GlobalUse use) {
  auto offset = static_cast<int64_t>(request.address - binding.span.address);
  if (!contains(binding, request, use))
    fault(thread,
          "out of bounds: {0} of {1} bytes at offset {2} of '{3}', which has "
          "{4} bytes",
          request.what, request.bytes, offset, binding.name,
          binding.span.bytes);
  if (request.address & (request.alignment - 1))
    fault(thread,
          "misaligned: {0} of {1} bytes at offset {2} of '{3}' needs a "
          "multiple of {4}",
          request.what, request.bytes, offset, binding.name, request.alignment);
  if (use == GlobalUse::Write && binding.isInput)
    fault(thread, "read-only: {0} at offset {1} of the input '{2}'",
          request.what, offset, binding.name);
}

const Binding &sim::checkGlobal(const Thread &thread, const Request &request,
                                GlobalUse use) {
  const Grid &grid = workerOf(thread).grid;
  const Binding *found = nullptr;
  if (int param = grid.kernel.sites[thread.site].param; param >= 0)
    found = &grid.bindings[param];
  else
    for (const Binding &binding : grid.bindings)
      if (contains(binding, request, use) && (!found || found->isInput))
        found = &binding;
  if (!found)
    fault(thread,
          "out of bounds: {0} of {1} bytes at address {2:x}, which is in no "
          "buffer",
          request.what, request.bytes, request.address);
  checkBinding(thread, *found, request, use);
  return *found;
}

SharedPlace sim::checkShared(const Thread &thread, const Request &request) {
  Block *block = thread.block;
  std::vector<Block> &blocks = block->cluster->blocks;
  uint64_t address = request.address;
  if (uint64_t rank = (address >> kSimRankShift) - 1; rank < blocks.size()) {
    block = &blocks[rank];
    address &= kOwnAddressMask;
    if (block->liveWarps == 0)
      fault(thread, "{0} reaches block {1}, which has exited", request.what,
            block->threads[0].blockId);
  }
  auto offset = static_cast<int64_t>(address - kSimSharedBase);
  if (!contains(kSimSharedBase, block->shared.size(),
                {request.what, address, request.bytes, request.alignment}))
    fault(thread,
          "out of bounds: {0} of {1} bytes at offset {2} of shared memory, "
          "which has {3} bytes",
          request.what, request.bytes, offset, block->shared.size());
  if (address & (request.alignment - 1))
    fault(thread,
          "misaligned: {0} of {1} bytes at offset {2} of shared memory needs a "
          "multiple of {3}",
          request.what, request.bytes, offset, request.alignment);
  return {block, static_cast<uint32_t>(offset)};
}

SharedPlace sim::checkOwnShared(const Thread &thread, const Request &request) {
  SharedPlace place = checkShared(thread, request);
  if (place.block != thread.block)
    fault(thread, "{0} cannot reach another block's shared memory",
          request.what);
  return place;
}

uint64_t sim::mapShared(const Thread &thread, uint64_t address, uint64_t rank) {
  size_t numBlocks = thread.block->cluster->blocks.size();
  if (rank >= numBlocks)
    fault(thread, "out of bounds: rank {0} in a cluster of {1} blocks", rank,
          numBlocks);
  return (address & kOwnAddressMask) | (rank + 1) << kSimRankShift;
}

static uint64_t alignmentOf(const SimSite &site) {
  return site.bytes > 0 ? site.bytes & -site.bytes : 1;
}

static bool writes(const SimSite &site) {
  return site.kind == SimSite::Kind::Store ||
         site.kind == SimSite::Kind::Atomic;
}

static Window windowOver(Span span, const SimSite &site) {
  // Polls and global atomics matter to the scheduler.
  if (site.kind == SimSite::Kind::Poll ||
      (site.kind == SimSite::Kind::Atomic && !site.shared))
    return {};
  return {
      span.address,
      static_cast<uint64_t>(std::max<int64_t>(span.bytes - site.bytes + 1, 0)),
      alignmentOf(site) - 1, site.shared ? ~uint64_t(0) : 0};
}

std::vector<Window> sim::openWindows(const Grid &grid) {
  std::vector<Window> windows;
  windows.reserve(grid.kernel.sites.size());
  // A global site's window opens when its first access has passed the checks.
  for (const SimSite &site : grid.kernel.sites)
    windows.push_back(
        site.shared
            ? windowOver({kSimSharedBase, grid.kernel.sharedBytes}, site)
            : Window());
  return windows;
}

/// A loop that polls makes progress only while it sees something new.
static void notePoll(Worker &worker, const uint8_t *data, size_t bytes) {
  uint64_t value = 0;
  std::memcpy(&value, data, std::min(bytes, sizeof(value)));
  auto [seen, isNew] = worker.polled.try_emplace(data, value);
  worker.progressed |= isNew || seen->second != value;
  seen->second = value;
}

[[gnu::noinline]] static void *accessSlowly(Thread &thread, uint64_t address,
                                            uint32_t index) {
  constexpr std::array kNames = {"a load", "a store", "an atomic", "a poll",
                                 "an access"};
  Worker &worker = workerOf(thread);
  const SimSite &site = worker.grid.kernel.sites[index];
  thread.site = index;
  if (site.kind == SimSite::Kind::Poll)
    yieldTurn(thread);

  Request request = {kNames[static_cast<size_t>(site.kind)], address,
                     static_cast<uint64_t>(site.bytes), alignmentOf(site)};
  uint8_t *data = hostPointer(address);
  if (site.shared) {
    data = checkShared(thread, request).data();
  } else {
    GlobalUse use = writes(site) ? GlobalUse::Write : GlobalUse::Read;
    worker.windows[index] =
        windowOver(checkGlobal(thread, request, use).span, site);
    thread.block->endsTurn |= site.kind == SimSite::Kind::Atomic;
  }
  if (site.kind == SimSite::Kind::Poll)
    notePoll(worker, data, request.bytes);
  if (Counter *counter = thread.block->counter)
    counter->addAccess(thread, site.shared, address, site.bytes);
  return data;
}

void *sim::accessHook(SimThread *self, uint64_t address, uint32_t site) {
  auto &thread = static_cast<Thread &>(*self);
  const Window &window = thread.windows[site];
  if (address - window.base < window.limit && !(address & window.alignMask))
      [[likely]]
    return hostPointer(address + (thread.sharedDelta & window.sharedMask));
  return accessSlowly(thread, address, site);
}
