// kb-opt runs kb's passes on MLIR text, each alone or all as --kb-pipeline.

#include "kb/Compiler/Pipeline.h"
#include "kb/Ops/Notation.h"

#include "mlir/IR/DialectRegistry.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/MemoryBuffer.h"

static llvm::Error define(const std::string &path) {
  auto file = llvm::MemoryBuffer::getFile(path);
  if (!file)
    return kb::invalid("{0}: cannot be read: {1}", path,
                       file.getError().message());
  return kb::defineOperators((*file)->getBuffer(), path);
}

int main(int argc, char **argv) {
  llvm::cl::list<std::string> definitions(
      "define", llvm::cl::value_desc("FILE.kb"),
      llvm::cl::desc("Add the operators of this file; may be repeated"));
  mlir::DialectRegistry registry;
  kb::registerDialects(registry);
  kb::registerPasses();
  auto [input, output] = mlir::registerAndParseCLIOptions(
      argc, argv, "kb's pass driver\n", registry);
  for (const std::string &path : definitions)
    if (llvm::Error error = define(path)) {
      llvm::errs() << "kb-opt: error: " << llvm::toString(std::move(error))
                   << "\n";
      return 2;
    }
  return mlir::asMainReturnCode(
      mlir::MlirOptMain(argc, argv, input, output, registry));
}
