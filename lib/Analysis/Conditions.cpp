// Reads a chain's mask as bounds on its streamed axis.

#include "kb/Analysis/Chain.h"

#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace kb;

using Compare = arith::CmpIPredicate;

/// An integer or an index where its body's arguments are `point`. What is no
/// sum of multiples becomes a new variable, or null if it changes with
/// `moving`.
static std::optional<Index> integerAt(Value value, ArrayRef<Index> point,
                                      const llvm::SmallBitVector &moving,
                                      IndexPool &pool) {
  if (auto axis = dyn_cast<BlockArgument>(value))
    return point[axis.getArgNumber()];
  if (APInt constant; matchPattern(value, m_ConstantInt(&constant)) &&
                      constant.getSignificantBits() <= 40)
    return constant.getSExtValue();
  Operation *op = value.getDefiningOp();
  // Narrow integers wrap too soon to count as exact.
  bool isExact = value.getType().isIndex() ||
                 value.getType().getIntOrFloatBitWidth() >= 32;
  if (isExact && isa<IndexOp, arith::IndexCastOp, arith::ExtSIOp, arith::AddIOp,
                     arith::SubIOp, arith::MulIOp>(op)) {
    Indices in;
    for (Value operand : op->getOperands()) {
      std::optional<Index> each = integerAt(operand, point, moving, pool);
      if (!each)
        return std::nullopt;
      in.push_back(*each);
    }
    if (auto index = dyn_cast<IndexOp>(op))
      return evaluate(index.getMap().getResult(0), in);
    if (in.size() == 1)
      return in[0];
    if (!isa<arith::MulIOp>(op))
      return isa<arith::AddIOp>(op) ? in[0] + in[1] : in[0] - in[1];
    if (in[0].isConstant() || in[1].isConstant())
      return in[0].isConstant() ? in[1] * in[0].constant()
                                : in[0] * in[1].constant();
  }
  if (axesUsedBy(value).anyCommon(moving))
    return std::nullopt;
  return pool.variable({});
}

/// The left side of a comparison less its right.
static std::optional<Index> differenceAt(Value condition, ArrayRef<Index> point,
                                         size_t rank, IndexPool &pool) {
  auto compare = condition.getDefiningOp<arith::CmpIOp>();
  if (!compare || !llvm::is_contained(
                      {Compare::slt, Compare::sle, Compare::sgt, Compare::sge},
                      compare.getPredicate()))
    return std::nullopt;
  llvm::SmallBitVector moving(point.size());
  moving.set(rank, point.size());
  std::optional<Index> lhs = integerAt(compare.getLhs(), point, moving, pool);
  std::optional<Index> rhs = integerAt(compare.getRhs(), point, moving, pool);
  return lhs && rhs ? std::optional(*lhs - *rhs) : std::nullopt;
}

static Condition classify(Value value, size_t rank, BlockArgument j) {
  auto isOfRow = [&](Value each) {
    return axesUsedBy(each).find_last() < static_cast<int>(rank);
  };
  if (isOfRow(value))
    return {Condition::Kind::Flagged, value, value};
  if (auto either = value.getDefiningOp<arith::OrIOp>())
    for (Value flag : either->getOperands())
      if (isOfRow(flag))
        return {Condition::Kind::Flagged, value, flag};
  IndexPool pool;
  Indices point =
      anyPointOf(iterationShapeOf(j.getOwner()->getParentOp()), pool);
  if (std::optional<Index> difference =
          differenceAt(value, point, rank, pool)) {
    const Index &position = point[j.getArgNumber()];
    int64_t slope = difference->factorOf(position);
    Index rest = *difference - position * slope;
    if (std::abs(slope) == 1 &&
        llvm::none_of(ArrayRef(point).drop_front(rank),
                      [&](const Index &axis) { return rest.dependsOn(axis); }))
      return {Condition::Kind::Bound, value, {}, slope};
  }
  return {Condition::Kind::Other, value};
}

SmallVector<Condition> kb::conditionsOf(Value condition, size_t rank,
                                        BlockArgument j) {
  SmallVector<Condition> conditions;
  llvm::SetVector<Value> conjuncts;
  conjuncts.insert(condition);
  for (size_t next = 0; next < conjuncts.size(); ++next) {
    Value each = conjuncts[next];
    if (auto both = each.getDefiningOp<arith::AndIOp>())
      conjuncts.insert_range(both->getOperands());
    else
      conditions.push_back(classify(each, rank, j));
  }
  return conditions;
}

static Compare predicateOf(Value value) {
  return value.getDefiningOp<arith::CmpIOp>().getPredicate();
}

bool Condition::isLower() const {
  return llvm::is_contained({Compare::sgt, Compare::sge}, predicateOf(value)) ==
         (slope > 0);
}

int64_t Condition::offset() const {
  return llvm::is_contained({Compare::slt, Compare::sgt}, predicateOf(value)) ==
         isLower();
}

double kb::visibleShareOf(const Chain &chain) {
  MapOp visible = chain.visible;
  if (!visible)
    return 1;
  Block &body = *visible.getBody();
  SmallVector<Condition> conditions = conditionsOf(
      yieldedBy(body)[0], chain.rows.size(), body.getArguments().back());
  // A prime number of samples falls evenly on every axis.
  constexpr int64_t kSamples = 61;
  int64_t length = chain.stream.back(), seen = 0;
  IndexPool pool;
  for (int64_t sample = 0; sample < kSamples; ++sample) {
    Indices point(body.getNumArguments());
    for (auto [index, size] : llvm::zip(point, chain.rows))
      index = size * (2 * sample + 1) / (2 * kSamples);
    int64_t first = 0, end = length;
    for (const Condition &each : conditions) {
      if (each.kind != Condition::Kind::Bound)
        continue;
      Index bound = *differenceAt(each.value, point, chain.rows.size(), pool) *
                        -each.slope +
                    each.offset();
      if (bound.isConstant() && each.isLower())
        first = std::max(first, bound.constant());
      else if (bound.isConstant())
        end = std::min(end, bound.constant());
    }
    seen += std::max<int64_t>(end - first, 0);
  }
  return static_cast<double>(seen) / static_cast<double>(kSamples * length);
}
