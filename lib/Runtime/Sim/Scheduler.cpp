// A block's turn lasts until all its threads have ended, wait or poll, or until
// a warp that made a global atomic stops. A round gives the resident blocks a
// turn each.

#include "Scheduler.h"

#include "Access.h"
#include "Counters.h"
#include "Faults.h"
#include "Sync.h"

#include "llvm/ADT/STLExtras.h"

using namespace kb;
using namespace kb::sim;

/// Rounds in which polls see nothing new, and nothing else runs, before a hang.
constexpr int kMaxIdleRounds = 1000;
/// A kernel without fibers runs on one stack that is made of this many.
constexpr size_t kPlainStacks = 32;

static void fiberBody(void *argument) {
  auto &thread = *static_cast<Thread *>(argument);
  const Grid &grid = workerOf(thread).grid;
  grid.entry(&thread, grid.params.data());
  exitThread(thread);
}

/// A whole block as a loop. It runs on a fiber only so that a fault can leave.
static void plainBody(void *argument) {
  auto &block = *static_cast<Block *>(argument);
  KernelEntry entry = block.worker->grid.entry;
  const uint64_t *params = block.worker->grid.params.data();
  for (size_t i = 0, count = block.threads.size(); i < count; ++i) {
    Thread &thread = block.threads[block.reversed ? count - 1 - i : i];
    entry(&thread, params);
    if (!thread.bulkStores.empty())
      checkStoresDone(thread);
  }
  block.cluster->liveThreads = 0;
  block.worker->progressed = true;
  abandonFiber(*block.worker);
}

Scheduler::Scheduler(const Grid &grid, Stacks &stacks, int64_t numResident)
    : worker(grid), stacks(stacks), closedWindows(grid.kernel.sites.size()),
      random(grid.options.seed) {
  worker.usesFibers = grid.kernel.hasCollectives ||
                      grid.kernel.clusterBlocks > 1 || grid.blocksWait();
  worker.windows = openWindows(grid);
  clusters.resize(worker.usesFibers ? numResident : 1);
  for (Cluster &cluster : clusters) {
    cluster.blocks.resize(grid.kernel.clusterBlocks);
    for (auto [rank, block] : llvm::enumerate(cluster.blocks)) {
      block.cluster = &cluster;
      block.rank = rank;
      turns.push_back(&block);
    }
  }
}

void Scheduler::buildBlock(Block &block, size_t firstStack) {
  const Grid &grid = worker.grid;
  block.worker = &worker;
  block.reversed = grid.options.reverseThreads;
  block.shared.resize(grid.kernel.sharedBytes);
  block.threads.resize(grid.kernel.threads);
  block.warps.resize(llvm::divideCeil(block.threads.size(), kWarpSize));
  for (auto [index, warp] : llvm::enumerate(block.warps)) {
    warp.index = index;
    warp.lanes = &block.threads[index * kWarpSize];
  }
  for (auto [index, thread] : llvm::enumerate(block.threads)) {
    thread.threadId = index;
    thread.stepLimit = grid.options.stepLimit;
    thread.sharedDelta =
        reinterpret_cast<uint64_t>(block.shared.data()) - kSimSharedBase;
    thread.warp = &block.warps[index / kWarpSize];
    thread.block = &block;
    thread.stackEnd = stacks.bottom(worker.usesFibers ? firstStack + index : 0);
  }
}

/// A block that ended without a fault has left no barrier or queue in use.
static void startFibers(Block &block) {
  constexpr uint64_t kStepsPerSwitch = 16, kLeastSwitches = 1 << 24;
  block.switchesLeft = std::max(
      block.worker->grid.options.stepLimit / kStepsPerSwitch, kLeastSwitches);
  for (Thread &thread : block.threads) {
    thread.clusterArrival.reset();
    thread.fiber =
        makeFiber(thread.stackEnd + Stacks::kBytes, fiberBody, &thread);
    thread.warp->live |= thread.bit();
  }
  for (Warp &warp : block.warps)
    warp.runnable = warp.live;
}

