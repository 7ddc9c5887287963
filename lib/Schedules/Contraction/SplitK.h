// Adds up the partial sums of a split k, always in the same order. Each
// fragment of the tile has one owner, to which every part sends it. In a
// cluster the fragments are dealt to its blocks, and go straight into their
// shared memory. With no cluster they go through scratch memory to the last
// block that arrives.

#ifndef KB_LIB_SCHEDULES_CONTRACTION_SPLITK_H
#define KB_LIB_SCHEDULES_CONTRACTION_SPLITK_H

#include "TileOrder.h"

namespace kb::contraction {

class SplitSums {
public:
  SplitSums(KernelEmitter &out, const Gemm &gemm, const Tiling &tiling,
            const Index &part)
      : out(out), gemm(gemm), tiling(tiling), part(part),
        inbox(out, tiling.inbox) {}

  /// Sets up the barrier that counts the bytes that a cluster sends this block.
  void openInbox();
  /// Merges the tile, and hands over the fragments that this block owns.
  void write(const OutputTile &tile, const Fragments &sums, const Index &warpK,
             function_ref<void(ArrayRef<Cell>)> store);

private:
  KernelEmitter &out;
  const Gemm &gemm;
  const Tiling &tiling;
  Index part;
  Mbarriers inbox;
};

} // namespace kb::contraction

#endif // KB_LIB_SCHEDULES_CONTRACTION_SPLITK_H
