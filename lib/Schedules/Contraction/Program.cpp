// One block's part of a contraction, from the parts of lib/Tile.

#include "Mainloop.h"
#include "ShortSums.h"
#include "SplitK.h"
#include "Statistics.h"

#include "kb/Analysis/Neighbours.h"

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

/// The left half of a tile's accumulators is the first product's, and the right
/// half the second's.
static void writePair(TileStore &store, Value second, Origin origin,
                      const Fragments &sums, const Index &inWarp) {
  Fragments left{sums.layout, {}};
  left.layout.across /= 2;
  llvm::DenseMap<Value, Value> rightOf;
  for (int64_t i = 0; i < left.layout.down; ++i)
    for (int64_t j = 0; j < left.layout.across; ++j)
      for (auto [own, other] : llvm::zip_equal(
               sums.cells(i, j), sums.cells(i, j + left.layout.across))) {
        left.values.push_back(own.value);
        rightOf[own.value] = other.value;
      }
  store.bindMore = [&](Evaluation &epilogue, ArrayRef<Cell> cells) {
    epilogue.bind(second, llvm::map_to_vector(cells, [&](const Cell &cell) {
                    return rightOf.at(cell.value);
                  }));
  };
  origin.k = origin.k / 2;
  store.write(origin, left, inWarp);
}

static void emitTiles(KernelEmitter &out, TileOrder &order, const Gemm &gemm,
                      const Tiling &tiling) {
  Operation *contract = out.parts.anchors[0];
  Warps warps(out, tiling.roles);
  Mainloop mainloop(out, warps, order, gemm, tiling);
  TileStore store(out, warps, gemm.epilogueOf(out.parts), gemm.result,
                  tiling.staging);
  if (MapOp neighbours = neighboursOf(contract))
    store.bindMore = [=](Evaluation &epilogue, ArrayRef<Cell> cells) mutable {
      Values others;
      for (size_t i = 0; i < cells.size(); ++i)
        others.push_back(cells[i ^ 1].value);
      epilogue.bind(neighbours, others);
    };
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
        split.write(tile, sums, warpK, store);
      else if (gemm.isPair)
        writePair(store, out.parts.anchors[1]->getResult(0), tile.origin, sums,
                  inWarp);
      else
        store.write(tile.origin, sums, inWarp);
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
    if (tiling.clusterSplit)
      split.openInbox();
    if (tiling.pipeline.usesMbarriers())
      out.barrier();
    consume();
  } else {
    // Later barriers of the whole block do not wait for the producers, which
    // have ended by then.
    if (tiling.clusterSplit)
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
