// Adds up the partial sums of a split k, always in the same order. Each
// fragment of the tile has one owner, to which every part sends it. In a
// cluster the fragments are dealt to its blocks, and go straight into their
// shared memory. With no cluster they go through scratch memory to the last
// block that arrives.

#include "BlockProgram.h"

#include <numeric>

using namespace mlir;
using namespace kb;
using namespace kb::contraction;
using kbt::MbarrierKind;
using kbt::SyncKind;

/// The sums of one fragment.
static constexpr int64_t kFragment = 128;

/// Sets up the barrier that counts the bytes sent to this block.
void BlockProgram::openInbox() {
  when(equal(thread, 0),
       [&] { mbarrier(MbarrierKind::Init, 2 * tiling.stages, 1); });
  separateFromInit();
  when(equal(thread, 0), [&] {
    Index owned = (tiling.fragmentsInTile() - 1 - part) / tiling.split + 1;
    mbarrier(MbarrierKind::Expect, 2 * tiling.stages,
             owned *
                 (tiling.split * tiling.warpsK * kFragment * problem.sumBytes));
    sync(SyncKind::MbarrierFence);
  });
  sync(SyncKind::Warp);
  sync(SyncKind::ClusterArrive);
}

void BlockProgram::mergeSplits(const Tile &tile, ValueRange sums) {
  bool inScratch = tiling.split > 1 && !tiling.clusterSplit;
  int64_t owners = tiling.clusterSplit ? tiling.split : 1,
          senders = tiling.split * tiling.warpsK;
  int64_t owned = ceilDiv(tiling.fragmentsInTile(), owners),
          across = tiling.tileN / 8;
  int64_t size = senders * owned * kFragment;
  Type type = sums[0].getType();
  Value inbox = inScratch ? scratch(type, tiling.tiles * size)
                          : shared(type, size, tiling.resultAtByte);
  auto placesOf = [&](const Index &sender, const Index &fragment) {
    Index first = (inScratch ? tile.number * size : 0) +
                  (sender * owned + fragment) * kFragment;
    SmallVector<Place> places;
    for (int64_t i = 0; i < 4; ++i)
      places.push_back({first + lane * 4 + i, {}});
    return places;
  };

  if (tiling.clusterSplit)
    sync(SyncKind::ClusterWait); // Every inbox is open.
  else if (!inScratch && !tiling.loops)
    barrier(); // The inbox is the ring.
  for (int64_t i = 0; i < tiling.fragmentsM * tiling.fragmentsN; ++i) {
    Index fragment = firstRowOf(i / tiling.fragmentsN) / 16 * across +
                     firstColumnOf(i % tiling.fragmentsN) / 8;
    SmallVector<Place> places =
        placesOf(part * tiling.warpsK + warpK, fragment / owners);
    Values own = sums.slice(4 * i, 4);
    if (!tiling.clusterSplit) {
      storeAll(own, inbox, places);
      continue;
    }
    for (Value &sum : own)
      sum = make<arith::BitcastOp>(builder.getI32Type(), sum);
    Values at = {vectorOf(own), value(places[0].address),
                 value(2 * tiling.stages), value(fragment % owners)};
    emit<kbt::StoreAsyncOp>(at[0], inbox, at[1], barriers, at[2], at[3]);
  }

  Value isOwner;
  if (tiling.clusterSplit) {
    mbarrier(MbarrierKind::WaitCluster, 2 * tiling.stages, 0);
  } else if (inScratch) {
    Value arrivals = emit<kbt::ArriveOp>(value(tile.number), tiling.tiles,
                                         /*releases=*/true);
    isOwner =
        make<arith::CmpIOp>(arith::CmpIPredicate::eq,
                            make<arith::RemUIOp>(arrivals, i64(tiling.split)),
                            i64(tiling.split - 1));
  } else {
    barrier();
  }

  Index rank = tiling.clusterSplit ? part : 0;
  Index numOwned = (tiling.fragmentsInTile() - 1 - rank) / owners + 1;
  int64_t unroll = std::gcd<int64_t>(senders, 8);
  if (senders <= 16)
    unroll = senders;
  when(isOwner, [&] {
    loop(warp, numOwned, tiling.workers / kbt::kWarpSize,
         [&](const Index &which) {
           Values total = loop(
               0, senders / unroll, 1, Values(4, zero(type)),
               [&](const Index &trip, ValueRange carried) {
                 SmallVector<Place> places;
                 for (int64_t i = 0; i < unroll; ++i)
                   places.append(placesOf(trip * unroll + i, which));
                 Values next = carried;
                 for (auto [i, each] : llvm::enumerate(loadAll(inbox, places)))
                   next[i % 4] = combine(Combiner::Add, next[i % 4], each);
                 return next;
               });
           Index fragment = which * owners + rank;
           storeDirectly(tile, cellsOf(fragment / across * 16,
                                       fragment % across * 8, total));
         });
  });
}
