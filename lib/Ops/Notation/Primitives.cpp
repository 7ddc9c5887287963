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

Expected<Range> Evaluator::rangeOf(const Binder &binder) {
  if (!binder.bounds.empty()) {
    KB_ASSIGN(int64_t end, evaluateSize(binder.bounds.back()));
    if (binder.bounds.size() == 1)
      return Range{0, std::max<int64_t>(end, 0)};
    KB_ASSIGN(int64_t first, evaluateSize(binder.bounds.front()));
    return Range{first, std::max<int64_t>(end - first, 0)};
  }
  // Guarded reads have a say only where there is no other.
  auto axes = llvm::filter_to_vector(
      binder.axes, [](const AxisUse &use) { return !use.isGuarded; });
  if (axes.empty())
    llvm::append_range(axes, binder.axes);
  auto sizeOf = [&](const AxisUse &use) {
    return tensors.at(use.tensor).size(use.axis);
  };
  const AxisUse &first = axes.front();
  for (const AxisUse &use : axes)
    if (sizeOf(use) != sizeOf(first))
      return source.error(use.at,
                          "'{0}' runs over {1} in axis {2} of '{3}', but over "
                          "{4} in axis {5} of '{6}'",
                          binder.name, sizeOf(first), first.axis, first.tensor,
                          sizeOf(use), use.axis, use.tensor);
  return Range{0, sizeOf(first)};
}

Expected<SmallVector<Range>> Evaluator::rangesOf(ArrayRef<Binder> binders) {
  SmallVector<Range> ranges;
  for (const Binder &binder : binders) {
    KB_ASSIGN(ranges.emplace_back(), rangeOf(binder));
  }
  return ranges;
}

void Evaluator::addVariables(ArrayRef<Range> ranges) {
  for (const Range &range : ranges)
    scope.variables.push_back(
        {range, range.first,
         range.first + std::max<int64_t>(range.count - 1, 0)});
}

Evaluator::Domain Evaluator::domainOf(Slots slots) const {
  Domain domain;
  for (auto [slot, variable] : llvm::enumerate(scope.variables))
    if (slots >> slot & 1) {
      domain.slots.push_back(slot);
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
    for (auto [slot, index] : llvm::zip_equal(domain.slots, indices))
      scope.variables[slot].position = index.value;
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
  addVariables(ranges);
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

Expected<Tensor> Evaluator::buildReduction(const Expr &expr, Body body) {
  const Combination &how = *findByName(allCombinations(), expr.text);
  KB_ASSIGN(SmallVector<Range> ranges, rangesOf(expr.binders));
  addVariables(ranges);
  Domain domain =
      domainOf(expr.uses | llvm::maskTrailingZeros<Slots>(expr.slot));
  ArrayRef<int64_t> outer = ArrayRef(domain.shape).drop_back(ranges.size()),
                    inner = ArrayRef(domain.shape).take_back(ranges.size());
  bool givesPosition = how.kind == Combination::Kind::Position;
  if (givesPosition && ranges[0].count == 0)
    return source.error(expr.text, "'{0}' is taken over an empty range",
                        expr.text);
  auto build = [&](DType dtype, Element element) {
    if (how.kind == Combination::Kind::Mean && !isFloat(dtype))
      dtype = arithmetic.realType;
    SmallVector<ops::Fold, 2> folds = {
        {how.combiner, combinedIn(how.combiner, dtype)}};
    if (givesPosition)
      folds.push_back({Combiner::Arg, DType::I64});
    auto terms = [&](Idxs i, Idxs k) {
      ops::IdxList all(i);
      llvm::append_range(all, k);
      ops::Vals vals = {element(all).to(folds[0].dtype)};
      if (givesPosition)
        vals.push_back((k[0] + ranges[0].first).to(DType::I64));
      return vals;
    };
    return ops::reduce(folds, outer, inner, terms).back();
  };
  return buildPrimitive(expr.text, domain, body, build);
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
  int64_t axis = llvm::find(domain.slots, expr.slot) - domain.slots.begin();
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
    indices.emplace_back(scope.variables[slot].position);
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
  KB_ASSIGN(SmallVector<Range> ranges, rangesOf(expr.binders));
  double count = 1;
  for (const Range &range : ranges)
    count *= static_cast<double>(range.count);
  return arithmetic.binary("/", total, ops::Scalar(count));
}
