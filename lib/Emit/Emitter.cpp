#include "kb/Emit/Emitter.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace kb;
using Compare = arith::CmpIPredicate;

unsigned Emitter::SameComputation::getHashValue(const Operation *op) {
  return OperationEquivalence::computeHash(
      const_cast<Operation *>(op), OperationEquivalence::directHashValue,
      OperationEquivalence::ignoreHashValue,
      OperationEquivalence::IgnoreLocations);
}

bool Emitter::SameComputation::isEqual(const Operation *a, const Operation *b) {
  auto isMarker = [](const Operation *op) {
    return op == getEmptyKey() || op == getTombstoneKey();
  };
  if (a == b || isMarker(a) || isMarker(b))
    return a == b;
  return OperationEquivalence::isEquivalentTo(
      const_cast<Operation *>(a), const_cast<Operation *>(b),
      OperationEquivalence::IgnoreLocations);
}

Emitter::Emitter(Block *root, Location loc)
    : builder(OpBuilder::atBlockEnd(root)), loc(loc), root(root) {}

Value Emitter::intern(Operation *op) {
  Value replacement;
  SmallVector<OpFoldResult, 1> folded;
  // A fold in place may open the way to another: `0 + x`, `x + 0`, then `x`.
  if (succeeded(op->fold(folded)) && folded.empty())
    (void)op->fold(folded);
  if (!folded.empty()) {
    replacement = dyn_cast<Value>(folded[0]);
    if (auto attr = llvm::dyn_cast_if_present<TypedAttr>(
            dyn_cast<Attribute>(folded[0])))
      replacement = constant(attr);
  }
  if (!replacement) {
    auto [found, isNew] = computed.insert(op);
    if (isNew) {
      computedLog.push_back(op);
      return op->getResult(0);
    }
    replacement = (*found)->getResult(0);
  }
  op->erase();
  return replacement;
}

void Emitter::remember(const LoadKey &key, Value value) {
  if (loaded.try_emplace(key, value).second)
    loadedLog.push_back(key);
}

void Emitter::inside(Block *block, function_ref<void()> fill) {
  OpBuilder::InsertionGuard guard(builder);
  size_t numComputed = computedLog.size(), numLoaded = loadedLog.size();
  builder.setInsertionPointToEnd(block);
  fill();
  while (computedLog.size() > numComputed)
    computed.erase(computedLog.pop_back_val());
  while (loadedLog.size() > numLoaded)
    loaded.erase(loadedLog.pop_back_val());
}

Value Emitter::constant(TypedAttr attr) {
  Value &value = constants[attr];
  if (!value) {
    OpBuilder start = OpBuilder::atBlockBegin(root);
    value = arith::ConstantOp::create(start, loc, attr);
  }
  return value;
}

Value Emitter::integer(Type type, int64_t value) {
  unsigned bits = type.isIndex() ? 64 : type.getIntOrFloatBitWidth();
  return constant(IntegerAttr::get(
      type, APInt(bits, value, /*isSigned=*/true, /*implicitTrunc=*/true)));
}

Value Emitter::real(Type type, double value) {
  return constant(builder.getFloatAttr(type, value));
}

Value Emitter::zero(Type type) { return constant(builder.getZeroAttr(type)); }

Values Emitter::identities(ArrayRef<Combiner> combiners, TypeRange types) {
  Values values;
  for (auto [combiner, type] : llvm::zip_equal(combiners, types))
    values.push_back(constant(identityOf(combiner, scalarTypeOf(type))));
  return values;
}

Value Emitter::value(const Index &index) {
  if (index.isConstant())
    return integer(builder.getIndexType(), index.constant());
  auto build = [&](AffineExpr expr, ValueRange inputs, const Index &meaning) {
    Value result =
        make<IndexOp>(AffineMap::get(inputs.size(), 0, expr), inputs);
    analysis.bind(result, meaning);
    return result;
  };
  AffineExpr sum = builder.getAffineConstantExpr(0);
  AffineExpr first = builder.getAffineDimExpr(0);
  Values inputs;
  for (auto [atom, factor] : index.terms()) {
    sum = sum + builder.getAffineDimExpr(inputs.size()) * factor;
    if (atom->kind == Atom::Kind::Variable)
      inputs.push_back(analysis.valueOf(*atom));
    else
      inputs.push_back(build(atom->kind == Atom::Kind::Quotient
                                 ? first.floorDiv(atom->divisor)
                                 : first % atom->divisor,
                             value(atom->dividend), Index(*atom)));
  }
  sum = sum + index.constant();
  return sum == first ? inputs[0] : build(sum, inputs, index);
}

