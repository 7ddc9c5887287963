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
// With `split`, that many blocks share a row. Each stores its partial results,
// and the last to arrive combines them in a fixed order.
//
// A map that the reduction reads one-to-one may be part of the kernel. Each
// term then first computes and stores its element.

#ifndef KB_LIB_SCHEDULES_REDUCTION_TILING_H
#define KB_LIB_SCHEDULES_REDUCTION_TILING_H

#include "../Common.h"

#include "kb/Analysis/Neighbours.h"

#include <numeric>

namespace kb::reduction {

inline bool realignsRows(ReduceOp reduce) {
  int64_t terms = product(reduce.getInner());
  return terms >= 64 && reduce.getInner().back() == terms &&
         !neighboursOf(reduce);
}

/// The places of the knobs in a config.
enum KnobId : uint8_t { Along, Threads, Lanes, Vector, Items, Split };

/// A config, and the sizes that follow from it.
struct Tiling {
  bool columns;
  int64_t threads, lanes, vector, items, split;
  int64_t rowsPerThread, rowsPerBlock, rowBlocks;
  int64_t termsPerStep, steps, stepsPerSplit;
  /// Whether all loads start before the first sum. That saves a trip to memory
  /// and costs registers, so it is for grids that leave room.
  bool readsEarly = false;

  /// With `paired`, the epilogue reads neighbours, so a thread has both rows.
  Tiling(const Config &config, int64_t rows, int64_t terms, bool paired)
      : columns(config[Along]), threads(config[Threads]), lanes(config[Lanes]),
        vector(config[Vector]), items(config[Items]), split(config[Split]),
        rowsPerThread(std::max<int64_t>(columns ? vector : 1, paired ? 2 : 1)),
        rowsPerBlock(threads / lanes * rowsPerThread),
        rowBlocks(ceilDiv(rows, rowsPerBlock)),
        termsPerStep(lanes * items * (columns ? 1 : vector)),
        steps(ceilDiv(terms, termsPerStep)),
        stepsPerSplit(ceilDiv(steps, split)) {}

  /// The blocks whose partial results a lane of the last one fetches at once.
  int64_t partsInTrip(int64_t numResults) const {
    constexpr int64_t kMostValues = 16;
    int64_t most =
        std::min(split / lanes, kMostValues / (rowsPerThread * numResults));
    return std::gcd(split,
                    llvm::bit_floor<uint64_t>(std::max<int64_t>(most, 1)));
  }
};

/// The point of a producer's domain that the reduction reads at `term`.
inline Indices pointOf(const Producer &producer, ArrayRef<Index> term) {
  MapOp map = producer.map;
  Indices element = producer.partition.elementOf(term);
  return map.getDomain() == shapeOf(map)
             ? element
             : delinearize(linearize(element, shapeOf(map)), map.getDomain());
}

/// Fills `function` with the block's program.
void emitReduction(KernelOp kernel, mlir::func::FuncOp function,
                   const Tiling &tiling);

} // namespace kb::reduction

#endif // KB_LIB_SCHEDULES_REDUCTION_TILING_H
