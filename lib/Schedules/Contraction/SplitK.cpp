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

Index SplitSums::numOwned() const {
  return (tiling.fragmentsInTile() - 1 - rank) / tiling.owners + 1;
}

void SplitSums::openInbox() {
  out.when(out.equal(out.thread, 0),
           [&] { inbox.act(MbarrierKind::Init, 0, 1); });
  out.sync(SyncKind::Warp);
  out.when(out.equal(out.thread, 0), [&] {
    inbox.act(MbarrierKind::Expect, 0,
              numOwned() * (tiling.owners * tiling.warpsK * kFragment *
                            gemm.accumulatorBytes));
    out.sync(SyncKind::MbarrierFence);
  });
  out.sync(SyncKind::Warp);
  if (!tiling.sumsOverPipeline)
    out.sync(SyncKind::ClusterArrive);
}

SmallVector<Place> SplitSums::placesOf(const Index &sender,
                                       const Index &which) const {
  Index first = (sender * tiling.fragmentsOfOwner() + which) * kFragment;
  SmallVector<Place> places;
  for (int64_t i = 0; i < 4; ++i)
    places.push_back({first + out.lane * 4 + i, {}});
  return places;
}

void SplitSums::forEachFragment(const Fragments &sums, Sending send) const {
  for (int64_t i = 0; i < tiling.fragmentsM * tiling.fragmentsN; ++i)
    send(sums.layout.rowOf(i / tiling.fragmentsN) / 16 * (tiling.tileN / 8) +
             sums.layout.columnOf(i % tiling.fragmentsN) / 8,
         Values(ArrayRef(sums.values).slice(4 * i, 4)));
}

Value SplitSums::sendToOwners(const Fragments &sums, const Index &warpK) {
  int64_t owners = tiling.owners;
  Value shared =
      out.shared(sums.values[0].getType(),
                 owners * tiling.warpsK * tiling.fragmentsOfOwner() * kFragment,
                 tiling.staging.atByte);
  if (tiling.sumsOverPipeline) {
    out.barrier();
    if (owners > 1)
      out.sync(SyncKind::ClusterArrive);
  }
  if (owners > 1)
    out.sync(SyncKind::ClusterWait); // Every inbox is open.
  forEachFragment(sums, [&](const Index &fragment, Values own) {
    SmallVector<Place> places =
        placesOf(rank * tiling.warpsK + warpK, fragment / owners);
    if (owners == 1)
      return out.storeAll(own, shared, places);
    for (Value &sum : own)
      sum = out.make<arith::BitcastOp>(out.builder.getI32Type(), sum);
    Values at = {out.vectorOf(own), out.value(places[0].address), out.value(0),
                 out.value(fragment % owners)};
    out.emit<kbt::StoreAsyncOp>(at[0], shared, at[1], inbox.buffer, at[2],
                                at[3]);
  });
  if (owners > 1)
    inbox.act(MbarrierKind::WaitCluster, 0, 0);
  else
    out.barrier();
  return shared;
}

Values SplitSums::addUp(int64_t senders, Type type,
                        function_ref<Values(const Index &)> fetch) const {
  PartRange range{.end = senders,
                  .unroll =
                      senders <= 16 ? senders : std::gcd<int64_t>(senders, 8)};
  SmallVector<Combiner> adds(4, Combiner::Add);
  return foldParts(
      out, range, Values(4, out.zero(type)), fetch,
      [&](ValueRange a, ValueRange b) { return out.combine(adds, a, b); });
}

/// All of `atOnce` fragments are fetched before the first is used.
void SplitSums::forEachOwned(int64_t atOnce,
                             function_ref<Values(const Index &)> fetch,
                             Sending use) const {
  int64_t warps = tiling.roles.consumers / kbt::kWarpSize;
  Index count = numOwned();
  out.loop(out.warp, count, atOnce * warps, [&](const Index &first) {
    SmallVector<Values> totals = {fetch(first)};
    for (int64_t i = 1; i < atOnce; ++i)
      totals.push_back(fetch(out.min(first + i * warps, count - 1)));
    use(first, totals[0]);
    for (int64_t i = 1; i < atOnce; ++i) {
      Index which = first + i * warps;
      out.when(out.less(which, count), [&] { use(which, totals[i]); });
    }
  });
}

void SplitSums::write(const OutputTile &tile, const Fragments &sums,
                      const Index &warpK,
                      function_ref<void(ArrayRef<Cell>)> store) {
  Type type = sums.values[0].getType();
  int64_t owners = tiling.owners, clusters = tiling.clusters();
  auto finish = [&](const Index &which, const Values &total) {
    Index fragment = which * owners + rank;
    int64_t across = tiling.tileN / 8;
    Cells cells = cellsOfFragment(out.lane, fragment / across * 16,
                                  fragment % across * 8, total);
    resumNonFinite(out, gemm, tile.origin, cells);
    store(cells);
  };
  Value shared =
      owners > 1 || clusters == 1 ? sendToOwners(sums, warpK) : Value();
  auto sumOfCluster = [&](const Index &which) {
    return addUp(owners * tiling.warpsK, type, [&](const Index &sender) {
      return out.loadAll(shared, placesOf(sender, which));
    });
  };
  if (clusters == 1)
    return forEachOwned(1, sumOfCluster, finish);

  int64_t senders = tiling.sendersToScratch(), slices = tiling.tiles * owners;
  Merge merge(out, type,
              slices * senders * tiling.fragmentsOfOwner() * kFragment);
  Index slice = tile.number * owners + rank;
  auto sendAs = [&](const Index &sender) {
    return [&, sender](const Index &which, const Values &own) {
      merge.publish(0, own, placesOf(slice * senders + sender, which));
    };
  };
  if (shared)
    forEachOwned(1, sumOfCluster, sendAs(part / owners));
  else
    forEachFragment(sums, sendAs(part * tiling.warpsK + warpK));
  merge.arrive(slice, slices);
  auto sumOfAll = [&](const Index &which) {
    return addUp(senders, type, [&](const Index &sender) {
      return merge.fetchAll(0, placesOf(slice * senders + sender, which));
    });
  };
  out.when(merge.isLastOf(clusters),
           [&] { forEachOwned(tiling.fetchedAtOnce(), sumOfAll, finish); });
}
