//   sum     = product {("+" | "-") product}
//   product = factor {("*" | "/") factor}
//   factor  = number | string | name | name "(" sum {"," sum} ")"
//           | "(" sum ")" | "-" factor

#include "Expression.h"

#include "kb/Support/Words.h"
#include "kb/Workload/Reader.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/SaveAndRestore.h"

#include <array>
#include <charconv>
#include <cmath>

using namespace kb;
using namespace kb::reader;

template <typename T>
static Expected<T> as(const Term &term, StringRef user, StringRef needed) {
  if (const T *value = std::get_if<T>(&term))
    return *value;
  return invalid("{0} needs {1}", quote(user), needed);
}

static Expected<double> asNumber(const Term &term, StringRef user) {
  return as<double>(term, user, "a number");
}

static Expected<double> callOnShape(StringRef name, ArrayRef<Term> arguments) {
  KB_ASSIGN(Shape shape, as<Shape>(arguments[0], name, "a shape"));
  if (name == "numel")
    return static_cast<double>(product(shape));
  KB_ASSIGN(double axis, asNumber(arguments[1], name));
  auto rank = static_cast<double>(shape.size());
  if (axis != std::trunc(axis) || axis < -rank || axis >= rank)
    return invalid("the shape {0} has no axis {1}", toString(shape), axis);
  return static_cast<double>(
      shape[static_cast<size_t>(axis < 0 ? axis + rank : axis)]);
}

static Expected<double> call(StringRef name, ArrayRef<Term> arguments) {
  // The first three take one argument, and the others two.
  static constexpr std::array<StringRef, 7> kFunctions = {
      "numel", "dtypeBytes", "pow2ceil", "dim", "ceilDiv", "min", "max"};
  size_t place = llvm::find(kFunctions, name) - kFunctions.begin();
  if (place == kFunctions.size())
    return invalid("unknown function {0}{1}", quote(name),
                   hint(name, kFunctions));
  if (size_t needed = place < 3 ? 1 : 2; arguments.size() != needed)
    return invalid("{0} has {1} arguments, must have {2}", quote(name),
                   arguments.size(), needed);
  if (name == "numel" || name == "dim")
    return callOnShape(name, arguments);
  if (name == "dtypeBytes") {
    KB_ASSIGN(std::string word, as<std::string>(arguments[0], name, "a dtype"));
    if (std::optional<DType> dtype = parseDType(word))
      return static_cast<double>(byteWidth(*dtype));
    return invalid("unknown dtype {0}{1}", quote(word), dtypeHint(word));
  }
  KB_ASSIGN(double a, asNumber(arguments.front(), name));
  KB_ASSIGN(double b, asNumber(arguments.back(), name));
  if (name == "pow2ceil") {
    double below = a <= 1 ? 1 : std::ldexp(1.0, std::ilogb(a));
    return below < a ? 2 * below : below;
  }
  if (name == "ceilDiv")
    return std::ceil(a / b);
  return name == "min" ? std::min(a, b) : std::max(a, b);
}

namespace {
class Evaluator {
public:
  Evaluator(StringRef text, const llvm::StringMap<Term> &names)
      : text(text), rest(text), names(names) {}

  Expected<double> whole() {
    KB_ASSIGN(Term value, chain("+-"));
    if (!rest.ltrim().empty())
      return expected("an operator");
    if (!std::holds_alternative<double>(value))
      return invalid("its value is no number");
    return std::get<double>(value);
  }

private:
  bool accept(StringRef token) {
    rest = rest.ltrim();
    return rest.consume_front(token);
  }

  Error expected(StringRef what) const {
    return invalid("expected {0} at character {1}", what,
                   text.size() - rest.ltrim().size() + 1);
  }

  /// A sum for the operators "+-", and a product for "*/".
  Expected<Term> chain(StringRef operators) {
    auto operand = [&] { return operators == "+-" ? chain("*/") : factor(); };
    KB_ASSIGN(Term left, operand());
    while (true) {
      rest = rest.ltrim();
      StringRef sign = rest.take_front();
      if (sign.empty() || !operators.contains(sign))
        return left;
      rest = rest.drop_front();
      KB_ASSIGN(Term right, operand());
      KB_ASSIGN(double a, asNumber(left, sign));
      KB_ASSIGN(double b, asNumber(right, sign));
      if (operators == "+-")
        left = sign == "+" ? a + b : a - b;
      else
        left = sign == "*" ? a * b : a / b;
    }
  }

  Expected<Term> factor() {
    llvm::SaveAndRestore deeper(depth, depth + 1);
    if (depth > kMaxNesting)
      return invalid("nesting must be at most {0} deep", kMaxNesting);
    if (accept("-")) {
      KB_ASSIGN(Term operand, factor());
      KB_ASSIGN(double value, asNumber(operand, "-"));
      return Term(-value);
    }
    if (accept("(")) {
      KB_ASSIGN(Term value, chain("+-"));
      if (!accept(")"))
        return expected("')'");
      return value;
    }
    if (rest.starts_with("\"") || rest.starts_with("'"))
      return string();
    if (!rest.empty() && llvm::isAlpha(rest.front()))
      return nameOrCall();
    double value = 0;
    auto [end, error] = std::from_chars(rest.begin(), rest.end(), value);
    if (error != std::errc())
      return expected("a number or a name");
    rest = rest.drop_front(end - rest.begin());
    return Term(value);
  }

  Expected<Term> string() {
    size_t end = rest.find(rest.front(), 1);
    if (end == StringRef::npos)
      return expected("a string that ends");
    std::string word = rest.slice(1, end).str();
    rest = rest.drop_front(end + 1);
    return Term(std::move(word));
  }

  Expected<Term> nameOrCall() {
    StringRef name = rest.take_while(
        [](char c) { return llvm::isAlnum(c) || c == '_' || c == '.'; });
    rest = rest.drop_front(name.size());
    if (!accept("(")) {
      if (auto entry = names.find(name); entry != names.end())
        return entry->second;
      if (parseDType(name))
        return Term(name.str());
      return invalid("unknown name {0}{1}", quote(name),
                     hintAmong(name, names));
    }
    SmallVector<Term, 2> arguments;
    do {
      KB_ASSIGN(Term argument, chain("+-"));
      arguments.push_back(std::move(argument));
    } while (arguments.size() < kMaxRank && accept(","));
    if (!accept(")"))
      return expected("')'");
    KB_ASSIGN(double value, call(name, arguments));
    return Term(value);
  }

  StringRef text;
  StringRef rest;
  const llvm::StringMap<Term> &names;
  unsigned depth = 0;
};
} // namespace

Expected<double> reader::evaluate(StringRef expression,
                                  const llvm::StringMap<Term> &names) {
  return Evaluator(expression, names).whole();
}
