// Turns locations into LLVM's line tables, which become `.loc` in the PTX.

#include "kb/Analysis/Locations.h"
#include "kb/Compiler/Job.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/LLVMIR/Transforms/Passes.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace kb;

/// An instruction has one line, and a node that has none stands as a file.
static Location lineOf(Location location, Location otherwise) {
  std::optional<Location> place = firstPlaceIn(location);
  if (!place)
    return otherwise;
  auto range = dyn_cast<FileLineColRange>(*place);
  std::string file =
      (range ? range.getFilename() : cast<NameLoc>(*place).getName()).str();
  // LLVM repeats the name in comments, and ptxas takes only ASCII.
  std::ranges::replace_if(file, std::not_fn(llvm::isPrint), '?');
  return FileLineColLoc::get(location.getContext(), file,
                             range ? range.getStartLine() : 1,
                             range ? range.getStartColumn() : 0);
}

LogicalResult kb::addLineInfo(ModuleOp module) {
  Location nowhere = FileLineColLoc::get(module.getContext(), "kb", 0, 0);
  for (auto function : module.getOps<LLVM::LLVMFuncOp>()) {
    Location own = lineOf(function.getLoc(), nowhere);
    function->walk(
        [&](Operation *op) { op->setLoc(lineOf(op->getLoc(), own)); });
  }
  auto passes = PassManager::on<ModuleOp>(module.getContext());
  passes.addPass(LLVM::createDIScopeForLLVMFuncOpPass(
      {LLVM::DIEmissionKind::DebugDirectivesOnly}));
  return passes.run(module);
}
