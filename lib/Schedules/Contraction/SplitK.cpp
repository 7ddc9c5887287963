#include "SplitK.h"
#include "Resum.h"

#include "kb/Tile/Merge.h"

#include <numeric>

using namespace mlir;
using namespace kb;
using namespace kb::contraction;

using kbt::MbarrierKind;
using kbt::SyncKind;

/// The accumulators of one fragment.
static constexpr int64_t kFragment = 128;

void SplitSums::openInbox() {
  out.when(out.equal(out.thread, 0),
           [&] { inbox.act(MbarrierKind::Init, 0, 1); });
  out.sync(SyncKind::Warp);
  out.when(out.equal(out.thread, 0), [&] {
    Index owned = (tiling.fragmentsInTile() - 1 - part) / tiling.split + 1;
    inbox.act(MbarrierKind::Expect, 0,
              owned * (tiling.split * tiling.warpsK * kFragment *
                       gemm.accumulatorBytes));
    out.sync(SyncKind::MbarrierFence);
  });
  out.sync(SyncKind::Warp);
  out.sync(SyncKind::ClusterArrive);
}

void SplitSums::write(const OutputTile &tile, const Fragments &sums,
                      const Index &warpK,
                      function_ref<void(ArrayRef<Cell>)> store) {
  int64_t owners = tiling.clusterSplit ? tiling.split : 1,
          senders = tiling.split * tiling.warpsK;
  int64_t owned = ceilDiv(tiling.fragmentsInTile(), owners),
          across = tiling.tileN / 8;
  int64_t size = senders * owned * kFragment;
  Type type = sums.values[0].getType();
  std::optional<Merge> merge;
  Value shared;
  if (tiling.split > 1 && !tiling.clusterSplit)
    merge.emplace(out, type, tiling.tiles * size);
  else
    shared = out.shared(type, size, tiling.staging.atByte);
  auto placesOf = [&](const Index &sender, const Index &fragment) {
    Index first = (merge ? tile.number * size : 0) +
                  (sender * owned + fragment) * kFragment;
    SmallVector<Place> places;
    for (int64_t i = 0; i < 4; ++i)
      places.push_back({first + out.lane * 4 + i, {}});
    return places;
  };

  if (tiling.clusterSplit)
    out.sync(SyncKind::ClusterWait); // Every inbox is open.
  else if (!merge && !tiling.loops)
    out.barrier(); // The partial sums lie over the pipeline.
  for (int64_t i = 0; i < tiling.fragmentsM * tiling.fragmentsN; ++i) {
    Index fragment = sums.layout.rowOf(i / tiling.fragmentsN) / 16 * across +
                     sums.layout.columnOf(i % tiling.fragmentsN) / 8;
    SmallVector<Place> places =
        placesOf(part * tiling.warpsK + warpK, fragment / owners);
    Values own(ArrayRef(sums.values).slice(4 * i, 4));
    if (merge) {
      merge->publish(0, own, places);
    } else if (!tiling.clusterSplit) {
      out.storeAll(own, shared, places);
    } else {
      for (Value &sum : own)
        sum = out.make<arith::BitcastOp>(out.builder.getI32Type(), sum);
      Values at = {out.vectorOf(own), out.value(places[0].address),
                   out.value(0), out.value(fragment % owners)};
      out.emit<kbt::StoreAsyncOp>(at[0], shared, at[1], inbox.buffer, at[2],
                                  at[3]);
    }
  }
  if (tiling.clusterSplit)
    inbox.act(MbarrierKind::WaitCluster, 0, 0);
  else if (merge)
    merge->arrive(tile.number, tiling.tiles);
  else
    out.barrier();

  Value isOwner = merge ? merge->isLastOf(tiling.split) : Value();
  Index rank = tiling.clusterSplit ? part : 0;
  Index numOwned = (tiling.fragmentsInTile() - 1 - rank) / owners + 1;
  PartRange range{.end = senders,
                  .unroll =
                      senders <= 16 ? senders : std::gcd<int64_t>(senders, 8)};
  SmallVector<Combiner> adds(4, Combiner::Add);
  auto writeFragment = [&](const Index &which) {
    Values total = foldParts(
        out, range, Values(4, out.zero(type)),
        [&](const Index &sender) {
          return merge ? merge->fetchAll(0, placesOf(sender, which))
                       : out.loadAll(shared, placesOf(sender, which));
        },
        [&](ValueRange a, ValueRange b) { return out.combine(adds, a, b); });
    Index fragment = which * owners + rank;
    Cells cells = cellsOfFragment(out.lane, fragment / across * 16,
                                  fragment % across * 8, total);
    resumNonFinite(out, gemm, tile.origin, cells);
    store(cells);
  };
  out.when(isOwner, [&] {
    out.loop(out.warp, numOwned, tiling.roles.consumers / kbt::kWarpSize,
             writeFragment);
  });
}
