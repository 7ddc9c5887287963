// MLIR's language server, with the dialects of every stage.

#include "kb/Compiler/Tools.h"

#include "kb/Compiler/Pipeline.h"

#include "mlir/IR/DialectRegistry.h"
#include "mlir/Tools/mlir-lsp-server/MlirLspServerMain.h"
#include "llvm/Support/LogicalResult.h"

int kb::runLspMain(int argc, char **argv) {
  mlir::DialectRegistry registry;
  registerDialects(registry);
  return llvm::failed(mlir::MlirLspServerMain(argc, argv, registry)) ? 1 : 0;
}
