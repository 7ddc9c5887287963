// Resolves names, and finds the mistakes that no size or type could put right.
// It also works out where each symbolic size and each index's range come from.

#include "Functions.h"
#include "Syntax.h"
#include "kb/Support/Words.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSwitch.h"
#include "llvm/Support/SaveAndRestore.h"

#include <numbers>

using namespace kb;
using namespace kb::notation;
using Kind = Expr::Kind;

static std::optional<ops::Scalar> namedNumber(StringRef name) {
  return llvm::StringSwitch<std::optional<ops::Scalar>>(name)
      .Case("inf", std::numeric_limits<double>::infinity())
      .Case("nan", std::numeric_limits<double>::quiet_NaN())
      .Case("pi", std::numbers::pi)
      .Case("true", 1)
      .Case("false", 0)
      .Default(std::nullopt);
}

template <typename T> static SmallVector<StringRef> namesOf(ArrayRef<T> table) {
  return SmallVector<StringRef>(
      llvm::map_range(table, [](const T &entry) { return entry.name; }));
}

static std::string describe(const Form &form) {
  if (!form.ellipsis)
    return "rank " + std::to_string(form.rank);
  SmallVector<StringRef> axes(form.rank, "_");
  axes[*form.ellipsis] = kEllipsis;
  return "the axes [" + llvm::join(axes, ", ") + "]";
}

namespace {
class Checker {
public:
  Checker(Operator &op, const Source &source, FindCallee findCallee)
      : op(op), source(source), findCallee(findCallee) {}
  Error run();

private:
  struct Symbol {
    /// Absent for a constant.
    std::optional<Form> form;
    /// False for an output that no statement has given yet.
    bool isDefined = true;
    /// Set for another operator's result. Its first read gives it its form.
    Result *result = nullptr;
  };

  Error requireNew(StringRef name) const;
  Error declare(StringRef name, Symbol symbol);
  Error unknownName(StringRef name) const;
  std::optional<unsigned> slotOf(StringRef name) const;
  void collectUnknown(const Expr &expr, SmallVector<StringRef> &names) const;
  Error findSizeSources();
  bool isTypeVariable(StringRef name) const;
  Error checkShape(TensorDecl &tensor);
  Error checkSignature();
  Error checkStatement(Statement &statement);
  bool isInvocation(const Expr &expr) const;
  Error checkInvocation(Expr &expr);
  Error checkArgument(Expr &expr);
  Error checkResults(Statement &statement);
  Error checkConstant(Expr &expr, const char *what);
  Error checkBounds(Binder &binder);
  /// Checks `body` with `binders` in scope.
  Error checkUnder(std::vector<Binder> &binders, Expr &body, bool needRanges);

  Error checkExpr(Expr &expr);
  Error checkOperands(Expr &expr, size_t firstGuarded = SIZE_MAX);
  Error checkName(Expr &expr);
  Error checkEllipsis(Expr &expr);
  Error checkRead(Expr &expr, bool hasElse);
  Error requireFunction(StringRef name) const;
  Error checkCall(Expr &expr);
  Error checkReduction(Expr &expr);
  Error checkScan(Expr &expr);

  Operator &op;
  const Source &source;
  FindCallee findCallee;
  bool hasEllipsis = false;
  llvm::StringMap<Symbol> symbols;
  SmallVector<Binder *> scope;
  bool isUnderCondition = false;
};
} // namespace

std::optional<unsigned> Checker::slotOf(StringRef name) const {
  for (auto [slot, binder] : llvm::enumerate(scope))
    if (binder->name == name)
      return slot;
  return std::nullopt;
}

Error Checker::requireNew(StringRef name) const {
  if (symbols.contains(name) || slotOf(name))
    return source.error(name, "'{0}' is defined already", name);
  return Error::success();
}

Error Checker::declare(StringRef name, Symbol symbol) {
  KB_TRY(requireNew(name));
  if (symbol.form && symbol.form->rank > kMaxRank)
    return source.error(name, "'{0}' must have at most {1} axes", name,
                        kMaxRank);
  symbols[name] = symbol;
  return Error::success();
}

Error Checker::unknownName(StringRef name) const {
  return source.error(name, "unknown name '{0}'{1}", name,
                      hintAmong(name, symbols));
}

void Checker::collectUnknown(const Expr &expr,
                             SmallVector<StringRef> &names) const {
  if (expr.kind == Kind::Name && !symbols.contains(expr.text) &&
      !llvm::is_contained(names, expr.text))
    names.push_back(expr.text);
  for (const Expr &operand : expr.operands)
    collectUnknown(operand, names);
}

