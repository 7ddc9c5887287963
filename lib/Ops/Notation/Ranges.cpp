// The range of an index. A primitive's sizes are fixed, so bounds that vary
// become a fixed range and a condition. With i < 100:
//
//   k <= i            tries k = 0 ... 99, and keeps those that are at most i
//   k in i - 2..i     tries k = i - 2 + 0 and k = i - 2 + 1
//   k < lengths[b]    tries the whole axis that k indexes

#include "Evaluator.h"
#include "Functions.h"

#include "llvm/Support/SaveAndRestore.h"

#include <array>
#include <cmath>

using namespace kb;
using namespace kb::notation;
using ops::Val;
using Kind = Expr::Kind;

/// A value is each slope times its slot's counter, plus something in
/// [low, high]. Slopes let `(i + 1) - (i - 2)` be exactly 3.
struct Evaluator::Span {
  double low = -HUGE_VAL, high = HUGE_VAL;
  std::array<double, kMaxRank> slopes = {};

  Span plus(const Span &other) const {
    Span sum{low + other.low, high + other.high};
    for (size_t slot = 0; slot < slopes.size(); ++slot)
      sum.slopes[slot] = slopes[slot] + other.slopes[slot];
    return sum;
  }
  Span times(double factor) const {
    if (factor == 0)
      return {0, 0};
    Span scaled = *this;
    std::tie(scaled.low, scaled.high) =
        std::minmax({low * factor, high * factor});
    for (double &slope : scaled.slopes)
      slope *= factor;
    return scaled;
  }
};

std::pair<double, double> Evaluator::limitsOf(const Span &span) const {
  double low = span.low, high = span.high;
  for (auto [slope, variable] : llvm::zip(span.slopes, scope.variables)) {
    double last = slope * static_cast<double>(
                              std::max<int64_t>(variable.range.count - 1, 0));
    low += std::min(last, 0.0);
    high += std::max(last, 0.0);
  }
  return {std::floor(low), std::ceil(high)};
}

Expected<Evaluator::Span> Evaluator::spanOfIndex(unsigned slot) {
  const Range &range = scope.variables[slot].range;
  auto first = static_cast<double>(range.first);
  Span own{first, first};
  own.slopes[slot] = 1;
  if (!range.origin)
    return own;
  KB_ASSIGN(Span origin, spanOf(*range.origin));
  return origin.plus(own);
}

Expected<Evaluator::Span> Evaluator::spanOf(const Expr &expr) {
  if (expr.isConstant) {
    KB_ASSIGN(int64_t value, evaluateSize(expr));
    return Span{static_cast<double>(value), static_cast<double>(value)};
  }
  if (expr.kind == Kind::Index)
    return spanOfIndex(expr.slot);
  StringRef mark = expr.text;
  if (expr.kind == Kind::Bound) {
    KB_ASSIGN(Span span, spanOf(expr.operands[0]));
    return span.plus({expr.number.real, expr.number.real});
  }
  bool picks = expr.kind == Kind::Call && (mark == "min" || mark == "max");
  if (!picks && !llvm::is_contained({"+", "-", "*", "/", "//", "%"}, mark))
    return Span();
  KB_ASSIGN(Span a, spanOf(expr.operands[0]));
  if (expr.kind == Kind::Unary)
    return a.times(-1);
  KB_ASSIGN(Span b, spanOf(expr.operands[1]));
  if (picks) {
    auto [aLow, aHigh] = limitsOf(a);
    auto [bLow, bHigh] = limitsOf(b);
    return mark == "min" ? Span{std::min(aLow, bLow), std::min(aHigh, bHigh)}
                         : Span{std::max(aLow, bLow), std::max(aHigh, bHigh)};
  }
  if (mark == "+" || mark == "-")
    return a.plus(b.times(mark == "+" ? 1 : -1));
  if (mark == "*" && expr.operands[0].isConstant)
    return b.times(a.low);
  if (!expr.operands[1].isConstant || (mark != "*" && b.low <= 0))
    return Span();
  if (mark == "*")
    return a.times(b.low);
  if (mark == "%")
    return Span{0, b.low - 1};
  return a.plus({1 - b.low, 0}).times(1 / b.low);
}

/// The operands of `max(a, b)`, or of `min`, each of which bounds it.
static void collectParts(const Expr &expr, StringRef function,
                         SmallVector<const Expr *> &parts) {
  if (expr.kind != Kind::Call || expr.text != function)
    return parts.push_back(&expr);
  for (const Expr &operand : expr.operands)
    collectParts(operand, function, parts);
}

