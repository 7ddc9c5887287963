// kb-fold-norms lets a convolution or a linear layer take over the batch norm
// in inference that is its only reader, if both have constant parameters. The
// new weight and bias read only constants, so they are computed once. The rule
// names operators, so it lies beside their definitions.
//
// Before:  y = norm(conv(x, w, b), ...)
// After:   y = conv(x, kb.folded_weight(w, ...), kb.folded_bias(b, ...))

#include "kb/Ops/Folding.h"
#include "kb/Transforms/Passes.h"

namespace kb {
#define GEN_PASS_DEF_FOLDNORMS
#include "kb/Transforms/Passes.h.inc"
} // namespace kb

using namespace mlir;
using namespace kb;

namespace {
struct FoldNormsPass : kb::impl::FoldNormsBase<FoldNormsPass> {
  void runOnOperation() override {
    for (auto function : getOperation().getOps<func::FuncOp>())
      if (function.getBody().hasOneBlock())
        foldNorms(function);
  }
};
} // namespace
