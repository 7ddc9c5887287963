// Numbers only the tiles that have live results at a run's sizes, so that a
// grid of the upper bounds shares just those.

#ifndef KB_LIB_SCHEDULES_CONTRACTION_LIVETILES_H
#define KB_LIB_SCHEDULES_CONTRACTION_LIVETILES_H

#include "Tiling.h"

namespace kb::contraction {

class LiveTiles {
public:
  /// Null if no tile can be left out.
  static std::optional<LiveTiles> find(KernelEmitter &out, const Gemm &gemm,
                                       const Tiling &tiling);

  /// `number` must be below `count`.
  Origin originOf(Emitter &out, Index number) const;

  Index count = 1;

private:
  enum Axis : uint8_t { Batch, M, N };
  /// A digit of a tile's number: each of its values moves `step` along `axis`.
  struct Digit {
    Axis axis;
    Index count;
    int64_t step;
  };

  void addAxis(KernelEmitter &out, const Gemm &gemm, Axis axis, int64_t tile);
  void addPairsOfRows(KernelEmitter &out, const Gemm &gemm, int64_t tile);

  /// From the one that changes fastest.
  SmallVector<Digit> digits;
};

} // namespace kb::contraction

#endif // KB_LIB_SCHEDULES_CONTRACTION_LIVETILES_H
