#include "kb/Support/Sizes.h"

#include "kb/Support/Words.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"

#include <numeric>

using namespace kb;

Error SizeRange::check(int64_t value) const {
  if (value < low || value > high)
    return invalid("the size '{0}' is {1}, must be from {2} to {3}", name,
                   value, low, high);
  if (value % multiple != 0)
    return invalid("the size '{0}' is {1}, must be a multiple of {2}", name,
                   value, multiple);
  return Error::success();
}

static bool isInName(char c) { return llvm::isAlnum(c) || c == '_'; }

Error kb::validate(SizeRanges sizes) {
  if (sizes.size() > kMaxSizes)
    return invalid("{0} sizes vary, must be at most {1}", sizes.size(),
                   kMaxSizes);
  for (auto [number, size] : llvm::enumerate(sizes)) {
    if (size.name.empty() || llvm::isDigit(size.name[0]) ||
        !llvm::all_of(size.name, isInName) ||
        llvm::is_contained(llvm::map_range(sizes.take_front(number),
                                           std::mem_fn(&SizeRange::name)),
                           size.name))
      return invalid("the size {0} must be named by an identifier of its own",
                     quote(size.name));
    if (size.low < 0 || size.low > size.high || size.high > INT32_MAX)
      return invalid("the size '{0}' is from {1} to {2}, must have 0 <= low <= "
                     "high < 2^31",
                     size.name, size.low, size.high);
    if (size.multiple < 1 || size.low % size.multiple != 0 ||
        size.high % size.multiple != 0)
      return invalid("the size '{0}' is a multiple of {1}, which must be "
                     "positive and divide {2} and {3}",
                     size.name, size.multiple, size.low, size.high);
  }
  return Error::success();
}

Shape kb::stepsOf(SizeRanges sizes, ArrayRef<int64_t> values) {
  Shape steps;
  for (auto [size, value] : llvm::zip_equal(sizes, values))
    steps.push_back(value / size.multiple);
  return steps;
}

Shape kb::highestSteps(SizeRanges sizes) {
  return Shape(llvm::map_range(
      sizes, [](const SizeRange &size) { return size.high / size.multiple; }));
}

Error kb::needsNumber(const SizeRange &size) {
  return unsupported("it needs the size '{0}' as a number", size.name);
}

static int64_t times(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) * b);
}

static int64_t plus(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) + b);
}

/// Multiplying both sides by a term keeps this order, as long division needs.
static bool precedes(const Formula::Term &a, const Formula::Term &b) {
  return a.sizes.size() != b.sizes.size() ? a.sizes.size() > b.sizes.size()
                                          : a.sizes < b.sizes;
}

static void addTerm(Formula &sum, Formula::Term term) {
  auto place = llvm::lower_bound(sum.terms, term, precedes);
  if (place == sum.terms.end() || place->sizes != term.sizes)
    place = sum.terms.insert(place, std::move(term));
  else
    place->factor = plus(place->factor, term.factor);
  if (place->factor == 0)
    sum.terms.erase(place);
}

Formula::Formula(int64_t constant) { addTerm(*this, {constant}); }

Formula Formula::steps(unsigned size) {
  Formula formula;
  formula.terms.push_back({1, {size}});
  return formula;
}

namespace kb {
Formula operator+(const Formula &a, const Formula &b) {
  Formula sum = a;
  for (const Formula::Term &term : b.terms)
    addTerm(sum, term);
  return sum;
}

Formula operator*(const Formula &a, const Formula &b) {
  Formula sum;
  for (const Formula::Term &x : a.terms) {
    for (const Formula::Term &y : b.terms) {
      Formula::Term term{times(x.factor, y.factor)};
      std::ranges::merge(x.sizes, y.sizes, std::back_inserter(term.sizes));
      addTerm(sum, std::move(term));
    }
  }
  return sum;
}
} // namespace kb

