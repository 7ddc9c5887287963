// A tensor's values as doubles, and as memory holds them.

#ifndef KB_UNITTESTS_COMPILER_ARRAY_H
#define KB_UNITTESTS_COMPILER_ARRAY_H

#include "kb/Support/Tensor.h"

#include "llvm/ADT/STLFunctionalExtras.h"

#include <vector>

namespace kb::test {

/// A tensor of the graph, and its elements in row-major order.
struct Array {
  std::string name, type;
  TensorSpec spec;
  std::vector<double> values;

  const Shape &shape() const { return spec.shape; }
  double at(ArrayRef<int64_t> index) const;
};

void forEachIndex(ArrayRef<int64_t> shape,
                  llvm::function_ref<void(const Shape &)> visit);

/// An element as memory holds it, in the low bytes. Integers wrap.
uint64_t encode(double value, DType dtype);
double decode(uint64_t bits, DType dtype);

} // namespace kb::test

#endif // KB_UNITTESTS_COMPILER_ARRAY_H
