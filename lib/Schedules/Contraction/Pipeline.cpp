// The ring of stages. It runs over pairs of a tile and a step of k, so in a
// grid that loops, one tile's stores overlap the next one's loads.
//
// Barrier `s` counts the bytes that land in stage `s`. With a loading warp,
// barrier `stages + s` counts the warps that have finished reading it.

#include "BlockProgram.h"

#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace kb;
using namespace kb::contraction;
using kbt::MbarrierKind;
using kbt::SyncKind;

BlockProgram::BlockProgram(KernelOp kernel, func::FuncOp function,
                           const Problem &problem, const Tiling &tiling)
    : KernelEmitter(kernel, function), problem(problem), tiling(tiling),
      contract(cast<ContractOp>(parts.anchors[0])) {
  loc = contract.getLoc();
  Type factor = yieldedBy(contract.getLhs().front())[0].getType();
  ring = shared(factor, tiling.barriersAtByte / problem.factors[A].bytes, 0);
  barriers = shared(builder.getI64Type(), 2 * tiling.stages + 1,
                    tiling.barriersAtByte);
  part = block % tiling.split;
  firstStepOfK = part * tiling.stepsPerBlock;
  numSteps = min(tiling.stepsPerBlock, tiling.steps - firstStepOfK);
  numTiles =
      tiling.loops ? (tiling.tiles - 1 - block) / tiling.grid.blocks + 1 : 1;
  // The assembler knows that a value from one lane is uniform, as the operands
  // of wgmma and tensor copies must be.
  ownWarp = tiling.wgmma
                ? asIndex(emit<kbt::ShuffleOp>(
                              kbt::ShuffleKind::Lane,
                              toInteger(warp, builder.getI32Type()), 0),
                          numThreads / kbt::kWarpSize)
                : warp;
}

void BlockProgram::elect(int64_t inWarp, function_ref<void()> work) {
  if (!tiling.wgmma)
    return when(equal(thread, inWarp * kbt::kWarpSize), work);
  when(equal(ownWarp, inWarp), [&] { when(emit<kbt::ElectOp>(), work); });
}

BlockProgram::Tile BlockProgram::tileAt(const Index &which) {
  Index number =
      bounded(block / tiling.split + which * tiling.grid.blocks, tiling.tiles);
  if (problem.keptSide) {
    // Written by the block's number, it is the same for all the block's tiles.
    Side kept = *problem.keptSide;
    Indices group =
        delinearize(block % tiling.groups,
                    {problem.batch, kept == A ? tiling.tilesM : tiling.tilesN});
    Index member = bounded(block / tiling.groups +
                               which * (tiling.grid.blocks / tiling.groups),
                           tiling.tiles / tiling.groups);
    return {number,
            group[0],
            {(kept == A ? group[1] : member) * tiling.tileM,
             (kept == B ? group[1] : member) * tiling.tileN}};
  }
  int64_t band = tiling.loader == Loader::Multicast
                     ? std::max<int64_t>(tiling.bandRows, 2)
                     : tiling.bandRows;
  Indices at = delinearize(
      number, {problem.batch, tiling.tilesM / band, tiling.tilesN, band});
  return {number,
          at[0],
          {(at[1] * band + at[3]) * tiling.tileM, at[2] * tiling.tileN}};
}

void BlockProgram::mbarrier(MbarrierKind kind, const Index &slot,
                            const Index &amount) {
  Value place = value(slot);
  emit<kbt::MbarrierOp>(kind, barriers, place, value(amount));
}

void BlockProgram::workerBarrier() {
  emit<kbt::BarrierOp>(tiling.loader == Loader::All
                           ? IntegerAttr()
                           : builder.getI64IntegerAttr(tiling.workers));
}

/// A thread keeps its column if few are left idle, so that its addresses differ
/// by constants.
static int64_t takersOf(int64_t columns, int64_t workers) {
  int64_t inWholeRows = columns > 0 ? workers - workers % columns : 0;
  return 4 * inWholeRows >= 3 * workers ? inWholeRows : workers;
}

SmallVector<BlockProgram::Item> BlockProgram::itemsAmong(int64_t takers,
                                                         const Index &own,
                                                         int64_t rows,
                                                         int64_t columns) {
  SmallVector<Item> items;
  for (int64_t first = 0; first < rows * columns; first += takers) {
    if (takers % columns == 0) {
      Index row = own / columns + first / columns;
      items.push_back({row, own % columns, less(row, rows)});
    } else {
      Indices at = delinearize(own + first, {rows, columns});
      items.push_back({at[0], at[1], less(own + first, rows * columns)});
    }
  }
  return items;
}

SmallVector<BlockProgram::Item> BlockProgram::itemsOf(int64_t rows,
                                                      int64_t columns) {
  int64_t takers = takersOf(columns, tiling.workers);
  SmallVector<Item> items = itemsAmong(takers, thread, rows, columns);
  for (Item &item : items)
    item.guard = both(less(thread, takers), item.guard);
  return items;
}

