// kb-place-results runs after kb-fuse. It leaves each result of the graph a
// tensor of its own, with the strides that its attributes ask for: a result
// that is an input, or is returned twice, gets a kernel that copies it.
//
// A result that replaces an input may have that input's memory. Its kernel
// writes it directly if no later kernel reads the input, and each thread reads
// only the elements that it goes on to write. Otherwise it goes to a temporary,
// which a last kernel copies. Updates that read each other's tensors, as an
// optimiser's do, first become one kernel, which reads each tensor once.
//
// Before:  func(%x) -> (tensor<4x4xf32> {kb.replaces = 0}) {
//            %y = kb.kernel(%x) { yield x[j, i] }    return %y }
// After:     %t = kb.kernel(%x) { yield x[j, i] }
//            %y = kb.kernel(%t) { yield t[i, j] }    return %y

#include "../Updates/Updates.h"

#include "kb/Analysis/Bundles.h"
#include "kb/Analysis/Places.h"
#include "kb/Emit/Primitives.h"
#include "kb/Transforms/Passes.h"

namespace kb {
#define GEN_PASS_DEF_PLACERESULTS
#include "kb/Transforms/Passes.h.inc"
} // namespace kb

using namespace mlir;
using namespace kb;

/// Gives `use` a copy of its tensor, from a kernel just before `next`.
static void copyBefore(Operation *next, OpOperand &use, Type type) {
  OpBuilder builder(next);
  Value copy = buildCopy(builder, use.get().getLoc(), use.get());
  copy.setType(type);
  use.set(copy);
  outlineKernel(copy.getDefiningOp());
}

static KernelOp kernelOf(Value tensor) {
  return cast<KernelOp>(tensor.getDefiningOp());
}

/// The tensor whose buffer `tensor` takes over, or null.
static Value overwrittenBy(Value tensor) {
  std::optional<unsigned> input = overwrittenInputOf(kernelOf(tensor));
  return input ? kernelOf(tensor).getOperand(*input) : Value();
}

static void setLayout(Value result, Type type) {
  for (Value tensor = result; tensor; tensor = overwrittenBy(tensor))
    setResultType(tensor, type);
}

static bool mayOverwrite(Value result, BlockArgument input) {
  Value first = result;
  while (Value earlier = overwrittenBy(first))
    first = earlier;
  KernelOp writer = kernelOf(first);
  auto map = innerOf(first).getDefiningOp<MapOp>();
  auto isHarmless = [&](Operation *user) {
    // Another primitive that reads the map may compute its elements again.
    auto read = dyn_cast<ReadOp>(user);
    if (!map || !map->hasOneUse() || !read || !readsOwnElement(read))
      return false;
    // Two maps that read the input are in one bundle.
    return user->getParentOp() == map ||
           (writer->hasAttr(kBundledAttr) &&
            llvm::is_contained(inputsOf(map), read.getSource()));
  };
  return llvm::all_of(input.getUses(), [&](OpOperand &use) {
    if (use.getOwner() != writer)
      return use.getOwner()->isBeforeInBlock(writer);
    return llvm::all_of(
        writer.getBody()->getArgument(use.getOperandNumber()).getUsers(),
        isHarmless);
  });
}

static LogicalResult placeResults(func::FuncOp graph) {
  Expected<std::vector<ResultPlace>> places = placesOf(graph);
  if (!places)
    return graph.emitError(llvm::toString(places.takeError()));
  Block &block = graph.front();
  Operation *end = &block.back();
  if (llvm::any_of(block, [](Operation &op) {
        return isa<CallOp>(op) || isPrimitive(&op);
      }))
    return graph.emitError("holds work outside kernels; run kb-fuse first");
  bundleUpdates(graph);
  llvm::DenseSet<Value> taken;
  for (auto [use, place] : llvm::zip(end->getOpOperands(), *places)) {
    Value result = use.get();
    auto tensor = dyn_cast<RankedTensorType>(result.getType());
    if (!tensor || !tensor.hasStaticShape())
      continue;
    Type type = typeIn(place, result);
    // An input is copied first, before any result can replace it.
    if (isa<BlockArgument>(result))
      copyBefore(&block.front(), use, type);
    else if (!result.getDefiningOp<KernelOp>() || !taken.insert(result).second)
      copyBefore(end, use, type);
    else
      setLayout(result, type);
  }
  for (auto [use, place] : llvm::zip(end->getOpOperands(), *places))
    if (std::optional<unsigned> input = place.replaces;
        input && !mayOverwrite(use.get(), block.getArgument(*input)))
      copyBefore(end, use, use.get().getType());
  updateResultTypes(graph);
  return success();
}

namespace {
struct PlaceResultsPass : kb::impl::PlaceResultsBase<PlaceResultsPass> {
  void runOnOperation() override {
    for (auto function : getOperation().getOps<func::FuncOp>())
      if (function.getBody().hasOneBlock() && failed(placeResults(function)))
        return signalPassFailure();
  }
};
} // namespace
