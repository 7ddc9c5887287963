// What crashed or failed, and in which pass.

#ifndef KB_LIB_COMPILER_CRASHES_H
#define KB_LIB_COMPILER_CRASHES_H

#include "kb/Compiler/Job.h"

namespace kb {

/// Runs `work`, and gives the reason if it crashes.
std::optional<std::string> crashOf(function_ref<void()> work);

/// Makes `passes` note which of them is running on this thread.
void trackPasses(mlir::PassManager &passes);
/// The tracked pass that began and did not succeed, or "". It is told once.
std::string takeUnfinishedPass();

} // namespace kb

#endif // KB_LIB_COMPILER_CRASHES_H
