// A recursive-descent parser for the index notation:
//
//   operator  = "op" name "(" parameter,* ")" "->" tensor,+ statement*
//   parameter = tensor | name [":" ("int" | "float")] ["=" number]
//   tensor    = name ":" [dtype | type-variable] "[" expr,* "]"
//   statement = name ["[" binder,* "]"] "=" expr [";"]
//             | name,+ "=" name "(" argument,* ")" [";"]
//   binder    = "..." | name [("<" | "<=") bound | "in" bound ".." bound]
//   argument  = [name "="] expr
//   expr      = binary ["?" expr ":" expr]
//   unary     = ("-" | "!" | "~") unary | primary ["**" unary]
//   primary   = number | name | "..." | "(" expr ")" | "[" expr,* "]"
//             | name "(" argument,* ")" | name "(" binder,+ ":" expr ")"
//             | name "[" expr,* "]" ["else" unary]

#include "Lexer.h"
#include "Syntax.h"
#include "kb/Support/Words.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSwitch.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace kb;
using namespace kb::notation;
using Kind = Expr::Kind;

// These bound the recursion, here and in every later walk of the tree.
static constexpr unsigned kMaxNesting = 130; // Two for each bracket.
static constexpr unsigned kMaxHeight = 400;
static constexpr size_t kMaxOperatorTokens = 20000;

static constexpr int kComparisonLevel = 3;

/// How tightly a binary operator binds; 0 for any other token.
static int levelOf(StringRef mark) {
  return llvm::StringSwitch<int>(mark)
      .Case("||", 1)
      .Case("&&", 2)
      .Cases({"<", "<=", ">", ">=", "==", "!="}, kComparisonLevel)
      .Case("|", 4)
      .Case("^", 5)
      .Case("&", 6)
      .Cases({"<<", ">>"}, 7)
      .Cases({"+", "-"}, 8)
      .Cases({"*", "/", "//", "%"}, 9)
      .Default(0);
}

namespace {
class Parser {
public:
  Parser(const Source &source, ArrayRef<Token> tokens)
      : source(source), tokens(tokens) {}
  Expected<std::vector<Operator>> parseFile();

private:
  const Token &peek(size_t ahead = 0) const {
    return tokens[std::min(position + ahead, tokens.size() - 1)];
  }
  StringRef take() { return tokens[position++].text; }
  bool accept(StringRef text);
  Error expected(const llvm::Twine &what) const;
  Error checkLength() const;
  Error expect(StringRef text);
  Expected<StringRef> parseName(const char *what);
  /// Items between commas, and then `closer`.
  Error parseList(StringRef closer, function_ref<Error()> parseItem);
  Error parseExprs(StringRef closer, std::vector<Expr> &exprs);
  Error parseBinders(StringRef closer, std::vector<Binder> &binders);
  Error parseBound(Binder &binder, int offset = 0);
  Expected<Expr> parseArgument();

  Error parseOperator(Operator &op);
  Error parseParameter(Operator &op);
  Expected<ops::Scalar> parseDefault();
  Error parseTensor(TensorDecl &tensor);
  Error parseStatement(Operator &op);

  /// Refuses `expr` if it makes the tree too deep.
  Expected<Expr> finish(Expr expr) const;
  template <typename... Exprs>
  Expected<Expr> join(Kind kind, StringRef text, Exprs... operands) const {
    Expr expr{kind, text};
    (expr.operands.push_back(std::move(operands)), ...);
    return finish(std::move(expr));
  }
  Expected<Expr> parseExpr();
  Expected<Expr> parseBinary(int level);
  Expected<Expr> parseUnary();
  Expected<Expr> parsePrimary();
  Expected<ops::Scalar> parseNumber();
  bool bindersFollow() const;

  const Source &source;
  ArrayRef<Token> tokens;
  size_t position = 0, operatorStart = 0;
  unsigned nesting = 0;
};
} // namespace

bool Parser::accept(StringRef text) {
  bool matches = peek().text == text;
  position += matches;
  return matches;
}

