// A producer loads by TMA, and each warp group takes 64 rows by wgmma.
//
// The loop is rotated, so that the second products of one step and the first
// products of the next go to the tensor cores together. With turns, a group's
// maps then run during the other groups' products:
//
//   group 0   [P V | Q K]  maps         [P V | Q K]  maps
//   group 1                [P V | Q K]  maps         [P V | Q K]

#include "Sweep.h"

#include "kb/Tile/Mma.h"

using namespace mlir;
using namespace kb;
using namespace kb::chain;

/// Runs `work` for each of the block's tiles, with the steps before it.
static void forEachTile(
    Sweep &sweep,
    function_ref<void(const RowTile &, const Index &which, const Index &before)>
        work) {
  Emitter &out = sweep.out;
  // Stages and their parities repeat after this many steps.
  int64_t period = 2 * sweep.streams[0].layout.stages;
  out.loop(0, RowTile::countFor(sweep.out, sweep.tiling), 1, out.i32(0),
           [&](const Index &which, ValueRange carried) {
             RowTile tile(sweep.out, sweep.shape, sweep.tiling, which);
             Index before = out.asIndex(carried[0], period);
             work(tile, which, before);
             return Values{out.toInteger((before + tile.numSteps) % period,
                                         carried[0].getType())};
           });
}

/// Operands are loaded in the order in which the consumers need them.
static void produce(Sweep &sweep) {
  forEachTile(
      sweep, [&](const RowTile &tile, const Index &which, const Index &before) {
        auto load = [&](const Index &step, bool late) {
          for (auto [operand, stream] : llvm::enumerate(sweep.streams)) {
            bool isEarly = llvm::any_of(sweep.shape.firsts,
                                        [&](const ChainShape::Product &each) {
                                          return each.right == operand;
                                        });
            if (isEarly == late)
              continue;
            stream.acquire(before + step);
            stream.fill(before + step, tile.originOf(tile.stepAt(step)));
          }
        };
        sweep.warps.electLane([&] {
          load(0, /*late=*/false);
          sweep.stationary.acquire(which);
          sweep.stationary.fill(which, sweep.stationaryOrigins(tile));
          sweep.out.loop(1, tile.numSteps, 1, [&](const Index &step) {
            load(step, /*late=*/false);
            load(step - 1, /*late=*/true);
          });
          load(tile.numSteps - 1, /*late=*/true);
        });
        sweep.out.sync(kbt::SyncKind::Warp);
      });
}

namespace {
/// A warp group's work on one tile.
class TileConsumer {
public:
  TileConsumer(Sweep &sweep, Turns *turns, const RowTile &tile,
               const Index &which, const Index &before)
      : sweep(sweep), out(sweep.out), shape(sweep.shape), turns(turns),
        tile(tile), which(which), before(before), mma(out, shape.mma),
        scores(out, shape, sweep.tiling, tile, sweep.layout()) {}
  void run();

private:
  void inTurn(function_ref<void()> work);
  void awaitOperands(ArrayRef<ChainShape::Product> products, const Index &step);
  void release(const Index &step, bool late);
  SmallVector<Fragments, 2> startFirsts(const Index &step);
  void startSeconds(const Index &step, RunningSums &sums);
  void finishSeconds(const Index &step, RunningSums &sums);
  Weights finishFirsts(const Index &step, MutableArrayRef<Fragments> firsts,
                       RunningSums &sums, int64_t pending);
  void runStep(const Index &step, RunningSums &sums);

  Sweep &sweep;
  KernelEmitter &out;
  const ChainShape &shape;
  Turns *turns;
  const RowTile &tile;
  Index which, before;
  WarpGroupMma mma;
  Scores scores;
};
} // namespace

void TileConsumer::inTurn(function_ref<void()> work) {
  if (turns)
    turns->await();
  work();
  if (turns)
    turns->pass();
}

void TileConsumer::awaitOperands(ArrayRef<ChainShape::Product> products,
                                 const Index &step) {
  for (const ChainShape::Product &product : products)
    sweep.streams[product.right].wait(before + step);
}

void TileConsumer::release(const Index &step, bool late) {
  for (auto [operand, stream] : llvm::enumerate(sweep.streams))
    if (shape.isNeededLate(operand) == late)
      stream.release(before + step);
}

