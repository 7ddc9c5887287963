// kb-unfuse puts the primitives of each kernel in its place, so that a graph of
// kernels can have a reference, or be fused anew. Inlined maps stay inlined,
// and tensors keep their layouts.
//
// Before:  %y = kb.kernel(%x) { %s = kb.scan ...  %y = kb.scatter ... }
// After:   %s = kb.scan ...    %y = kb.scatter ...

#include "kb/Emit/Primitives.h"
#include "kb/Transforms/Passes.h"

namespace kb {
#define GEN_PASS_DEF_UNFUSE
#include "kb/Transforms/Passes.h.inc"
} // namespace kb

using namespace mlir;
using namespace kb;

namespace {
struct UnfusePass : kb::impl::UnfuseBase<UnfusePass> {
  void runOnOperation() override {
    for (auto function : getOperation().getOps<func::FuncOp>())
      for (KernelOp kernel : llvm::to_vector(function.getOps<KernelOp>()))
        dissolve(kernel, kernel);
  }
};
} // namespace
