// MLIR has no limits of its own. It recurses on brackets, on the operators of
// an affine expression and through aliases; and after `#b = [#a, #a]`, `#c =
// [#b, #b]` and so on, a short file holds an attribute that never finishes
// printing.

#include "kb/Compiler/MlirText.h"

#include "kb/Support/Limits.h"
#include "kb/Support/Text.h"
#include "kb/Support/Words.h"

#include "mlir/Bytecode/BytecodeReader.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/Support/MemoryBufferRef.h"
#include "llvm/Support/Regex.h"

using namespace kb;

static constexpr size_t kMaxTokens = 5000000;
static constexpr size_t kMaxDepth = 200;
static constexpr size_t kMaxOperators = 2000;
static constexpr size_t kMaxWordLength = 1000;

bool kb::isMlirBytecode(StringRef bytes) {
  return mlir::isBytecode(llvm::MemoryBufferRef(bytes, ""));
}

bool kb::looksLikeMlir(StringRef text) {
  text = text.ltrim();
  while (text.starts_with("//"))
    text = text.split('\n').second.ltrim();
  llvm::Regex opening(
      R"(^(func\.func|(builtin\.)?module *([{@]|attributes))"
      R"(|"builtin\.module"|"func\.func"|[#!][[:alnum:]_]+ *=))");
  return opening.match(text.take_front(200));
}

static bool isWordPart(char c) {
  return llvm::isAlnum(c) || c == '_' || c == '.' || c == '$';
}

/// A name with its sigil, a string, a comment, an arrow, or one character.
static StringRef firstToken(StringRef rest) {
  size_t length = 1;
  if (rest.starts_with("//")) {
    length = rest.find('\n');
  } else if (rest.starts_with("->")) {
    length = 2;
  } else if (rest[0] == '"') {
    while (length < rest.size() && rest[length] != '"')
      length += rest[length] == '\\' ? 2 : 1;
    ++length;
  } else if (isWordPart(rest[0]) || rest[0] == '#' || rest[0] == '!') {
    length = rest.find_if_not(isWordPart, 1);
  }
  return rest.take_front(length);
}

namespace {
/// With all its aliases written out.
struct Extent {
  size_t depth = 0;
  size_t bytes = 0;
};

class Scanner {
public:
  explicit Scanner(StringRef text) : text(text), rest(text) {}

  Error scan() {
    while (!(rest = rest.ltrim()).empty()) {
      size_t offset = text.size() - rest.size();
      StringRef token = firstToken(rest);
      rest = rest.drop_front(token.size());
      if (token.starts_with("//"))
        continue;
      if (Error error = take(token))
        return withContext(placeOf(text, offset), std::move(error));
    }
    return Error::success();
  }

private:
  Error take(StringRef token) {
    if (++tokens > kMaxTokens)
      return invalid("the file must have at most {0} tokens", kMaxTokens);
    char first = token.front();
    bool isAlias = first == '#' || first == '!';
    if (levels.size() == 1 && isAlias && rest.ltrim().starts_with("=")) {
      defining = &aliases[token];
      return Error::success();
    }
    if (first != '"' && token.size() > kMaxWordLength)
      return invalid("a name or number must have at most {0} characters",
                     kMaxWordLength);
    // Each constant of such a type would take megabytes.
    if (StringRef width = token.ltrim("su"); width.consume_front("i") &&
                                             width.size() > 4 &&
                                             llvm::all_of(width, llvm::isDigit))
      return invalid("the type {0} is too wide", quote(token));
    follow(token);

    Extent extent = isAlias ? aliases.lookup(token) : Extent();
    extent.depth += levels.size() - 1;
    if (extent.depth > kMaxDepth || operators > kMaxOperators)
      return invalid("is nested too deeply: brackets must be at most {0} deep, "
                     "and an expression must have at most {1} operators",
                     kMaxDepth, kMaxOperators);
    // An alias lasts until the next, or until a module or a function begins.
    if (levels.size() == 1 &&
        (token == "module" || token.contains("func.func") ||
         token.contains("builtin.module")))
      defining = nullptr;
    if (!defining)
      return Error::success();
    defining->depth = std::max(defining->depth, extent.depth);
    defining->bytes += extent.bytes + token.size();
    if (defining->bytes > kMaxFileBytes)
      return invalid("an alias must stand for at most {0} MiB",
                     kMaxFileBytes >> 20);
    return Error::success();
  }

  /// Keeps `levels` and `operators` up to date.
  void follow(StringRef token) {
    char mark = token.size() == 1 ? token.front() : ' ';
    bool closes = StringRef(")]}>").contains(mark);
    if (StringRef("([{<").contains(mark)) {
      levels.push_back(0);
    } else if (StringRef("+-*").contains(mark) ||
               llvm::is_contained({"mod", "floordiv", "ceildiv"}, token)) {
      ++levels.back();
      ++operators;
    } else if (closes || StringRef(",=:").contains(mark)) {
      operators -= std::exchange(levels.back(), 0);
      if (closes && levels.size() > 1)
        levels.pop_back();
    }
  }

  StringRef text, rest;
  /// For the file and each open bracket, the operators of its current item.
  SmallVector<size_t> levels{0};
  size_t operators = 0, tokens = 0;
  llvm::StringMap<Extent> aliases;
  Extent *defining = nullptr;
};
} // namespace

Expected<std::string> kb::mlirText(StringRef bytes, StringRef fileName) {
  if (isMlirBytecode(bytes))
    return bytes.str();
  std::string text;
  KB_TRY(withContext(fileLabel(fileName), decodeText(bytes).moveInto(text)));
  KB_TRY(withContext(fileLabel(fileName), Scanner(text).scan()));
  return text;
}
