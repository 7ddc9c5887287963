#include "kb/Analysis/Partition.h"

using namespace mlir;
using namespace kb;

Indices Partition::termOf(ArrayRef<Index> element) const {
  Indices term = delinearize(linearize(element, kept), outer);
  term.append(delinearize(linearize(element, reduced), inner));
  return term;
}

Indices Partition::elementOf(ArrayRef<Index> term) const {
  Indices element =
      delinearize(linearize(term.take_front(outer.size()), outer), kept);
  Indices rest =
      delinearize(linearize(term.take_back(inner.size()), inner), reduced);
  for (auto [index, other] : llvm::zip_equal(element, rest))
    index = index + other;
  return element;
}

std::optional<Partition> Partition::match(ReduceOp reduce, Value tensor) {
  SmallVector<ReadOp> reads = readsOf(reduce);
  llvm::erase_if(reads,
                 [&](ReadOp read) { return read.getSource() != tensor; });
  Shape points = iterationShapeOf(reduce);
  auto positions = TensorSpec::rowMajor(DType::U8, shapeOf(tensor));
  if (reads.empty() || product(points) != positions.numElements() ||
      product(points) == 0)
    return std::nullopt;

  Partition result;
  result.outer = Shape(reduce.getDomain());
  result.inner = Shape(reduce.getInner());
  result.kept.assign(positions.shape.size(), 1);
  result.reduced = positions.shape;
  for (auto [axis, size] : llvm::enumerate(result.outer)) {
    int64_t step = stepAlong(reads[0], axis, positions);
    for (auto [own, place] : llvm::enumerate(positions.strides))
      if (step <= place && place < product({step, size}) &&
          result.reduced[own] > 1)
        std::swap(result.kept[own], result.reduced[own]);
  }
  if (product(result.kept) != product(result.outer))
    return std::nullopt;

  IndexPool pool;
  Indices element = anyPointOf(positions.shape, pool);
  for (ReadOp read : reads)
    if (read.getGuard() || !isAffine(read) ||
        addressAt(read, result.termOf(element), positions) !=
            linearize(element, positions.shape))
      return std::nullopt;
  return result;
}
