// One step of k, for the products that do more than add tiles into their
// accumulators: those that decode A, and those that promote. Tensor cores
// truncate as they add, and keep only 13 bits of a sum of FP8. So runs of terms
// go into fresh accumulators, which ordinary f32 instructions then scale and
// add to the totals.

#ifndef KB_LIB_SCHEDULES_CONTRACTION_STEP_H
#define KB_LIB_SCHEDULES_CONTRACTION_STEP_H

#include "Tiling.h"

#include "kb/Tile/Decoder.h"

namespace kb::contraction {

class Step {
public:
  /// Starts the reads of scales, which need not wait for the tiles.
  Step(KernelEmitter &out, const Gemm &gemm, const Tiling &tiling,
       ArrayRef<Origin> origins, const FragmentLayout &layout,
       const Index &warpK, int64_t depth);

  /// The tiles are free when it ends. It runs `meanwhile` once: with wgmma,
  /// after the first multiplies have started. `a` has a tile of each tensor.
  void multiply(ArrayRef<TileRef> a, const TileRef &b, Fragments &sums,
                function_ref<void()> meanwhile);

private:
  void addProduct(ArrayRef<Span> spans, Fragments &sums);
  void startDecoded(const Span &span, Fragments &sums);
  void addPieces(Fragments &totals);
  void addRuns(Fragments &totals);
  Values scalesOf(Side side, const FragmentLayout &layout, int64_t term);
  void runMeanwhile();

  KernelEmitter &out;
  const Gemm &gemm;
  const Tiling &tiling;
  std::array<Origin, 2> origins;
  Index warpK;
  /// Warps that share a step of codes each take a stretch of it.
  Index first;
  int64_t depth;
  bool isRagged;
  std::optional<Decoder> decoder;
  ArrayRef<TileRef> a;
  TileRef b;
  function_ref<void()> pending;
};

} // namespace kb::contraction

#endif // KB_LIB_SCHEDULES_CONTRACTION_STEP_H
