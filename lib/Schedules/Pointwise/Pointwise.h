// The pointwise schedule: a map or a scatter over its flattened domain.
//
// A thread takes `items` vectors of neighbouring points, a block's width apart.
// With threads = 4, vector = 2 and items = 2, thread 1 of block 0 has the
// points 2, 3, 10 and 11. What is left after the last whole vector goes one a
// thread. Points go in the order in which the result lies in memory.
//
// A map with a transposed read has the knob `tile`. Above 1, a block takes a
// rectangle of the domain and turns that read in shared memory.
//
// A map whose windows overlap along a further axis has the knob `strip` in its
// place. Each vector then comes with that many along this axis: under a 3 x 3
// window, a strip of 4 loads 6 rows where four threads would load 12. Such
// a vector ends with its row, so that its points share their windows too.
//
// The other maps of a bundle are computed at the same points. A bundle has
// neither tiles nor strips.

#ifndef KB_LIB_SCHEDULES_POINTWISE_POINTWISE_H
#define KB_LIB_SCHEDULES_POINTWISE_POINTWISE_H

#include "Transposition.h"

namespace kb {

class Pointwise : public Schedule {
public:
  /// The places of the knobs in a config.
  enum KnobId : uint8_t { Threads, Vector, Items, TileOrStrip };

  Pointwise(Operation *op, const Target &target, ArrayRef<MapOp> bundled = {});

  StringRef schedule() const override { return "pointwise"; }
  int version() const override { return 1; }
  const char *whyIllegal(const Config &config) const override;
  double estimateUs(const Config &config) const override;
  std::vector<double> features() const override;
  Grid grid(const Config &config) const override;
  void emit(KernelOp kernel, const Config &config,
            mlir::func::FuncOp function) const override;
  bool isReversible() const override { return true; }

  /// The work of block `out.block` on `out.parts.lone`.
  void emitBlock(KernelEmitter &out, const Config &config) const;

private:
  bool isTiled(const Config &config) const {
    return turn && config[TileOrStrip] > 1;
  }
  static Transposition::Tile tileOf(const Config &config) {
    return {config[Threads], config[Vector], config[Items],
            config[TileOrStrip]};
  }
  Strip stripOf(const Config &config) const {
    return stripAxis ? Strip{*stripAxis, config[TileOrStrip]} : Strip();
  }
  int64_t rowUnitOf(const Config &config) const {
    return stripOf(config).length > 1 ? config[Vector] : 1;
  }
  /// The sizes that threads walk, in order. A strip counts as one point, and
  /// the last size is rounded up to a multiple of `rowUnit`.
  Shape sizesOf(const Strip &strip, int64_t rowUnit) const;
  /// The first point of the strip at `position`.
  Indices pointAt(const Index &position, const Strip &strip,
                  int64_t rowUnit = 1) const;
  double storedLines(const Config &config) const;
  /// Stores `out.parts.lone` and the bundled maps at `evaluation`'s points.
  void write(KernelEmitter &out, Evaluation &evaluation) const;

  Target target;
  SmallVector<MapOp, 0> bundled;
  Shape domain;
  /// The axes that are longer than 1, with the one that threads walk last.
  SmallVector<unsigned> order;
  double bytes;
  BodyCost body;
  /// With `stripAxis`: the costs of vectors that end with their rows, and the
  /// result's bytes for a step along each axis.
  BodyCost inStrips;
  Shape resultSteps;
  std::optional<Transposition> turn;
  std::optional<unsigned> stripAxis;
};

} // namespace kb

#endif // KB_LIB_SCHEDULES_POINTWISE_POINTWISE_H
