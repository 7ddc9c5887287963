// The one way from kb.op to the llvm and nvvm dialects, which kb-opt runs as
// --kb-pipeline.

#ifndef KB_COMPILER_PIPELINE_H
#define KB_COMPILER_PIPELINE_H

#include "kb/Compiler/Compiler.h"

namespace mlir {
class DialectRegistry;
class OpPassManager;
class Pass;
class PassManager;
} // namespace mlir

namespace kb {

void registerDialects(mlir::DialectRegistry &registry);
/// kb's passes and pipeline, and MLIR's general passes.
void registerPasses();

/// Adds the passes that give `stage` from the stage before it, or `Stage::Op`
/// from the graph as it is given. Configs are chosen at the start of
/// `Stage::Kbt`.
void addPassesFor(Stage stage, mlir::OpPassManager &passes);

/// Its flag, or for passes that are nested in one, their pipeline.
std::string nameOfPass(mlir::Pass &pass);

/// Whether `--mlir-pass-statistics` is given. MLIR then no longer sees it.
bool takeStatisticsFlag();
/// Prints how each pass changes the number of operations of each kind.
void addStatistics(mlir::PassManager &passes);

} // namespace kb

#endif // KB_COMPILER_PIPELINE_H
