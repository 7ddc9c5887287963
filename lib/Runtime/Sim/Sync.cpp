// Barriers, and the switch from lane to lane. A warp keeps the host core while
// any of its lanes can run, so it gets as far ahead of the others as the
// kernel's barriers allow, and a missing barrier changes the result.

#include "Sync.h"

#include "Faults.h"
#include "Models.h"

using namespace kb;
using namespace kb::sim;

static void requireFibers(const Thread &thread) {
  if (!workerOf(thread).usesFibers)
    fault(thread, "it waits for other threads, but the kernel is marked as "
                  "having no collectives");
}

/// Runs the warp's first runnable lane, which may be this one, if `staysInWarp`
/// and there is one; else the scheduler.
static void suspend(Thread &thread, bool staysInWarp = true) {
  Block &block = *thread.block;
  // Each thread's own limit would take hours to reach at a switch a step.
  if (block.switchesLeft-- == 0)
    fault(thread, "hang: the block's threads keep meeting and never end");
  const Warp &warp = *thread.warp;
  Fiber next = block.worker->scheduler;
  if (staysInWarp && warp.runnable != 0) {
    Thread &lane = firstLane(block, warp, warp.runnable);
    if (&lane == &thread)
      return;
    next = lane.fiber;
  }
  switchFiber(&thread.fiber, next);
}

void sim::park(Thread &thread) {
  requireFibers(thread);
  thread.warp->runnable &= ~thread.bit();
  suspend(thread);
}

void sim::yieldTurn(Thread &thread) {
  thread.warp->polling |= thread.bit();
  park(thread);
}

static void releaseIfComplete(Block &block, Barrier &barrier) {
  unsigned expected =
      barrier.expectedWarps != 0 ? barrier.expectedWarps : block.liveWarps;
  if (std::popcount(barrier.arrived) + barrier.passed != expected)
    return;
  barrier.passed = 0;
  for (; barrier.arrived != 0; barrier.arrived &= barrier.arrived - 1) {
    Warp &warp = block.warps[std::countr_zero(barrier.arrived)];
    warp.runnable = warp.live;
  }
}

static void arriveAsWarp(Thread &leader, unsigned id, unsigned expectedWarps,
                         bool waits = true) {
  Barrier &barrier = leader.block->barriers[id];
  if (barrier.arrived + barrier.passed != 0 &&
      barrier.expectedWarps != expectedWarps)
    fault(leader, "warps disagree on how many threads barrier {0} has", id);
  barrier.expectedWarps = expectedWarps;
  if (waits)
    barrier.arrived |= 1U << leader.warp->index;
  else
    ++barrier.passed;
  releaseIfComplete(*leader.block, barrier);
}

static void arriveAtBarrier(Thread &leader, bool waits) {
  uint64_t id = leader.words[0], threads = leader.words[1];
  if (id >= kNumBarriers || threads % kWarpSize != 0 || threads > 1024)
    fault(leader,
          "barrier {0} of {1} threads: needs an id below 16, and whole warps",
          id, threads);
  arriveAsWarp(leader, id, threads / kWarpSize, waits);
}

/// Carries out the instruction at which all live lanes have gathered. False if
/// the warp has joined a barrier, after which the first warp must run first.
static bool executeGathered(Warp &warp) {
  Thread &leader = warp.lanes[std::countr_zero(warp.gathered)];
  warp.gathered = 0;
  if (warp.instruction == SimInstruction::Barrier) {
    arriveAtBarrier(leader, /*waits=*/true);
    return false;
  }
  if (warp.instruction == SimInstruction::BarrierArrive)
    arriveAtBarrier(leader, /*waits=*/false);
  else
    executeForWarp(warp, leader);
  // A wgmma is over when all four warps are done with it, so after the wait one
  // thread may release its operands for the whole group.
  if (warp.instruction == SimInstruction::WarpGroupWait) {
    arriveAsWarp(leader, kNumBarriers + warp.index / kWarpsPerGroup,
                 kWarpsPerGroup);
    return false;
  }
  warp.runnable = warp.live;
  return true;
}

