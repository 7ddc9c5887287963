// Writes what a run leaves for people and other programs to look at.

#ifndef KB_BENCH_FILES_H
#define KB_BENCH_FILES_H

#include "kb/Support/Tensor.h"

namespace kb::bench {

/// In NumPy's format. `elements` are in row-major order. NumPy has no bf16 or
/// FP8, so that becomes f32.
Error writeNpy(StringRef path, DType dtype, ArrayRef<int64_t> shape,
               StringRef elements);

} // namespace kb::bench

#endif // KB_BENCH_FILES_H