void Scheduler::startCluster(Cluster &cluster, const Job &job) {
  cluster.position = job.position;
  cluster.liveThreads = cluster.blocks.size() * worker.grid.kernel.threads;
  const Window *windows =
      job.counter ? closedWindows.data() : worker.windows.data();
  for (Block &block : cluster.blocks) {
    block.counter = job.counter;
    block.liveWarps = block.warps.size();
    block.barriers = {};
    block.mbarriers.clear();
    llvm::fill(block.shared, kPoison);
    uint32_t blockId = job.cluster * cluster.blocks.size() + block.rank;
    for (Thread &thread : block.threads) {
      thread.blockId = blockId;
      thread.steps = 0;
      thread.windows = windows;
      thread.asyncCopies.clear();
    }
    if (worker.usesFibers)
      startFibers(block);
  }
}

void Scheduler::retireCluster(Cluster &cluster) {
  for (const Block &block : cluster.blocks) {
    // An estimate is enough here, so the first thread stands for all.
    steps += (block.threads[0].steps + 1) * block.threads.size();
    if (block.counter)
      block.counter->addInstructions(block);
  }
  cluster.position = -1;
  worker.polled.clear();
}

static Warp *firstRunnable(Block &block) {
  for (size_t i = 0, count = block.warps.size(); i < count; ++i)
    if (Warp &warp = block.warps[block.reversed ? count - 1 - i : i];
        warp.runnable != 0)
      return &warp;
  return nullptr;
}

static bool canGoOn(const Block &block) {
  return llvm::any_of(block.warps, [](const Warp &warp) {
    return (warp.runnable | warp.polling) != 0;
  });
}

void Scheduler::takeTurn(Block &block) {
  if (!worker.usesFibers) {
    switchFiber(&worker.scheduler,
                makeFiber(stacks.top(kPlainStacks - 1), plainBody, &block));
    return;
  }
  if (!canGoOn(block))
    return;
  for (Warp &warp : block.warps)
    warp.runnable |= std::exchange(warp.polling, 0);
  block.endsTurn = false;
  while (Warp *warp = firstRunnable(block)) {
    switchFiber(&worker.scheduler,
                firstLane(block, *warp, warp->runnable).fiber);
    if (!worker.fault.empty())
      return;
    if (block.endsTurn)
      break;
  }
  worker.progressed |=
      block.endsTurn || llvm::all_of(block.warps, [](const Warp &warp) {
        return warp.polling == 0;
      });
  Cluster &cluster = *block.cluster;
  if (cluster.liveThreads != 0 && llvm::none_of(cluster.blocks, canGoOn))
    recordDeadlock(cluster);
}

/// False if there was nothing to run, or after a fault.
bool Scheduler::runRound(NextJob next) {
  bool anyResident = false;
  for (Cluster &cluster : clusters) {
    if (cluster.position < 0)
      if (std::optional<Job> job = next())
        startCluster(cluster, *job);
    anyResident |= cluster.position >= 0;
  }
  // std::shuffle would give another order with another standard library.
  for (size_t i = turns.size(); i > 1; --i)
    std::swap(turns[i - 1], turns[random() % i]);
  for (Block *block : turns) {
    // Some blocks miss a turn, or none would ever find another one behind.
    if (block->cluster->position < 0 || (turns.size() > 1 && random() % 4 == 0))
      continue;
    current = block->cluster;
    takeTurn(*block);
    if (!worker.fault.empty())
      return false;
    if (current->liveThreads == 0)
      retireCluster(*current);
  }
  return anyResident;
}

/// Blames the lowest block that polls, which the others likely wait for.
void Scheduler::reportIdlePolls() {
  const Thread *blamed = nullptr;
  for (const Block *block : turns)
    for (const Warp &warp : block->warps)
      if (warp.polling != 0 &&
          (!blamed || warp.lanes[0].blockId < blamed->blockId))
        blamed = &warp.lanes[std::countr_zero(warp.polling)];
  if (blamed)
    recordFault(*blamed, "hang: it polls for a value that no running block "
                         "is going to write");
}

Error Scheduler::run(NextJob next) {
  size_t threads = worker.grid.kernel.threads;
  KB_TRY(stacks.reserve(worker.usesFibers ? turns.size() * threads
                                          : kPlainStacks));
  for (auto [index, block] : llvm::enumerate(turns))
    buildBlock(*block, index * threads);

  for (int idleRounds = 0; worker.fault.empty() && runRound(next);) {
    idleRounds = std::exchange(worker.progressed, false) ? 0 : idleRounds + 1;
    if (idleRounds > kMaxIdleRounds)
      reportIdlePolls();
  }
  if (worker.fault.empty())
    return Error::success();
  return makeError({ErrorKind::Fault, worker.fault});
}
