#include "Filled.h"

#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace kb;
using namespace kb::tile;

/// It is one fixed element of a tensor.
static AsIndexOp countIn(const Operand &operand) {
  auto read = operand.factor.element.getDefiningOp<ReadOp>();
  auto compare = read && read.getGuard()
                     ? read.getGuard().getDefiningOp<arith::CmpIOp>()
                     : arith::CmpIOp();
  if (!compare || compare.getPredicate() != arith::CmpIPredicate::slt ||
      !compare.getLhs().getType().isIndex() ||
      !matchPattern(read.getOther(), m_PosZeroFloat()))
    return {};
  SmallVector<Operation *> slice = sliceOf(compare);
  auto *found = llvm::find_if(slice, llvm::IsaPred<AsIndexOp>);
  auto count = found == slice.end() ? AsIndexOp() : cast<AsIndexOp>(*found);
  auto stored = count ? count.getInput().getDefiningOp<ReadOp>() : ReadOp();
  if (!stored || stored.getGuard() || !isAffine(stored) ||
      axesUsedBy(stored).any())
    return {};

  IndexAnalysis analysis;
  IndexPool pool;
  Indices batch = anyPointOf(operand.axes.batch, pool);
  Indices point = operand.axes.pointAt(batch, 0, 0);
  auto *axis = llvm::find(point, batch[0]);
  if (batch[0].isConstant() || axis == point.end())
    return {};
  Value position = operand.factor.body.getArgument(axis - point.begin());
  return analysis.get(compare.getLhs()) - analysis.get(compare.getRhs()) ==
                 analysis.get(position) - analysis.get(count.getResult())
             ? count
             : AsIndexOp();
}

AsIndexOp contraction::filledCountOf(const Operand &a, const Operand &b) {
  AsIndexOp ofA = countIn(a), ofB = countIn(b);
  auto placeOf = [](AsIndexOp count) {
    auto read = count.getInput().getDefiningOp<ReadOp>();
    return std::pair(read.getSource(), addressAt(read, {}).constant());
  };
  return ofA && ofB && placeOf(ofA) == placeOf(ofB) ? ofA : AsIndexOp();
}
