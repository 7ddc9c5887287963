#include "kb/Support/Strides.h"

#include "llvm/ADT/STLExtras.h"

#include <numeric>

using namespace kb;

Formulas kb::denseStrides(ArrayRef<Formula> shape, ArrayRef<int64_t> like) {
  SmallVector<size_t> order(shape.size());
  std::iota(order.rbegin(), order.rend(), 0);
  if (!like.empty())
    llvm::sort(order, [&](size_t a, size_t b) {
      // An axis of 1 has the stride of the next one out.
      return std::tuple(like[a], shape[a] != 1, b) <
             std::tuple(like[b], shape[b] != 1, a);
    });
  Formulas strides(shape.size());
  Formula stride = 1;
  for (size_t axis : order)
    strides[axis] = std::exchange(stride, stride * shape[axis]);
  return strides;
}
