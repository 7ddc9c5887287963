#include "kb/Analysis/Index.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/MathExtras.h"

#include <numeric>

using namespace kb;
using llvm::divideFloorSigned;

static int64_t saturate(__int128 value) {
  return static_cast<int64_t>(
      std::clamp<__int128>(value, -Interval::kUnbounded, Interval::kUnbounded));
}

Interval Interval::operator+(Interval other) const {
  bool openBelow = std::min(min, other.min) == -kUnbounded;
  bool openAbove = std::max(max, other.max) == kUnbounded;
  return {openBelow ? -kUnbounded : saturate(__int128(min) + other.min),
          openAbove ? kUnbounded : saturate(__int128(max) + other.max)};
}

Interval Interval::operator*(int64_t factor) const {
  int64_t a = saturate(__int128(min) * factor);
  int64_t b = saturate(__int128(max) * factor);
  return {std::min(a, b), std::max(a, b)};
}

Interval Interval::floorDiv(int64_t divisor) const {
  return {min == -kUnbounded ? min : divideFloorSigned(min, divisor),
          max == kUnbounded ? max : divideFloorSigned(max, divisor)};
}

Interval Index::range() const {
  Interval result = {offset, offset};
  for (const Term &term : termList)
    result = result + term.atom->range * term.factor;
  return result;
}

int64_t Index::commonFactor() const {
  int64_t common = 0;
  for (const Term &term : termList)
    common = std::gcd(common, term.factor);
  return common;
}

bool Index::isMultipleOf(int64_t divisor) const {
  return offset % divisor == 0 && commonFactor() % divisor == 0;
}

bool Index::isLinear() const {
  return llvm::all_of(termList, [](const Term &term) {
    return term.atom->kind == Atom::Kind::Variable;
  });
}

int64_t Index::factorOf(const Index &variable) const {
  for (const Term &term : termList)
    if (!variable.isConstant() && term.atom == variable.terms()[0].atom)
      return term.factor;
  return 0;
}

bool Index::dependsOn(const Index &variable) const {
  return factorOf(variable) != 0 ||
         llvm::any_of(termList, [&](const Term &term) {
           return term.atom->dividend.dependsOn(variable);
         });
}

namespace kb {
Index operator+(const Index &a, const Index &b) {
  Index sum(a.offset + b.offset);
  const Index::Term *x = a.termList.begin(), *y = b.termList.begin();
  while (x != a.termList.end() && y != b.termList.end()) {
    if (x->atom != y->atom) {
      sum.termList.push_back(x->atom->number < y->atom->number ? *x++ : *y++);
      continue;
    }
    if (int64_t factor = x->factor + y->factor)
      sum.termList.push_back({x->atom, factor});
    ++x;
    ++y;
  }
  sum.termList.append(x, a.termList.end());
  sum.termList.append(y, b.termList.end());
  return sum;
}
} // namespace kb

Index Index::operator*(int64_t factor) const {
  if (factor == 0)
    return 0;
  Index result = *this;
  result.offset *= factor;
  for (Term &term : result.termList)
    term.factor *= factor;
  return result;
}

namespace {
/// `unit * whole + rest`.
struct Split {
  Index whole, rest;
  int64_t unit = 1;
  /// Whether `rest` is known to lie in [0, unit).
  bool exact = false;
};
} // namespace

static Split splitBy(const Index &index, int64_t unit) {
  Split split{divideFloorSigned(index.constant(), unit),
              llvm::mod(index.constant(), unit), unit};
  for (const Index::Term &term : index.terms()) {
    if (term.factor % unit == 0)
      split.whole = split.whole + Index(*term.atom) * (term.factor / unit);
    else
      split.rest = split.rest + Index(*term.atom) * term.factor;
  }
  Interval quotient = split.rest.range().floorDiv(unit);
  if (quotient.min == quotient.max) {
    split.whole = split.whole + quotient.min;
    split.rest = split.rest - quotient.min * unit;
    split.exact = true;
  }
  return split;
}

/// The exact split by the largest proper factor of `divisor`, if there is one.
static std::optional<Split> splitByFactor(const Index &index, int64_t divisor) {
  SmallVector<int64_t, 8> units;
  for (const Index::Term &term : index.terms()) {
    int64_t unit = std::gcd(term.factor, divisor);
    for (size_t i = 0, known = units.size(); i < known; ++i)
      if (int64_t common = std::gcd(units[i], unit);
          !llvm::is_contained(units, common))
        units.push_back(common);
    if (!llvm::is_contained(units, unit))
      units.push_back(unit);
  }
  llvm::sort(units, std::greater<>());
  for (int64_t unit : units)
    if (Split split = splitBy(index, unit); unit > 1 && split.exact)
      return split;
  return std::nullopt;
}

/// The atom that `index` is, if it is one of this kind plus a constant.
static const Atom *loneAtom(const Index &index, Atom::Kind kind) {
  ArrayRef<Index::Term> terms = index.terms();
  bool lone = terms.size() == 1 && terms[0].factor == 1;
  return lone && terms[0].atom->kind == kind ? terms[0].atom : nullptr;
}

