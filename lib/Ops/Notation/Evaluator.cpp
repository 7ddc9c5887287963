// Operators and conditions. A body has no branches, so both sides of a
// condition are computed; the premises tell a read where it is really used.

#include "Evaluator.h"

#include "llvm/Support/SaveAndRestore.h"

#include <cmath>

using namespace kb;
using namespace kb::notation;
using ops::Scalar;
using ops::Val;
using Kind = Expr::Kind;

Expected<Term> Evaluator::located(const Expr &expr, Expected<Term> term) const {
  if (term)
    return term;
  return source.error(expr.text, "{0}", takeFailure(term.takeError()).message);
}

Expected<Term> Evaluator::evaluate(const Expr &expr) {
  switch (expr.kind) {
  case Kind::Number:
    return expr.number;
  case Kind::Name:
    return constants.at(expr.text);
  case Kind::Index:
    return evaluateIndex(expr.slot);
  case Kind::Bound:
    return evaluateBound(expr);
  case Kind::Read:
    return evaluateRead(expr, nullptr);
  case Kind::Guarded:
    return evaluateRead(expr.operands[0], &expr.operands[1]);
  case Kind::Unary: {
    KB_ASSIGN(Term operand, evaluate(expr.operands[0]));
    return located(expr, arithmetic.unary(expr.text, operand));
  }
  case Kind::Binary:
    return expr.text == "&&" || expr.text == "||" ? evaluateLogic(expr)
                                                  : evaluateBinary(expr);
  case Kind::Condition:
    return evaluateCondition(expr);
  case Kind::Call: {
    SmallVector<Term, 3> arguments;
    for (const Expr &operand : expr.operands) {
      KB_ASSIGN(Term argument, evaluate(operand));
      arguments.push_back(argument);
    }
    if (auto type = types.find(expr.text); type != types.end())
      return arithmetic.convert(arguments[0], type->second);
    return arithmetic.call(expr.text, arguments,
                           scope.roundsDivision || &expr == integerValue);
  }
  case Kind::Reduction:
    return evaluateReduction(expr);
  case Kind::Scan:
    return readHoisted(expr, [&] { return buildScan(expr); });
  default:
    llvm_unreachable("the checker lets no other kind have a value");
  }
}

Expected<Term> Evaluator::evaluateIndex(unsigned slot) {
  const auto &[range, low, high, positions] = scope.variables[slot];
  ops::Idx index(positions[0]);
  Affine own{range.first ? index + range.first : index, low, high,
             static_cast<double>(std::abs(range.first) + range.count + 1),
             Slots(1) << slot};
  if (!range.origin)
    return own;
  llvm::SaveAndRestore rounds(scope.roundsDivision, true);
  KB_ASSIGN(Term origin, evaluate(*range.origin));
  return arithmetic.binary("+", origin, own);
}

Expected<Term> Evaluator::evaluateBound(const Expr &expr) {
  llvm::SaveAndRestore rounds(scope.roundsDivision, true);
  KB_ASSIGN(Term term, evaluate(expr.operands[0]));
  if (!isInteger(term) && !expr.isConstant)
    return source.error(expr.text, "this is a float, must be an integer");
  if (expr.number.real == 0)
    return term;
  return located(expr, arithmetic.binary("+", term, expr.number));
}

Expected<int64_t> Evaluator::evaluateSize(const Expr &expr) {
  llvm::SaveAndRestore rounds(scope.roundsDivision, true);
  KB_ASSIGN(Term term, evaluate(expr));
  std::optional<int64_t> size = integerOf(term);
  if (!size)
    return source.error(expr.text, "this is {0}, must be an integer",
                        std::get<Scalar>(term).real);
  if (*size < -kMaxElements || *size > kMaxElements)
    return source.error(expr.text, "this is {0}, too large for a size", *size);
  return *size;
}

Expected<Term> Evaluator::evaluateBinary(const Expr &expr) {
  KB_ASSIGN(Term a, evaluate(expr.operands[0]));
  KB_ASSIGN(Term b, evaluate(expr.operands[1]));
  // `(i + 1) % N` is no mistake where N is 0, as there is no i.
  if (expr.text == "%" && integerOf(b) == 0 && neverRuns())
    return a;
  bool rounds =
      expr.text == "/" && scope.roundsDivision && isInteger(a) && isInteger(b);
  StringRef mark = rounds ? "//" : expr.text;
  if ((mark == "//" || mark == "%") && isInteger(a) && isInteger(b) &&
      !std::holds_alternative<Scalar>(b) && !scope.skipsChecks) {
    KB_ASSIGN(Val isUsed, premisesAreMet());
    ops::check(arithmetic.truth(b) || !isUsed, "an integer is divided by zero");
  }
  return located(expr, arithmetic.binary(mark, a, b));
}

