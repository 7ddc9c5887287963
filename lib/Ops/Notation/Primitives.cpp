// Statements become maps. Bodies do not nest, so a reduction or a scan becomes
// a primitive of its own, over just the indices that it uses, and is then read:
//
//   y[i, j] = x[i, j] / sum(k: x[i, k])
//
// gives t[i] = reduce over k of x[i, k], and y[i, j] = x[i, j] / t[i].

#include "Evaluator.h"
#include "Functions.h"

#include "llvm/Support/SaveAndRestore.h"

using namespace kb;
using namespace kb::notation;
using ops::Idxs;
using ops::Tensor;
using ops::Val;
using Element = function_ref<Val(Idxs)>;

void Evaluator::addVariable(const Range &range) {
  scope.variables.push_back(
      {range, range.first,
       range.first + std::max<int64_t>(range.count - 1, 0)});
}

Evaluator::Domain Evaluator::domainOf(Slots slots) const {
  Domain domain;
  for (auto [slot, variable] : llvm::enumerate(scope.variables))
    if (slots >> slot & 1) {
      domain.slots.push_back(slot);
      if (variable.range.isEllipsis)
        llvm::append_range(domain.shape, ellipsis);
      else
        domain.shape.push_back(variable.range.count);
    }
  return domain;
}

/// `build` is given the type of `body`, and a way to compute it.
Expected<Tensor> Evaluator::buildPrimitive(StringRef at, const Domain &domain,
                                           Body body, Build build) {
  if (llvm::errorToBool(ops::checkShape(at, domain.shape)))
    return source.error(at, "'{0}' ranges over {1}, which is too large", at,
                        toString(domain.shape));
  Slots slots = 0;
  for (unsigned slot : domain.slots)
    slots |= Slots(1) << slot;
  std::optional<Failure> failure;
  DType dtype = DType::F32;
  auto element = [&](Idxs indices) {
    llvm::SaveAndRestore outer(scope);
    for (unsigned slot : domain.slots) {
      scope.variables[slot].positions =
          ops::valuesOf(indices.take_front(numAxesOf(slot)));
      indices = indices.drop_front(numAxesOf(slot));
    }
    for (Premise &premise : scope.premises) {
      premise.isMet.reset();
      if (premise.condition && (premise.condition->uses & ~slots) != 0)
        premise.condition = nullptr;
    }
    Expected<Term> term = body();
    if (!term)
      failure = takeFailure(term.takeError());
    Val val = failure ? ops::constant(0, dtype) : arithmetic.element(*term);
    dtype = val.dtype;
    return val;
  };
  // A primitive needs its type before its body, so a first one is thrown away.
  ops::map(domain.shape, dtype, element).value.getDefiningOp()->erase();
  if (failure)
    return makeError(*failure);
  return build(dtype, element);
}

Expected<Tensor> Evaluator::define(const Statement &statement,
                                   ArrayRef<Range> ranges,
                                   std::optional<DType> dtype) {
  llvm::SaveAndRestore outer(scope);
  for (const Range &range : ranges)
    addVariable(range);
  Domain domain = domainOf(~Slots(0));
  auto body = [&]() -> Expected<Term> {
    if (dtype && !isFloat(*dtype) && *dtype != DType::Bool)
      integerValue = &statement.value;
    KB_ASSIGN(Term term, evaluate(statement.value));
    return dtype ? arithmetic.convert(term, *dtype) : term;
  };
  return buildPrimitive(statement.name, domain, body,
                        [&](DType own, Element element) {
                          return ops::map(domain.shape, own, element);
                        });
}

/// Only a sum or a product can leave the type of its terms.
static DType combinedIn(Combiner combiner, DType dtype) {
  bool selects = combiner == Combiner::Max || combiner == Combiner::Min;
  return selects ? ops::computedIn(dtype) : ops::accumulatorFor(dtype);
}

