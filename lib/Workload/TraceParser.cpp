//   call   = "(" list "," "{" [string ":" value {"," string ":" value}] "}" ")"
//   value  = tensor | list | number | string | word
//   list   = "(" [value {"," value}] ")" | "[" [value {"," value}] "]"
//   tensor = "T" "(" list "," word ["," ["stride" "="] list] ")"
//
// A comma may come before any closing bracket.

#include "TraceCall.h"
#include "kb/Support/Words.h"
#include "kb/Workload/Reader.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/SaveAndRestore.h"

#include <charconv>
#include <cmath>

using namespace kb;
using namespace kb::reader;

static constexpr int64_t kMaxValuesOfCall = 1 << 16;

static Argument valueArgument(AttrValue value, bool isWord = false) {
  return {.value = std::move(value), .isWord = isWord};
}

static bool isComplex(StringRef dtype) {
  return llvm::is_contained({"c32", "c64", "c128"}, dtype);
}

namespace {
class CallParser {
public:
  explicit CallParser(StringRef text) : text(text), rest(text) {}

  Expected<TraceCall> call() {
    TraceCall call;
    KB_TRY(expect("("));
    KB_TRY(expect("("));
    KB_ASSIGN(call.positional, values(")"));
    KB_TRY(expect(","));
    KB_TRY(expect("{"));
    KB_TRY(items("}", [&] { return keyword(call); }));
    accept(",");
    KB_TRY(expect(")"));
    if (!rest.ltrim().empty())
      return expected("the end of the arguments");
    return call;
  }

private:
  bool accept(StringRef token) {
    rest = rest.ltrim();
    return rest.consume_front(token);
  }

  Error expect(StringRef token) {
    return accept(token) ? Error::success() : expected(quote(token));
  }

  Error expected(StringRef what) {
    rest = rest.ltrim();
    if (rest.empty())
      return invalid("'args' is cut off: expected {0} after character {1}",
                     what, text.size());
    if (rest.starts_with("\u2018") || rest.starts_with("\u201c"))
      what = "a straight quote";
    StringRef found = rest.take_front(12).take_while(llvm::isPrint);
    return invalid("'args' has {0} at character {1}, expected {2}",
                   found.empty() ? "a stray character" : quote(found),
                   text.size() - rest.size() + 1, what);
  }

  StringRef word() {
    rest = rest.ltrim();
    StringRef name = rest.take_while(
        [](char c) { return llvm::isAlnum(c) || c == '_' || c == '.'; });
    rest = rest.drop_front(name.size());
    return name;
  }

  Error items(StringRef closer, llvm::function_ref<Error()> item) {
    while (!accept(closer)) {
      KB_TRY(item());
      if (accept(closer))
        break;
      if (!accept(","))
        return expected("',' or " + quote(closer));
    }
    return Error::success();
  }

  Expected<std::vector<Argument>> values(StringRef closer) {
    std::vector<Argument> list;
    KB_TRY(items(closer, [&]() -> Error {
      KB_ASSIGN(Argument item, value());
      list.push_back(std::move(item));
      return Error::success();
    }));
    return list;
  }

  Error keyword(TraceCall &call) {
    KB_ASSIGN(std::string name, string());
    KB_TRY(expect(":"));
    KB_ASSIGN(Argument argument, value());
    if (!call.keywords.try_emplace(name, std::move(argument)).second)
      return invalid("'args' gives the keyword {0} twice", quote(name));
    return Error::success();
  }

  Expected<std::string> string() {
    rest = rest.ltrim();
    bool opens = rest.starts_with("'") || rest.starts_with("\"");
    size_t end = opens ? rest.find(rest.front(), 1) : StringRef::npos;
    if (end == StringRef::npos)
      return expected("a string in quotes");
    std::string content = rest.slice(1, end).str();
    rest = rest.drop_front(end + 1);
    return content;
  }

