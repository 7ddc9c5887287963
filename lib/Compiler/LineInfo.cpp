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
  // LLVM repeats the name in comments, and ptxas takes only ASCII, with no
  // escapes.
  std::ranges::replace_if(
      file, [](char c) { return !llvm::isPrint(c) || c == '"' || c == '\\'; },
      '?');
  return FileLineColLoc::get(location.getContext(), file,
                             range ? range.getStartLine() : 1,
                             range ? range.getStartColumn() : 0);
}

LogicalResult kb::addLineInfo(ModuleOp module) {
  Location nowhere = FileLineColLoc::get(module.getContext(), "kb", 0, 0);
  Location unknown = UnknownLoc::get(module.getContext());
  for (Operation &top : module) {
    Location own = lineOf(top.getLoc(), nowhere);
    // MLIR's pass crashes on a call site outside LLVM's functions.
    top.walk([&](Operation *op) {
      op->setLoc(isa<LLVM::LLVMFuncOp>(top) ? lineOf(op->getLoc(), own)
                                            : unknown);
    });
  }
  auto passes = PassManager::on<ModuleOp>(module.getContext());
  passes.addPass(LLVM::createDIScopeForLLVMFuncOpPass(
      {LLVM::DIEmissionKind::DebugDirectivesOnly}));
  return passes.run(module);
}