/// What a term that lies outside its range becomes.
static Val neutralOf(Combiner combiner, DType dtype) {
  if (combiner == Combiner::Max)
    return ops::lowest(dtype);
  if (combiner == Combiner::Min)
    return ops::highest(dtype);
  return ops::constant(combiner == Combiner::Mul ? 1 : 0, dtype);
}

static bool hasVaryingRange(const Expr &reduction) {
  return llvm::any_of(reduction.binders, [](const Binder &binder) {
    return binder.condition.has_value();
  });
}

Expected<Tensor> Evaluator::buildReduction(const Expr &expr, Body body) {
  const Combination &how = *findByName(allCombinations(), expr.text);
  // One that stands in a bound is built while that bound's index is in scope.
  scope.variables.truncate(expr.slot);
  for (Premise &premise : scope.premises)
    if (premise.condition && premise.condition->uses >> expr.slot)
      premise.condition = nullptr;
  for (const Binder &binder : expr.binders) {
    KB_ASSIGN(Range range, rangeOf(binder));
    addVariable(range);
  }
  Domain domain =
      domainOf(expr.uses | llvm::maskTrailingZeros<Slots>(expr.slot));
  Shape outer = domainOf(expr.uses).shape;
  ArrayRef<int64_t> inner = ArrayRef(domain.shape).drop_front(outer.size());
  bool givesPosition = how.kind == Combination::Kind::Position;
  bool isMean = how.kind == Combination::Kind::Mean;
  if (givesPosition && inner[0] == 0)
    return source.error(expr.text, "'{0}' is taken over an empty range",
                        expr.text);

  // Each evaluation of the term leaves these beside it.
  std::optional<Val> isInRange, position;
  auto term = [&]() -> Expected<Term> {
    if (hasVaryingRange(expr)) {
      KB_ASSIGN(isInRange, enterRanges(expr));
    }
    if (givesPosition) {
      KB_ASSIGN(Term index, evaluateIndex(expr.slot));
      position = arithmetic.convert(index, DType::I64);
      // A term before the range's start may tie with those in it.
      if (isInRange && expr.binders[0].bounds.size() == 2) {
        llvm::SaveAndRestore quiet(scope.skipsChecks, true);
        KB_ASSIGN(Term start, evaluate(expr.binders[0].bounds[0]));
        position = ops::max(*position, arithmetic.convert(start, DType::I64));
      }
    }
    return body();
  };
  auto build = [&](DType dtype, Element element) {
    if (isMean && !isFloat(dtype))
      dtype = arithmetic.realType;
    dtype = combinedIn(how.combiner, dtype);
    auto masked = [&](Idxs i, Idxs k) {
      ops::IdxList all(i);
      llvm::append_range(all, k);
      Val val = element(all).to(dtype);
      return isInRange
                 ? ops::select(*isInRange, val, neutralOf(how.combiner, dtype))
                 : val;
    };
    if (inner.empty())
      return ops::map(outer, dtype, [&](Idxs i) { return masked(i, {}); });
    SmallVector<ops::Fold, 2> folds = {{how.combiner, dtype}};
    if (givesPosition)
      folds.push_back({Combiner::Arg, DType::I64});
    else if (isMean && isInRange)
      folds.push_back({Combiner::Add, DType::I64});
    ops::Tensors totals = ops::reduce(folds, outer, inner, [&](Idxs i, Idxs k) {
      ops::Vals vals = {masked(i, k)};
      if (folds.size() > 1)
        vals.push_back(givesPosition ? *position : *isInRange);
      return vals;
    });
    if (!isMean || !isInRange)
      return totals.back();
    return ops::map(outer, dtype,
                    [&](Idxs i) { return totals[0](i) / totals[1](i); });
  };
  return buildPrimitive(expr.text, domain, term, build);
}

