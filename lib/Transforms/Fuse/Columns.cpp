#include "Columns.h"

#include "kb/Analysis/Access.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

using namespace mlir;
using namespace kb;

/// Layouts are assigned after fusion. A tensor tends to get that of the graph's
/// inputs and results of its shape.
static TensorSpec likelyLayoutOf(Value tensor, func::FuncOp graph) {
  if (tensor.getDefiningOp())
    for (TypeRange types : {graph.getResultTypes(), graph.getArgumentTypes()})
      for (Type type : types)
        if (auto other = dyn_cast<RankedTensorType>(type);
            other && other.getEncoding() && other.getShape() == shapeOf(tensor))
          return specOf(other);
  return specOf(tensor.getType());
}

bool kb::hasFewLongColumns(ReduceOp reduce) {
  // Two sectors for each multiprocessor.
  constexpr int64_t kWidestBytes = 8192, kShortest = 2048;
  int64_t columns = product(reduce.getDomain()),
          terms = product(reduce.getInner());
  if (terms < kShortest || columns >= kWidestBytes)
    return false;
  return llvm::any_of(readsOf(reduce), [&](ReadOp read) {
    if (!isAffine(read) || elementsTouched(read) < product({columns, terms}) ||
        columns * byteWidth(read.getType()) >= kWidestBytes)
      return false;
    TensorSpec layout = likelyLayoutOf(read.getSource(),
                                       reduce->getParentOfType<func::FuncOp>());
    return llvm::any_of(llvm::seq(reduce.getDomain().size()), [&](size_t axis) {
      return stepAlong(read, axis, layout) == 1;
    });
  });
}
