// The one way from kb.op to the llvm and nvvm dialects, which kb-opt runs as
// --kb-pipeline.

#ifndef KB_COMPILER_PIPELINE_H
#define KB_COMPILER_PIPELINE_H

#include "kb/Compiler/Compiler.h"

namespace mlir {
class DialectRegistry;
class OpPassManager;
} // namespace mlir

namespace kb {

void registerDialects(mlir::DialectRegistry &registry);
/// kb's passes and pipeline, and MLIR's clean-up passes.
void registerPasses();

/// Adds the passes that give `stage` from the stage before it, or `Stage::Op`
/// from the graph as it is given. Configs are chosen at the start of
/// `Stage::Kbt`.
void addPassesFor(Stage stage, mlir::OpPassManager &passes);

} // namespace kb

#endif // KB_COMPILER_PIPELINE_H
