// A Program's buffers at the sizes of one run.

#include "kb/Program/Program.h"

#include "llvm/ADT/STLExtras.h"

using namespace kb;

TensorSpec ProgramBuffer::specAt(ArrayRef<int64_t> steps) const {
  if (shape.empty())
    return spec;
  return {spec.dtype, valuesAt(shape, steps), valuesAt(strides, steps),
          spec.offset};
}

int64_t ProgramBuffer::bytesAt(ArrayRef<int64_t> steps) const {
  return shape.empty() || padded ? spec.storageBytes()
                                 : specAt(steps).storageBytes();
}

Expected<Shape> kb::stepsOf(const Program &program, ArrayRef<uint64_t> values) {
  Shape given(values.begin(), values.end());
  for (auto [size, value] : llvm::zip_equal(program.sizes, given))
    KB_TRY(size.check(value));
  return stepsOf(program.sizes, given);
}
