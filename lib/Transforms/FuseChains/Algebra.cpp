#include "Algebra.h"

#include "kb/Analysis/Access.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"

#include <numbers>

using namespace mlir;
using namespace kb;
using namespace kb::chains;

using arith::FastMathFlags;

std::optional<double> chains::constantOf(Value value) {
  APFloat number(0.0);
  if (!matchPattern(value, m_ConstantFloat(&number)))
    return std::nullopt;
  return number.convertToDouble();
}

static bool isConstant(Value value) {
  return matchPattern(value, m_Constant());
}

Value Algebra::clone(Operation *op, ValueRange operands) {
  if (llvm::equal(operands, op->getOperands()))
    return op->getResult(0);
  Operation *copy = out.builder.clone(*op);
  copy->setOperands(operands);
  return out.intern(copy);
}

Value Algebra::rewrite(Value root, Replacements done, Rule rule) {
  for (Operation *op : sliceOf(root)) {
    if (done.contains(op->getResult(0)))
      continue;
    Values operands = llvm::map_to_vector(op->getOperands(), [&](Value each) {
      return done.lookup_or(each, each);
    });
    Value result = rule ? rule(op, operands) : Value();
    done[op->getResult(0)] = result ? result : clone(op, operands);
  }
  return done.lookup_or(root, root);
}

Value Algebra::times(Value a, Value b) {
  if (constantOf(a))
    std::swap(a, b);
  auto inner = a.getDefiningOp<arith::MulFOp>();
  if (inner && constantOf(b) && constantOf(inner.getRhs()))
    return times(inner.getLhs(),
                 f32(*constantOf(b) * *constantOf(inner.getRhs())));
  return out.make<arith::MulFOp>(a, b);
}

Value Algebra::widen(Value narrow, function_ref<bool(Value)> isWide) {
  if (auto round = narrow.getDefiningOp<arith::TruncFOp>();
      round && round.getIn().getType().isF32() && isWide(narrow))
    return round.getIn();
  if (auto select = narrow.getDefiningOp<arith::SelectOp>())
    return out.select(select.getCondition(),
                      widen(select.getTrueValue(), isWide),
                      widen(select.getFalseValue(), isWide));
  return out.make<arith::ExtFOp>(out.builder.getF32Type(), narrow);
}

/// Takes an operation into the choice between two constants that is its only
/// operand that varies.
Value Algebra::distribute(Operation *op, ValueRange operands) {
  auto varying = llvm::find_if_not(operands, isConstant);
  if (varying == operands.end() || isa<ReadOp>(op) ||
      llvm::count_if(operands, isConstant) + 1 != std::ssize(operands))
    return {};
  auto select = (*varying).getDefiningOp<arith::SelectOp>();
  bool isFlag = (*varying).getType().isInteger(1) &&
                isa<arith::UIToFPOp, arith::ExtUIOp>(op);
  if (!isFlag && !(select && isConstant(select.getTrueValue()) &&
                   isConstant(select.getFalseValue())))
    return {};
  auto side = [&](bool which) {
    Values own = operands;
    own[varying - operands.begin()] =
        isFlag ? out.boolean(which) : select->getOperand(which ? 1 : 2);
    return clone(op, own);
  };
  Value condition = isFlag ? *varying : select.getCondition();
  Value yes = side(true), no = side(false);
  if (yes.getType().isInteger(1) && Emitter::isFalse(yes) &&
      Emitter::isTrue(no))
    return out.negate(condition);
  return out.select(condition, yes, no);
}

/// Null unless `mask` is a choice with minus infinity on one side.
Value Algebra::addMask(Value x, Value mask) {
  auto select = mask.getDefiningOp<arith::SelectOp>();
  auto hides = [](Value side) { return constantOf(side) == -INFINITY; };
  if (!select ||
      !(hides(select.getTrueValue()) || hides(select.getFalseValue())))
    return {};
  auto add = [&](Value side) {
    if (hides(side) || constantOf(side) == 0.0)
      return hides(side) ? side : x;
    Value nested = addMask(x, side);
    return nested ? nested : out.make<arith::AddFOp>(x, side);
  };
  return out.select(select.getCondition(), add(select.getTrueValue()),
                    add(select.getFalseValue()));
}

