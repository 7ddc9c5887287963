#include "kb/Analysis/IndexAnalysis.h"
#include "kb/Dialect/KBT/KBT.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace kb;

Index kb::evaluate(AffineExpr expr, ArrayRef<Index> inputs) {
  if (auto constant = dyn_cast<AffineConstantExpr>(expr))
    return constant.getValue();
  if (auto dim = dyn_cast<AffineDimExpr>(expr))
    return inputs[dim.getPosition()];
  auto binary = cast<AffineBinaryOpExpr>(expr);
  Index lhs = evaluate(binary.getLHS(), inputs);
  Index rhs = evaluate(binary.getRHS(), inputs);
  switch (expr.getKind()) {
  case AffineExprKind::Add:
    return lhs + rhs;
  case AffineExprKind::Mul:
    return lhs * rhs.constant();
  case AffineExprKind::Mod:
    return lhs.recombined() % rhs.constant();
  case AffineExprKind::CeilDiv:
    return (lhs.recombined() + (rhs.constant() - 1)) / rhs.constant();
  default:
    return lhs.recombined() / rhs.constant();
  }
}

Interval IndexAnalysis::rangeOf(Value value) {
  auto below = [](int64_t size) {
    return Interval{0, std::max<int64_t>(size, 1) - 1};
  };
  if (auto argument = dyn_cast<BlockArgument>(value)) {
    Operation *owner = argument.getOwner()->getParentOp();
    if (isPrimitive(owner))
      return below(iterationShapeOf(owner)[argument.getArgNumber()]);
    auto loop = dyn_cast<scf::ForOp>(owner);
    if (!loop || value != loop.getInductionVar())
      return {};
    int64_t first = get(loop.getLowerBound()).range().min;
    int64_t end = get(loop.getUpperBound()).range().max;
    return {first, std::max(first, end - (end != Interval::kUnbounded))};
  }
  Operation *op = value.getDefiningOp();
  if (APInt constant; matchPattern(value, m_ConstantInt(&constant)))
    return {constant.getSExtValue(), constant.getSExtValue()};
  if (auto asIndex = dyn_cast<AsIndexOp>(op))
    return below(static_cast<int64_t>(asIndex.getBound()));
  if (auto size = dyn_cast<SizeOp>(op))
    return Interval{size.getLowAttr().getInt(), size.getHighAttr().getInt()}
        .floorDiv(static_cast<int64_t>(size.getMultiple()));
  if (isa<kbt::ThreadIdOp>(op))
    return below(kbt::gridOf(op).getThreads());
  if (isa<kbt::BlockIdOp>(op))
    return below(kbt::gridOf(op).getBlocks());
  if (!isa<arith::SelectOp, arith::MinSIOp, arith::MaxSIOp>(op))
    return {};
  ValueRange sides = op->getOperands().take_back(2);
  Interval a = get(sides[0]).range(), b = get(sides[1]).range();
  return {isa<arith::MaxSIOp>(op) ? std::max(a.min, b.min)
                                  : std::min(a.min, b.min),
          isa<arith::MinSIOp>(op) ? std::min(a.max, b.max)
                                  : std::max(a.max, b.max)};
}

Index IndexAnalysis::get(Value value) {
  if (auto found = known.find(value); found != known.end())
    return found->second;
  Index index;
  if (auto op = value.getDefiningOp<IndexOp>()) {
    index = evaluate(op.getMap().getResult(0), get(op.getInputs()));
  } else {
    index = pool.variable(rangeOf(value));
    if (!index.isConstant())
      values[index.terms()[0].atom] = value;
  }
  known[value] = index;
  return index;
}

Indices IndexAnalysis::get(ValueRange range) {
  Indices indices;
  for (Value value : range)
    indices.push_back(get(value));
  return indices;
}
