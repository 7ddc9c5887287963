// A chain as a batch of problems, each with `m` rows that share what streams
// past them, and the layouts of its matrices.

#ifndef KB_LIB_SCHEDULES_CHAIN_CHAINSHAPE_H
#define KB_LIB_SCHEDULES_CHAIN_CHAINSHAPE_H

#include "../Common.h"

#include "kb/Tile/Matrix.h"

namespace kb::chain {

using namespace tile;

/// Plain data, which may outlive the IR.
struct ChainShape {
  explicit ChainShape(const KernelParts &parts);

  struct Product {
    /// Its places in `stationary` and `streamed`. A second product has none in
    /// the first.
    size_t left = 0, right = 0;
    /// The depth of a first product, or the columns of a second.
    int64_t width = 0;
  };

  Shape batch;
  int64_t m = 1;
  /// The streamed axes: those that tiles do not cut, and the length of the
  /// last.
  Shape laps;
  int64_t length = 1;
  kbt::MmaType mma = kbt::MmaType::F16;

  /// The x of a stationary operand is the row, and that of a streamed one is
  /// the streamed axis; its batch ends with the laps. Products share equal
  /// operands.
  SmallVector<Matrix, 2> stationary, streamed;
  SmallVector<Product, 2> firsts, seconds;
  /// For each second product.
  SmallVector<Matrix, 2> results;

  bool hasMaximum = false, hasMask = false;
  int64_t numReductions = 0;
  /// What the maps between the products cost at each point: in all, and of the
  /// special function unit.
  int64_t instructions = 0, specialFunctions = 0;
  /// Their reads that change only along a row, and those that change both ways.
  int64_t columnReads = 0, pointReads = 0;
  double visibleShare = 1, trafficBytes = 0;

  int64_t columns() const;
  /// Whether a second product needs a streamed operand after the first ones.
  bool isNeededLate(size_t operand) const;
  bool fitsTma() const;

  /// A point of the chain's rows.
  Indices rowAt(ArrayRef<Index> inBatch, const Index &x) const;
  /// These refer to this object.
  Operand stationaryOf(const Chain &chain, size_t which) const;
  Operand streamedOf(const Chain &chain, size_t which) const;
  Epilogue epilogueOf(const Chain &chain, size_t which) const;

private:
  void findRoles(const Chain &chain);
  Operand operandOf(ContractOp product, bool isFirst, unsigned region) const;
  void countWork(const Chain &chain);

  Shape rows;
  /// The axes of the rows that `batch` has, in its order, and the others.
  SmallVector<unsigned> batchAxes, packedAxes;
};

} // namespace kb::chain

#endif // KB_LIB_SCHEDULES_CHAIN_CHAINSHAPE_H
