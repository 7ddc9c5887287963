#include "Digits.h"

#include <numeric>

using namespace mlir;
using namespace kb;
using namespace kb::ranged;

Digits ranged::merged(ArrayRef<Formula> digits) {
  Digits result;
  for (const Formula &digit : digits) {
    if (!result.empty() && (!digit.varies() || result.back() == 1))
      result.back() = result.back() * digit;
    else
      result.push_back(digit);
  }
  return result;
}

std::vector<Digits> ranged::runsOf(ArrayRef<Formula> digits,
                                   const Formula &size) {
  constexpr int64_t kLargestFactor = 1 << 16;
  Digits all = merged(digits);
  std::vector<Digits> runs;
  for (size_t first = 0; first < all.size(); ++first) {
    int64_t before = first > 0 ? all[first - 1].commonFactor() : 1;
    for (size_t last = first; all[first].varies() && last < all.size();
         ++last) {
      Digits run(all.begin() + first, all.begin() + last + 1);
      int64_t after = run.back().commonFactor();
      run.back() = *run.back().dividedBy(after);
      std::optional<Formula> rest = size.dividedBy(productOf(run));
      int64_t fixed = rest ? rest->asConstant().value_or(0) : 0;
      for (int64_t outer = std::min(std::gcd(fixed, before), kLargestFactor);
           fixed > 0 && outer > 0; --outer) {
        if (fixed % outer != 0 || before % outer != 0 ||
            after % (fixed / outer) != 0)
          continue;
        Digits whole = run;
        whole.insert(whole.begin(), outer);
        whole.emplace_back(fixed / outer);
        runs.push_back(merged(whole));
      }
    }
  }
  return runs;
}

LiveIndex::LiveIndex(const Index &atom, std::optional<Formula> end) {
  if (atom.isConstant())
    constant = atom.constant();
  else
    terms.push_back({atom, 1, std::move(end)});
}

LiveIndex LiveIndex::operator+(const LiveIndex &other) const {
  LiveIndex sum = *this;
  sum.constant = constant + other.constant;
  for (const Term &term : other.terms) {
    auto *same = llvm::find_if(
        sum.terms, [&](const Term &each) { return each.atom == term.atom; });
    if (same == sum.terms.end())
      sum.terms.push_back(term);
    else
      same->factor = same->factor + term.factor;
  }
  llvm::erase_if(sum.terms, [](const Term &term) { return term.factor == 0; });
  return sum;
}

LiveIndex LiveIndex::operator*(const Formula &factor) const {
  LiveIndex result = *this;
  result.constant = constant * factor;
  for (Term &term : result.terms)
    term.factor = term.factor * factor;
  return result;
}

static bool isBounded(const Index &index) {
  return index.range().within(-kMaxElements, kMaxElements);
}

Index LiveIndices::lower(const LiveIndex &index) {
  Index sum = size(index.constant);
  for (const LiveIndex::Term &term : index.terms) {
    if (std::optional<int64_t> factor = term.factor.asConstant()) {
      sum = sum + term.atom * *factor;
      continue;
    }
    ++cost;
    failed |= !isBounded(term.atom);
    // The fixed factor stays outside, where it proves alignment.
    int64_t unit = term.factor.commonFactor();
    if (!failed)
      sum = sum + multiplyAtRunTime(out, term.atom,
                                    size(*term.factor.dividedBy(unit))) *
                      unit;
  }
  return sum.recombined();
}

/// One more than its greatest value at a live point, if it is never negative
/// there.
std::optional<Formula> LiveIndices::endOf(const LiveIndex &index) const {
  Formula least = index.constant, most = index.constant;
  for (const LiveIndex::Term &term : index.terms) {
    bool rises = isNeverNegative(term.factor);
    if (!term.end || (!rises && !isNeverNegative(term.factor * -1)))
      return std::nullopt;
    Formula &side = rises ? most : least;
    side = side + term.factor * (*term.end - 1);
  }
  return isNeverNegative(least) ? std::optional(most + 1) : std::nullopt;
}

std::pair<LiveIndex, LiveIndex> LiveIndices::divide(const LiveIndex &index,
                                                    const Formula &divisor) {
  constexpr int64_t kDivision = 4;
  LiveIndex whole, rest;
  if (std::optional<Formula> part = index.constant.dividedBy(divisor))
    whole.constant = *part;
  else
    rest.constant = index.constant;
  for (LiveIndex::Term term : index.terms) {
    std::optional<Formula> part = term.factor.dividedBy(divisor);
    term.factor = part.value_or(term.factor);
    (part ? whole : rest).terms.push_back(term);
  }
  std::optional<Formula> end = endOf(rest);
  if ((rest.terms.empty() && rest.constant == 0) ||
      (end && isNeverNegative(divisor - *end)))
    return {whole, rest};

  int64_t unit = divisor.commonFactor();
  if (divisor.varies() && unit > 1) {
    auto [units, within] = divide(rest, unit);
    auto [quotient, remainder] = divide(units, *divisor.dividedBy(unit));
    return {whole + quotient, remainder * unit + within};
  }
  Index dividend = lower(rest);
  if (divisor.varies()) {
    cost += kDivision;
    failed |= !isBounded(dividend) || (!end && dividend.range().min < 0);
    if (failed)
      return {};
    dividend = out.max(dividend, 0);
  }
  auto [quotient, remainder] = divideAtRunTime(out, dividend, size(divisor));
  return {whole + LiveIndex(quotient, end ? end->dividedBy(divisor) : end),
          LiveIndex(remainder, divisor)};
}

LiveIndex LiveIndices::indexAt(const Index &place, const Digits &digits,
                               Value &live) {
  LiveIndex index;
  for (auto [digit, atom] :
       llvm::zip_equal(digits, delinearize(place, valuesAt(digits, highest)))) {
    index = index * digit + LiveIndex(atom, digit);
    if (digit.varies())
      live = out.both(live, out.less(atom, size(digit)));
  }
  return index;
}

Index LiveIndices::placeOf(LiveIndex index, const Digits &digits) {
  Index place;
  int64_t stride = 1;
  for (size_t which = digits.size(); which-- > 1;) {
    auto [outer, own] = divide(index, digits[which]);
    place = place + lower(own) * stride;
    stride *= digits[which].at(highest);
    index = outer;
  }
  return (place + lower(index) * stride).recombined();
}
