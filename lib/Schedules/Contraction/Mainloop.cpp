#include "Mainloop.h"
#include "Resum.h"
#include "Step.h"

#include "kb/Emit/Sizes.h"

using namespace mlir;
using namespace kb;
using namespace kb::contraction;

using kbt::SyncKind;

static std::vector<TileCopy> copiesOf(KernelEmitter &out, Warps &warps,
                                      const Gemm &gemm, const Tiling &tiling) {
  std::vector<TileCopy> copies;
  // mma.sync masks the tail of k as it loads its fragments.
  for (size_t tile = 0; tile < tiling.pipeline.tiles.size(); ++tile) {
    Side side = sideOfTile(tile);
    Operand operand = gemm.operandOf(out.parts, side, tile == kTwinTile);
    copies.emplace_back(
        out, warps,
        gemm.operands[side].pack > 0 ? codesOf(operand)->first : operand,
        gemm.operands[side],
        TileCopy::Options{.prefetches = tiling.stepsPerBlock > 1,
                          .multicasts = side == B && tiling.multicasts(),
                          .zeroesTail =
                              tiling.wgmma && gemm.k % tiling.tileK != 0});
  }
  if (gemm.pairedSide == B)
    copies[B].twin = gemm.operandOf(out.parts, B, 1).factor.read.getSource();
  return copies;
}

Mainloop::Mainloop(KernelEmitter &out, Warps &warps, TileOrder &order,
                   const Gemm &gemm, const Tiling &tiling)
    : out(out), warps(warps), order(order), gemm(gemm), tiling(tiling),
      pipeline(out, warps, tiling.pipeline,
               copiesOf(out, warps, gemm, tiling)) {}

void Mainloop::initBarriers() {
  if (!tiling.pipeline.usesMbarriers())
    return;
  warps.elect(0, [&] {
    pipeline.initBarriers(tiling.warpsM * tiling.fillers());
    out.sync(SyncKind::MbarrierFence);
  });
  // The assembler makes one thread's `mbarrier.init` an instruction of its
  // whole warp, which compute-sanitizer then takes to race with that thread's
  // next use.
  if (tiling.loader == Loader::All)
    out.sync(SyncKind::Warp);
}

void Mainloop::issue(const Index &step) {
  auto [which, inTile] = tiling.loops
                             ? divideAtRunTime(out, step, order.stepsPerTile)
                             : std::pair(Index(), step);
  Value exists =
      tiling.loops
          ? out.less(out.block + which / gemm.window * tiling.grid.blocks,
                     order.allFilled)
          : out.less(step, order.numSteps);
  if (!tiling.loops && gemm.isPartlyFilled)
    exists = out.both(exists, out.less(0, order.numFilled));
  out.when(exists, [&] {
    pipeline.fill(step, order.originsAt(order.tileAt(which), inTile));
  });
  pipeline.commit();
}

void Mainloop::prime() {
  if (!tiling.unrollsPriming)
    return out.loop(0, tiling.ahead, 1, [&](const Index &i) { issue(i); });
  for (int64_t step = 0; step < tiling.ahead; ++step)
    issue(step);
}

void Mainloop::produce() {
  out.loop(0, order.numFilled, 1, [&](const Index &which) {
    OutputTile tile = order.tileAt(which);
    out.loop(0, order.numSteps, 1, [&](const Index &j) {
      Index step = order.stepsBefore(which) + j;
      pipeline.acquire(step);
      pipeline.fill(step, order.originsAt(tile, j));
    });
  });
  // The block must stay until the other's last arrivals have reached it.
  if (tiling.multicasts())
    out.loop(0, tiling.pipeline.stages, 1, [&](const Index &i) {
      pipeline.acquire(order.stepsBefore(order.numFilled) + i);
    });
}

/// `step` counts over all the block's tiles, and `inTile` within this one.
void Mainloop::await(const OutputTile &tile, const Index &step,
                     const Index &inTile) {
  if (tiling.pipeline.usesCopyGroups())
    pipeline.waitForOwn(step, order.originsAt(tile, inTile), tiling.ahead - 1);
  pipeline.wait(step);
}

/// For a product that decodes or promotes. Such a step ends with all its
/// multiplies done, so the next one may refill its stage at once.
void Mainloop::runWholeStep(const OutputTile &tile, const Index &step,
                            const Index &inTile, int64_t depth, Fragments &sums,
                            const Index &warpK) {
  Step work(out, gemm, tiling, order.originsAt(tile, inTile), sums.layout,
            warpK, depth);
  await(tile, step, inTile);
  if (tiling.wgmma && tiling.pipeline.hasMappedCopies())
    out.sync(SyncKind::ProxyFence);
  if (tiling.pipeline.usesCopyGroups() || tiling.refills())
    out.barrier();
  SmallVector<TileRef, 2> left = {pipeline.tile(A, step, tile.origin.batch)};
  if (gemm.pairedSide == A)
    left.push_back(pipeline.tile(kTwinTile, step, tile.origin.batch));
  work.multiply(left, pipeline.tile(B, step, tile.origin.batch), sums, [&] {
    if (tiling.refills())
      issue(step + tiling.ahead);
    else if (tiling.stepsPerBlock > 1)
      pipeline.commit();
  });
  if (tiling.loader != Loader::All)
    pipeline.release(step, tiling.fillers());
}