/// Whether each value of `size` has at most one value of its unknown symbol,
/// and a straight line finds it.
static bool isSolvable(const Expr &size, StringRef symbol) {
  auto holds = [&](auto &self, const Expr &expr) -> bool {
    return expr.text == symbol ||
           llvm::any_of(expr.operands,
                        [&](const Expr &part) { return self(self, part); });
  };
  if (size.kind == Kind::Name || !holds(holds, size))
    return true;
  auto isPartSolvable = [&](const Expr &part) {
    return isSolvable(part, symbol);
  };
  bool isLinear = size.text == "+" || size.text == "-" ||
                  (size.text == "*" && !(holds(holds, size.operands[0]) &&
                                         holds(holds, size.operands[1])));
  return isLinear && llvm::all_of(size.operands, isPartSolvable);
}

/// A symbol that stands alone comes first. `2 * H` then gives `H`, if no other
/// axis has.
Error Checker::findSizeSources() {
  for (bool onlyBare = true, found = true; found; onlyBare = false) {
    found = onlyBare;
    for (auto [input, tensor] : llvm::enumerate(op.inputs))
      for (auto [axis, size] : llvm::enumerate(tensor.sizes)) {
        SmallVector<StringRef> unknown;
        collectUnknown(size, unknown);
        if (unknown.size() != 1 || (onlyBare && size.kind != Kind::Name) ||
            !isSolvable(size, unknown[0]))
          continue;
        KB_TRY(declare(unknown[0], {}));
        op.sizeSources.push_back({unknown[0], static_cast<unsigned>(input),
                                  static_cast<unsigned>(axis)});
        found = true;
      }
  }
  return Error::success();
}

bool Checker::isTypeVariable(StringRef name) const {
  return llvm::any_of(op.inputs, [&](const TensorDecl &input) {
    return input.typeVariable == name;
  });
}

Error Checker::checkShape(TensorDecl &tensor) {
  if (!tensor.typeVariable.empty() && !isTypeVariable(tensor.typeVariable))
    return source.error(tensor.typeVariable, "no input has the type '{0}'",
                        tensor.typeVariable);
  for (auto [place, size] : llvm::enumerate(tensor.sizes)) {
    SmallVector<StringRef> unknown;
    collectUnknown(size, unknown);
    if (size.kind == Kind::Ellipsis && !hasEllipsis)
      unknown.push_back(size.text);
    if (!unknown.empty())
      return source.error(unknown[0], "no input's shape gives the size '{0}'",
                          unknown[0]);
    if (size.kind != Kind::Ellipsis)
      KB_TRY(checkConstant(size, "a size"));
    else if (formOf(tensor.sizes).ellipsis != place)
      return source.error(size.text, "a shape may have only one '...'");
  }
  return Error::success();
}

Error Checker::checkSignature() {
  constexpr size_t kMaxTensors = 64;
  if (op.inputs.size() + op.outputs.size() > kMaxTensors)
    return source.error(op.name, "'{0}' must have at most {1} tensors", op.name,
                        kMaxTensors);
  for (const TensorDecl &input : op.inputs) {
    KB_TRY(declare(input.name, {formOf(input.sizes)}));
    hasEllipsis |= formOf(input.sizes).ellipsis.has_value();
  }
  for (const NumberDecl &number : op.numbers)
    KB_TRY(declare(number.name, {}));
  for (const TensorDecl &output : op.outputs)
    KB_TRY(declare(output.name, {formOf(output.sizes), /*isDefined=*/false}));
  KB_TRY(findSizeSources());
  for (TensorDecl &tensor : llvm::concat<TensorDecl>(op.inputs, op.outputs))
    KB_TRY(checkShape(tensor));
  return Error::success();
}

Error Checker::run() {
  KB_TRY(checkSignature());
  for (Statement &statement : op.statements)
    KB_TRY(checkStatement(statement));
  for (const TensorDecl &output : op.outputs)
    if (!symbols[output.name].isDefined)
      return source.error(output.name, "the output '{0}' is never defined",
                          output.name);
  return Error::success();
}

