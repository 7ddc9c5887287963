// kb-check-graph changes nothing, and runs early. The other passes step
// over what they do not know, so this one makes it an error at its location.
//
// Before:  %y = func.call @helper(%a)
// After:   error: kb cannot lower func.call: a graph must hold only ...

#include "kb/Analysis/Lowerable.h"
#include "kb/Transforms/Passes.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

namespace kb {
#define GEN_PASS_DEF_CHECKGRAPH
#include "kb/Transforms/Passes.h.inc"
} // namespace kb

using namespace mlir;
using namespace kb;

static LogicalResult check(Operation &op) {
  if (llvm::isa_and_nonnull<LLVM::LLVMDialect>(op.getDialect()))
    return success();
  auto function = dyn_cast<func::FuncOp>(op);
  if (!function)
    return emitError(op.getLoc()) << "kb cannot lower " << op.getName()
                                  << ": a module must hold only functions";
  // kbt-to-nvvm leaves nothing of a block's program, or fails.
  if (function.isExternal() || kbt::gridOf(function))
    return success();
  if (std::optional<Refusal> refusal = whyNotLowerable(function))
    return emitError(refusal->location, refusal->failure.message);
  return success();
}

namespace {
struct CheckGraphPass : kb::impl::CheckGraphBase<CheckGraphPass> {
  void runOnOperation() override {
    markAllAnalysesPreserved();
    for (Operation &op : getOperation())
      if (failed(check(op)))
        signalPassFailure();
  }
};
} // namespace
