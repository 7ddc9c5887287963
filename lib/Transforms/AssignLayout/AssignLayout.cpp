// kb-assign-layout gives strides to each tensor that one kernel hands to
// another. The graph's own results stay row-major. A map's result takes the
// axis order of the input that it reads element for element, so that neither
// side of the kernel is transposed; any other result is row-major too.
//
// Before:  kb.kernel(%x) : (tensor<4x8xf32, #kb.layout<[1, 4], offset 0>>) ->
// tensor<4x8xf32> After:   ... -> tensor<4x8xf32, #kb.layout<[1, 4], offset 0>>

#include "kb/Analysis/Access.h"
#include "kb/Transforms/Passes.h"

#include <numeric>

namespace kb {
#define GEN_PASS_DEF_ASSIGNLAYOUT
#include "kb/Transforms/Passes.h.inc"
} // namespace kb

using namespace mlir;
using namespace kb;

/// Dense strides in the order in which `map` walks its inputs, if they agree.
static std::optional<Shape> stridesLikeInputs(MapOp map) {
  ArrayRef<int64_t> shape = shapeOf(map);
  if (map.getDomain() != shape)
    return std::nullopt;
  std::optional<Shape> common;
  for (ReadOp read : readsOf(map)) {
    if (!isa<BlockArgument>(read.getSource()))
      return std::nullopt;
    if (elementsTouched(read) < product(shape))
      continue;
    SmallVector<unsigned> order(shape.size());
    std::iota(order.rbegin(), order.rend(), 0);
    llvm::sort(order, [&](unsigned a, unsigned b) {
      return std::pair(strideAlong(read, a), b) <
             std::pair(strideAlong(read, b), a);
    });
    Shape strides(shape.size());
    int64_t next = 1;
    for (unsigned axis : order)
      strides[axis] = std::exchange(next, next * shape[axis]);
    if (common && *common != strides)
      return std::nullopt;
    common = strides;
  }
  return common;
}

static void assignLayout(KernelOp kernel, OpResult result) {
  Value inner = yieldedBy(*kernel.getBody())[result.getResultNumber()];
  auto map = inner.getDefiningOp<MapOp>();
  auto isOnlyRead = [](OpOperand &use) {
    auto user = dyn_cast<KernelOp>(use.getOwner());
    return user &&
           llvm::all_of(
               user.getBody()->getArgument(use.getOperandNumber()).getUsers(),
               llvm::IsaPred<ReadOp>);
  };
  if (!map || !llvm::all_of(result.getUses(), isOnlyRead))
    return;
  std::optional<Shape> strides = stridesLikeInputs(map);
  if (!strides)
    return;
  TensorSpec spec = specOf(result.getType());
  spec.strides = *strides;
  Type type = tensorTypeFor(spec, kernel.getContext());
  inner.setType(type);
  result.setType(type);
  for (OpOperand &use : result.getUses())
    cast<KernelOp>(use.getOwner())
        .getBody()
        ->getArgument(use.getOperandNumber())
        .setType(type);
}

namespace {
struct AssignLayoutPass : kb::impl::AssignLayoutBase<AssignLayoutPass> {
  void runOnOperation() override {
    getOperation().walk([](KernelOp kernel) {
      for (OpResult result : kernel->getResults())
        assignLayout(kernel, result);
    });
  }
};
} // namespace