Error Checker::checkStatement(Statement &statement) {
  StringRef name = statement.name;
  if (statement.binders.empty() && isInvocation(statement.value)) {
    KB_TRY(checkInvocation(statement.value));
    return checkResults(statement);
  }
  // A misspelt operator must not be blamed on its results.
  if (statement.binders.empty() && statement.value.kind == Kind::Call)
    KB_TRY(requireFunction(statement.value.text));
  if (statement.results.size() > 1)
    return source.error(statement.results[1].name,
                        "only a call of an operator has several results");
  size_t rank = statement.binders.size();
  Form form{rank};
  for (auto [place, binder] : llvm::enumerate(statement.binders))
    if (binder.name == kEllipsis)
      form.ellipsis = place;
  const TensorDecl *output = op.findOutput(name);
  if (!output || symbols[name].isDefined) {
    KB_TRY(requireNew(name));
    KB_TRY(checkUnder(statement.binders, statement.value, /*needRanges=*/true));
    for (const Binder &binder : statement.binders)
      if (binder.condition)
        return source.error(binder.name,
                            "the size of an axis of '{0}' must be arithmetic "
                            "on sizes, parameters and numbers",
                            name);
    bool isConstant = rank == 0 && statement.value.isConstant;
    return declare(name, isConstant ? Symbol() : Symbol{form});
  }
  if (form != formOf(output->sizes))
    return source.error(name, "'{0}' has {1}, but is defined with {2}", name,
                        describe(formOf(output->sizes)), describe(form));
  for (const Binder &binder : statement.binders)
    if (!binder.bounds.empty())
      return source.error(binder.name,
                          "the shape of '{0}' gives the range of '{1}' already",
                          name, binder.name);
  KB_TRY(checkUnder(statement.binders, statement.value, /*needRanges=*/false));
  symbols[name].isDefined = true;
  return Error::success();
}

/// A function keeps its name, unless it is given a whole tensor.
bool Checker::isInvocation(const Expr &expr) const {
  if (expr.kind != Kind::Call || !findCallee || findCallee(expr.text).empty())
    return false;
  auto isWhole = [&](const Expr &operand) {
    Symbol symbol = symbols.lookup(operand.text);
    return (operand.kind == Kind::Name &&
            (symbol.result || (symbol.form && symbol.form->rank > 0))) ||
           isInvocation(operand);
  };
  bool isFunction = findByName(allFunctions(), expr.text) ||
                    parseDType(expr.text) || isTypeVariable(expr.text);
  return !isFunction || llvm::any_of(expr.operands, isWhole);
}

Error Checker::checkInvocation(Expr &expr) {
  expr.kind = Kind::Invocation;
  op.calls.push_back(expr.text);
  op.callees[expr.text] = findCallee(expr.text);
  for (Expr &operand : expr.operands)
    KB_TRY(checkArgument(operand));
  return Error::success();
}

Error Checker::checkArgument(Expr &expr) {
  if (isInvocation(expr))
    return checkInvocation(expr);
  if (expr.kind == Kind::Keyword || expr.kind == Kind::List) {
    for (Expr &operand : expr.operands) {
      if (expr.kind == Kind::List && operand.kind == Kind::List)
        return source.error(operand.text, "a list holds tensors or numbers");
      KB_TRY(checkArgument(operand));
    }
    return Error::success();
  }
  if (expr.kind == Kind::Name) {
    Symbol symbol = symbols.lookup(expr.text);
    if (!symbol.isDefined)
      return source.error(expr.text, "'{0}' is read before it is defined",
                          expr.text);
    if (symbol.form || symbol.result)
      expr.kind = Kind::Tensor;
    else if (!symbols.contains(expr.text) &&
             (parseDType(expr.text) || isTypeVariable(expr.text)))
      expr.kind = Kind::Type;
    if (expr.kind != Kind::Name)
      return Error::success();
  }
  return checkConstant(expr, "an argument that is not a tensor's name");
}

Error Checker::checkResults(Statement &statement) {
  for (Result &result : statement.results) {
    if (op.findOutput(result.name) && !symbols[result.name].isDefined)
      symbols[result.name].isDefined = true;
    else
      KB_TRY(declare(result.name, {.result = &result}));
  }
  return Error::success();
}

Error Checker::checkConstant(Expr &expr, const char *what) {
  KB_TRY(checkExpr(expr));
  if (expr.isConstant)
    return Error::success();
  return source.error(expr.text,
                      "{0} must be arithmetic on sizes, parameters and numbers",
                      what);
}