SmallVector<Fragments, 2> TileConsumer::startFirsts(const Index &step) {
  SmallVector<Fragments, 2> firsts(shape.firsts.size(), {scores.layout, {}});
  mma.group([&] {
    for (auto [first, sums] : llvm::zip_equal(shape.firsts, firsts))
      mma.start(sweep.stationary.tile(first.left, which),
                sweep.streams[first.right].tile(0, before + step), first.width,
                sums);
  });
  return firsts;
}

void TileConsumer::startSeconds(const Index &step, RunningSums &sums) {
  if (shape.seconds.empty())
    return;
  mma.group([&] {
    for (auto [second, weights, product] :
         llvm::zip_equal(shape.seconds, sums.weights, sums.products))
      mma.start(weights,
                sweep.streams[second.right].tile(0, before + step).transposed(),
                std::min(sweep.tiling.tileN, shape.length), product);
  });
}

void TileConsumer::finishSeconds(const Index &step, RunningSums &sums) {
  if (!shape.seconds.empty())
    mma.wait(sums.products);
  release(step, /*late=*/true);
}

Weights TileConsumer::finishFirsts(const Index &step,
                                   MutableArrayRef<Fragments> firsts,
                                   RunningSums &sums, int64_t pending) {
  Step place = tile.stepAt(step);
  scores.prepare(place);
  mma.wait(firsts, pending);
  release(step, /*late=*/false);
  return scores.compute(place, firsts, sums);
}

void TileConsumer::runStep(const Index &step, RunningSums &sums) {
  bool overlaps =
      sweep.tiling.multiply == Multiply::Overlapped && !shape.seconds.empty();
  SmallVector<Fragments, 2> firsts;
  awaitOperands(shape.firsts, step);
  inTurn([&] {
    if (overlaps)
      firsts = startFirsts(step);
    startSeconds(step - 1, sums);
    if (overlaps)
      return;
    finishSeconds(step - 1, sums);
    firsts = startFirsts(step);
  });
  Weights weights = finishFirsts(step, firsts, sums, overlaps ? 1 : 0);
  // This wait is a loop, which also keeps ptxas from moving the one for the
  // second products above the maps.
  awaitOperands(shape.seconds, step);
  if (overlaps)
    finishSeconds(step - 1, sums);
  scores.apply(weights, sums, /*empty=*/false);
}

void TileConsumer::run() {
  RunningSums sums = scores.start();
  SmallVector<Fragments, 2> firsts;
  sweep.stationary.wait(which);
  awaitOperands(shape.firsts, 0);
  inTurn([&] { firsts = startFirsts(0); });
  scores.apply(finishFirsts(0, firsts, sums, 0), sums, /*empty=*/true);
  awaitOperands(shape.seconds, 0);
  sums = sums.with(out.loop(1, tile.numSteps, 1, sums.flattened(),
                            [&](const Index &step, ValueRange carried) {
                              RunningSums next = sums.with(carried);
                              runStep(step, next);
                              return next.flattened();
                            }));
  sweep.stationary.release(which);
  Index last = tile.numSteps - 1;
  startSeconds(last, sums);
  scores.finish(sums);
  finishSeconds(last, sums);
  sweep.results.write(tile.origin, scores.layout, sums);
}

void chain::sweepByWarpGroups(Sweep &sweep) {
  KernelEmitter &out = sweep.out;
  sweep.warps.elect(0, [&] {
    int64_t releasers = sweep.tiling.roles.consumers / kbt::kWarpSize;
    sweep.stationary.initBarriers(releasers);
    for (Pipeline &stream : sweep.streams)
      stream.initBarriers(releasers);
    out.sync(kbt::SyncKind::MbarrierFence);
  });
  out.barrier();
  auto consume = [&] {
    std::optional<Turns> turns;
    if (sweep.tiling.takesTurns)
      turns.emplace(out, sweep.warps);
    forEachTile(sweep, [&](const RowTile &tile, const Index &which,
                           const Index &before) {
      TileConsumer(sweep, turns ? &*turns : nullptr, tile, which, before).run();
    });
    sweep.results.drain();
  };
  sweep.warps.specialize(consume, [&] { produce(sweep); });
}
