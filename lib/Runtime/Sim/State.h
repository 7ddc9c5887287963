// The state of the simulated GPU. Each host core has a Worker, which holds a
// few Clusters of Blocks of Warps of Threads. Workers share only global memory.

#ifndef KB_RUNTIME_SIM_STATE_H
#define KB_RUNTIME_SIM_STATE_H

#include "Grid.h"

#include "llvm/ADT/DenseMap.h"

#include <bit>

namespace kb::sim {

constexpr unsigned kWarpSize = 32, kWarpsPerGroup = 4;
constexpr unsigned kNumBarriers = 16, kMaxWarpGroups = 8;
/// Fresh shared memory, and bytes that have not arrived: NaN in every format.
constexpr uint8_t kPoison = 0xff;

/// A bit for each lane of a warp.
using LaneMask = uint32_t;

struct Block;
struct Cluster;
struct Warp;
struct Worker;
class Counter;

/// Asynchronous operations that are committed, then awaited, in groups.
template <typename T> class CommitQueue {
public:
  bool empty() const { return items.empty(); }
  bool contains(const T &item) const {
    return llvm::is_contained(llvm::make_first_range(items), item);
  }
  void add(const T &item) { items.push_back({item, committed}); }
  void commit() { ++committed; }
  void clear() { items.clear(); }

  /// Completes all but the `keep` latest groups and what is not yet committed.
  template <typename F> void wait(uint64_t keep, F complete) {
    auto end = items.begin();
    for (; end != items.end() && committed - end->second > keep; ++end)
      complete(end->first);
    items.erase(items.begin(), end);
  }

private:
  std::vector<std::pair<T, uint64_t>> items;
  uint64_t committed = 0;
};

struct PendingCopy {
  uint8_t *to;
  const uint8_t *from;
  size_t bytes;
};

/// 16 bytes that a wgmma has read, and where in shared memory.
struct OperandChunk {
  uint32_t offset;
  std::array<uint16_t, 8> elements;
};

/// The addresses that an access may take with no further look: those aligned
/// in `[base, base + limit)`. A limit of 0 sends every access the slow way.
struct Window {
  uint64_t base = 0;
  uint64_t limit = 0;
  uint64_t alignMask = 0;
  /// All ones for shared memory, else 0.
  uint64_t sharedMask = 0;
};

struct Thread : SimThread {
  /// One for each site.
  const Window *windows = nullptr;
  /// From a shared address to its host address.
  uint64_t sharedDelta = 0;

  Warp *warp = nullptr;
  Block *block = nullptr;
  Fiber fiber = nullptr;
  /// Instructions check that the stack has not grown past this.
  uint8_t *stackEnd = nullptr;
  /// The latest instruction or slow access, and the instruction's operands.
  uint32_t site = 0;
  uint64_t *words = nullptr;

  /// The generation of the cluster's barrier that it arrived in and has yet to
  /// wait for.
  std::optional<uint32_t> clusterArrival;
  CommitQueue<PendingCopy> asyncCopies, bulkStores;

  unsigned lane() const { return threadId % kWarpSize; }
  LaneMask bit() const { return LaneMask(1) << lane(); }
};

struct Warp {
  Thread *lanes = nullptr;
  unsigned index = 0;
  /// Lanes that exist and have not exited.
  LaneMask live = 0;
  /// Includes the lane that is running.
  LaneMask runnable = 0;
  /// Lanes that go on at the block's next turn.
  LaneMask polling = 0;
  LaneMask atClusterBarrier = 0;
  /// Lanes that wait at `instruction` for the rest of the warp.
  LaneMask gathered = 0;
  SimInstruction instruction = SimInstruction::Barrier;
  uint32_t site = 0;
  CommitQueue<OperandChunk> operands;
  /// The sites of the wgmma instructions that have not been waited for.
  CommitQueue<uint32_t> multiplies;
};

struct Barrier {
  /// A bit for each warp that waits.
  uint32_t arrived = 0;
  /// Warps that arrived and went on.
  unsigned passed = 0;
  /// 0 for all that have not exited.
  unsigned expectedWarps = 0;
};

/// Bytes on their way to a block's shared memory.
struct Transfer {
  uint8_t *to;
  SmallVector<uint8_t, 16> data;
};

struct Mbarrier {
  uint32_t count = 0;
  uint32_t pendingArrivals = 0;
  int64_t pendingBytes = 0;
  uint32_t parity = 0;
  /// Whether another block has arrived since this one last finished a wait.
  bool hasUnseenArrival = false;
  std::vector<Transfer> inFlight;
  std::vector<Thread *> waiters;
};

struct Block {
  Worker *worker = nullptr;
  Cluster *cluster = nullptr;
  unsigned rank = 0;
  std::vector<Thread> threads;
  std::vector<Warp> warps;
  std::vector<uint8_t> shared;

  unsigned liveWarps = 0;
  /// Those of bar.sync, then one for each warp group.
  std::array<Barrier, kNumBarriers + kMaxWarpGroups> barriers;
  /// By offset in shared memory.
  std::map<uint32_t, Mbarrier> mbarriers;

  bool reversed = false;
  /// Set by a global atomic: others may want to see the block half done.
  bool endsTurn = false;
  /// How often its threads may still be suspended before it counts as hung.
  uint64_t switchesLeft = 0;
  /// Null unless the block is sampled.
  Counter *counter = nullptr;
};

struct Cluster {
  std::vector<Block> blocks;
  /// Its place in the order of dispatch, or -1 while the slot is empty.
  int64_t position = -1;
  unsigned liveThreads = 0;
  unsigned arrived = 0;
  uint32_t generation = 0;
};

struct Worker {
  explicit Worker(const Grid &grid) : grid(grid) {}

  const Grid &grid;
  bool usesFibers = false;
  std::vector<Window> windows;
  /// Where threads return to when their warp can go no further.
  Fiber scheduler = nullptr;
  /// Empty until a thread faults.
  std::string fault;

  /// Whether anything has happened in this round that could end a wait.
  bool progressed = false;
  /// The value that a poll last saw at each host address.
  llvm::DenseMap<const void *, uint64_t> polled;
};

inline Worker &workerOf(const Thread &thread) { return *thread.block->worker; }

/// The lane of `mask` that runs first.
inline Thread &firstLane(const Block &block, const Warp &warp, LaneMask mask) {
  return warp.lanes[block.reversed ? std::bit_width(mask) - 1
                                   : std::countr_zero(mask)];
}

} // namespace kb::sim

#endif // KB_RUNTIME_SIM_STATE_H