Error Parser::expected(const llvm::Twine &what) const {
  StringRef found = peek().text;
  if (peek().kind == Token::Kind::End)
    return source.error(found, "expected {0}, but the file ends", what.str());
  const char *advice = found == "if"     ? "; a condition is written c ? a : b"
                       : found == "else" ? "; only a read may have an else"
                       : found == "//"   ? "; a comment begins with #"
                                         : "";
  return source.error(found, "expected {0}, found '{1}'{2}", what.str(), found,
                      advice);
}

Error Parser::checkLength() const {
  if (position - operatorStart <= kMaxOperatorTokens)
    return Error::success();
  return source.error(peek().text, "an operator must have at most {0} tokens",
                      kMaxOperatorTokens);
}

Error Parser::expect(StringRef text) {
  return accept(text) ? Error::success() : expected("'" + text + "'");
}

Expected<StringRef> Parser::parseName(const char *what) {
  if (peek().kind != Token::Kind::Name || peek().text.contains('.') ||
      llvm::is_contained({"op", "if", "else", "in"}, peek().text))
    return expected(what);
  return take();
}

Error Parser::parseList(StringRef closer, function_ref<Error()> parseItem) {
  while (!accept(closer)) {
    KB_TRY(checkLength());
    KB_TRY(parseItem());
    if (!accept(",") && peek().text != closer)
      return expected("',' or '" + closer + "'");
  }
  return Error::success();
}

Error Parser::parseExprs(StringRef closer, std::vector<Expr> &exprs) {
  return parseList(closer,
                   [&] { return parseExpr().moveInto(exprs.emplace_back()); });
}

Error Parser::parseBinders(StringRef closer, std::vector<Binder> &binders) {
  return parseList(closer, [&]() -> Error {
    Binder &binder = binders.emplace_back();
    if (peek().text == kEllipsis) {
      binder.name = take();
      return Error::success();
    }
    KB_ASSIGN(binder.name, parseName("an index's name"));
    if (accept("<="))
      return parseBound(binder, 1);
    if (accept("in")) {
      KB_TRY(parseBound(binder));
      KB_TRY(expect(".."));
    } else if (!accept("<")) {
      return Error::success();
    }
    return parseBound(binder);
  });
}

Error Parser::parseBound(Binder &binder, int offset) {
  KB_ASSIGN(Expr value, parseBinary(kComparisonLevel + 1));
  StringRef at = value.text;
  KB_ASSIGN(binder.bounds.emplace_back(),
            join(Kind::Bound, at, std::move(value)));
  binder.bounds.back().number = offset;
  return Error::success();
}

Expected<std::vector<Operator>> Parser::parseFile() {
  std::vector<Operator> operators;
  while (operators.empty() || peek().kind != Token::Kind::End)
    KB_TRY(parseOperator(operators.emplace_back()));
  return operators;
}

Error Parser::parseOperator(Operator &op) {
  operatorStart = position;
  KB_TRY(expect("op"));
  KB_ASSIGN(op.name, parseName("the operator's name"));
  KB_TRY(expect("("));
  KB_TRY(parseList(")", [&] { return parseParameter(op); }));
  KB_TRY(expect("->"));
  bool isEnclosed = accept("(");
  while (op.outputs.empty() || accept(","))
    KB_TRY(parseTensor(op.outputs.emplace_back()));
  if (isEnclosed)
    KB_TRY(expect(")"));
  while (peek().kind != Token::Kind::End && peek().text != "op")
    KB_TRY(parseStatement(op));
  for (const Token &token :
       tokens.slice(operatorStart, position - operatorStart))
    op.tokens.push_back(token.text);
  return Error::success();
}

Error Parser::parseParameter(Operator &op) {
  bool isTyped = peek(1).text == ":";
  bool isNumber = isTyped
                      ? peek(3).text != "[" &&
                            llvm::is_contained({"int", "float"}, peek(2).text)
                      : peek(1).text == "=";
  if (!isNumber)
    return parseTensor(op.inputs.emplace_back());
  NumberDecl &number = op.numbers.emplace_back();
  KB_ASSIGN(number.name, parseName("a parameter's name"));
  number.isInteger = accept(":") && take() == "int";
  if (!accept("="))
    return Error::success();
  StringRef at = peek().text;
  KB_ASSIGN(ops::Scalar value, parseDefault());
  if (number.isInteger && !value.integer)
    return source.error(at, "the default of '{0}' must be an integer",
                        number.name);
  number.isInteger |= !isTyped && value.integer;
  number.otherwise = value;
  return Error::success();
}