Value Algebra::simplify(Value root, function_ref<bool(Value)> isWide) {
  return rewrite(
      root, Algebra::Replacements(),
      [&](Operation *op, ValueRange in) -> Value {
        if (!op->getResult(0).getType().isF32())
          return distribute(op, in);
        if (isa<arith::ExtFOp>(op))
          return widen(in[0], isWide);
        if (Value taken = distribute(op, in))
          return taken;
        if (isa<arith::MulFOp>(op) && llvm::any_of(in, isWide))
          return times(in[0], in[1]);
        if (isa<arith::DivFOp>(op) && isWide(in[0]) && constantOf(in[1]) &&
            std::isnormal(static_cast<float>(1 / *constantOf(in[1]))))
          return times(in[0], f32(1 / *constantOf(in[1])));
        if (!isa<arith::AddFOp>(op))
          return {};
        if (constantOf(in[0]) == 0.0 || constantOf(in[1]) == 0.0)
          return in[constantOf(in[0]) == 0.0];
        Value masked = addMask(in[0], in[1]);
        return masked ? masked : addMask(in[1], in[0]);
      });
}

Attribute Algebra::foldWith(Value root, const Replacements &replacements) {
  auto absorb = [&](Operation *op, ValueRange in) -> Value {
    if (llvm::all_of(in, isConstant) ||
        !isa<arith::AddFOp, arith::SubFOp, arith::MulFOp, arith::DivFOp>(op))
      return {};
    for (auto [side, operand] : llvm::enumerate(in)) {
      std::optional<double> number = constantOf(operand);
      if (number && std::isinf(*number) &&
          isa<arith::AddFOp, arith::SubFOp>(op))
        return out.real(operand.getType(), side == 1 && isa<arith::SubFOp>(op)
                                               ? -*number
                                               : *number);
      if (number == 0.0 &&
          (isa<arith::MulFOp>(op) || (isa<arith::DivFOp>(op) && side == 0)))
        return operand;
    }
    return {};
  };
  Attribute constant;
  matchPattern(rewrite(root, replacements, absorb), m_Constant(&constant));
  return constant;
}

/// `exp(factor * x)`. A factor goes into a difference only where that has one
/// already: a mask of the lowest float must not overflow before it cancels.
Value Algebra::exponential(Value x, double factor) {
  Value log2e = f32(factor * std::numbers::log2e), exponent;
  auto less = x.getDefiningOp<arith::SubFOp>();
  auto scaled = less ? less.getLhs().getDefiningOp<arith::MulFOp>() : nullptr;
  if (scaled && constantOf(scaled.getRhs()) &&
      scaled.getLhs().getDefiningOp<ReadOp>())
    exponent = out.make<math::FmaOp>(
        scaled.getLhs(), times(scaled.getRhs(), log2e),
        times(less.getRhs(), f32(-factor * std::numbers::log2e)));
  else
    exponent = times(x, log2e);
  return out.make<math::Exp2Op>(exponent, FastMathFlags::afn);
}

Value Algebra::approximate(Value root, function_ref<bool(Value)> applies) {
  return rewrite(
      root, Algebra::Replacements(),
      [&](Operation *op, ValueRange in) -> Value {
        if (!op->getResult(0).getType().isF32() || !applies(op->getResult(0)))
          return {};
        if (isa<math::ExpOp>(op))
          return exponential(in[0], 1);
        if (isa<math::Exp2Op>(op))
          return out.make<math::Exp2Op>(in[0], FastMathFlags::afn);
        if (isa<arith::DivFOp>(op))
          return out.make<arith::DivFOp>(in[0], in[1], FastMathFlags::afn);
        if (isa<math::TanhOp>(op))
          return out.make<math::TanhOp>(in[0], FastMathFlags::afn);
        if (!isa<arith::AddFOp>(op))
          return {};
        for (size_t side : {0, 1})
          if (auto multiply = in[side].getDefiningOp<arith::MulFOp>())
            return out.make<math::FmaOp>(multiply.getLhs(), multiply.getRhs(),
                                         in[1 - side]);
        return {};
      });
}

Value Algebra::asConjunction(Value condition, bool negated) {
  Operation *op = condition.getDefiningOp();
  if (isa<arith::XOrIOp>(op) && Emitter::isTrue(op->getOperand(1)))
    return asConjunction(op->getOperand(0), !negated);
  if (negated ? isa<arith::OrIOp>(op) : isa<arith::AndIOp>(op))
    return out.both(asConjunction(op->getOperand(0), negated),
                    asConjunction(op->getOperand(1), negated));
  if (auto compare = dyn_cast<arith::CmpIOp>(op); compare && negated)
    return out.make<arith::CmpIOp>(
        arith::invertPredicate(compare.getPredicate()), compare.getLhs(),
        compare.getRhs());
  return negated ? out.negate(condition) : condition;
}
