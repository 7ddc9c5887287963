#include "kb/Analysis/Weights.h"

#include "kb/Analysis/KernelParts.h"

using namespace mlir;
using namespace kb;

Shape kb::weightsOf(KernelOp kernel) {
  constexpr int64_t kLeastBytes = 256 << 10;
  Shape numbers;
  // A chain may skip most of its keys.
  if (isInChain(&kernel.getBody()->front()))
    return numbers;
  for (Operation &op : *kernel.getBody()) {
    if (!isa<ContractOp, ReduceOp>(op))
      continue;
    int64_t points = product(iterationShapeOf(&op));
    int64_t terms = points / std::max<int64_t>(product(domainOf(&op)), 1);
    SmallVector<ReadOp> reads = readsOf(&op);
    if (llvm::none_of(reads, [&](ReadOp read) {
          int64_t touched = elementsTouched(read);
          return touched >= terms && touched <= kFewRows * terms &&
                 touched < points;
        }))
      continue;
    for (ReadOp read : reads) {
      auto input = dyn_cast<BlockArgument>(read.getSource());
      TensorSpec spec = specOf(read.getSource().getType());
      // A guard may hide that the buffer is shorter at a run's sizes.
      if (input && isAffine(read) && !read.getGuard() && spec.isDense() &&
          spec.offset == 0 && spec.storageBytes() >= kLeastBytes &&
          elementsTouched(read) > kFewRows * terms &&
          elementsTouched(read) >= spec.numElements() &&
          !llvm::is_contained(numbers, input.getArgNumber()))
        numbers.push_back(input.getArgNumber());
    }
  }
  return numbers;
}