/// Whether lanes may meet from different places: PTX's `.sync` instructions
/// that are not `.aligned`.
static bool mayDiverge(SimInstruction instruction) {
  return instruction == SimInstruction::WarpBarrier ||
         instruction == SimInstruction::Shuffle ||
         instruction == SimInstruction::Ballot ||
         instruction == SimInstruction::WarpSum ||
         instruction == SimInstruction::WarpMax;
}

void sim::joinWarp(Thread &thread, SimInstruction instruction) {
  Warp &warp = *thread.warp;
  if (warp.gathered == 0) {
    requireFibers(thread);
    warp.instruction = instruction;
    warp.site = thread.site;
  } else if (instruction != warp.instruction ||
             (thread.site != warp.site && !mayDiverge(instruction))) {
    fault(thread, "deadlock: other lanes of its warp wait at {0}",
          locationOf(thread, warp.site));
  }
  warp.gathered |= thread.bit();
  warp.runnable &= ~thread.bit();
  suspend(thread, warp.gathered != warp.live || executeGathered(warp));
}

static void releaseIfComplete(Cluster &cluster) {
  if (cluster.arrived == 0 || cluster.arrived != cluster.liveThreads)
    return;
  cluster.arrived = 0;
  ++cluster.generation;
  for (Block &block : cluster.blocks)
    for (Warp &warp : block.warps)
      warp.runnable |= std::exchange(warp.atClusterBarrier, 0);
}

void sim::clusterArrive(Thread &thread) {
  requireFibers(thread);
  if (thread.clusterArrival)
    fault(thread, "it arrives at the cluster's barrier twice with no wait");
  Cluster &cluster = *thread.block->cluster;
  thread.clusterArrival = cluster.generation;
  ++cluster.arrived;
  releaseIfComplete(cluster);
}

void sim::clusterWait(Thread &thread) {
  if (!thread.clusterArrival)
    fault(thread, "deadlock: it waits at the cluster's barrier, and has not "
                  "arrived there");
  if (thread.clusterArrival == thread.block->cluster->generation) {
    thread.warp->atClusterBarrier |= thread.bit();
    park(thread);
  }
  thread.clusterArrival.reset();
}

void sim::checkStoresDone(Thread &thread) {
  if (thread.bulkStores.empty())
    return;
  thread.site = kNoSite;
  fault(thread, "it exits before a bulk store has read its shared memory");
}

static void exitWarp(Thread &last) {
  Block &block = *last.block;
  if (!last.warp->operands.empty())
    fault(last, "it exits without waiting for a wgmma");
  if (--block.liveWarps > 0) {
    for (Barrier &barrier : block.barriers)
      if (barrier.arrived != 0)
        releaseIfComplete(block, barrier);
    return;
  }
  // A relaxed cluster barrier does not wait for arrivals that are under way.
  for (const auto &[offset, mbarrier] : block.mbarriers)
    if (!mbarrier.inFlight.empty() || mbarrier.hasUnseenArrival)
      fault(last,
            "the block exits while {0} to it is in flight, on the mbarrier at "
            "offset {1}",
            mbarrier.inFlight.empty() ? "an arrival" : "a copy", offset);
}

void sim::exitThread(Thread &thread) {
  checkStoresDone(thread);
  thread.site = kNoSite;
  workerOf(thread).progressed = true;

  Cluster &cluster = *thread.block->cluster;
  --cluster.liveThreads;
  if (thread.clusterArrival == cluster.generation)
    --cluster.arrived;
  releaseIfComplete(cluster);

  Warp &warp = *thread.warp;
  warp.live &= ~thread.bit();
  warp.runnable &= ~thread.bit();
  if (warp.live == 0)
    exitWarp(thread);
  bool wasAwaited = warp.live != 0 && warp.gathered == warp.live;
  suspend(thread, !wasAwaited || executeGathered(warp));
  llvm_unreachable("a thread that exited was resumed");
}