/// A short last step has code of its own, with masks.
void Mainloop::multiplyByWarps(const OutputTile &tile, const Index &first,
                               Fragments &sums, const Index &warpK) {
  auto runStep = [&](const Index &j, int64_t depth, ValueRange carried) {
    Index step = first + j;
    Fragments next{sums.layout, carried};
    if (gemm.decodes() || gemm.promotes()) {
      runWholeStep(tile, step, j, depth, next, warpK);
      return next.values;
    }
    await(tile, step, j);
    if (tiling.pipeline.usesCopyGroups() || tiling.refills())
      out.barrier();
    if (tiling.refills())
      issue(step + tiling.ahead);
    else if (tiling.stepsPerBlock > 1)
      pipeline.commit();
    WarpMma(out, gemm.mma)
        .multiply(pipeline.tile(A, step, tile.origin.batch),
                  pipeline.tile(B, step, tile.origin.batch), depth, next, warpK,
                  tiling.warpsK);
    return next.values;
  };
  int64_t rest = gemm.k % tiling.tileK;
  Index whole =
      rest ? out.min(order.numSteps, tiling.steps - 1 - order.firstStep)
           : order.numSteps;
  Values values = out.loop(0, whole, 1, sums.values,
                           [&](const Index &j, ValueRange carried) {
                             return runStep(j, tiling.tileK, carried);
                           });
  sums.values = out.choose(
      out.both(out.boolean(rest != 0), out.equal(order.part, tiling.split - 1)),
      [&] {
        return runStep((tiling.steps - 1) % tiling.stepsPerBlock, rest, values);
      },
      [&] { return values; });
}

/// While a step multiplies, the stage of the one before is refilled. The copies
/// fill a short last step with zeros.
///
/// The last step waits for all of its accumulators at once. After a wait that
/// leaves it pending, ptxas 13.0 may move uses of them above the full wait that
/// follows.
void Mainloop::multiplyByWarpGroups(const OutputTile &tile, const Index &first,
                                    Fragments &sums, Turns *turns) {
  WarpGroupMma mma(out, *gemm.mma);
  bool hasProducer = tiling.loader != Loader::All,
       isMapped = tiling.pipeline.hasMappedCopies();
  auto release = [&](const Index &step) {
    pipeline.release(step, tiling.fillers());
  };
  auto runStep = [&](const Index &j, bool isLast, ValueRange carried) {
    Index step = first + j;
    await(tile, step, j);
    // wgmma reads through another proxy than threads' own copies write.
    if (isMapped) {
      out.sync(SyncKind::ProxyFence);
      out.barrier();
    }
    Fragments next{sums.layout, carried};
    mma.group([&] {
      mma.start(pipeline.tile(A, step), pipeline.tile(B, step),
                std::min(tiling.tileK, gemm.k), next);
    });
    if (isLast && turns)
      turns->pass();
    if (isLast)
      mma.wait(next);
    else if (hasProducer || tiling.refills())
      out.sync(SyncKind::WgmmaWait, 1);
    if (hasProducer) {
      out.when(out.less(0, j),
               [&] { release(step + (tiling.pipeline.stages - 1)); });
      if (isLast)
        release(step);
    } else if (tiling.refills()) {
      out.barrier();
      issue(step + tiling.ahead);
    } else if (!isLast) {
      pipeline.commit();
    }
    return next.values;
  };
  if (turns)
    turns->await();
  const Index &count = order.numSteps;
  if (count.isConstant() && count.constant() <= tiling.unrolledSteps) {
    for (int64_t j = 0; j + 1 < count.constant(); ++j)
      sums.values = runStep(j, false, sums.values);
  } else {
    sums.values = out.loop(0, count - 1, 1, sums.values,
                           [&](const Index &j, ValueRange carried) {
                             return runStep(j, false, carried);
                           });
  }
  sums.values = runStep(count - 1, true, sums.values);
}

void Mainloop::multiply(const OutputTile &tile, const Index &which,
                        Fragments &sums, const Index &warpK, Turns *turns) {
  Index first = order.stepsBefore(which);
  if (tiling.wgmma && (gemm.decodes() || gemm.promotes()))
    sums.values =
        out.loop(0, order.numSteps, 1, sums.values,
                 [&](const Index &j, ValueRange carried) {
                   Fragments next{sums.layout, carried};
                   runWholeStep(tile, first + j, j,
                                std::min(tiling.tileK, gemm.k), next, warpK);
                   return next.values;
                 });
  else if (tiling.wgmma)
    multiplyByWarpGroups(tile, first, sums, turns);
  else
    multiplyByWarps(tile, first, sums, warpK);
  if (!tiling.splits())
    resumNonFinite(out, gemm, tile.origin, sums);
}
