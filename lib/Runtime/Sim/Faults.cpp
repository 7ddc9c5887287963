// Words the simulator's faults.

#include "Faults.h"

#include "llvm/ADT/MapVector.h"

using namespace kb;
using namespace kb::sim;

StringRef sim::locationOf(const Thread &thread, uint32_t site) {
  ArrayRef<SimSite> sites = workerOf(thread).grid.kernel.sites;
  if (site == kNoSite)
    return "the kernel's end";
  if (site >= sites.size() || sites[site].location.empty())
    return "an unknown location";
  return sites[site].location;
}

void sim::recordFault(const Thread &thread, StringRef cause) {
  Worker &worker = workerOf(thread);
  worker.fault =
      llvm::formatv("kernel '{0}', block {1}, thread {2}, at {3}: {4}",
                    worker.grid.kernel.name, thread.blockId, thread.threadId,
                    locationOf(thread, thread.site), cause);
}

void sim::recordDeadlock(const Cluster &cluster) {
  SmallVector<const Thread *> waiting;
  llvm::MapVector<uint32_t, unsigned> bySite;
  std::string mbarriers;
  for (const Block &block : cluster.blocks) {
    for (const Thread &thread : block.threads) {
      if (thread.warp->live & thread.bit()) {
        waiting.push_back(&thread);
        ++bySite[thread.site];
      }
    }
    for (const auto &[offset, mbarrier] : block.mbarriers)
      if (!mbarrier.waiters.empty())
        mbarriers += llvm::formatv(
            "; the mbarrier at offset {0} of block {1} lacks {2} arrivals and "
            "{3} bytes",
            offset, block.threads[0].blockId, mbarrier.pendingArrivals,
            mbarrier.pendingBytes);
  }
  std::string cause = "deadlock: no thread can go on";
  for (auto [site, count] : bySite)
    cause += llvm::formatv("; {0} wait at {1}", count,
                           locationOf(*waiting.front(), site));
  recordFault(*waiting.front(), cause + mbarriers);
}

void sim::abandonFiber(Worker &worker) {
  Fiber abandoned = nullptr;
  switchFiber(&abandoned, worker.scheduler);
  llvm_unreachable("an abandoned fiber was resumed");
}
