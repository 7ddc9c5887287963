// The roles of a block's warps. Two warp groups multiply, and a third gives
// them its registers and loads:
//
//   Warps warps(out, {.consumers = 256, .producers = 128, .usesWgmma = true});
//   warps.specialize([&] { multiplyTiles(); },
//                    [&] { warps.electLane([&] { loadTiles(); }); });

#ifndef KB_TILE_WARPS_H
#define KB_TILE_WARPS_H

#include "kb/Emit/KernelEmitter.h"

namespace kb::tile {

constexpr int64_t kWarpGroupSize = 4 * kbt::kWarpSize;

/// Counts of threads. Consumers come first in the block.
struct WarpRoles {
  int64_t consumers = 0;
  /// 0 if the consumers copy for themselves, a warp, or a warp group. Only a
  /// group can give up its registers.
  int64_t producers = 0;
  bool usesWgmma = false;

  int64_t threads() const { return consumers + producers; }
  /// What each thread starts with, what a producer keeps, and what a consumer
  /// has, with so many blocks on a multiprocessor.
  int64_t registersAtLaunch(int64_t resident) const;
  int64_t producerRegisters(int64_t resident) const;
  int64_t consumerRegisters(int64_t resident) const;
  /// ptxas wants the accumulators of one wgmma to fit what a thread starts
  /// with.
  bool startsWithRoomFor(int64_t accumulators, int64_t resident) const {
    return accumulators + 30 <= registersAtLaunch(resident);
  }
};

/// A thread's share of a rectangle of work.
struct Item {
  Index row, column;
  Value guard;
};

class Warps {
public:
  Warps(BlockEmitter &out, const WarpRoles &roles);

  /// `produce` runs in every lane of the first producer warp.
  void specialize(function_ref<void()> consume, function_ref<void()> produce);
  /// Runs `work` in one lane: of the warp that is running, or of warp `which`.
  void electLane(function_ref<void()> work);
  void elect(int64_t which, function_ref<void()> work);
  /// Among the consumers.
  void barrier();

  /// The warp's number among the consumers.
  Index consumerWarp();

  /// Deals rows x columns items to `takers` threads, of which this is `own`.
  SmallVector<Item> itemsAmong(int64_t takers, const Index &own, int64_t rows,
                               int64_t columns);
  /// Deals them to the consumers: as a list, or one by one under a branch that
  /// leaves out the idle.
  SmallVector<Item> itemsOf(int64_t rows, int64_t columns);
  void deal(int64_t rows, int64_t columns,
            function_ref<void(const Index &, const Index &, Value guard)> item);

  const WarpRoles roles;

private:
  BlockEmitter &out;
  Index warp;
};

/// Lets the consumers' warp groups do something in turn, round and round: such
/// as using the tensor cores, while the others compute. Each must take as many
/// turns.
class Turns {
public:
  Turns(BlockEmitter &out, Warps &warps);
  void await();
  void pass();

private:
  void meet(const Index &which, bool arrives);

  BlockEmitter &out;
  int64_t groups;
  Index group;
};

} // namespace kb::tile

#endif // KB_TILE_WARPS_H