void BlockProgram::deal(
    int64_t rows, int64_t columns,
    function_ref<void(const Index &, const Index &, Value)> item) {
  int64_t takers = takersOf(columns, tiling.workers);
  when(less(thread, takers), [&] {
    for (const Item &each :
         itemsAmong(takers, bounded(thread, takers), rows, columns))
      item(each.row, each.column, each.guard);
  });
}

static int64_t countMbarrierCopies(const Tiling &tiling) {
  return llvm::count_if(tiling.images, std::mem_fn(&Image::usesMbarrier));
}

/// The assembler makes one thread's `mbarrier.init` an instruction of its whole
/// warp, which compute-sanitizer then takes to race with that thread's next
/// use.
void BlockProgram::separateFromInit() { sync(SyncKind::Warp); }

void BlockProgram::openBarriers() {
  int64_t arrivals = countMbarrierCopies(tiling);
  if (tiling.wgmma)
    arrivals = std::min<int64_t>(arrivals, 1);
  if (arrivals == 0)
    return;
  elect(0, [&] {
    for (int64_t slot = 0; slot < tiling.stages; ++slot) {
      mbarrier(MbarrierKind::Init, slot, arrivals);
      if (tiling.loader != Loader::All)
        mbarrier(MbarrierKind::Init, tiling.stages + slot,
                 tiling.warpsM * tiling.grid.cluster);
    }
    sync(SyncKind::MbarrierFence);
  });
  if (tiling.loader == Loader::All)
    separateFromInit();
}

void BlockProgram::issue(const Index &step) {
  Index which = tiling.loops ? step / tiling.stepsPerBlock : 0;
  Value exists = tiling.loops
                     ? less(block + which * tiling.grid.blocks, tiling.tiles)
                     : less(step, numSteps);
  when(exists, [&] {
    Index inTile = tiling.loops ? step % tiling.stepsPerBlock : step;
    loadStep(tileAt(which),
             bounded(firstStepOfK + inTile, tiling.steps) * tiling.tileK,
             step % tiling.stages);
  });
  // Even an empty group is committed, so that every wait counts alike.
  if (countMbarrierCopies(tiling) < 2)
    sync(SyncKind::CopyCommit);
}

void BlockProgram::release(const Index &step) {
  when(less(lane, tiling.grid.cluster), [&] {
    mbarrier(tiling.grid.cluster > 1 ? MbarrierKind::ArriveAt
                                     : MbarrierKind::Arrive,
             step % tiling.stages + tiling.stages,
             tiling.grid.cluster > 1 ? lane : 0);
  });
}

/// `step` counts over all the block's tiles, and `inTile` within this one.
void BlockProgram::awaitStage(const Tile &tile, const Index &step,
                              const Index &inTile) {
  if (countMbarrierCopies(tiling) < 2)
    computeFactors(tile,
                   bounded(firstStepOfK + inTile, tiling.steps) * tiling.tileK,
                   step % tiling.stages,
                   [&] { sync(SyncKind::CopyWait, tiling.ahead - 1); });
  if (countMbarrierCopies(tiling) > 0)
    mbarrier(MbarrierKind::Wait, step % tiling.stages,
             step / tiling.stages % 2);
}

/// A short last step has code of its own, with masks.
Values BlockProgram::runMmaSteps(const Tile &tile, const Index &firstStep,
                                 Values sums) {
  bool refills = tiling.ahead < tiling.stages,
       commits = countMbarrierCopies(tiling) < 2;
  auto runStep = [&](const Index &j, int64_t length, ValueRange carried) {
    Index step = firstStep + j;
    awaitStage(tile, step, j);
    if (commits || refills)
      barrier();
    if (refills)
      issue(step + tiling.ahead);
    else if (commits && tiling.stepsPerBlock > 1)
      sync(SyncKind::CopyCommit);
    return multiply(tile, step % tiling.stages, length, carried);
  };
  int64_t rest = problem.k % tiling.tileK;
  Index whole =
      rest ? min(numSteps, tiling.steps - 1 - firstStepOfK) : numSteps;
  sums = loop(0, whole, 1, sums, [&](const Index &j, ValueRange carried) {
    return runStep(j, tiling.tileK, carried);
  });
  return choose(
      both(boolean(rest != 0), equal(part, tiling.split - 1)),
      [&] {
        return runStep((tiling.steps - 1) % tiling.stepsPerBlock, rest, sums);
      },
      [&] { return sums; });
}

