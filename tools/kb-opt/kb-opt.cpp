// kb-opt runs kb's passes on MLIR text, each alone or all as --kb-pipeline.

#include "kb/Compiler/Pipeline.h"

#include "mlir/IR/DialectRegistry.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"

int main(int argc, char **argv) {
  mlir::DialectRegistry registry;
  kb::registerDialects(registry);
  kb::registerPasses();
  return mlir::asMainReturnCode(
      mlir::MlirOptMain(argc, argv, "kb's pass driver\n", registry));
}