Value Emitter::toInteger(const Index &index, Type type) {
  return make<arith::IndexCastOp>(type, value(index));
}

Index Emitter::asIndex(Value integer, int64_t bound) {
  if (APInt known; matchPattern(integer, m_ConstantInt(&known)))
    return known.getSExtValue();
  return index(make<AsIndexOp>(integer, bound));
}

Index Emitter::bounded(const Index &index, int64_t bound) {
  if (index.range().within(0, bound - 1))
    return index;
  return bound == 1 ? 0
                    : asIndex(toInteger(index, builder.getI64Type()), bound);
}

Index Emitter::min(const Index &a, const Index &b) {
  Interval difference = (a - b).range();
  if (difference.max <= 0 || difference.min >= 0)
    return difference.max <= 0 ? a : b;
  return index(make<arith::MinSIOp>(value(a), value(b)));
}

Index Emitter::max(const Index &a, const Index &b) {
  Interval difference = (a - b).range();
  if (difference.max <= 0 || difference.min >= 0)
    return difference.max <= 0 ? b : a;
  return index(make<arith::MaxSIOp>(value(a), value(b)));
}

Value Emitter::inRange(const Index &index, int64_t low, int64_t end) {
  Interval range = index.range();
  if (range.max < low || range.min >= end || low >= end)
    return boolean(false);
  bool needsLow = range.min < low, needsEnd = range.max >= end;
  if (!needsLow && !needsEnd)
    return boolean(true);
  int64_t unit = index.commonFactor();
  Index scaled = index.variablePart() / unit;
  low = llvm::divideCeilSigned(low - index.constant(), unit);
  end = llvm::divideCeilSigned(end - index.constant(), unit);
  if (!needsLow)
    return make<arith::CmpIOp>(Compare::slt, value(scaled), value(end));
  if (!needsEnd)
    return make<arith::CmpIOp>(Compare::sge, value(scaled), value(low));
  // What is below `low` wraps to a large unsigned number.
  return make<arith::CmpIOp>(Compare::ult, value(scaled - low),
                             value(end - low));
}

Value Emitter::less(const Index &a, const Index &b) {
  return inRange(a - b, -Interval::kUnbounded, 0);
}

bool Emitter::isTrue(Value condition) {
  return !condition || matchPattern(condition, m_One());
}

bool Emitter::isFalse(Value condition) {
  return condition && matchPattern(condition, m_Zero());
}

Value Emitter::both(Value a, Value b) {
  if (isTrue(a) || isFalse(b))
    return b ? b : boolean(true);
  if (isTrue(b) || isFalse(a))
    return a;
  return make<arith::AndIOp>(a, b);
}

Value Emitter::negate(Value condition) {
  return make<arith::XOrIOp>(both(condition, {}), boolean(true));
}

Value Emitter::select(Value condition, Value yes, Value no) {
  return isTrue(condition) ? yes : make<arith::SelectOp>(condition, yes, no);
}

template <typename FloatOp, typename IntOp>
static Value makeEither(Emitter &emitter, Value a, Value b) {
  return isa<FloatType>(a.getType()) ? emitter.make<FloatOp>(a, b)
                                     : emitter.make<IntOp>(a, b);
}

Value Emitter::combine(Combiner combiner, Value a, Value b) {
  switch (combiner) {
  case Combiner::Add:
    return makeEither<arith::AddFOp, arith::AddIOp>(*this, a, b);
  case Combiner::Mul:
    return makeEither<arith::MulFOp, arith::MulIOp>(*this, a, b);
  case Combiner::Max:
    return makeEither<arith::MaximumFOp, arith::MaxSIOp>(*this, a, b);
  case Combiner::Min:
  case Combiner::Arg:
    return makeEither<arith::MinimumFOp, arith::MinSIOp>(*this, a, b);
  case Combiner::UMax:
    return make<arith::MaxUIOp>(a, b);
  case Combiner::UMin:
    return make<arith::MinUIOp>(a, b);
  }
  llvm_unreachable("unknown combiner");
}