  Expected<Argument> value() {
    llvm::SaveAndRestore deeper(depth, depth + 1);
    if (depth > kMaxNesting || ++count > kMaxValuesOfCall)
      return invalid("'args' must be at most {0} deep and hold at most {1} "
                     "values",
                     kMaxNesting, kMaxValuesOfCall);
    if (bool square = accept("["); square || accept("(")) {
      Argument list{Argument::Kind::List};
      KB_ASSIGN(list.items, values(square ? "]" : ")"));
      return list;
    }
    if (rest.starts_with("'") || rest.starts_with("\"")) {
      KB_ASSIGN(std::string content, string());
      return valueArgument(std::move(content));
    }
    if (!rest.empty() && llvm::isAlpha(rest.front()))
      return named();
    return number();
  }

  Expected<Argument> number() {
    double real = 0;
    auto [end, error] = std::from_chars(rest.begin(), rest.end(), real);
    StringRef digits = rest.take_front(end - rest.begin());
    if (digits.empty())
      return expected("a value");
    bool whole = digits.find_first_not_of("-0123456789") == StringRef::npos;
    int64_t integer = 0;
    if (error != std::errc() || (whole && digits.getAsInteger(10, integer)))
      return expected("a number that fits 64 bits");
    rest = rest.drop_front(digits.size());
    return whole ? valueArgument(integer) : valueArgument(real);
  }

  Expected<Argument> named() {
    StringRef start = rest;
    StringRef name = word();
    if (name == "T")
      return tensor();
    if (name == "None")
      return Argument();
    if (name == "True" || name == "False")
      return valueArgument(int64_t(name == "True"), /*isWord=*/true);
    if (std::optional<DType> dtype = parseDType(name))
      return valueArgument(toString(*dtype).str(), /*isWord=*/true);
    if (isComplex(name) || name.consume_front("torch."))
      return valueArgument(name.str(), /*isWord=*/true);
    rest = start;
    if (std::string meant = hint(name, {"None", "True", "False"});
        !meant.empty())
      return expected("a value" + meant);
    return number(); // It reads inf and nan.
  }

  Expected<Shape> integers(StringRef what) {
    StringRef start = rest;
    KB_ASSIGN(Argument list, value());
    Shape numbers;
    for (const Argument &item : list.items) {
      const auto *real = std::get_if<double>(&item.value);
      if (const auto *integer = std::get_if<int64_t>(&item.value))
        numbers.push_back(*integer);
      else if (real && *real == std::trunc(*real) && std::abs(*real) < 0x1p53)
        numbers.push_back(static_cast<int64_t>(*real));
    }
    if (list.kind == Argument::Kind::List &&
        numbers.size() == list.items.size())
      return numbers;
    rest = start;
    return expected(("a list of integers as the " + what).str());
  }

  Expected<Argument> tensor() {
    KB_TRY(expect("("));
    KB_ASSIGN(Shape shape, integers("shape"));
    KB_TRY(expect(","));
    if (accept("dtype"))
      KB_TRY(expect("="));
    bool isQuoted = accept("'");
    StringRef name = word();
    if (name.empty() || rest.empty() || (isQuoted && !accept("'")))
      return expected("a dtype");
    std::optional<DType> dtype = parseDType(name);
    if (!dtype)
      return unsupported("'args' has the dtype {0}, which {1}", quote(name),
                         isComplex(name)
                             ? "is complex"
                             : "kb does not know" + dtypeHint(name));
    Argument tensor{
        Argument::Kind::Tensor, {}, TensorSpec::rowMajor(*dtype, shape)};
    if (accept(",") && !rest.ltrim().starts_with(")")) {
      if (accept("strides") || accept("stride"))
        KB_TRY(expect("="));
      KB_ASSIGN(tensor.spec.strides, integers("strides"));
      accept(",");
    }
    KB_TRY(expect(")"));
    KB_TRY(withContext("'args' has a wrong tensor", tensor.spec.validate()));
    return tensor;
  }

  StringRef text;
  StringRef rest;
  unsigned depth = 0;
  int64_t count = 0;
};
} // namespace

Expected<TraceCall> reader::parseCall(StringRef text) {
  return CallParser(text).call();
}