/// Bounds that vary give the condition `start <= k && k < end`.
Error Checker::checkBounds(Binder &binder) {
  bool isConstant = true;
  for (Expr &bound : binder.bounds) {
    KB_TRY(checkOperands(bound));
    binder.uses |= bound.uses;
    isConstant &= bound.isConstant;
  }
  if (isConstant)
    return Error::success();
  Expr index{Kind::Index, binder.name};
  index.slot = scope.size();
  index.uses = binder.uses | Slots(1) << index.slot;
  auto join = [&](StringRef mark, const Expr &a, const Expr &b) {
    Expr joined{Kind::Binary, mark, {a, b}};
    joined.uses = index.uses;
    return joined;
  };
  Expr isBelow = join("<", index, binder.bounds.back());
  binder.condition =
      binder.bounds.size() == 1
          ? isBelow
          : join("&&", join("<=", binder.bounds[0], index), isBelow);
  return Error::success();
}

Error Checker::checkUnder(std::vector<Binder> &binders, Expr &body,
                          bool needRanges) {
  for (Binder &binder : binders) {
    KB_TRY(requireNew(binder.name));
    if (scope.size() == kMaxRank)
      return source.error(binder.name, "at most {0} indices may be in scope",
                          kMaxRank);
    if (binder.name == kEllipsis && !hasEllipsis)
      return source.error(binder.name, "no input's shape has '...'");
    KB_TRY(checkBounds(binder));
    scope.push_back(&binder);
  }
  KB_TRY(checkExpr(body));
  scope.pop_back_n(binders.size());
  for (const Binder &binder : binders)
    if (needRanges && binder.name != kEllipsis && binder.bounds.empty() &&
        binder.axes.empty())
      return source.error(binder.name,
                          "no read has '{0}' alone as a subscript, so give its "
                          "range, as in '{0} < 3'",
                          binder.name);
  return Error::success();
}

Error Checker::checkOperands(Expr &expr, size_t firstGuarded) {
  expr.isConstant = true;
  for (auto [place, operand] : llvm::enumerate(expr.operands)) {
    llvm::SaveAndRestore under(isUnderCondition,
                               isUnderCondition || place >= firstGuarded);
    bool hasElse = expr.kind == Kind::Guarded && place == 0;
    if (expr.kind == Kind::Read && operand.kind == Kind::Ellipsis)
      KB_TRY(checkEllipsis(operand));
    else
      KB_TRY(hasElse ? checkRead(operand, hasElse) : checkExpr(operand));
    expr.uses |= operand.uses;
    expr.isConstant &= operand.isConstant;
  }
  return Error::success();
}

Error Checker::checkExpr(Expr &expr) {
  switch (expr.kind) {
  case Kind::Name:
    return checkName(expr);
  case Kind::Read:
    return checkRead(expr, /*hasElse=*/false);
  case Kind::Call:
    return checkCall(expr);
  case Kind::Reduction:
    return checkReduction(expr);
  case Kind::Ellipsis:
    return source.error(expr.text, "'...' stands for axes, and has no value");
  case Kind::Keyword:
  case Kind::List:
    return source.error(expr.text, "only an operator takes such an argument");
  default:
    bool branches = llvm::is_contained({"?", "&&", "||", "else"}, expr.text);
    return checkOperands(expr, branches ? 1 : SIZE_MAX);
  }
}

Error Checker::checkName(Expr &expr) {
  if (std::optional<unsigned> slot = slotOf(expr.text)) {
    expr.kind = Kind::Index;
    expr.slot = *slot;
    expr.uses = scope[*slot]->uses | Slots(1) << *slot;
    return Error::success();
  }
  auto symbol = symbols.find(expr.text);
  if (symbol == symbols.end()) {
    std::optional<ops::Scalar> number = namedNumber(expr.text);
    if (!number)
      return unknownName(expr.text);
    expr.kind = Kind::Number;
    expr.number = *number;
  } else if (symbol->second.form || symbol->second.result) {
    expr.kind = Kind::Read;
    return checkRead(expr, /*hasElse=*/false);
  }
  expr.isConstant = true;
  return Error::success();
}

Error Checker::checkEllipsis(Expr &expr) {
  std::optional<unsigned> slot = slotOf(kEllipsis);
  if (!slot)
    return source.error(expr.text,
                        "'...' is not in scope; write y[..., i] = or sum(...:");
  expr.slot = *slot;
  expr.uses = Slots(1) << *slot;
  return Error::success();
}

