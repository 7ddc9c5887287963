#include "LiveRows.h"

#include "kb/Analysis/Extents.h"

using namespace mlir;
using namespace kb;

StringAttr packing::liveNoteOfCopy(ContractOp contract, ArrayRef<unsigned> axes,
                                   ArrayRef<int64_t> shape) {
  SmallVector<Extent, 2> extents = extentsOf(contract.getResult());
  Shape strides = rowMajorStrides(contract.getDomain());
  Formulas digits;
  for (auto [axis, size] : llvm::zip_first(axes, shape)) {
    if (axis >= strides.size())
      break;
    // What is left of the axis, from its outermost digit on.
    int64_t rest = size;
    for (const Extent &extent : extents) {
      int64_t inner = extent.stride / strides[axis];
      if (extent.stride % strides[axis] != 0 ||
          rest % (inner * extent.bound) != 0)
        continue;
      digits.emplace_back(rest / (inner * extent.bound));
      digits.push_back(extent.size);
      rest = inner;
    }
    digits.emplace_back(rest);
  }
  if (!anyVaries(digits))
    return {};
  std::vector<SizeRange> sizes = llvm::cantFail(sizeRangesOf(contract));
  digits.emplace_back(product(shape) /
                      productOf(digits).at(highestSteps(sizes)));
  return StringAttr::get(contract.getContext(), toString(digits, sizes));
}
