// kb-merge-siblings puts small maps that read only the graph's inputs into one
// launch, since each alone would take longer to start than to run. A model has
// dozens: its counters, and the packed copies of its weights. Other maps that
// replace inputs, such as an optimiser's, share a few launches at the end.
// Products of one input share a launch too, and with few rows they take in the
// rotary embedding and the write into a cache that follow them.
//
// Before:  %a = kb.kernel(%x) { kb.map ... }
//          %b = kb.kernel(%y) { kb.map ... }
// After:   %a, %b = kb.kernel(%x, %y) { kb.map ...  kb.map ... }

#include "../Updates/Updates.h"
#include "Siblings.h"

#include "kb/Analysis/Overwrites.h"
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

bool siblings::clobbersSharedTensor(KernelOp kernel) {
  return llvm::any_of(clobberedBy(kernel), [&](Value gone) {
    return llvm::any_of(gone.getUsers(),
                        [&](Operation *user) { return user != kernel; });
  });
}

bool siblings::canHoist(KernelOp kernel, Operation *to) {
  auto isBefore = [&](Operation *op) { return !op || op->isBeforeInBlock(to); };
  return llvm::all_of(
             kernel.getInputs(),
             [&](Value input) { return isBefore(input.getDefiningOp()); }) &&
         llvm::all_of(clobberedBy(kernel), [&](Value gone) {
           return llvm::all_of(gone.getUsers(), [&](Operation *user) {
             return user == kernel || isBefore(user);
           });
         });
}

bool siblings::canSink(KernelOp kernel, KernelOp to) {
  for (Operation *op = kernel; op != to;) {
    op = op->getNextNode();
    if (auto passed = dyn_cast<KernelOp>(op))
      for (Value gone : clobberedBy(passed))
        if (llvm::is_contained(kernel.getInputs(), gone))
          return false;
  }
  return true;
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
         !clobbersSharedTensor(kernel);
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

bool siblings::variesByRun(KernelOp kernel) {
  auto graph = cast<func::FuncOp>(kernel->getParentOp());
  llvm::SmallPtrSet<Operation *, 8> seen;
  for (SmallVector<Operation *> pending = {kernel}; !pending.empty();) {
    for (Value input : pending.pop_back_val()->getOperands()) {
      auto argument = dyn_cast<BlockArgument>(input);
      if (argument && !graph.getArgAttr(argument.getArgNumber(), kConstantAttr))
        return true;
      if (!argument && seen.insert(input.getDefiningOp()).second)
        pending.push_back(input.getDefiningOp());
    }
  }
  return false;
}

bool siblings::updatesInPlace(KernelOp kernel) {
  return llvm::any_of(kernel.getResults(), [](Value result) {
    return isa<BlockArgument>(firstInMemoryOf(result));
  });
}

void siblings::mergeFamilies(
    func::FuncOp graph, size_t most,
    function_ref<std::optional<Kinship>(KernelOp)> kinshipOf,
    function_ref<bool(KernelOp, KernelOp)> pair) {
  struct Family {
    Kinship kinship;
    SmallVector<KernelOp, kMostProducts> kernels;
  };
  std::vector<Family> families;
  // The last family of each operand, which a pair may have left empty.
  llvm::DenseMap<Value, size_t> lastOf;
  for (KernelOp kernel : llvm::make_early_inc_range(graph.getOps<KernelOp>())) {
    std::optional<Kinship> kinship = kinshipOf(kernel);
    if (!kinship)
      continue;
    auto last = lastOf.find(kinship->tensor);
    Family *own = last == lastOf.end() ? nullptr : &families[last->second];
    bool isKin = own && !own->kernels.empty() && own->kinship == *kinship;
    if (isKin && pair && own->kernels.size() == 1 &&
        pair(own->kernels[0], kernel)) {
      own->kernels.clear();
    } else if (isKin && own->kernels.size() < most &&
               variesByRun(kernel) == variesByRun(own->kernels[0]) &&
               canHoist(kernel, own->kernels[0])) {
      own->kernels.push_back(kernel);
    } else {
      lastOf[kinship->tensor] = families.size();
      families.push_back({*kinship, {kernel}});
    }
  }
  for (const Family &family : families)
    merge(family.kernels);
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
    // A large temporary is not made long before it is needed. What is returned,
    // such as the weights that autocast saves, has its memory anyway.
    bool isKept =
        bytesOf(kernel) <= kMostBytes &&
        llvm::any_of(kernel->getUsers(), llvm::IsaPred<func::ReturnOp>) &&
        llvm::any_of(kernel->getUsers(), llvm::IsaPred<KernelOp>);
    bool isLarge = bytesOf(kernel) > kLargestBytes && !isKept;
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
    bytes += isLarge || isKept ? 0 : bytesOf(kernel);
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
      joinEpilogues(function);
      mergeMaps(function);
      mergeProducts(function);
      mergeReductions(function);
      mergeCacheWrites(function);
    }
  }
};
} // namespace
