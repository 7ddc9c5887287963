// kb-merge-siblings puts small maps that read only the graph's inputs into one
// launch, since each alone would take longer to start than to run. A model has
// dozens: its counters, and the packed copies of its weights. Other maps that
// replace inputs, such as an optimiser's, share a few launches at the end.
// Matrix products of one input share a launch too.
//
// Before:  %a = kb.kernel(%x) { kb.map ... }
//          %b = kb.kernel(%y) { kb.map ... }
// After:   %a, %b = kb.kernel(%x, %y) { kb.map ...  kb.map ... }

#include "../Updates/Updates.h"
#include "Siblings.h"

#include "kb/Transforms/Passes.h"

namespace kb {
#define GEN_PASS_DEF_MERGESIBLINGS
#include "kb/Transforms/Passes.h.inc"
} // namespace kb

using namespace mlir;
using namespace kb;
using namespace kb::siblings;

/// A launch has at most one larger map, whose config can be tuned.
static constexpr int64_t kLargestBytes = 8 << 20;
/// They bound the kernel's parameters and its time to compile, and the memory
/// that is taken before it is needed.
static constexpr int64_t kMostBuffers = 192, kMostOperations = 1024,
                         kMostBytes = 64 << 20;

static int64_t bytesOf(KernelOp kernel) {
  return specOf(kernel.getType(0)).storageBytes();
}

bool siblings::replacesSharedInput(KernelOp kernel, func::FuncOp graph) {
  return llvm::any_of(kernel->getUses(), [&](OpOperand &use) {
    if (!isa<func::ReturnOp>(use.getOwner()))
      return false;
    auto input = graph.getResultAttrOfType<IntegerAttr>(use.getOperandNumber(),
                                                        kReplacesAttr);
    return input &&
           llvm::any_of(graph.getArgument(input.getInt()).getUsers(),
                        [&](Operation *user) { return user != kernel; });
  });
}

static bool mayMerge(KernelOp kernel, func::FuncOp graph) {
  Block &body = *kernel.getBody();
  bool varies = false;
  for (Value input : kernel.getInputs()) {
    auto argument = dyn_cast<BlockArgument>(input);
    if (!argument)
      return false;
    varies |= !graph.getArgAttr(argument.getArgNumber(), kConstantAttr);
  }
  return varies && !kernel.getConfig() &&
         llvm::hasSingleElement(body.without_terminator()) &&
         isa<MapOp>(body.front()) && bytesOf(kernel) > 0 &&
         !replacesSharedInput(kernel, graph);
}

void siblings::merge(ArrayRef<KernelOp> kernels) {
  if (kernels.size() < 2)
    return;
  SmallVector<Operation *> primitives;
  Operation *next = kernels[0]->getNextNode();
  while (llvm::is_contained(kernels, next))
    next = next->getNextNode();
  for (KernelOp kernel : kernels)
    primitives.append(dissolve(kernel, next));
  outlineKernel(primitives);
}

static void mergeMaps(func::FuncOp graph) {
  mergeUpdates(graph, [&](KernelOp kernel) {
    return mayMerge(kernel, graph) && bytesOf(kernel) <= kLargestBytes;
  });
  SmallVector<SmallVector<KernelOp>> merges(1);
  int64_t buffers = 0, operations = 0, bytes = 0;
  bool hasLarge = false;
  for (KernelOp kernel : graph.getOps<KernelOp>()) {
    if (!mayMerge(kernel, graph))
      continue;
    // A large result is not made long before it is needed.
    bool isLarge = bytesOf(kernel) > kLargestBytes;
    if (isLarge &&
        (hasLarge || (!merges.back().empty() &&
                      kernel->getPrevNode() != merges.back().back())))
      continue;
    hasLarge |= isLarge;
    if (buffers > kMostBuffers || operations > kMostOperations ||
        bytes > kMostBytes) {
      merges.emplace_back();
      buffers = operations = bytes = 0;
    }
    merges.back().push_back(kernel);
    buffers += kernel.getNumOperands() + 1;
    kernel.walk([&](Operation *) { ++operations; });
    bytes += isLarge ? 0 : bytesOf(kernel);
  }
  for (ArrayRef<KernelOp> kernels : merges)
    merge(kernels);
}

namespace {
struct MergeSiblingsPass : kb::impl::MergeSiblingsBase<MergeSiblingsPass> {
  void runOnOperation() override {
    for (auto function : getOperation().getOps<func::FuncOp>()) {
      if (function.isExternal())
        continue;
      mergeMaps(function);
      mergeProducts(function);
    }
  }
};
} // namespace
