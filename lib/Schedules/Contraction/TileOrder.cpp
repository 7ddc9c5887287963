#include "TileOrder.h"
#include "Filled.h"

#include "kb/Emit/Sizes.h"

using namespace mlir;
using namespace kb;
using namespace kb::contraction;

TileOrder::TileOrder(KernelEmitter &out, const Gemm &gemm, const Tiling &tiling)
    : part(out.block % tiling.split), firstStep(part * tiling.stepsPerBlock),
      numSteps(out.min(tiling.stepsPerBlock, tiling.steps - firstStep)),
      stepsPerTile(tiling.stepsPerBlock), out(out), gemm(gemm), tiling(tiling),
      live(gemm.isPartlyFilled ? std::nullopt
                               : LiveTiles::find(out, gemm, tiling)),
      filled(gemm.batch) {
  allTiles = live ? live->count : tiling.tiles;
  numTiles =
      tiling.loops ? (allTiles - 1 - out.block) / tiling.grid.blocks + 1 : 1;
  if (live)
    hasTiles = out.less(out.block / tiling.split, allTiles);
  allFilled = allTiles;
  numFilled = numTiles * gemm.window;
  if (gemm.isPartlyFilled)
    countFilled(out);
  // mma.sync has code of its own for a short last step.
  if (!tiling.wgmma && gemm.k % tiling.tileK != 0)
    return;
  for (const Matrix &operand : gemm.operands)
    if (!operand.live.empty() && operand.live[!operand.alongK].varies()) {
      takeStepsUpTo(emitFormula(out, operand.live[!operand.alongK]));
      break;
    }
}

/// The terms from `depth` on are 0. Every part of a split still takes a step.
void TileOrder::takeStepsUpTo(const Index &depth) {
  Index steps =
      out.max((depth + (tiling.tileK - 1)) / tiling.tileK, tiling.split);
  Index before = multiplyAtRunTime(out, part, steps);
  firstStep = before / tiling.split;
  numSteps = out.bounded((before + steps) / tiling.split - firstStep - 1,
                         tiling.stepsPerBlock) +
             1;
  stepsPerTile = numSteps;
}

Index TileOrder::stepsBefore(const Index &which) {
  return multiplyAtRunTime(out, which, stepsPerTile);
}

void TileOrder::countFilled(KernelEmitter &kernel) {
  Operand a = gemm.operandOf(kernel.parts, A);
  Evaluation first =
      kernel.evaluate(a.factor.body, Point{a.axes.pointAt({0}, 0, 0), {}});
  filled = out.min(
      first.indices(filledCountOf(a, gemm.operandOf(kernel.parts, B)))[0],
      gemm.batch);
  allFilled = filled * (tiling.tilesM * tiling.tilesN);
  int64_t stride = tiling.grid.blocks / tiling.split;
  numFilled = (allFilled - 1 - out.block / tiling.split + stride) / stride;
}

/// Neighbours in the batch mostly share B, so they run together.
Origin TileOrder::groupedOriginOf(const Index &number) {
  Index rest = number / tiling.tilesM;
  auto [across, matrix] = divideAtRunTime(out, rest, filled);
  if (gemm.isPartlyFilled) {
    auto ifFilled = [&](const Index &yes, const Index &no, int64_t bound) {
      Type type = out.builder.getI64Type();
      return out.asIndex(out.select(out.less(number, allFilled),
                                    out.toInteger(yes, type),
                                    out.toInteger(no, type)),
                         bound);
    };
    across = ifFilled(across, rest % tiling.tilesN, tiling.tilesN);
    matrix = ifFilled(matrix, rest / tiling.tilesN, gemm.batch);
  }
  return {
      {matrix}, number % tiling.tilesM * tiling.tileM, across * tiling.tileN};
}

OutputTile TileOrder::tileAt(const Index &which) {
  const Index &block = out.block;
  Index number = out.bounded(block / tiling.split +
                                 which / gemm.window * tiling.grid.blocks,
                             tiling.tiles);
  if (live)
    return {number, live->originOf(out, number)};
  if (gemm.keptSide) {
    // Written by the block's number, it is the same for all the block's tiles.
    Side kept = *gemm.keptSide;
    Indices group =
        delinearize(block % tiling.groups,
                    {gemm.batch, kept == A ? tiling.tilesM : tiling.tilesN});
    int64_t members = tiling.tiles / tiling.groups;
    Index member = out.inDirection(
        out.bounded(block / tiling.groups +
                        which * (tiling.grid.blocks / tiling.groups),
                    members),
        members);
    return {number,
            {{group[0]},
             (kept == A ? group[1] : member) * tiling.tileM,
             (kept == B ? group[1] : member) * tiling.tileN}};
  }
  if (gemm.window == 1 && (gemm.isGrouped() || gemm.isPartlyFilled))
    return {number, groupedOriginOf(number)};
  int64_t band = tiling.multicasts() ? std::max<int64_t>(tiling.bandRows, 2)
                                     : tiling.bandRows;
  Shape sizes = {gemm.batch / gemm.window, tiling.tilesM / band, tiling.tilesN,
                 band};
  // Memory is then walked once, and not once for each group of channels.
  bool batchIsInner = gemm.hasBatchInRows();
  if (batchIsInner)
    std::swap(sizes[0], sizes[1]);
  Indices at = delinearize(out.inDirection(number, tiling.tiles), sizes);
  if (batchIsInner)
    std::swap(at[0], at[1]);
  return {number,
          {{at[0] * gemm.window + which % gemm.window},
           (at[1] * band + at[3]) * tiling.tileM,
           at[2] * tiling.tileN}};
}

SmallVector<Origin, 3> TileOrder::originsAt(const OutputTile &tile,
                                            const Index &step) {
  Index term = out.bounded(firstStep + step, tiling.steps) * tiling.tileK;
  Origin a{tile.origin.batch, tile.first(A) / gemm.tensors(A),
           term / std::max<int64_t>(gemm.operands[A].pack, 1)};
  SmallVector<Origin, 3> origins = {a,
                                    {tile.origin.batch, tile.first(B), term}};
  if (gemm.pairedSide == A)
    origins.push_back(a);
  return origins;
}
