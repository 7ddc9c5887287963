// Adds up the partial sums of a split k, always in the same order. Each
// fragment of the tile has one owner, to which every part sends it. In a
// cluster the fragments are dealt to its blocks, and go straight into their
// shared memory. If a tile has several clusters, or none, the sums then go
// through scratch memory to the last of their owners that arrives.

#ifndef KB_LIB_SCHEDULES_CONTRACTION_SPLITK_H
#define KB_LIB_SCHEDULES_CONTRACTION_SPLITK_H

#include "TileOrder.h"

namespace kb::contraction {

class SplitSums {
public:
  SplitSums(KernelEmitter &out, const Gemm &gemm, const Tiling &tiling,
            const Index &part)
      : out(out), gemm(gemm), tiling(tiling), part(part),
        rank(part % tiling.owners), inbox(out, tiling.inbox) {}

  /// Sets up the barrier that counts the bytes that a cluster sends this block.
  void openInbox();
  /// Merges the tile, and hands over the fragments that this block owns.
  void write(const OutputTile &tile, const Fragments &sums, const Index &warpK,
             function_ref<void(ArrayRef<Cell>)> store);

private:
  using Sending = function_ref<void(const Index &, const Values &)>;

  /// The fragments of this block.
  Index numOwned() const;
  /// This lane's part of the `which`-th fragment that an owner gets.
  SmallVector<Place> placesOf(const Index &sender, const Index &which) const;
  void forEachFragment(const Fragments &sums, Sending send) const;
  /// Gives the shared memory in which the sums have arrived.
  Value sendToOwners(const Fragments &sums, const Index &warpK);
  Values addUp(int64_t senders, Type type,
               function_ref<Values(const Index &)> fetch) const;
  void forEachOwned(int64_t atOnce, function_ref<Values(const Index &)> fetch,
                    Sending use) const;

  KernelEmitter &out;
  const Gemm &gemm;
  const Tiling &tiling;
  Index part, rank;
  Mbarriers inbox;
};

} // namespace kb::contraction

#endif // KB_LIB_SCHEDULES_CONTRACTION_SPLITK_H
