// The ranges of the values in a body, whatever its tensors hold.

#include "Products.h"

#include "kb/Analysis/Index.h"

#include "mlir/IR/Matchers.h"
#include "mlir/Interfaces/InferIntRangeInterface.h"

#include <cmath>

using namespace mlir;
using namespace kb;

namespace {
class Ranges {
public:
  explicit Ranges(Block &body);

  ConstantIntRanges ofInteger(Value value) const;
  /// Unbounded unless the float is a whole number that was computed exactly.
  Interval ofReal(Value value) const { return reals.lookup(value); }

private:
  Interval follow(Operation *op) const;

  llvm::DenseMap<Value, ConstantIntRanges> integers;
  llvm::DenseMap<Value, Interval> reals;
};
} // namespace

static bool isExactIn(Interval range, Type type) {
  int64_t limit = int64_t(1) << cast<FloatType>(type).getFPMantissaWidth();
  return range.within(-limit, limit);
}

Ranges::Ranges(Block &body) {
  for (Operation &op : body) {
    if (op.getNumResults() != 1)
      continue;
    Value result = op.getResult(0);
    if (isa<FloatType>(result.getType())) {
      if (Interval range = follow(&op); isExactIn(range, result.getType()))
        reals[result] = range;
    } else if (auto inferred = dyn_cast<InferIntRangeInterface>(op)) {
      SmallVector<IntegerValueRange> operands;
      for (Value operand : op.getOperands())
        operands.emplace_back(ofInteger(operand));
      inferred.inferResultRangesFromOptional(
          operands, [&](Value value, const IntegerValueRange &range) {
            if (!range.isUninitialized())
              integers.try_emplace(value, range.getValue());
          });
    }
  }
}

ConstantIntRanges Ranges::ofInteger(Value value) const {
  auto known = integers.find(value);
  return known != integers.end()
             ? known->second
             : ConstantIntRanges::maxRange(
                   ConstantIntRanges::getStorageBitwidth(value.getType()));
}

Interval Ranges::follow(Operation *op) const {
  if (FloatAttr known; matchPattern(op, m_Constant(&known))) {
    double value = known.getValueAsDouble();
    if (value != std::trunc(value) || std::abs(value) > 0x1p32)
      return {};
    return {static_cast<int64_t>(value), static_cast<int64_t>(value)};
  }
  if (isa<arith::SIToFPOp, arith::UIToFPOp>(op)) {
    ConstantIntRanges range = ofInteger(op->getOperand(0));
    if (isa<arith::SIToFPOp>(op))
      return {range.smin().getSExtValue(), range.smax().getSExtValue()};
    return {static_cast<int64_t>(range.umin().getLimitedValue(INT64_MAX)),
            static_cast<int64_t>(range.umax().getLimitedValue(INT64_MAX))};
  }
  if (isa<arith::ExtFOp, arith::TruncFOp>(op))
    return ofReal(op->getOperand(0));
  if (!isa<arith::AddFOp, arith::SubFOp, arith::SelectOp>(op))
    return {};
  Interval a = ofReal(op->getOperands().take_back(2)[0]),
           b = ofReal(op->getOperands().back());
  if (isa<arith::SelectOp>(op))
    return {std::min(a.min, b.min), std::max(a.max, b.max)};
  return a + b * (isa<arith::SubFOp>(op) ? -1 : 1);
}

bool products::isWholeIn(Value value, Type type) {
  return isExactIn(Ranges(*value.getParentBlock()).ofReal(value), type);
}

void products::foldByRanges(Block &body) {
  Ranges ranges(body);
  SmallVector<std::pair<Value, APInt>> known;
  for (Operation &op : body)
    for (Value result : op.getResults())
      if (result.getType().isInteger() && !isa<arith::ConstantOp>(op))
        if (std::optional<APInt> only =
                ranges.ofInteger(result).getConstantValue())
          known.emplace_back(result, *only);
  OpBuilder builder = OpBuilder::atBlockBegin(&body);
  for (auto &[value, only] : known)
    value.replaceAllUsesWith(arith::ConstantOp::create(
        builder, value.getLoc(), IntegerAttr::get(value.getType(), only)));
  for (CheckOp check : llvm::make_early_inc_range(body.getOps<CheckOp>()))
    if (matchPattern(check.getCondition(), m_One()))
      check.erase();
}
