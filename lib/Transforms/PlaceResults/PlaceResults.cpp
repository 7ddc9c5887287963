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
// A scatter writes into its initial tensor, which may be the input that its
// result replaces. Other readers of that tensor go first. If one cannot, the
// scatter gets a copy.
//
// Before:  func(%x) -> (tensor<4x4xf32> {kb.replaces = 0}) {
//            %y = kb.kernel(%x) { yield x[j, i] }    return %y }
// After:     %t = kb.kernel(%x) { yield x[j, i] }
//            %y = kb.kernel(%t) { yield t[i, j] }    return %y

#include "../Fuse/Remarks.h"
#include "../Updates/Updates.h"

#include "kb/Analysis/Overwrites.h"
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

static void setLayout(Value result, Type type) {
  for (Value tensor = result; !isa<BlockArgument>(tensor);
       tensor = overwrittenBy(tensor)->get()) {
    setResultType(tensor, type);
    if (!overwrittenBy(tensor))
      return;
  }
}

/// Moves the other readers of what `use` overwrites before its kernel, with all
/// that they need. It fails if that includes a kernel that overwrites anything.
static bool hoistReaders(OpOperand &use) {
  Operation *writer = use.getOwner();
  llvm::SetVector<Operation *> late;
  for (OpOperand &other : use.get().getUses()) {
    // A returned input is copied at the start.
    if (&other != &use && !other.getOwner()->isBeforeInBlock(writer) &&
        (isa<KernelOp>(other.getOwner()) || !isa<BlockArgument>(use.get())))
      late.insert(other.getOwner());
  }
  for (size_t next = 0; next < late.size(); ++next) {
    if (!isa<KernelOp>(late[next]) ||
        llvm::any_of(late[next]->getResults(), overwrittenBy))
      return false;
    for (Value input : late[next]->getOperands())
      if (Operation *source = input.getDefiningOp();
          source && !source->isBeforeInBlock(writer))
        late.insert(source);
  }
  SmallVector<Operation *> inOrder = late.takeVector();
  llvm::sort(inOrder,
             [](Operation *a, Operation *b) { return a->isBeforeInBlock(b); });
  for (Operation *op : inOrder)
    op->moveBefore(writer);
  return true;
}

/// Gives a scatter a copy to write into, unless the old elements are no longer
/// needed. The last comes first, since a copy cuts those before it off from the
/// result.
static void protectOverwritten(func::FuncOp graph) {
  SmallVector<KernelOp> kernels(graph.getOps<KernelOp>());
  for (KernelOp kernel : llvm::reverse(kernels)) {
    for (Value result : kernel.getResults()) {
      OpOperand *use = overwrittenBy(result);
      if (!use)
        continue;
      Value old = use->get();
      if ((!isa<BlockArgument>(old) || inputReplacedBy(result) == old) &&
          kernel.getBody()->getArgument(use->getOperandNumber()).hasOneUse() &&
          hoistReaders(*use))
        continue;
      remarkRefusal(kernel, "written in place", nullptr,
                    "the old elements are needed while or after it runs");
      copyBefore(kernel, *use, old.getType());
      setResultType(use->get(), result.getType());
    }
  }
}

static bool mayOverwrite(Value result, BlockArgument input) {
  Value first = firstInMemoryOf(result);
  if (first == input)
    return true;
  KernelOp writer = kernelOf(first);
  return llvm::all_of(input.getUses(), [&](OpOperand &use) {
    return use.getOwner() == writer ? readsBeforeWriting(first, use)
                                    : use.getOwner()->isBeforeInBlock(writer);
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
  protectOverwritten(graph);
  llvm::DenseSet<Value> taken;
  for (auto [use, place] : llvm::zip(end->getOpOperands(), *places)) {
    Value result = use.get();
    auto tensor = dyn_cast<RankedTensorType>(result.getType());
    if (!tensor || !tensor.hasStaticShape())
      continue;
    Type type = typeIn(place, result);
    auto start = dyn_cast<BlockArgument>(firstInMemoryOf(result));
    // An input is copied first, before any result can replace it.
    if (isa<BlockArgument>(result))
      copyBefore(&block.front(), use, type);
    else if (!result.getDefiningOp<KernelOp>() ||
             (start && place.replaces != start.getArgNumber()) ||
             !taken.insert(result).second)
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
