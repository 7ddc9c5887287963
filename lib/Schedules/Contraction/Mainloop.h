// The loop over k. The pipeline's steps run on from tile to tile, so in a grid
// that loops, one tile's stores overlap the next one's loads.

#ifndef KB_LIB_SCHEDULES_CONTRACTION_MAINLOOP_H
#define KB_LIB_SCHEDULES_CONTRACTION_MAINLOOP_H

#include "TileOrder.h"

#include "kb/Tile/Mma.h"

namespace kb::contraction {

class Mainloop {
public:
  Mainloop(KernelEmitter &out, Warps &warps, TileOrder &order, const Gemm &gemm,
           const Tiling &tiling);

  void initBarriers();
  /// Where the consumers copy: starts the first steps' copies.
  void prime();
  /// The producer's whole work, in one thread.
  void produce();
  /// Adds the product of the block's `which`-th tile to `sums`. With `turns`,
  /// the tile is one turn.
  void multiply(const OutputTile &tile, const Index &which, Fragments &sums,
                const Index &warpK, Turns *turns);

private:
  void issue(const Index &step);
  void await(const OutputTile &tile, const Index &step, const Index &inTile);
  void runWholeStep(const OutputTile &tile, const Index &step,
                    const Index &inTile, int64_t depth, Fragments &sums,
                    const Index &warpK);
  void multiplyByWarps(const OutputTile &tile, const Index &first,
                       Fragments &sums, const Index &warpK);
  void multiplyByWarpGroups(const OutputTile &tile, const Index &first,
                            Fragments &sums, Turns *turns);

  KernelEmitter &out;
  Warps &warps;
  TileOrder &order;
  const Gemm &gemm;
  const Tiling &tiling;
  Pipeline pipeline;
};

} // namespace kb::contraction

#endif // KB_LIB_SCHEDULES_CONTRACTION_MAINLOOP_H
