// A multi-stage pipeline over any list of tiles. Step `s` uses stage
// `s % stages`, and steps count on over all of a block's work. With a producer:
//
//   Pipeline pipeline(out, warps, layout, {copyA, copyB});
//   warps.elect(0, [&] { pipeline.initBarriers(/*releasers=*/8); });
//   out.barrier();
//   // The producer, at each step:      // The consumers:
//   pipeline.acquire(step);             pipeline.wait(step);
//   pipeline.fill(step, origins);       use(pipeline.tile(0, step));
//                                       pipeline.release(step);
//
// Without one, the consumers `fill` and `commit` some steps ahead, and a
// barrier after `waitForOwn` takes the place of `acquire` and `release`.

#ifndef KB_TILE_PIPELINE_H
#define KB_TILE_PIPELINE_H

#include "kb/Tile/TileCopy.h"

namespace kb::tile {

/// Plain data, for cost models.
struct PipelineLayout {
  int64_t stages = 1;
  SmallVector<SharedTile, 2> tiles;
  /// Each tile's first byte in a stage.
  SmallVector<int64_t, 2> starts;
  int64_t stageBytes = 0, atByte = 0;
  /// Barrier `s` counts the bytes that land in stage `s`. With a producer,
  /// barrier `stages + s` counts the warps that have finished reading it.
  BarrierRange barriers;

  void add(const SharedTile &tile);
  void placeStages(SharedPlan &plan) {
    atByte = plan.take(stages * stageBytes, 1024);
  }
  void placeBarriers(SharedPlan &plan) {
    barriers = plan.takeBarriers(2 * stages);
  }

  bool usesMbarriers() const {
    return llvm::any_of(tiles, std::mem_fn(&SharedTile::usesMbarrier));
  }
  /// Whether threads copy too, in groups that they commit and wait for.
  bool usesCopyGroups() const {
    return !llvm::all_of(tiles, std::mem_fn(&SharedTile::usesMbarrier));
  }
  bool hasMappedCopies() const {
    return llvm::any_of(tiles, std::mem_fn(&SharedTile::isMapped));
  }
};

class Pipeline {
public:
  Pipeline(KernelEmitter &out, Warps &warps, const PipelineLayout &layout,
           std::vector<TileCopy> copies);

  /// In one thread. `releasers` arrivals free a stage.
  void initBarriers(int64_t releasers);

  /// Waits until the stage is free.
  void acquire(const Index &step);
  /// Starts the copies, from an origin for each tile.
  void fill(const Index &step, ArrayRef<Origin> origins);
  /// Ends a step's group. Even an empty one counts, so that all waits can count
  /// alike.
  void commit();

  /// Waits for the thread's own copies, all but `pending` groups, and does the
  /// arithmetic on them.
  void waitForOwn(const Index &step, ArrayRef<Origin> origins, int64_t pending);
  /// Waits for what mbarriers count.
  void wait(const Index &step);
  /// Only a congruent tile needs its `batch`.
  TileRef tile(size_t which, const Index &step,
               ArrayRef<Index> batch = {}) const;
  /// The warp has finished reading the stage, which `blocks` producers of its
  /// cluster fill.
  void release(const Index &step, int64_t blocks = 1);

  const PipelineLayout &layout;

private:
  KernelEmitter &out;
  Warps &warps;
  std::vector<TileCopy> copies;
  /// The stages, as elements of each tile's type.
  Values buffers;
  Mbarriers barriers;
};

} // namespace kb::tile

#endif // KB_TILE_PIPELINE_H
