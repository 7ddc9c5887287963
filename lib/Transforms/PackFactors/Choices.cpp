#include "Choices.h"

#include "kb/Analysis/Codes.h"
#include "kb/Emit/Pieces.h"
#include "kb/Emit/Primitives.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

#include <cmath>

using namespace mlir;
using namespace kb;

static double real(int64_t value) { return static_cast<double>(value); }

/// Whether a tensor outside any kernel is the same in every run.
static bool isConstant(Value tensor, int depth = 2) {
  if (Operation *op = tensor.getDefiningOp())
    return depth > 0 && llvm::all_of(op->getOperands(), [&](Value input) {
             return isConstant(input, depth - 1);
           });
  auto argument = cast<BlockArgument>(tensor);
  auto graph = dyn_cast<func::FuncOp>(argument.getOwner()->getParentOp());
  return graph && graph.getArgAttr(argument.getArgNumber(), kConstantAttr);
}

static OpOperand &outerOf(ReadOp read) {
  auto argument = cast<BlockArgument>(read.getSource());
  return argument.getOwner()->getParentOp()->getOpOperand(
      argument.getArgNumber());
}

/// Longer runs are cut in whole lines of the cache, but pad more, and need
/// steps that only sm_90a has the shared memory for.
static int64_t runFor(int64_t size, const Target &target) {
  constexpr int64_t kShortest = 16;
  int64_t run = target.hasWarpGroups() ? 64 : kShortest;
  auto padded = [&](int64_t unit) { return real(llvm::alignTo(size, unit)); };
  while (run > kShortest && padded(run) > 1.05 * padded(kShortest))
    run /= 2;
  return run;
}

/// Whether it is aligned rows, whose tiles can be copied as they are.
static bool isMatrix(const Factor &factor) {
  auto contract = cast<ContractOp>(factor.body.getParentOp());
  ReadOp read = factor.read;
  IndexPool pool;
  return contract.getInner().size() == 1 && factor.isCopyable() &&
         !read.getGuard() && !factor.repeatsElements() &&
         addressAt(read, anyPointOf(iterationShapeOf(contract), pool))
             .isLinear() &&
         factor.vectorBytesIn(specOf(read.getSource().getType())) ==
             kVectorBytes;
}

/// The rates are rough. Those of plain f32 and of the L2 are what kb's kernels
/// reach on an H100, and the tensor cores count for 70% of their peak.
std::optional<packing::Cutting> packing::chooseCutting(ArrayRef<Factor> factors,
                                                       int64_t size) {
  constexpr double kLaunchUs = 2, kCutShare = 0.75, kL2BytesPerClock = 28,
                   kMostBytes = 0x1p32, kPieceBytes = 2 * kPieces,
                   kCutInRegisters = 1.5;
  auto contract = cast<ContractOp>(factors[0].body.getParentOp());
  // A shorter plain sum is about as accurate, and leaves pieces no margin.
  constexpr int64_t kLeastTerms = 96;
  if (product(contract.getInner()) < kLeastTerms)
    return std::nullopt;
  FailureOr<Target> target = targetOf(contract);
  // Elsewhere six products of mma.sync are no faster than one of f32.
  if (failed(target) ||
      (target->capability != 80 && target->capability != 90) ||
      contract.getTf32() || contract->hasAttr(kScaledAttr) ||
      llvm::any_of(factors, [](const Factor &factor) {
        return !factor.element.getType().isF32() || !factor.read ||
               !isAffine(factor.read) || codeReadOf(factor.element) ||
               !factor.body.getOps<CheckOp>().empty();
      }))
    return std::nullopt;
  double speed = target->hasWarpGroups() ? 1 : 0.5;
  double fmaPerClock = 85 * speed, tensorPerClock = 0.7 * 2048 * speed;
  int64_t run = runFor(size, *target);
  double padding = real(llvm::alignTo(size, run)) / real(size);
  double multiplies = real(product(iterationShapeOf(contract)));

  // One side of a tile has at least 64 positions.
  double filled =
      std::min(1.0, real(std::min(factors[0].reuse, factors[1].reuse)) / 64);
  auto timeOf = [&](const std::optional<Cutting> &cutting) -> double {
    double us = kLaunchUs, bytes = 4 * real(product(contract.getDomain())),
           copied = 0, fetched = 0;
    for (auto [side, factor] : llvm::enumerate(factors)) {
      ReadOp read = factor.read;
      double own =
          real(factor.repeatsElements() ? product(shapeOf(read.getSource()))
                                        : factor.elements);
      bool isCopied = cutting && cutting->inPlace != side;
      double each = isCopied ? kPieceBytes * padding : 4;
      bytes += own * each;
      copied += isCopied ? own * each : 0;
      fetched += each / real(std::min<int64_t>(factor.reuse, 128));
      if (isCopied && !isConstant(outerOf(read).get()))
        us += kLaunchUs + own * (4 + each) / (kCutShare * target->bytesPerUs);
    }
    double clocks = cutting ? 6 * padding / filled / tensorPerClock *
                                  (cutting->inPlace ? kCutInRegisters : 1)
                            : 1 / fmaPerClock;
    // A cut takes the time of so many multiplies, however few its tile has.
    if (cutting && cutting->inPlace)
      clocks = std::max(clocks, 0.2 / real(factors[*cutting->inPlace].reuse));
    clocks = multiplies * std::max(clocks, fetched / kL2BytesPerClock);
    return copied > kMostBytes
               ? INFINITY
               : us + std::max(clocks / target->numSms / target->clocksPerUs,
                               bytes / target->bytesPerUs);
  };
  Cutting best{run, std::nullopt};
  size_t larger = factors[1].elements > factors[0].elements;
  if (target->hasWarpGroups() && padding == 1 && isMatrix(factors[larger]) &&
      timeOf(Cutting{run, larger}) < timeOf(best))
    best.inPlace = larger;
  // The rates are surer for long products.
  double us = timeOf(best), doubtUs = std::min(0.25 * us, 20 + 0.08 * us);
  return us + doubtUs < timeOf(std::nullopt) ? std::optional(best)
                                             : std::nullopt;
}