Index Index::operator/(int64_t divisor) const {
  Split split = splitBy(*this, divisor);
  const Index &rest = split.rest;
  if (split.exact)
    return split.whole;
  if (std::optional<Split> part = splitByFactor(rest, divisor))
    return split.whole + part->whole / (divisor / part->unit);
  if (const Atom *inner = loneAtom(rest, Atom::Kind::Quotient))
    return split.whole + (inner->dividend + rest.offset * inner->divisor) /
                             (inner->divisor * divisor);
  if (const Atom *inner = loneAtom(rest, Atom::Kind::Remainder);
      inner && rest.offset == 0 && inner->divisor % divisor == 0)
    return split.whole + inner->dividend / divisor % (inner->divisor / divisor);
  return split.whole + rest.termList[0].atom->pool->divide(Atom::Kind::Quotient,
                                                           rest, divisor);
}

Index Index::operator%(int64_t divisor) const {
  Split split = splitBy(*this, divisor);
  const Index &rest = split.rest;
  if (split.exact)
    return rest;
  if (std::optional<Split> part = splitByFactor(rest, divisor))
    return part->whole % (divisor / part->unit) * part->unit + part->rest;
  if (const Atom *inner = loneAtom(rest, Atom::Kind::Remainder);
      inner && inner->divisor % divisor == 0)
    return (inner->dividend + rest.offset) % divisor;
  return rest.termList[0].atom->pool->divide(Atom::Kind::Remainder, rest,
                                             divisor);
}

/// Orders expressions by their divisions first, and their terms second.
static int64_t costOf(const Index &index) {
  int64_t cost = 0;
  for (const Index::Term &term : index.terms())
    cost += term.atom->kind == Atom::Kind::Variable ? 1 : 64;
  return cost;
}

/// Writes each `x % c` as `x - c * (x / c)`, so that like quotients cancel.
static Index withoutRemainders(const Index &index, int depth) {
  Index result = index.constant();
  for (auto [atom, factor] : index.terms()) {
    Index part(*atom);
    if (atom->kind == Atom::Kind::Remainder && depth > 0)
      part = withoutRemainders(atom->dividend - atom->dividend / atom->divisor *
                                                    atom->divisor,
                               depth - 1);
    result = result + part * factor;
  }
  return result;
}

Index Index::recombined() const {
  if (isLinear() || termList.size() < 2)
    return *this;
  Index best = withoutRemainders(*this, /*depth=*/4);
  // A remainder has a tighter range than its expansion, so bring back those
  // that did not cancel.
  for (auto [atom, factor] : SmallVector<Term, 4>(best.termList)) {
    if (atom->kind != Atom::Kind::Quotient || factor % atom->divisor != 0)
      continue;
    Index multiple = atom->dividend - atom->dividend % atom->divisor;
    Index folded =
        best - Index(*atom) * factor + multiple * (factor / atom->divisor);
    if (costOf(folded) < costOf(best))
      best = folded;
  }
  return costOf(best) / 64 < costOf(*this) / 64 ? best : *this;
}

Index IndexPool::variable(Interval range) {
  if (range.min == range.max)
    return range.min;
  auto number = static_cast<unsigned>(atoms.size());
  return Index(atoms.emplace_back(
      Atom{Atom::Kind::Variable, number, range, 0, 1, this}));
}

Index IndexPool::divide(Atom::Kind kind, const Index &dividend,
                        int64_t divisor) {
  std::vector<int64_t> key = {static_cast<int64_t>(kind), divisor,
                              dividend.constant()};
  for (auto [atom, factor] : dividend.terms())
    key.insert(key.end(), {atom->number, factor});
  const Atom *&atom = divisions[key];
  if (!atom) {
    Interval range = kind == Atom::Kind::Quotient
                         ? dividend.range().floorDiv(divisor)
                         : Interval{0, divisor - 1};
    auto number = static_cast<unsigned>(atoms.size());
    atom =
        &atoms.emplace_back(Atom{kind, number, range, dividend, divisor, this});
  }
  return Index(*atom);
}

Indices kb::anyPointOf(ArrayRef<int64_t> shape, IndexPool &pool) {
  Indices point;
  for (int64_t size : shape)
    point.push_back(pool.below(size));
  return point;
}

static Index dot(ArrayRef<Index> indices, ArrayRef<int64_t> shape,
                 ArrayRef<int64_t> strides) {
  Index sum;
  for (auto [index, size, stride] : llvm::zip_equal(indices, shape, strides))
    if (size != 1)
      sum = sum + index * stride;
  return sum.recombined();
}

Index kb::linearize(ArrayRef<Index> indices, ArrayRef<int64_t> shape) {
  return dot(indices, shape, rowMajorStrides(shape));
}

Indices kb::delinearize(const Index &position, ArrayRef<int64_t> shape) {
  Indices indices(shape.size());
  Index rest = position;
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] <= 1)
      continue;
    bool outermost = product(shape.take_front(axis)) <= 1;
    indices[axis] = outermost ? rest : rest % shape[axis];
    rest = rest / shape[axis];
  }
  return indices;
}

Index kb::addressOf(const TensorSpec &spec, ArrayRef<Index> indices) {
  if (indices.size() == spec.shape.size())
    return dot(indices, spec.shape, spec.strides) + spec.offset;
  if (spec.isContiguous())
    return indices[0] + spec.offset;
  return addressOf(spec, delinearize(indices[0], spec.shape));
}