Expected<ops::Scalar> Parser::parseDefault() {
  if (peek().text == "true" || peek().text == "false")
    return ops::Scalar(take() == "true");
  int sign = accept("-") ? -1 : 1;
  if (accept("inf"))
    return ops::Scalar(sign * std::numeric_limits<double>::infinity());
  KB_ASSIGN(ops::Scalar value, parseNumber());
  return value.integer ? ops::Scalar(sign * *value.integer)
                       : ops::Scalar(sign * value.real);
}

Error Parser::parseTensor(TensorDecl &tensor) {
  KB_ASSIGN(tensor.name, parseName("a tensor's name"));
  KB_TRY(expect(":"));
  if (peek().kind == Token::Kind::Name) {
    tensor.dtype = parseDType(peek().text);
    bool isVariable =
        llvm::isUpper(peek().text[0]) && !parseDType(peek().text.lower());
    if (isVariable)
      tensor.typeVariable = peek().text;
    else if (!tensor.dtype)
      return source.error(peek().text,
                          "expected '[' or a type such as f16, found '{0}'{1}",
                          peek().text, dtypeHint(peek().text));
    take();
  }
  KB_TRY(expect("["));
  return parseList("]", [&]() -> Error {
    size_t start = position;
    KB_ASSIGN(tensor.sizes.emplace_back(), parseExpr());
    std::string &spelling = tensor.spellings.emplace_back();
    for (const Token &token : tokens.slice(start, position - start))
      spelling += token.text;
    return Error::success();
  });
}

Error Parser::parseStatement(Operator &op) {
  Statement &statement = op.statements.emplace_back();
  KB_ASSIGN(statement.name, parseName("a definition such as y[i] = x[i]"));
  statement.results.push_back({statement.name});
  while (accept(",")) {
    KB_TRY(checkLength());
    KB_ASSIGN(statement.results.emplace_back().name,
              parseName("a result's name"));
  }
  if (accept("["))
    KB_TRY(parseBinders("]", statement.binders));
  KB_TRY(expect("="));
  KB_ASSIGN(statement.value, parseExpr());
  accept(";");
  return Error::success();
}

Expected<Expr> Parser::finish(Expr expr) const {
  for (const Expr &operand : expr.operands)
    expr.height = std::max(expr.height, operand.height + 1);
  for (const Binder &binder : expr.binders)
    for (const Expr &bound : binder.bounds)
      expr.height = std::max(expr.height, bound.height + 1);
  if (expr.height > kMaxHeight)
    return source.error(expr.text,
                        "the expression is more than {0} operations deep; "
                        "split it into local definitions",
                        kMaxHeight);
  return expr;
}

Expected<Expr> Parser::parseExpr() {
  llvm::SaveAndRestore deeper(nesting, nesting + 1);
  KB_ASSIGN(Expr condition, parseBinary(1));
  if (peek().text != "?")
    return condition;
  StringRef mark = take();
  KB_ASSIGN(Expr first, parseExpr());
  KB_TRY(expect(":"));
  KB_ASSIGN(Expr second, parseExpr());
  return join(Kind::Condition, mark, std::move(condition), std::move(first),
              std::move(second));
}

Expected<Expr> Parser::parseBinary(int level) {
  KB_ASSIGN(Expr left, parseUnary());
  for (int own = 0; (own = levelOf(peek().text)) >= level;) {
    StringRef mark = take();
    KB_ASSIGN(Expr right, parseBinary(own + 1));
    if (own == kComparisonLevel && levelOf(peek().text) == own)
      return source.error(peek().text,
                          "comparisons do not chain; join them with &&");
    KB_ASSIGN(left,
              join(Kind::Binary, mark, std::move(left), std::move(right)));
  }
  return left;
}

