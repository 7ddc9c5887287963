// Line breaks are white space, and a comment runs from '#' to the line's end.

#include "Lexer.h"

#include "kb/Support/Words.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/ConvertUTF.h"

using namespace kb;
using namespace kb::notation;

static constexpr size_t kMaxSourceBytes = size_t(1) << 20;
static constexpr size_t kMaxTokenLength = 100;

static bool isNamePart(char c) { return llvm::isAlnum(c) || c == '_'; }

/// Takes letters too, so that "2x" is one bad number. "0..3" holds two.
static size_t lengthOfNumber(StringRef rest) {
  size_t length = 1;
  bool isHex = rest.starts_with_insensitive("0x");
  for (; length < rest.size(); ++length) {
    char c = rest[length];
    bool isPoint = c == '.' && !rest.substr(length).starts_with("..");
    bool isSign = !isHex && (c == '+' || c == '-') &&
                  llvm::toLower(rest[length - 1]) == 'e';
    if (!isNamePart(c) && !isPoint && !isSign)
      break;
  }
  return length;
}

/// A built-in operator's name has dots, as "aten.max.dim" has.
static size_t lengthOfName(StringRef rest) {
  size_t length = 1;
  while (length < rest.size() &&
         (isNamePart(rest[length]) ||
          (rest[length] == '.' && length + 1 < rest.size() &&
           isNamePart(rest[length + 1]))))
    ++length;
  return length;
}

static std::optional<Token> firstToken(StringRef rest) {
  if (llvm::isDigit(rest[0]) ||
      (rest.size() > 1 && rest[0] == '.' && llvm::isDigit(rest[1])))
    return Token{Token::Kind::Number, rest.take_front(lengthOfNumber(rest))};
  if (isNamePart(rest[0]))
    return Token{Token::Kind::Name, rest.take_front(lengthOfName(rest))};
  for (StringRef mark : {"->", "...", "..", "**", "<<", ">>", "//",
                         "<=", ">=", "==", "!=", "&&", "||"})
    if (rest.starts_with(mark))
      return Token{Token::Kind::Mark, rest.take_front(mark.size())};
  if (StringRef("()[],:;=?+-*/%<>!&|^~").contains(rest[0]))
    return Token{Token::Kind::Mark, rest.take_front(1)};
  return std::nullopt;
}

Expected<std::vector<Token>> notation::tokenize(const Source &source) {
  StringRef rest = source.text(), end = rest.take_front(0);
  if (rest.size() > kMaxSourceBytes)
    return source.error(end, "the file must have at most {0} MiB",
                        kMaxSourceBytes >> 20);
  std::vector<Token> tokens;
  for (rest = rest.ltrim(); !rest.empty(); rest = rest.ltrim()) {
    if (rest.starts_with("#")) {
      rest = rest.drop_until([](char c) { return c == '\n'; });
      continue;
    }
    std::optional<Token> token = firstToken(rest);
    if (!token) {
      StringRef stray = rest.take_front(llvm::getNumBytesForUTF8(rest[0]));
      return source.error(stray, "unexpected character {0}", quote(stray));
    }
    if (token->text.size() > kMaxTokenLength)
      return source.error(rest.take_front(1),
                          "a name or number must have at most {0} characters",
                          kMaxTokenLength);
    tokens.push_back(*token);
    rest = rest.drop_front(token->text.size());
    end = rest.take_front(0);
  }
  tokens.push_back({Token::Kind::End, end});
  return tokens;
}
