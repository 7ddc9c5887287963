// Compiling on all cores.

#ifndef KB_COMPILER_PARALLEL_H
#define KB_COMPILER_PARALLEL_H

#include "kb/Support/Error.h"

#include "llvm/ADT/STLFunctionalExtras.h"

namespace kb {

/// The cores that this process may use, within its container's quota.
int usableCores();

/// Calls `work` for each index below `count` on `threads` threads, where 0
/// stands for all cores. Gives the error of the lowest index that fails, and
/// starts nothing after a failure.
Error forEachInParallel(size_t count, int threads,
                        llvm::function_ref<Error(size_t)> work);

} // namespace kb

#endif // KB_COMPILER_PARALLEL_H