Expected<Tensor> Evaluator::buildScan(const Expr &expr) {
  // Earlier positions take part, whatever the conditions say of this one.
  Variable &along = scope.variables[expr.slot];
  along.low = along.range.first;
  along.high = along.low + std::max<int64_t>(along.range.count - 1, 0);
  for (Premise &premise : scope.premises)
    if (premise.condition && (premise.condition->uses >> expr.slot & 1))
      premise.condition = nullptr;

  Combiner combiner = findByName(allCombinations(), expr.text)->combiner;
  Domain domain = domainOf(expr.uses);
  int64_t axis = std::ssize(
      domainOf(expr.uses & llvm::maskTrailingOnes<Slots>(expr.slot)).shape);
  return buildPrimitive(
      expr.text, domain, [&] { return evaluate(expr.operands[0]); },
      [&](DType dtype, Element element) {
        return ops::scan(combiner, domain.shape, axis,
                         combinedIn(combiner, dtype), element);
      });
}

Expected<Term> Evaluator::readHoisted(const Expr &expr,
                                      function_ref<Expected<Tensor>()> build) {
  Tensor tensor = hoisted.lookup(&expr);
  if (!tensor) {
    OpBuilder &builder = ops::BuildScope::current().builder;
    OpBuilder::InsertionGuard guard(builder);
    builder.setInsertionPoint(builder.getInsertionBlock()->getParentOp());
    llvm::SaveAndRestore outer(scope);
    scope.roundsDivision = false;
    KB_ASSIGN(tensor, build());
    hoisted[&expr] = tensor;
  }
  ops::IdxList indices;
  for (unsigned slot : domainOf(expr.uses).slots)
    for (Value position : scope.variables[slot].positions)
      indices.emplace_back(position);
  return tensor(indices);
}

static void collectFactors(const Expr &expr,
                           SmallVector<const Expr *> &factors) {
  if (expr.text != "*")
    return factors.push_back(&expr);
  for (const Expr &operand : expr.operands)
    collectFactors(operand, factors);
}

Expected<Term> Evaluator::evaluateReduction(const Expr &expr) {
  // In `sum(k: alpha * a[i, k] * b[k, j])`, alpha * a would be an f32 factor.
  // With the constants outside the sum, both factors keep their own type.
  SmallVector<const Expr *> factors, scales;
  collectFactors(expr.operands[0], factors);
  llvm::copy_if(factors, std::back_inserter(scales),
                [](const Expr *factor) { return factor->isConstant; });
  llvm::erase_if(factors,
                 [](const Expr *factor) { return factor->isConstant; });
  auto isFloatRead = [&](const Expr *factor) {
    if (factor->kind == Expr::Kind::Guarded)
      factor = factor->operands.data();
    return factor->kind == Expr::Kind::Read &&
           isFloat(tensors.at(factor->text).dtype());
  };
  if (expr.text != "sum" || factors.size() != 2 ||
      !llvm::all_of(factors, isFloatRead)) {
    factors = {expr.operands.data()};
    scales.clear();
  }
  auto multiply = [&](Term product,
                      ArrayRef<const Expr *> others) -> Expected<Term> {
    for (const Expr *other : others) {
      KB_ASSIGN(Term factor, evaluate(*other));
      KB_ASSIGN(product, arithmetic.binary("*", product, factor));
    }
    return product;
  };
  auto body = [&]() -> Expected<Term> {
    KB_ASSIGN(Term first, evaluate(*factors[0]));
    return multiply(first, ArrayRef(factors).drop_front());
  };
  KB_ASSIGN(Term total,
            readHoisted(expr, [&] { return buildReduction(expr, body); }));
  if (findByName(allCombinations(), expr.text)->kind != Combination::Kind::Mean)
    return multiply(total, scales);
  if (hasVaryingRange(expr))
    return total;
  double count = 1;
  for (const Binder &binder : expr.binders) {
    KB_ASSIGN(Range range, rangeOf(binder));
    count *= static_cast<double>(range.count);
  }
  return arithmetic.binary("/", total, ops::Scalar(count));
}
