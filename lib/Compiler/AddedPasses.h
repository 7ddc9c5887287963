// The attribute in which a module carries the passes that a user has added.
// It never comes from a file, since some passes write files.

#ifndef KB_LIB_COMPILER_ADDEDPASSES_H
#define KB_LIB_COMPILER_ADDEDPASSES_H

#include "kb/Compiler/Job.h"
#include "kb/Compiler/Plugins.h"

namespace kb {

constexpr llvm::StringLiteral kPassesAttr = "kb.passes";

/// Appends passes that are given in MLIR's syntax.
Error parsePasses(StringRef text, mlir::OpPassManager &passes);

/// Replaces those that `module` carries.
void setAddedPasses(mlir::ModuleOp module, ArrayRef<AddedPasses> added);

/// Runs those that the job's module carries for this place, and drops them.
Error runAddedPasses(Job &job, Side side, Stage stage);

} // namespace kb

#endif // KB_LIB_COMPILER_ADDEDPASSES_H