/// Neither `ldmatrix` nor wgmma transposes bytes.
void packing::turnNarrowFactor(const Factor &factor) {
  constexpr int64_t kLeastReuse = 256, kLeastElements = 1 << 14;
  auto contract = cast<ContractOp>(factor.body.getParentOp());
  std::optional<Codes> codes = Codes::of(factor.element);
  if (!codes || byteWidth(factor.element.getType()) > 2 ||
      contract.getInner().size() != 1 || factor.elements < kLeastElements ||
      byteWidth(codes->read.getType()) == 4)
    return;
  OpOperand &outer = outerOf(codes->read);
  if (factor.reuse < kLeastReuse && !isConstant(outer.get()))
    return;
  Indices first(contract.getDomain().size() + 1), next = first;
  next.back() = codes->pack;
  TensorSpec spec = specOf(outer.get().getType());
  Indices from = elementAt(codes->read, first),
          to = elementAt(codes->read, next);
  size_t axis = std::ranges::mismatch(from, to).in1 - from.begin();
  if (axis == from.size() || spec.strides[axis] == 1 ||
      spec.shape[axis] * codes->pack != contract.getInner()[0])
    return;

  Shape others = spec.shape;
  others[axis] = 1;
  spec.strides = rowMajorStrides(others);
  for (int64_t &stride : spec.strides)
    stride *= spec.shape[axis];
  spec.strides[axis] = 1;
  spec.offset = 0;
  OpBuilder builder(outer.getOwner());
  MapOp copy = buildCopy(builder, contract.getLoc(), outer.get());
  Type type = tensorTypeFor(spec, builder.getContext());
  Value(copy).setType(type);
  outer.set(copy);
  Value(codes->read.getSource()).setType(type);
  shareCopy(outlineKernel(copy.getOperation()));
}

void packing::shareCopy(KernelOp copy) {
  for (Operation *other : copy.getOperand(0).getUsers()) {
    if (other == copy || other->getBlock() != copy->getBlock() ||
        !other->isBeforeInBlock(copy) ||
        !OperationEquivalence::isEquivalentTo(
            other, copy, OperationEquivalence::IgnoreLocations))
      continue;
    copy->replaceAllUsesWith(other);
    return copy.erase();
  }
}