/// While a step multiplies, the stage of the one before is refilled. The
/// copies fill a short last step with zeros.
///
/// The last step waits for all of its sums at once. After a wait that leaves it
/// pending, ptxas 13.0 may move uses of the sums above the full wait that
/// follows.
Values BlockProgram::runWgmmaSteps(const Tile &tile, const Index &firstStep,
                                   Values sums) {
  bool hasLoader = tiling.loader != Loader::All,
       refills = tiling.ahead < tiling.stages;
  auto runStep = [&](const Index &j, bool isLast, Values carried) {
    Index step = firstStep + j;
    awaitStage(tile, step, j);
    // wgmma reads through another proxy than threads' own copies write.
    if (tiling.hasMappedCopies()) {
      sync(SyncKind::ProxyFence);
      barrier();
    }
    carried = startWgmma(step % tiling.stages, std::move(carried));
    if (isLast)
      carried = emit<kbt::WgmmaDoneOp>(ValueRange(carried).getTypes(), carried)
                    .getResults();
    else if (hasLoader || refills)
      sync(SyncKind::WgmmaWait, 1);
    if (hasLoader) {
      when(less(0, j), [&] { release(step + (tiling.stages - 1)); });
      when(boolean(isLast), [&] { release(step); });
    } else if (refills) {
      barrier();
      issue(step + tiling.ahead);
    } else if (tiling.hasMappedCopies() && !isLast) {
      sync(SyncKind::CopyCommit);
    }
    return carried;
  };
  if (numSteps.isConstant() &&
      numSteps.constant() <= (tiling.hasMappedCopies() ? 2 : 4)) {
    for (int64_t j = 0; j + 1 < numSteps.constant(); ++j)
      sums = runStep(j, false, sums);
  } else {
    sums =
        loop(0, numSteps - 1, 1, sums, [&](const Index &j, ValueRange carried) {
          return runStep(j, false, carried);
        });
  }
  return runStep(numSteps - 1, true, sums);
}

void BlockProgram::runTiles() {
  Index own = bounded(ownWarp, tiling.workers / kbt::kWarpSize);
  Indices place =
      delinearize(own, {tiling.warpsK, tiling.warpsM, tiling.warpsN});
  std::tie(warpK, warpM, warpN) = std::tie(place[0], place[1], place[2]);
  Values totals = loop(0, numTiles, 1, startTotals(),
                       [&](const Index &which, ValueRange before) {
                         Tile tile = tileAt(which);
                         Values sums(4 * tiling.fragmentsM * tiling.fragmentsN,
                                     zero(scalarTypeOf(contract.getType())));
                         Index firstStep = which * tiling.stepsPerBlock;
                         std::vector<Turn> turns = startTurnsEarly(tile);
                         sums = tiling.wgmma
                                    ? runWgmmaSteps(tile, firstStep, sums)
                                    : runMmaSteps(tile, firstStep, sums);
                         if (tiling.splits())
                           mergeSplits(tile, sums);
                         else
                           storeTile(tile, sums, turns);
                         return addTerms(tile, sums, before);
                       });
  if (parts.statistics)
    mergeTotals(block / tiling.groups, tiling.grid.blocks / tiling.groups,
                combineInBlock(totals));
  // Shared memory must outlive the copy that reads it.
  if (tiling.store == Store::Bulk)
    when(equal(thread, 0), [&] { sync(SyncKind::BulkWait); });
}

void BlockProgram::runLoader() {
  // A fresh barrier counts as having finished a phase of parity 1.
  auto awaitFree = [&](const Index &step) {
    mbarrier(MbarrierKind::Wait, step % tiling.stages + tiling.stages,
             (step / tiling.stages + 1) % 2);
  };
  loop(0, numTiles, 1, [&](const Index &which) {
    Tile tile = tileAt(which);
    loop(0, numSteps, 1, [&](const Index &j) {
      Index step = which * tiling.stepsPerBlock + j;
      awaitFree(step);
      loadStep(tile, j * tiling.tileK, step % tiling.stages);
    });
  });
  // The block must stay until the other's last arrivals have reached it.
  if (tiling.grid.cluster > 1)
    loop(0, tiling.stages, 1, [&](const Index &i) {
      awaitFree(numTiles * tiling.stepsPerBlock + i);
    });
}

void BlockProgram::run() {
  openBarriers();
  if (tiling.loader == Loader::All) {
    if (tiling.hasMappedCopies() ? tiling.ahead == 1
                                 : tiling.ahead <= 2 || tiling.wgmma)
      for (int64_t step = 0; step < tiling.ahead; ++step)
        issue(step);
    else
      loop(0, tiling.ahead, 1, [&](const Index &step) { issue(step); });
    if (tiling.clusterSplit)
      openInbox();
    if (countMbarrierCopies(tiling) > 0)
      barrier();
    runTiles();
    return finish();
  }
  barrier();
  if (tiling.grid.cluster > 1) {
    sync(SyncKind::ClusterArrive);
    sync(SyncKind::ClusterWait);
  }
  int64_t loaderWarp = tiling.workers / kbt::kWarpSize;
  choose(
      less(ownWarp, loaderWarp),
      [&] {
        llvm::SaveAndRestore workersOnly(thread,
                                         bounded(thread, tiling.workers));
        runTiles();
        return Values();
      },
      [&] {
        elect(loaderWarp, [&] { runLoader(); });
        return Values();
      });
  finish();
}

void contraction::emitContraction(KernelOp kernel, func::FuncOp function,
                                  const Problem &problem,
                                  const Tiling &tiling) {
  BlockProgram(kernel, function, problem, tiling).run();
}