Expected<Term> Evaluator::evaluateLogic(const Expr &expr) {
  const Expr &left = expr.operands[0], &right = expr.operands[1];
  bool isAnd = expr.text == "&&";
  KB_ASSIGN(Term first, evaluate(left));
  if (const auto *known = std::get_if<Scalar>(&first)) {
    if ((known->real != 0) != isAnd)
      return Scalar(!isAnd);
    KB_ASSIGN(Term second, evaluate(right));
    return arithmetic.binary("!=", second, Scalar(0));
  }
  Val a = arithmetic.truth(first);
  KB_ASSIGN(Term second, evaluateUnder({&left, isAnd, isAnd ? a : !a}, right));
  Val b = arithmetic.truth(second);
  return isAnd ? a && b : a || b;
}

Expected<Term> Evaluator::evaluateCondition(const Expr &expr) {
  const Expr *condition = expr.operands.data();
  KB_ASSIGN(Term decider, evaluate(*condition));
  if (const auto *known = std::get_if<Scalar>(&decider))
    return evaluate(expr.operands[known->real != 0 ? 1 : 2]);
  Val holds = arithmetic.truth(decider);
  KB_ASSIGN(Term a, evaluateUnder({condition, true, holds}, expr.operands[1]));
  KB_ASSIGN(Term b,
            evaluateUnder({condition, false, !holds}, expr.operands[2]));
  return arithmetic.select(holds, a, b);
}

Expected<Term> Evaluator::evaluateUnder(const Premise &premise,
                                        const Expr &expr) {
  llvm::SaveAndRestore outer(scope);
  KB_TRY(narrow(*premise.condition, premise.holds));
  // Inside a subscript `/` has another meaning, which would be lost elsewhere.
  scope.premises.push_back(premise);
  if (scope.roundsDivision)
    scope.premises.back().condition = nullptr;
  return evaluate(expr);
}

/// Learns from `i < N` and its kin, so that `i < N ? a[i] : b[i - N]` needs no
/// check at run time.
Error Evaluator::narrow(const Expr &condition, bool holds) {
  StringRef mark = condition.text;
  ArrayRef<Expr> sides = condition.operands;
  if (mark == "!")
    return narrow(sides[0], !holds);
  if (mark == (holds ? "&&" : "||")) {
    KB_TRY(narrow(sides[0], holds));
    return narrow(sides[1], holds);
  }
  if (!llvm::is_contained({"<", "<=", ">", ">="}, mark))
    return Error::success();
  bool isMirrored = sides[1].kind == Kind::Index;
  const Expr &index = sides[isMirrored], &limit = sides[!isMirrored];
  if (index.kind != Kind::Index || !limit.isConstant ||
      scope.variables[index.slot].range.origin)
    return Error::success();
  KB_ASSIGN(Term term, evaluate(limit));
  double bound = std::get<Scalar>(term).real;
  bool isUpper = (mark.front() == '<') == (holds != isMirrored);
  bool isStrict = (mark.size() == 1) == holds;
  if (isUpper)
    bound = isStrict ? std::ceil(bound) - 1 : std::floor(bound);
  else
    bound = isStrict ? std::floor(bound) + 1 : std::ceil(bound);
  Variable &variable = scope.variables[index.slot];
  if (bound >= static_cast<double>(variable.low) &&
      bound <= static_cast<double>(variable.high))
    (isUpper ? variable.high : variable.low) = static_cast<int64_t>(bound);
  return Error::success();
}

Expected<Val> Evaluator::premisesAreMet() {
  llvm::SaveAndRestore quiet(scope.skipsChecks, true);
  llvm::SaveAndRestore exact(scope.roundsDivision, false);
  Val all = ops::always();
  for (const Premise &premise : SmallVector<Premise>(scope.premises)) {
    if (premise.isMet) {
      all = all && *premise.isMet;
    } else if (premise.condition) {
      KB_ASSIGN(Term term, evaluate(*premise.condition));
      Val truth = arithmetic.truth(term);
      all = all && (premise.holds ? truth : !truth);
    }
  }
  return all;
}
