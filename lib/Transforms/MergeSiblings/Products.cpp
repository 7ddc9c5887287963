// Finds the matrix products that can share a launch and a config: those of one
// input, whose operands are aligned rows of 16 bits. Where one's epilogue needs
// the other's result, as in a gated layer, the two become a pair with one
// epilogue.

#include "Siblings.h"

#include "kb/Analysis/Factor.h"
#include "kb/Analysis/KernelParts.h"

#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/MapVector.h"

using namespace mlir;
using namespace kb;

/// Each adds its code to the kernel, and makes its results early.
static constexpr size_t kMostProducts = 4;

/// The offset of an operand's matrix and its strides along m, n and k, if that
/// is all there is to its addresses.
static std::optional<Shape> stridesOf(const Factor &factor,
                                      ArrayRef<int64_t> sizes) {
  ReadOp read = factor.read;
  if (!read || !factor.isPlain() || read.getGuard() ||
      byteWidth(read.getType()) != 2 || !isa<FloatType>(read.getType()) ||
      factor.vectorBytesIn(specOf(read.getSource().getType())) != kVectorBytes)
    return std::nullopt;
  IndexPool pool;
  Indices point = anyPointOf(sizes, pool);
  Index address = addressAt(read, point);
  Shape strides = {address.constant()};
  for (const Index &axis : point)
    strides.push_back(address.factorOf(axis));
  bool isMatrix = address.isLinear() && strides[3] > 0 &&
                  (strides[1] > 0) != (strides[2] > 0) &&
                  *llvm::min_element(strides) == 0;
  return isMatrix ? std::optional(strides) : std::nullopt;
}

namespace {
/// What siblings have in common: their left operand, its strides and sizes, and
/// which way the rows of the right one run.
struct Kinship {
  Value tensor;
  Shape numbers;

  bool operator==(const Kinship &) const = default;
};
} // namespace

static std::optional<Kinship> kinshipOf(KernelOp kernel) {
  auto contract = dyn_cast<ContractOp>(kernel.getBody()->front());
  if (!contract || kernel.getConfig() || contract.getDomain().size() != 2 ||
      contract.getInner().size() != 1 || contract->hasAttr(kRepeatAttr))
    return std::nullopt;
  std::optional<KernelParts> parts = KernelParts::match(kernel);
  if (!parts || parts->anchors.size() != 1 || parts->statistics)
    return std::nullopt;
  Shape sizes = iterationShapeOf(contract);
  Factor left(contract, 0), right(contract, 1);
  std::optional<Shape> ofLeft = stridesOf(left, sizes),
                       ofRight = stridesOf(right, sizes);
  if (!ofLeft || !ofRight || (*ofLeft)[1] == 0 || (*ofRight)[2] == 0)
    return std::nullopt;
  ofLeft->append({sizes[0], sizes[2], (*ofRight)[3] == 1});
  auto inner = cast<BlockArgument>(left.read.getSource());
  return Kinship{kernel.getOperand(inner.getArgNumber()), *ofLeft};
}

/// Whether all that `kernel` reads is there when `first` starts.
static bool canRunWith(KernelOp kernel, KernelOp first) {
  return llvm::all_of(kernel.getInputs(), [&](Value input) {
    Operation *source = input.getDefiningOp();
    return !source || source->isBeforeInBlock(first);
  });
}

/// A pair runs only on wgmma, which must suit its size. This gives false, and
/// changes nothing, unless `second` alone reads `first`, element for element.
static bool pair(KernelOp first, KernelOp second) {
  constexpr int64_t kLeastSide = 256, kLeastTiles = 64;
  auto isSimple = [](KernelOp kernel) {
    Operation *last = kernel.getBody()->back().getPrevNode();
    return kernel.getBody()->getOperations().size() == 3 && isa<MapOp>(last) &&
           yieldedBy(*kernel.getBody()) == Values(last->getResults());
  };
  Shape sizes = iterationShapeOf(&first.getBody()->front());
  FailureOr<Target> target = targetOf(first);
  if (failed(target) || !target->hasWarpGroups() || !isSimple(first) ||
      !isSimple(second) || !first->hasOneUse() ||
      *first->user_begin() != second ||
      *llvm::min_element(sizes) < kLeastSide ||
      sizes[0] * sizes[1] < kLeastTiles * 128 * 64)
    return false;
  OpBuilder builder(second);
  IRMapping copies;
  SmallVector<Operation *> ops;
  for (KernelOp kernel : {first, second}) {
    for (auto [inner, outer] :
         llvm::zip_equal(kernel.getBody()->getArguments(), kernel.getInputs()))
      copies.map(inner, copies.lookupOrDefault(outer));
    for (Operation &op : kernel.getBody()->without_terminator())
      ops.push_back(builder.clone(op, copies));
    copies.map(kernel.getResult(0), ops.back()->getResult(0));
  }
  Operation *epilogue =
      rebuild(ops[3], [&](MapOp map) { return map == ops[1]; });
  ops[3]->erase();
  ops[1]->erase();
  // A result that nothing reads would not be yielded.
  second->replaceAllUsesWith(epilogue);
  KernelOp both = outlineKernel({ops[0], ops[2], epilogue});
  std::optional<KernelParts> parts = KernelParts::match(both);
  if (!parts || parts->anchors.size() != 2 ||
      llvm::count_if(readsOf(epilogue), [&](ReadOp read) {
        return isLarge(read, sizes[0] * sizes[1]);
      }) != 2) {
    both->replaceAllUsesWith(second);
    both.erase();
    return false;
  }
  second.erase();
  first.erase();
  return true;
}

void siblings::mergeProducts(func::FuncOp graph) {
  struct Family {
    Kinship kinship;
    SmallVector<KernelOp, kMostProducts> kernels;
  };
  llvm::MapVector<Value, SmallVector<Family, 1>> families;
  for (KernelOp kernel : llvm::make_early_inc_range(graph.getOps<KernelOp>())) {
    std::optional<Kinship> kinship = kinshipOf(kernel);
    if (!kinship || replacesSharedInput(kernel, graph))
      continue;
    SmallVector<Family, 1> &own = families[kinship->tensor];
    bool isKin = !own.empty() && own.back().kinship == *kinship;
    if (isKin && own.back().kernels.size() == 1 &&
        pair(own.back().kernels[0], kernel))
      own.pop_back();
    else if (isKin && own.back().kernels.size() < kMostProducts &&
             canRunWith(kernel, own.back().kernels[0]))
      own.back().kernels.push_back(kernel);
    else
      own.push_back({*kinship, {kernel}});
  }
  for (const auto &[tensor, own] : families)
    for (const Family &family : own)
      merge(family.kernels);
}
