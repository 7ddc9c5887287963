// One block's part of a contraction, from the parts of lib/Tile.

#include "Mainloop.h"
#include "PairedSums.h"
#include "ShortSums.h"
#include "SplitK.h"
#include "Statistics.h"

using namespace mlir;
using namespace kb;
using namespace kb::contraction;

/// Whether the consumers must meet before a tile is staged. Its room may be the
/// pipeline's. If it is not, the last tile must have left it, which the barrier
/// of a step ensures where steps have one.
static bool meetsBeforeStore(const Tiling &tiling) {
  const StoreLayout &staging = tiling.staging;
  return staging.store != Store::Direct &&
         (!tiling.loops || staging.store == Store::Bulk ||
          (tiling.loader != Loader::All && !staging.isByWarp()));
}

static void emitTiles(KernelEmitter &out, TileOrder &order, const Gemm &gemm,
                      const Tiling &tiling) {
  Operation *contract = out.parts.anchors[0];
  Warps warps(out, tiling.roles);
  Mainloop mainloop(out, warps, order, gemm, tiling);
  TileStore store(out, warps, gemm.epilogueOf(out.parts), gemm.result,
                  tiling.staging);
  PairedSums results(out, gemm, store);
  SplitSums split(out, gemm, tiling, order.part);
  TileStatistics statistics(out, order, gemm, tiling);

  auto consume = [&] {
    Indices place =
        delinearize(warps.consumerWarp(), {tiling.teams(), tiling.warpsK,
                                           tiling.warpsM, tiling.warpsN});
    const Index &team = place[0], &warpK = place[1], &warpM = place[2],
                &warpN = place[3];
    std::optional<Turns> turns;
    if (tiling.teams() > 1)
      turns.emplace(out, warps);
    auto layout =
        FragmentLayout::ofWarp(out.lane, warpM, warpN, tiling.fragmentsM,
                               tiling.fragmentsN, tiling.wgmma);
    auto multiply = [&](const Index &which) {
      Fragments sums = Fragments::filled(
          layout, out.zero(scalarTypeOf(contract->getResult(0).getType())));
      sums.values = out.choose(
          gemm.isPartlyFilled ? out.less(which, order.numFilled) : Value(),
          [&] {
            Fragments own = sums;
            mainloop.multiply(order.tileAt(which), which, own, warpK,
                              turns ? &*turns : nullptr);
            return own.values;
          },
          [&] {
            // The stores count on the barrier of a step.
            if (tiling.loader == Loader::All)
              warps.barrier();
            return sums.values;
          });
      return sums;
    };
    auto runTile = [&](const Index &which, ValueRange totals) {
      OutputTile tile = order.tileAt(which * gemm.window);
      Origin first = tile.origin;
      tile.origin.batch[0] = first.batch[0] / gemm.window;
      statistics.startTile(totals, layout, store);
      store.readEarly(tile.origin, layout, tiling.earlyBatches);
      Fragments sums =
          gemm.window == 1
              ? multiply(which)
              : poolTiles(out, gemm, first, layout, [&](const Index &at) {
                  return multiply(which * gemm.window + at);
                });
      if (gemm.reducesRows)
        reduceRows(out, gemm, tile.origin, sums, store);
      if (tiling.loops && tiling.staging.store == Store::Bulk)
        store.drain();
      if (meetsBeforeStore(tiling))
        warps.barrier();
      Index inWarp = (team * tiling.warpsM + warpM) * tiling.warpsN + warpN;
      if (tiling.splits())
        split.write(tile, sums, warpK, [&](ArrayRef<Cell> cells) {
          results.writeFragment(tile.origin, cells);
        });
      else
        results.write(tile.origin, sums, inWarp);
      return statistics.endTile(tile, sums, store);
    };
    Values totals = out.loop(team, order.numTiles, tiling.teams(),
                             statistics.start(), runTile);
    store.drain();
    statistics.finish(totals, layout, team * tiling.warpsM + warpM,
                      team * tiling.warpsN + warpN);
  };

  mainloop.initBarriers();
  if (tiling.loader == Loader::All) {
    mainloop.prime();
    if (tiling.owners > 1)
      split.openInbox();
    if (tiling.pipeline.usesMbarriers())
      out.barrier();
    consume();
  } else {
    // Later barriers of the whole block do not wait for the producers, which
    // have ended by then.
    if (tiling.owners > 1)
      split.openInbox();
    out.barrier();
    if (tiling.multicasts()) {
      out.sync(kbt::SyncKind::ClusterArrive);
      out.sync(kbt::SyncKind::ClusterWait);
    }
    warps.specialize(consume,
                     [&] { warps.electLane([&] { mainloop.produce(); }); });
  }
}

void contraction::emitContraction(KernelEmitter &out, const Gemm &gemm,
                                  const Tiling &tiling) {
  out.loc = out.parts.anchors[0]->getLoc();
  TileOrder order(out, gemm, tiling);
  out.when(order.hasTiles, [&] { emitTiles(out, order, gemm, tiling); });
}