int64_t Formula::at(ArrayRef<int64_t> steps) const {
  int64_t sum = 0;
  for (const Term &term : terms) {
    int64_t value = term.factor;
    for (unsigned size : term.sizes)
      value = times(value, steps[size]);
    sum = plus(sum, value);
  }
  return sum;
}

std::optional<int64_t> Formula::asConstant() const {
  if (terms.empty())
    return 0;
  return terms[0].sizes.empty() ? std::optional(terms[0].factor) : std::nullopt;
}

int64_t Formula::commonFactor() const {
  int64_t common = 0;
  for (const Term &term : terms)
    common = std::gcd(common, term.factor);
  return common;
}

/// The same in the distances of the steps from their lowest values.
static Formula fromLowest(const Formula &formula, SizeRanges sizes) {
  Formula sum;
  for (const Formula::Term &term : formula.terms) {
    Formula value = term.factor;
    for (unsigned size : term.sizes)
      value = value *
              (Formula::steps(size) + sizes[size].low / sizes[size].multiple);
    sum = sum + value;
  }
  return sum;
}

bool Formula::neverFalls(SizeRanges sizes) const {
  return llvm::all_of(fromLowest(*this, sizes).terms, [](const Term &term) {
    return term.factor > 0 || term.sizes.empty();
  });
}

std::pair<int64_t, int64_t> Formula::bounds(SizeRanges sizes) const {
  int64_t least = 0, most = 0;
  for (const Term &term : fromLowest(*this, sizes).terms) {
    int64_t far = term.factor, near = term.sizes.empty() ? far : 0;
    for (unsigned size : term.sizes)
      far = times(far,
                  (sizes[size].high - sizes[size].low) / sizes[size].multiple);
    least = plus(least, std::min(near, far));
    most = plus(most, std::max(near, far));
  }
  return {least, most};
}

std::optional<Formula> Formula::dividedBy(const Formula &divisor) const {
  if (divisor.terms.empty())
    return std::nullopt;
  if (divisor == -1)
    return *this * -1;
  const Term &leading = divisor.terms[0];
  Formula quotient, rest = *this;
  while (!rest.terms.empty()) {
    const Term &next = rest.terms[0];
    if (next.factor == INT64_MIN || next.factor % leading.factor != 0 ||
        !std::ranges::includes(next.sizes, leading.sizes))
      return std::nullopt;
    Formula part;
    Term &term = part.terms.emplace_back(Term{next.factor / leading.factor});
    std::ranges::set_difference(next.sizes, leading.sizes,
                                std::back_inserter(term.sizes));
    quotient = quotient + part;
    rest = rest - part * divisor;
  }
  return quotient;
}

std::string Formula::toString(SizeRanges sizes) const {
  std::string text;
  for (const Term &term : terms) {
    uint64_t factor = term.factor < 0 ? -static_cast<uint64_t>(term.factor)
                                      : static_cast<uint64_t>(term.factor);
    SmallVector<std::string> parts;
    std::string divisions;
    for (unsigned number : term.sizes) {
      const SizeRange &size = sizes[number];
      uint64_t common = std::gcd(factor, static_cast<uint64_t>(size.multiple));
      factor /= common;
      parts.push_back(size.name);
      if (std::cmp_not_equal(common, size.multiple))
        divisions += " // " + std::to_string(size.multiple / common);
    }
    if (factor != 1 || parts.empty())
      parts.insert(parts.begin(), std::to_string(factor));
    if (!text.empty())
      text += term.factor < 0 ? " - " : " + ";
    else if (term.factor < 0)
      text += "-";
    text += llvm::join(parts, " * ") + divisions;
  }
  return text.empty() ? "0" : text;
}

namespace {
class FormulaParser {
public:
  FormulaParser(StringRef text, SizeRanges sizes)
      : text(text), rest(text), sizes(sizes) {}
  Expected<Formulas> list();

private:
  bool take(StringRef token) {
    rest = rest.ltrim();
    return rest.consume_front(token);
  }
  Error expected(StringRef what) const {
    return invalid("the formula {0} must have {1} at character {2}",
                   quote(text), what, text.size() - rest.size() + 1);
  }
  Expected<Formula> sum(int depth);
  Expected<Formula> product(int depth);
  Expected<Formula> factor(int depth);