Expected<Expr> Parser::parseUnary() {
  llvm::SaveAndRestore deeper(nesting, nesting + 1);
  if (nesting > kMaxNesting)
    return source.error(peek().text, "the expression is nested too deeply");
  KB_TRY(checkLength());
  if (llvm::is_contained({"-", "!", "~"}, peek().text)) {
    StringRef mark = take();
    KB_ASSIGN(Expr operand, parseUnary());
    return join(Kind::Unary, mark, std::move(operand));
  }
  KB_ASSIGN(Expr first, parsePrimary());
  bool isGuarded = first.kind == Kind::Read && peek().text == "else";
  if (!isGuarded && peek().text != "**")
    return first;
  StringRef mark = take();
  KB_ASSIGN(Expr second, parseUnary());
  return join(isGuarded ? Kind::Guarded : Kind::Call, mark, std::move(first),
              std::move(second));
}

Expected<ops::Scalar> Parser::parseNumber() {
  if (peek().kind != Token::Kind::Number)
    return expected("a number");
  StringRef text = take();
  if (llvm::all_of(text, llvm::isDigit)) {
    int64_t integer = 0;
    if (text.getAsInteger(10, integer))
      return source.error(text, "an integer must be less than 2^63");
    return ops::Scalar(integer);
  }
  if (uint64_t bits = 0; text.starts_with_insensitive("0x") &&
                         !text.drop_front(2).getAsInteger(16, bits))
    return ops::Scalar(bits);
  double real = 0;
  if (!llvm::to_float(text, real))
    return source.error(text, "'{0}' is not a number", text);
  return ops::Scalar(real);
}

/// Tells `max(k < 3: x[k])` from `max(k < 3 ? a : b, c)`: only the first has a
/// colon that no question mark comes before.
bool Parser::bindersFollow() const {
  int depth = 0;
  for (const Token &token : tokens.drop_front(position)) {
    depth += token.text == "(" || token.text == "[";
    depth -= token.text == ")" || token.text == "]";
    if (depth < 0 || (depth == 0 && (token.text == "?" || token.text == ":")))
      return token.text == ":";
  }
  return false;
}

Expected<Expr> Parser::parsePrimary() {
  Expr expr{Kind::Number, peek().text};
  if (peek().kind == Token::Kind::Number) {
    KB_ASSIGN(expr.number, parseNumber());
    return expr;
  }
  if (accept("(")) {
    KB_ASSIGN(expr, parseExpr());
    KB_TRY(expect(")"));
    return expr;
  }
  if (accept(kEllipsis)) {
    expr.kind = Kind::Ellipsis;
    return expr;
  }
  if (accept("[")) {
    expr.kind = Kind::List;
    KB_TRY(parseExprs("]", expr.operands));
    return finish(std::move(expr));
  }
  if (peek().kind == Token::Kind::Name && peek().text.contains('.') &&
      peek(1).text == "(")
    take();
  else
    KB_TRY(parseName("an expression").takeError());
  if (accept("[")) {
    expr.kind = Kind::Read;
    KB_TRY(parseExprs("]", expr.operands));
  } else if (!accept("(")) {
    expr.kind = Kind::Name;
  } else if (bindersFollow()) {
    expr.kind = Kind::Reduction;
    KB_TRY(parseBinders(":", expr.binders));
    KB_ASSIGN(expr.operands.emplace_back(), parseExpr());
    KB_TRY(expect(")"));
  } else {
    expr.kind = Kind::Call;
    KB_TRY(parseList(")", [&] {
      return parseArgument().moveInto(expr.operands.emplace_back());
    }));
  }
  return finish(std::move(expr));
}

Expected<Expr> Parser::parseArgument() {
  if (peek().kind != Token::Kind::Name || peek(1).text != "=")
    return parseExpr();
  StringRef name = take();
  take();
  KB_ASSIGN(Expr value, parseExpr());
  return join(Kind::Keyword, name, std::move(value));
}

Expected<std::vector<Operator>> notation::parse(const Source &source) {
  KB_ASSIGN(std::vector<Token> tokens, tokenize(source));
  return Parser(source, tokens).parseFile();
}
