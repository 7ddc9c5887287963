// A block takes one tile by mma.sync, and its warps copy some steps ahead. This
// serves every target, and operands of any layout.

#include "Sweep.h"

#include "kb/Tile/Mma.h"

using namespace mlir;
using namespace kb;
using namespace kb::chain;

void chain::sweepByWarps(Sweep &sweep) {
  KernelEmitter &out = sweep.out;
  const ChainShape &shape = sweep.shape;
  Pipeline &stream = sweep.streams[0];
  RowTile tile(out, shape, sweep.tiling, 0);
  auto originsAt = [&](const Index &step) {
    return SmallVector<Origin, 2>(shape.streamed.size(),
                                  tile.originOf(tile.stepAt(step)));
  };
  auto issue = [&](const Index &step) {
    out.when(out.less(step, tile.numSteps),
             [&] { stream.fill(step, originsAt(step)); });
    stream.commit();
  };
  int64_t ahead = std::max<int64_t>(stream.layout.stages - 1, 1);
  sweep.stationary.fill(0, sweep.stationaryOrigins(tile));
  sweep.stationary.commit();
  out.loop(0, ahead, 1, issue);
  sweep.stationary.waitForOwn(0, sweep.stationaryOrigins(tile), ahead);

  WarpMma mma(out, shape.mma);
  Scores scores(out, shape, sweep.tiling, tile, sweep.layout());
  RunningSums start = scores.start();
  auto runStep = [&](const Index &which, ValueRange carried) {
    RunningSums sums = start.with(carried);
    Step step = tile.stepAt(which);
    stream.waitForOwn(which, originsAt(which), ahead - 1);
    out.barrier();
    issue(which + ahead);
    scores.prepare(step);
    SmallVector<Fragments, 2> firsts;
    for (const ChainShape::Product &first : shape.firsts)
      mma.multiply(sweep.stationary.tile(first.left, 0),
                   stream.tile(first.right, which), roundUp(first.width, 16),
                   firsts.emplace_back(Fragments::filled(
                       scores.layout, out.zero(out.builder.getF32Type()))));
    scores.apply(scores.compute(step, firsts, sums), sums, /*empty=*/false);
    for (auto [second, weights, product] :
         llvm::zip_equal(shape.seconds, sums.weights, sums.products))
      mma.multiply(weights, stream.tile(second.right, which).transposed(),
                   sweep.tiling.tileN, product);
    sums.weights.clear();
    return sums.flattened();
  };
  RunningSums sums =
      start.with(out.loop(0, tile.numSteps, 1, start.flattened(), runStep));
  scores.finish(sums);
  sweep.results.write(tile.origin, scores.layout, sums);
}