Expected<Range> Evaluator::varyingRangeOf(const Binder &binder) {
  auto isSize = [](double value) {
    return std::abs(value) <= static_cast<double>(kMaxElements);
  };
  const Expr &end = binder.bounds.back();
  KB_ASSIGN(Span last, spanOf(end));
  double low = 0, high = limitsOf(last).second, narrowest = HUGE_VAL;
  const Expr *origin = nullptr;
  if (binder.bounds.size() == 2) {
    KB_ASSIGN(Span first, spanOf(binder.bounds[0]));
    low = limitsOf(first).first;
    SmallVector<const Expr *> starts, ends;
    collectParts(binder.bounds[0].operands[0], "max", starts);
    collectParts(end.operands[0], "min", ends);
    for (const Expr *from : starts)
      for (const Expr *to : ends) {
        KB_ASSIGN(Span a, spanOf(*from));
        KB_ASSIGN(Span b, spanOf(*to));
        double width = limitsOf(b.plus(a.times(-1))).second;
        if (width < narrowest && !from->isConstant)
          std::tie(narrowest, origin) = std::pair(width, from);
      }
  }
  if (isSize(narrowest) && !(2 * narrowest > high - low))
    return Range{0, static_cast<int64_t>(std::max(narrowest, 0.0)), origin};
  if (isSize(low) && isSize(high))
    return Range{static_cast<int64_t>(low),
                 static_cast<int64_t>(std::max(high - low, 0.0))};
  if (binder.axes.empty())
    return source.error(binder.name,
                        "the range of '{0}' has no limit that is known when "
                        "compiling; give it one with min and max",
                        binder.name);
  KB_ASSIGN(Range range, rangeOfAxes(binder));
  if (isSize(low) && low < 0) {
    range.first = static_cast<int64_t>(low);
    range.count -= range.first;
  }
  range.isAssumed = true;
  return range;
}

Expected<Range> Evaluator::rangeOfAxes(const Binder &binder) {
  // Guarded reads have a say only where there is no other.
  auto axes = llvm::filter_to_vector(
      binder.axes, [](const AxisUse &use) { return !use.isGuarded; });
  if (axes.empty())
    llvm::append_range(axes, binder.axes);
  auto axisOf = [&](const AxisUse &use) {
    return use.form.axisAt(use.place, ellipsis.size());
  };
  auto sizeOf = [&](const AxisUse &use) {
    return tensors.at(use.tensor).shape()[axisOf(use)];
  };
  const AxisUse &first = axes.front();
  for (const AxisUse &use : axes)
    if (sizeOf(use) != sizeOf(first))
      return source.error(use.at,
                          "'{0}' runs over {1} in axis {2} of '{3}', but over "
                          "{4} in axis {5} of '{6}'",
                          binder.name, sizeOf(first), axisOf(first),
                          first.tensor, sizeOf(use), axisOf(use), use.tensor);
  return Range{0, sizeOf(first)};
}

Expected<Range> Evaluator::rangeOf(const Binder &binder) {
  if (binder.name == kEllipsis)
    return rangeOfEllipsis();
  if (binder.condition)
    return varyingRangeOf(binder);
  if (binder.bounds.empty())
    return rangeOfAxes(binder);
  KB_ASSIGN(int64_t end, evaluateSize(binder.bounds.back()));
  if (binder.bounds.size() == 1)
    return Range{0, std::max<int64_t>(end, 0)};
  KB_ASSIGN(int64_t first, evaluateSize(binder.bounds.front()));
  return Range{first, std::max<int64_t>(end - first, 0)};
}

/// Gives whether each index lies between its bounds, which becomes a premise.
Expected<Val> Evaluator::enterRanges(const Expr &reduction) {
  bool needsTerm = findByName(allCombinations(), reduction.text)->kind ==
                   Combination::Kind::Position;
  Val all = ops::always();
  for (auto [place, binder] : llvm::enumerate(reduction.binders)) {
    if (!binder.condition)
      continue;
    Range range = scope.variables[reduction.slot + place].range;
    if (range.isAssumed || needsTerm) {
      Term first = ops::Scalar(0);
      if (binder.bounds.size() == 2) {
        KB_ASSIGN(first, evaluate(binder.bounds[0]));
      }
      KB_ASSIGN(Term last, evaluate(binder.bounds.back()));
      KB_ASSIGN(Val isUsed, premisesAreMet());
      Val start = arithmetic.convert(first, DType::I64),
          end = arithmetic.convert(last, DType::I64);
      int64_t limit = range.first + range.count;
      if (needsTerm)
        ops::check(start < end || !isUsed,
                   "'" + reduction.text + "' is taken over an empty range");
      if (range.isAssumed)
        ops::check((start >= range.first && end <= limit) || start >= end ||
                       !isUsed,
                   llvm::formatv("the range of '{0}' must lie in [{1}, {2})",
                                 binder.name, range.first, limit));
    }
    KB_ASSIGN(Term holds, evaluate(*binder.condition));
    Val isMet = arithmetic.truth(holds);
    scope.premises.push_back({&*binder.condition, true, isMet});
    all = all && isMet;
  }
  return all;
}
