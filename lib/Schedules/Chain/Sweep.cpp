#include "Sweep.h"

using namespace mlir;
using namespace kb;
using namespace kb::chain;

static constexpr TileCopy::Options kZeroesTail = {.zeroesTail = true};

static std::vector<TileCopy> stationaryCopies(KernelEmitter &out, Warps &warps,
                                              const ChainShape &shape) {
  std::vector<TileCopy> copies;
  for (auto [which, matrix] : llvm::enumerate(shape.stationary))
    copies.emplace_back(out, warps, shape.stationaryOf(*out.parts.chain, which),
                        matrix, kZeroesTail);
  return copies;
}

Sweep::Sweep(KernelEmitter &out, const ChainShape &shape, const Tiling &tiling)
    : out(out), shape(shape), tiling(tiling), warps(out, tiling.roles),
      stationary(out, warps, tiling.stationary,
                 stationaryCopies(out, warps, shape)),
      results(out, warps, shape, tiling) {
  size_t next = 0;
  for (const PipelineLayout &layout : tiling.streams) {
    std::vector<TileCopy> copies;
    for (; copies.size() < layout.tiles.size(); ++next)
      copies.emplace_back(out, warps, shape.streamedOf(*out.parts.chain, next),
                          shape.streamed[next], kZeroesTail);
    streams.emplace_back(out, warps, layout, std::move(copies));
  }
}

FragmentLayout Sweep::layout() {
  return FragmentLayout::ofWarp(out.lane, warps.consumerWarp(), 0, 1,
                                tiling.tileN / 8, tiling.usesWgmma());
}

void chain::emitChain(KernelOp kernel, func::FuncOp function,
                      const ChainShape &shape, const Tiling &tiling) {
  KernelEmitter out(kernel, function);
  Sweep sweep(out, shape, tiling);
  if (tiling.usesWgmma())
    sweepByWarpGroups(sweep);
  else
    sweepByWarps(sweep);
  sweep.results.mergeSplit();
  out.finish();
}