  StringRef text, rest;
  SizeRanges sizes;
};
} // namespace

Expected<Formula> FormulaParser::factor(int depth) {
  constexpr int kDeepest = 32;
  if (depth > kDeepest)
    return expected("less nesting");
  if (take("-")) {
    KB_ASSIGN(Formula value, factor(depth + 1));
    return value * -1;
  }
  if (take("(")) {
    KB_ASSIGN(Formula value, sum(depth + 1));
    if (!take(")"))
      return expected("')'");
    return value;
  }
  StringRef word = rest.take_while(isInName);
  std::optional<Formula> value;
  if (int64_t number = 0; !word.getAsInteger(10, number))
    value = number;
  for (auto [number, size] : llvm::enumerate(sizes))
    if (size.name == word)
      value = Formula::steps(number) * size.multiple;
  if (!value)
    return expected("an integer or the name of a size");
  rest = rest.drop_front(word.size());
  return *value;
}

Expected<Formula> FormulaParser::product(int depth) {
  constexpr size_t kMostTerms = 64, kHighestDegree = 8;
  KB_ASSIGN(Formula value, factor(depth));
  while (true) {
    bool divides = take("//");
    if (!divides && !take("*"))
      return value;
    KB_ASSIGN(Formula right, factor(depth));
    if (divides && right == 0)
      return expected("a divisor other than 0");
    if (!divides) {
      value = value * right;
    } else if (std::optional<Formula> quotient = value.dividedBy(right)) {
      value = *quotient;
    } else if (value.varies() || right.varies()) {
      const Formula &culprit = value.varies() ? value : right;
      return withContext("the formula " + quote(text),
                         needsNumber(sizes[culprit.terms[0].sizes[0]]));
    } else {
      value = llvm::divideFloorSigned(*value.asConstant(), *right.asConstant());
    }
    if (value.terms.size() > kMostTerms ||
        (value.varies() && value.terms[0].sizes.size() > kHighestDegree))
      return expected("fewer products of sizes");
  }
}

Expected<Formula> FormulaParser::sum(int depth) {
  KB_ASSIGN(Formula value, product(depth));
  while (true) {
    bool subtracts = take("-");
    if (!subtracts && !take("+"))
      return value;
    KB_ASSIGN(Formula right, product(depth));
    value = subtracts ? value - right : value + right;
  }
}

Expected<Formulas> FormulaParser::list() {
  Formulas formulas;
  while (!rest.trim().empty()) {
    if (!formulas.empty() && !take(","))
      return expected("an operator or a comma");
    KB_ASSIGN(formulas.emplace_back(), sum(0));
  }
  return formulas;
}

Expected<Formulas> kb::parseFormulas(StringRef text, SizeRanges sizes) {
  return FormulaParser(text, sizes).list();
}

Expected<Formula> Formula::parse(StringRef text, SizeRanges sizes) {
  KB_ASSIGN(Formulas all, parseFormulas(text, sizes));
  if (all.size() != 1)
    return invalid("{0} must be one formula", quote(text));
  return all[0];
}

std::string kb::toString(ArrayRef<Formula> formulas, SizeRanges sizes) {
  std::string text;
  for (const Formula &formula : formulas)
    text += (text.empty() ? "" : ", ") + formula.toString(sizes);
  return text;
}

Shape kb::valuesAt(ArrayRef<Formula> formulas, ArrayRef<int64_t> steps) {
  return Shape(llvm::map_range(
      formulas, [&](const Formula &formula) { return formula.at(steps); }));
}

bool kb::anyVaries(ArrayRef<Formula> formulas) {
  return llvm::any_of(formulas, std::mem_fn(&Formula::varies));
}

Formula kb::productOf(ArrayRef<Formula> formulas) {
  Formula all = 1;
  for (const Formula &formula : formulas)
    all = all * formula;
  return all;
}
