// kb-expand-ops replaces each kb.op by the primitives of its definition. After
// it, nothing knows an operator's name.
//
// Before:  %y = kb.op "a matrix product"(%a, %b)
// After:   %y = kb.reduce add [m, n] over [k] { yield a[i, k] * b[k, j] }

#include "kb/Ops/Registry.h"
#include "kb/Transforms/Passes.h"

namespace kb {
#define GEN_PASS_DEF_EXPANDOPS
#include "kb/Transforms/Passes.h.inc"
} // namespace kb

using namespace mlir;
using namespace kb;

static LogicalResult expand(CallOp call) {
  SmallVector<std::optional<DType>> wanted;
  for (Type type : call.getResultTypes())
    wanted.push_back(dtypeOf(cast<ShapedType>(type).getElementType()));
  OpBuilder builder(call);
  Expected<Values> results =
      expandCall(builder, call.getLoc(), call.getCallee(), call.getInputs(),
                 call.getParamsAttr(), wanted);
  if (!results)
    return call.emitError(llvm::toString(results.takeError()));
  TypeRange types = ValueRange(*results).getTypes();
  if (!llvm::equal(types, call.getResultTypes()))
    return call.emitError() << call.getCallee() << " gives (" << types
                            << "), not (" << call.getResultTypes() << ")";
  call.replaceAllUsesWith(*results);
  call.erase();
  return success();
}

namespace {
struct ExpandOpsPass : kb::impl::ExpandOpsBase<ExpandOpsPass> {
  void runOnOperation() override {
    getOperation().walk([&](CallOp call) {
      if (failed(expand(call)))
        signalPassFailure();
    });
  }
};
} // namespace