/// Whether `term` is the `winner` of a maximum or minimum. A NaN always is.
static Value wins(Emitter &emitter, Value term, Value winner) {
  if (!isa<FloatType>(term.getType()))
    return emitter.make<arith::CmpIOp>(Compare::eq, term, winner);
  return emitter.make<arith::OrIOp>(
      emitter.make<arith::CmpFOp>(arith::CmpFPredicate::OEQ, term, winner),
      emitter.make<arith::CmpFOp>(arith::CmpFPredicate::UNO, term, term));
}

Values Emitter::combine(ArrayRef<Combiner> combiners, ValueRange a,
                        ValueRange b) {
  Values results;
  for (auto [i, combiner] : llvm::enumerate(combiners)) {
    Value result = combine(combiner, a[i], b[i]);
    if (combiner == Combiner::Arg) {
      Value aWins = wins(*this, a[i - 1], results.back());
      Value bWins = wins(*this, b[i - 1], results.back());
      result = select(aWins, select(bWins, result, a[i]), b[i]);
    }
    results.push_back(result);
  }
  return results;
}

Values Emitter::combine(ArrayRef<Combiner> combiners, ArrayRef<Values> terms) {
  Values results;
  for (auto [i, combiner] : llvm::enumerate(combiners)) {
    bool isPlace = combiner == Combiner::Arg;
    Value result = terms[0][i];
    if (isPlace)
      result = select(wins(*this, terms[0][i - 1], results.back()), result,
                      identities(combiner, result.getType())[0]);
    for (const Values &term : terms.drop_front())
      result =
          select(isPlace ? wins(*this, term[i - 1], results.back()) : Value(),
                 combine(combiner, result, term[i]), result);
    results.push_back(result);
  }
  return results;
}

void Emitter::when(Value condition, function_ref<void()> then) {
  if (isFalse(condition))
    return;
  if (isTrue(condition))
    return then();
  auto branch = emit<scf::IfOp>(TypeRange(), condition, /*addThenBlock=*/true,
                                /*addElseBlock=*/false);
  inside(branch.thenBlock(), [&] {
    then();
    emit<scf::YieldOp>();
  });
}

Values Emitter::choose(Value condition, function_ref<Values()> then,
                       function_ref<Values()> otherwise) {
  if (isTrue(condition) || isFalse(condition))
    return isTrue(condition) ? then() : otherwise();
  // The results' types are known only once a side is built.
  auto draft = emit<scf::IfOp>(TypeRange(), condition, true, true);
  inside(draft.thenBlock(), [&] { emit<scf::YieldOp>(then()); });
  inside(draft.elseBlock(), [&] { emit<scf::YieldOp>(otherwise()); });
  auto branch = emit<scf::IfOp>(draft.thenYield().getOperandTypes(), condition,
                                false, false);
  branch.getThenRegion().takeBody(draft.getThenRegion());
  branch.getElseRegion().takeBody(draft.getElseRegion());
  draft.erase();
  return branch.getResults();
}

Values Emitter::loop(const Index &begin, const Index &end, int64_t step,
                     ValueRange inits, LoopBody body) {
  Interval length = (end - begin).range();
  if (length.max <= 0)
    return inits;
  if (length.max <= step)
    return choose(
        less(begin, end), [&] { return body(begin, inits); },
        [&] { return Values(inits); });
  Value first = value(begin), last = value(end);
  auto op = emit<scf::ForOp>(first, last, value(step), inits,
                             [](OpBuilder &, Location, Value, ValueRange) {});
  inside(op.getBody(), [&] {
    emit<scf::YieldOp>(
        body(index(op.getInductionVar()), op.getRegionIterArgs()));
  });
  return op.getResults();
}

void Emitter::loop(const Index &begin, const Index &end, int64_t step,
                   function_ref<void(const Index &)> body) {
  loop(begin, end, step, {}, [&](const Index &i, ValueRange) {
    body(i);
    return Values();
  });
}

void kb::eraseDeadOps(Block &block) {
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block))) {
    if (isOpTriviallyDead(&op)) {
      op.erase();
      continue;
    }
    for (Region &region : op.getRegions())
      for (Block &inner : region)
        eraseDeadOps(inner);
  }
}
