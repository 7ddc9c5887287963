// The reduction schedule: rows, columns and whole tensors.
//
// A row is one point of the outer domain, and `lanes` threads share its terms.
// Along `rows`, neighbouring threads and a thread's vector take neighbouring
// terms; along `columns` they take neighbouring rows. A thread takes `items`
// vectors a step. Where one step covers the row, later reductions and maps over
// it find its elements still in registers.
//
// Where the vector does not divide a row, rows start anywhere in memory. The
// vectors then start at each row's first aligned term, and the few terms before
// and after them go singly, in the last step.
//
// With `split`, that many blocks share a row. If they are a cluster, each sends
// its partial results to all, and so can walk its part again. Otherwise each
// stores them, and the last to arrive combines them in a fixed order.
//
// A map that the reduction reads one-to-one may be part of the kernel. Each
// term then first computes and stores its element.

#ifndef KB_LIB_SCHEDULES_REDUCTION_TILING_H
#define KB_LIB_SCHEDULES_REDUCTION_TILING_H

#include "RowShape.h"

namespace kb::reduction {

/// The places of the knobs in a config.
enum KnobId : uint8_t { Along, Threads, Lanes, Vector, Items, Split };

/// A config, and the sizes that follow from it.
struct Tiling {
  Tiling(const RowShape &shape, const Config &config, const Target &target);

  bool columns;
  int64_t threads, lanes, vector, items, split;
  int64_t rowsPerThread, rowsPerBlock, rowBlocks;
  int64_t termsPerStep, steps, stepsPerSplit;
  /// The steps of a block, leaving out the terms that go singly.
  int64_t vectorSteps;
  /// Whether the blocks that share a row are a cluster.
  bool isClustered;
  /// At most.
  int64_t sharedBytes;
  /// Whether later passes find the terms still in registers.
  bool keepsTerms;
  /// What a thread cannot do without, and what lets all its loads start at
  /// once.
  int64_t leastRegisters, registers;
  /// Whether all loads start before the first sum. That saves a trip to memory
  /// and costs registers, so it is for grids that leave room.
  bool readsEarly;

  Grid grid() const {
    return {rowBlocks * split, threads, isClustered ? split : 1};
  }
  int64_t mostRegisters() const {
    return std::min<int64_t>(255, Target::kRegistersPerSm / threads);
  }
  /// Whether the last block to arrive combines the others' results.
  bool merges() const { return split > 1 && !isClustered; }
  /// The blocks whose partial results a lane of that one fetches at once.
  int64_t partsInTrip(int64_t numResults) const;
};

struct CostWeights {
#define KB_WEIGHT(name, value) double name = value;
#include "Weights.def"
#undef KB_WEIGHT
};

double estimateUs(const RowShape &shape, const Tiling &tiling,
                  const Target &target, const CostWeights &weights = {});

/// Fills `function` with the block's program.
void emitReduction(KernelOp kernel, mlir::func::FuncOp function,
                   const Tiling &tiling);

} // namespace kb::reduction

#endif // KB_LIB_SCHEDULES_REDUCTION_TILING_H
