#include "kb/Emit/Terms.h"

#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace kb;

static constexpr llvm::StringLiteral kTermsAttr = "kb.terms";

/// Whether `evaluate` takes it.
static bool isIndex(AffineExpr expr) {
  auto binary = dyn_cast<AffineBinaryOpExpr>(expr);
  if (!binary)
    return !isa<AffineSymbolExpr>(expr);
  if (expr.getKind() == AffineExprKind::Add)
    return isIndex(binary.getLHS()) && isIndex(binary.getRHS());
  auto constant = dyn_cast<AffineConstantExpr>(binary.getRHS());
  return constant && isIndex(binary.getLHS()) &&
         (expr.getKind() == AffineExprKind::Mul || constant.getValue() > 0);
}

IntegerSet kb::termsOf(ContractOp contract) {
  auto attr = contract->getAttrOfType<IntegerSetAttr>(kTermsAttr);
  if (!attr || !isa<FloatType>(scalarTypeOf(contract.getType())))
    return {};
  IntegerSet set = attr.getValue();
  bool fits = set.getNumDims() == iterationShapeOf(contract).size() &&
              llvm::all_of(set.getConstraints(), isIndex);
  return fits ? set : IntegerSet();
}

void kb::setTerms(ContractOp contract, IntegerSet terms) {
  if (terms)
    contract->setAttr(kTermsAttr, IntegerSetAttr::get(terms));
}

Values kb::conjunctsOf(Value condition) {
  Values found, pending = {condition};
  while (!pending.empty()) {
    Value next = pending.pop_back_val();
    if (auto both = next.getDefiningOp<arith::AndIOp>())
      pending.append({both.getRhs(), both.getLhs()});
    else if (!Emitter::isTrue(next))
      found.push_back(next);
  }
  return found;
}

/// Null unless `index` follows from its body's arguments alone.
static AffineExpr exprOf(Value index) {
  if (auto axis = dyn_cast<BlockArgument>(index))
    return getAffineDimExpr(axis.getArgNumber(), index.getContext());
  if (APInt constant; matchPattern(index, m_ConstantInt(&constant)))
    return getAffineConstantExpr(constant.getSExtValue(), index.getContext());
  auto op = index.getDefiningOp<IndexOp>();
  if (!op)
    return {};
  SmallVector<AffineExpr> inputs = llvm::map_to_vector(op.getInputs(), exprOf);
  return llvm::is_contained(inputs, AffineExpr())
             ? AffineExpr()
             : op.getMap().getResult(0).replaceDims(inputs);
}

std::optional<IntegerSet> kb::pointsWhere(Value condition) {
  IndexPool pool;
  Indices point = anyPointOf(
      iterationShapeOf(condition.getParentBlock()->getParentOp()), pool);
  SmallVector<AffineExpr> bounds;
  auto require = [&](AffineExpr notNegative) {
    if (evaluate(notNegative, point).range().min < 0)
      bounds.push_back(notNegative);
  };
  for (Value each : conjunctsOf(condition)) {
    auto compare = each.getDefiningOp<arith::CmpIOp>();
    if (!compare || !compare.getLhs().getType().isIndex())
      return std::nullopt;
    AffineExpr a = exprOf(compare.getLhs()), b = exprOf(compare.getRhs());
    if (!a || !b)
      return std::nullopt;
    if (compare.getPredicate() == arith::CmpIPredicate::eq) {
      require(a - b);
      require(b - a);
    } else if (compare.getPredicate() == arith::CmpIPredicate::ult &&
               evaluate(b, point).range().min >= 0) {
      require(a);
      require(b - a - 1);
    } else {
      return std::nullopt;
    }
  }
  if (bounds.empty())
    return IntegerSet();
  return IntegerSet::get(point.size(), 0, bounds,
                         SmallVector<bool>(bounds.size(), false));
}

Value kb::hasPoint(Emitter &out, IntegerSet set, ArrayRef<Index> point) {
  Value all = out.boolean(true);
  for (auto [bound, isEquality] :
       llvm::zip_equal(set.getConstraints(), set.getEqFlags()))
    all = out.both(all, out.inRange(evaluate(bound, point), 0,
                                    isEquality ? 1 : Interval::kUnbounded + 1));
  return all;
}

IntegerSet kb::withAxisLast(IntegerSet set, unsigned axis) {
  if (!set)
    return set;
  SmallVector<AffineExpr> places(set.getNumDims());
  bindDimsList(set.getContext(), MutableArrayRef(places));
  std::rotate(places.begin() + axis, places.end() - 1, places.end());
  return set.replaceDimsAndSymbols(places, {}, places.size(), 0);
}
