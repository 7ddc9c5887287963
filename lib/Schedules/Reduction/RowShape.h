// What the reduction schedule needs to know of a kernel to choose a config.

#ifndef KB_LIB_SCHEDULES_REDUCTION_ROWSHAPE_H
#define KB_LIB_SCHEDULES_REDUCTION_ROWSHAPE_H

#include "../Common.h"

#include "kb/Analysis/Neighbours.h"

namespace kb::reduction {

inline bool realignsRows(ReduceOp reduce) {
  int64_t terms = product(reduce.getInner());
  return terms >= 64 && reduce.getInner().back() == terms &&
         !neighboursOf(reduce);
}

/// The point of a producer's domain that the reduction reads at `term`.
inline Indices pointOf(const Producer &producer, ArrayRef<Index> term) {
  MapOp map = producer.map;
  Indices element = producer.partition.elementOf(term);
  return map.getDomain() == shapeOf(map)
             ? element
             : delinearize(linearize(element, shapeOf(map)), map.getDomain());
}

struct RowShape {
  RowShape(const KernelParts &parts, const Target &target);

  static constexpr int64_t kWidestVector = 16;

  /// What one vector of a thread asks for, over all passes.
  struct VectorCost {
    double instructions = 0, accesses = 0, memoryCycles = 0, wordsRead = 0;
  };
  const VectorCost &costOf(bool columns, int64_t vector) const {
    return vectorCosts[columns][llvm::Log2_64(vector)];
  }

  int64_t rows = 0, terms = 0, reductions = 0;
  /// Of the reduction that has most: its results, and their registers.
  int64_t results = 0, resultWords = 0;
  /// How often a row is walked: by each reduction, and each map over it.
  int64_t passes = 0;
  double bytes = 0;
  /// Those of the thread that ends a row.
  int64_t finalOperations = 0;
  bool realigns = false, hasProducer = false, hasClusters = false;
  /// Whether it has any to prefetch as a dependent.
  bool hasWeights = false;
  /// Whether the epilogue reads neighbouring rows, so that a thread has both.
  bool paired = false;
  /// Where most of the accesses find neighbouring rows side by side: the bytes
  /// of an element, and from one term to the next. Otherwise 0.
  int64_t columnBytes = 0, termPitch = 0;
  /// The bytes from one row to the next, in the access that moves furthest.
  int64_t rowPitch = 0;
  /// Along rows, and along columns.
  std::array<BodyCost, 2> body;
  /// For each of those: the results in which neighbouring threads hit different
  /// sectors, and those of them whose neighbours lie the other way.
  struct Strewn {
    int64_t results = 0, turned = 0;
  };
  std::array<Strewn, 2> strewn;

private:
  void describeWalk(const KernelParts &parts, bool columns);
  void findPitches();
  void findStrewnResults();

  std::array<SmallVector<VectorCost, 5>, 2> vectorCosts;
};

} // namespace kb::reduction

#endif // KB_LIB_SCHEDULES_REDUCTION_ROWSHAPE_H
