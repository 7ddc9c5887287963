// The cost model of large products of 8 or 16 bits. They wait for the tensor
// cores, and their configs differ by a few percent: in how much of the last
// wave is empty, how long the tensor cores stand still for epilogues, and how
// many bytes they move for each multiply, which costs power and so lowers the
// clock.

#include "CostModel.h"

#include <cmath>

using namespace kb;
using namespace kb::contraction;

bool contraction::isComputeBound(const Gemm &gemm) {
  constexpr int64_t kLeastSide = 256, kLeastDepth = 512;
  constexpr double kLeastMultiplies = 2e9, kLeastMultipliesPerByte = 100;
  double multiplies = real(gemm.batch * gemm.m) * real(gemm.n) * real(gemm.k);
  return gemm.operands[A].bytes <= 2 && gemm.fitsTma(A) && gemm.fitsTma(B) &&
         !gemm.keptSide && gemm.window == 1 && !gemm.reducesRows &&
         gemm.result.vector > 1 && !gemm.operands[A].windows &&
         !gemm.operands[B].windows &&
         std::min(gemm.m * (gemm.isGrouped() ? 2 : 1), gemm.n) >= kLeastSide &&
         gemm.k >= kLeastDepth && multiplies >= kLeastMultiplies &&
         multiplies >= kLeastMultipliesPerByte * gemm.trafficBytes;
}

/// Clocks for one tile, with the multiprocessor to itself.
static double epilogueClocks(const Gemm &gemm, const Tiling &tiling,
                             const CostWeights &w) {
  const Matrix &result = gemm.result;
  Store store = tiling.staging.store;
  double each = store == Store::Tma      ? w.bigTmaStore
                : store == Store::Warp   ? w.bigWarpStore
                : store == Store::Staged ? w.bigStagedStore
                                         : 4 * w.bigStagedStore;
  each +=
      w.bigOperation * real(std::max<int64_t>(result.operations - 1, 0)) +
      w.bigFunction * real(result.functions) +
      (store == Store::Staged ? w.bigStagedRead * real(result.largeBytes)
                              : w.bigFragmentRead * real(result.largeReads));
  double waiting = store == Store::Staged && result.largeReads > 0
                       ? w.bigTrip * lateTrips(tiling)
                       : 0;
  double warps = real(tiling.warpsM);
  return real(tiling.tileM * tiling.tileN) / real(128 * gemm.tensors(B)) *
             each * (1 + w.bigFewWarps / warps) +
         waiting + w.bigTileEnd;
}

double contraction::linesOf(const Gemm &gemm, const Tiling &tiling, Side side) {
  const Matrix &matrix = gemm.operands[side];
  int64_t tile = tiling.tile(side);
  if (matrix.alongK || tile >= gemm.extent(side))
    return real(tile);
  return real(roundUp(tile, matrix.panel())) *
         (tile * matrix.bytes % 64 == 0 ? 1 : 1.75);
}

std::optional<double> contraction::estimateComputeBound(const Gemm &gemm,
                                                        const Tiling &tiling,
                                                        const Target &target,
                                                        const CostWeights &w) {
  if (!tiling.wgmma || tiling.tileK != gemm.stepUnit(/*wgmma=*/true) ||
      tiling.splits() || tiling.grid.resident > 1 ||
      tiling.pipeline.stages < (gemm.pieceRun > 0 ? 2 : 3))
    return std::nullopt;
  // All is counted for one panel of k. A step of pieces has three, and
  // multiplies each twice.
  double panels = real(tiling.tileK / gemm.panel()),
         products = gemm.pieceRun > 0 ? 2 : 1;
  double m = real(tiling.tileM), n = real(tiling.tileN);
  double tensor = products * m * n / 64;
  // These clocks are halves. A second warp group hides most of a promotion,
  // unless a barrier keeps the groups in step.
  tensor += promotionsInStep(gemm, tiling) * promotionClocks(tiling) / 2 /
            panels *
            (tiling.warpsM == 4 || tiling.loader == Loader::All ? 1 : 0.2);
  // Rows of 128 bytes: from the L2, and from shared memory.
  double fetched = m + n * (tiling.multicasts() ? w.bigMulticastShare : 1);
  double requested = linesOf(gemm, tiling, A) +
                     linesOf(gemm, tiling, B) *
                         (tiling.multicasts() ? w.bigMulticastRequests : 1);
  // Blocks that miss the L2 on the same line wait longer than one alone.
  for (Side side : {A, B})
    requested +=
        w.bigRefetch * real(tiling.tile(side)) *
        std::min(1.0,
                 real(gemm.extent(side) * gemm.k) * 2 / gemm.trafficBytes) *
        std::log2(real(side == A ? tiling.tilesN
                                 : ceilDiv(tiling.tilesM, tiling.fillers())));
  double read = products * (m + n * m / 64);
  double inFlight = panels * (real(tiling.pipeline.stages) -
                              (tiling.loader == Loader::All ? 1.5 : 1));
  double step = tensor + w.bigFetchPower * fetched + w.bigReadPower * read +
                (tiling.loader == Loader::All ? w.bigStepBarrier : 0) +
                (tiling.warpsM > 8 ? w.bigManyWarps * tensor : 0) +
                (tiling.warpsM * tiling.teams() == 4 ? w.bigOneGroup : 0);
  // Groups that a barrier does not keep in step get in each other's way, unless
  // each has a long run of multiplies.
  if (tiling.loader != Loader::All && tiling.warpsM > 4 &&
      tiling.fragmentsM * tiling.fragmentsN <= 16)
    step += w.bigShortRun * tensor;
  // With one tile, a loading warp has nothing to run ahead into.
  if (tiling.loader == Loader::Warp && !tiling.loops)
    step += w.bigLoneLoader * tensor;
  double mainloop = real(tiling.steps) * panels *
                    softMax({step, w.bigFetch * requested,
                             w.bigRoundTrip / inFlight, w.bigRead * read},
                            w.bigSharpness);
  double epilogue = epilogueClocks(gemm, tiling, w);

  // The multiprocessors that a last wave leaves idle lend their power.
  double share = real(tiling.tiles) / real(target.numSms);
  double waves = std::ceil(share);
  double busy = waves - w.bigIdleLent * (waves - share);
  double clocks = w.bigLaunch + (tiling.multicasts() ? w.bigCluster : 0);
  if (tiling.teams() > 1)
    clocks += mainloop + epilogue +
              (busy - 1) * (softMax({mainloop, (mainloop + epilogue) / 2},
                                    w.bigSharpness) +
                            w.bigHiddenEpilogue * epilogue);
  else
    clocks += busy * (mainloop + epilogue) +
              (tiling.loops ? 0 : (waves - 1) * w.bigBlockStart);
  return w.bigScale * clocks / target.clocksPerUs;
}
