// kb-expand-ops replaces each kb.op by the primitives of its definition. After
// it, only their locations know an operator's name.
//
// Before:  %y = kb.op "a matrix product"(%a, %b)
// After:   %y = kb.reduce add [m, n] over [k] { yield a[i, k] * b[k, j] }

#include "kb/Analysis/Locations.h"
#include "kb/Ops/Registry.h"
#include "kb/Transforms/Passes.h"

namespace kb {
#define GEN_PASS_DEF_EXPANDOPS
#include "kb/Transforms/Passes.h.inc"
} // namespace kb

using namespace mlir;
using namespace kb;

static LogicalResult expand(CallOp call, size_t number) {
  OpBuilder builder(call);
  Expected<Values> results =
      expandCall(builder, operatorLocation(call, number), call);
  if (!results)
    return call.emitError(llvm::toString(results.takeError()));
  call.replaceAllUsesWith(*results);
  call.erase();
  return success();
}

namespace {
struct ExpandOpsPass : kb::impl::ExpandOpsBase<ExpandOpsPass> {
  void runOnOperation() override {
    llvm::DenseMap<Block *, size_t> counts;
    getOperation().walk([&](CallOp call) {
      if (failed(expand(call, counts[call->getBlock()]++)))
        signalPassFailure();
    });
  }
};
} // namespace