Error Checker::checkRead(Expr &expr, bool hasElse) {
  StringRef name = expr.text;
  if (!symbols.contains(name) && !slotOf(name))
    return unknownName(name);
  Symbol symbol = symbols.lookup(name);
  Form form = formOf(expr.operands);
  if (symbol.result)
    symbol.form = symbol.result->form = symbol.result->form.value_or(form);
  if (!symbol.form)
    return source.error(name, "'{0}' is not a tensor", name);
  if (!symbol.isDefined)
    return source.error(name, "'{0}' is read before it is defined", name);
  if (symbol.form != form)
    return source.error(name, "'{0}' has {1}, but is read with {2}", name,
                        describe(*symbol.form), describe(form));
  KB_TRY(checkOperands(expr));
  expr.isConstant = false;
  for (auto [place, subscript] : llvm::enumerate(expr.operands)) {
    if (subscript.kind == Kind::Ellipsis && form.ellipsis != place)
      return source.error(subscript.text, "a read may have only one '...'");
    if (subscript.kind == Kind::Index)
      scope[subscript.slot]->axes.push_back(
          {name, subscript.text, form, place, hasElse || isUnderCondition});
  }
  return Error::success();
}

Error Checker::requireFunction(StringRef name) const {
  if (findByName(allFunctions(), name) || parseDType(name) ||
      isTypeVariable(name))
    return Error::success();
  if (findByName(allCombinations(), name))
    return source.error(name, "'{0}' needs an index, as in {0}(k: x[k])", name);
  if (symbols.contains(name))
    return source.error(name, "'{0}' is not a function; a read is {0}[...]",
                        name);
  if (name.contains('.'))
    return source.error(name, "unknown operator '{0}'", name);
  return source.error(name, "unknown function '{0}'{1}", name,
                      hint(name, namesOf(allFunctions())));
}

Error Checker::checkCall(Expr &expr) {
  StringRef name = expr.text;
  if (isInvocation(expr))
    return source.error(name,
                        "'{0}' is an operator on whole tensors; call it on a "
                        "line of its own, as in t = {0}(x)",
                        name);
  KB_TRY(requireFunction(name));
  const Function *function = findByName(allFunctions(), name);
  unsigned arity = function ? function->arity : 1;
  if (expr.operands.size() != arity)
    return source.error(name, "'{0}' takes {1} argument{2}, not {3}", name,
                        arity, arity == 1 ? "" : "s", expr.operands.size());
  KB_TRY(checkOperands(expr));
  expr.isConstant &= name == "min" || name == "max";
  return Error::success();
}

Error Checker::checkReduction(Expr &expr) {
  StringRef name = expr.text;
  const Combination *combination = findByName(allCombinations(), name);
  if (!combination)
    return source.error(name, "unknown reduction or scan '{0}'{1}", name,
                        hint(name, namesOf(allCombinations())));
  bool isScan = combination->kind == Combination::Kind::Scan;
  bool takesOne = isScan || combination->kind == Combination::Kind::Position;
  if (expr.binders.empty() || (takesOne && (expr.binders.size() > 1 ||
                                            expr.binders[0].name == kEllipsis)))
    return source.error(name, "'{0}' takes one index{1}", name,
                        takesOne ? "" : " or more");
  if (isScan)
    return checkScan(expr);
  expr.slot = scope.size();
  KB_TRY(checkUnder(expr.binders, expr.operands[0], /*needRanges=*/true));
  expr.uses = expr.operands[0].uses;
  for (const Binder &binder : expr.binders)
    expr.uses |= binder.uses;
  expr.uses &= llvm::maskTrailingOnes<Slots>(expr.slot);
  return Error::success();
}

Error Checker::checkScan(Expr &expr) {
  const Binder &binder = expr.binders[0];
  std::optional<unsigned> slot = slotOf(binder.name);
  if (!slot || !binder.bounds.empty())
    return source.error(binder.name,
                        "a scan runs along an index that is in scope already, "
                        "as in y[i] = {0}(i: x[i])",
                        expr.text);
  if (scope[*slot]->condition || llvm::any_of(scope, [&](const Binder *other) {
        return (other->uses >> *slot & 1) != 0;
      }))
    return source.error(binder.name,
                        "a scan cannot run along '{0}' inside a range that "
                        "varies with it; make the scan a local definition",
                        binder.name);
  KB_TRY(checkOperands(expr));
  expr.kind = Kind::Scan;
  expr.slot = *slot;
  expr.uses |= Slots(1) << *slot;
  expr.isConstant = false;
  return Error::success();
}

Error notation::check(Operator &op, const Source &source,
                      FindCallee findCallee) {
  return Checker(op, source, findCallee).run();
}
