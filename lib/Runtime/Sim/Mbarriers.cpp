// mbarriers, and the transfers that they count. A phase ends when it lacks no
// arrival and no byte. Transfers land as late as the hardware might let them:
// when a thread waits and nothing else is missing.

#include "Faults.h"
#include "Models.h"
#include "Sync.h"

#include <cstring>

using namespace kb;
using namespace kb::sim;

/// Of arrivals, and of bytes either way.
constexpr int64_t kMaxCount = (1 << 20) - 1;

static Request mbarrierAt(uint64_t address) {
  return {"an mbarrier", address, 8, 8};
}

static Mbarrier &find(const Thread &thread, SharedPlace place) {
  auto found = place.block->mbarriers.find(place.offset);
  if (found == place.block->mbarriers.end())
    fault(thread, "the mbarrier at offset {0} of block {1} is not initialised",
          place.offset, place.block->threads[0].blockId);
  return found->second;
}

/// Ends the phase if it is complete, and wakes the waiters if it has ended or
/// if they can now land something.
static void advance(Mbarrier &mbarrier) {
  if (mbarrier.pendingArrivals != 0)
    return;
  if (mbarrier.pendingBytes == 0) {
    mbarrier.parity ^= 1;
    mbarrier.pendingArrivals = mbarrier.count;
  } else if (mbarrier.inFlight.empty()) {
    return;
  }
  for (Thread *waiter : mbarrier.waiters)
    waiter->warp->runnable |= waiter->bit();
  mbarrier.waiters.clear();
}

/// Stops at the end of the phase, so bytes that nobody expected stay poisoned.
static void land(Mbarrier &mbarrier) {
  auto next = mbarrier.inFlight.begin();
  for (; next != mbarrier.inFlight.end() && mbarrier.pendingArrivals == 0;
       ++next) {
    std::memcpy(next->to, next->data.data(), next->data.size());
    mbarrier.pendingBytes -= static_cast<int64_t>(next->data.size());
    if (mbarrier.pendingBytes == 0)
      advance(mbarrier);
  }
  mbarrier.inFlight.erase(mbarrier.inFlight.begin(), next);
}

void sim::mbarrierInit(Thread &thread) {
  SharedPlace place = checkOwnShared(thread, mbarrierAt(thread.words[0]));
  uint64_t count = thread.words[1];
  if (count == 0 || count > kMaxCount)
    fault(thread, "an mbarrier's count is {0}, must be in [1, 2^20)", count);
  Mbarrier &mbarrier = place.block->mbarriers[place.offset];
  if (!mbarrier.waiters.empty() || !mbarrier.inFlight.empty())
    fault(thread, "it initialises an mbarrier that is in use");
  mbarrier = {.count = static_cast<uint32_t>(count),
              .pendingArrivals = static_cast<uint32_t>(count)};
}

void sim::mbarrierArrive(Thread &thread, uint64_t bytes) {
  SharedPlace place = checkShared(thread, mbarrierAt(thread.words[0]));
  Mbarrier &mbarrier = find(thread, place);
  mbarrier.hasUnseenArrival |= place.block != thread.block;
  if (mbarrier.pendingArrivals == 0)
    fault(thread, "an mbarrier gets more than its {0} arrivals in one phase",
          mbarrier.count);
  if (bytes > static_cast<uint64_t>(kMaxCount - mbarrier.pendingBytes))
    fault(thread, "an mbarrier expects 2^20 bytes or more");
  mbarrier.pendingBytes += static_cast<int64_t>(bytes);
  --mbarrier.pendingArrivals;
  advance(mbarrier);
}

void sim::mbarrierWait(Thread &thread) {
  Mbarrier &mbarrier =
      find(thread, checkOwnShared(thread, mbarrierAt(thread.words[0])));
  // The parity names the current phase, or else the one before, which is over.
  uint32_t parity = thread.words[1] & 1;
  while (mbarrier.parity == parity) {
    land(mbarrier);
    if (mbarrier.parity != parity)
      break;
    mbarrier.waiters.push_back(&thread);
    park(thread);
  }
  mbarrier.hasUnseenArrival = false;
}

uint8_t *sim::startTransfer(Thread &thread, SharedPlace to, size_t bytes,
                            uint64_t address) {
  SharedPlace place = checkShared(thread, mbarrierAt(address));
  if (place.block != to.block)
    fault(thread, "a copy's mbarrier must be in the block that it writes to");
  Mbarrier &mbarrier = find(thread, place);
  std::memset(to.data(), kPoison, bytes);
  Transfer &transfer = mbarrier.inFlight.emplace_back();
  transfer.to = to.data();
  transfer.data.resize_for_overwrite(bytes);
  advance(mbarrier);
  return transfer.data.data();
}
