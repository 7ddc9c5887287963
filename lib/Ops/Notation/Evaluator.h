// Builds the expressions of one call of an operator.

#ifndef KB_LIB_OPS_NOTATION_EVALUATOR_H
#define KB_LIB_OPS_NOTATION_EVALUATOR_H

#include "Term.h"

namespace kb::notation {

/// The values that a primitive tries for an index. If its bounds vary, they are
/// enough for any bounds, and the binder's condition picks among them.
struct Range {
  int64_t first = 0, count = 0;
  /// If set, the values are counted from it.
  const Expr *origin = nullptr;
  bool isEllipsis = false;
  /// Whether only a check at run time keeps the bounds inside it.
  bool isAssumed = false;
};

class Evaluator {
public:
  Evaluator(const Operator &op, const Source &source)
      : op(op), source(source) {}

  /// Outside a body, `expr` must be constant.
  Expected<Term> evaluate(const Expr &expr);
  /// For a constant. As in a subscript, `/` rounds down.
  Expected<int64_t> evaluateSize(const Expr &expr);
  Expected<Range> rangeOf(const Binder &binder);
  Range rangeOfEllipsis() const {
    return {.count = product(ellipsis), .isEllipsis = true};
  }
  /// Builds the primitives of a call of another operator.
  Expected<ops::Tensors> invoke(const Expr &expr, size_t numResults);
  /// A map over `ranges`. With no `dtype`, it has its value's.
  Expected<ops::Tensor> define(const Statement &statement,
                               ArrayRef<Range> ranges,
                               std::optional<DType> dtype);

  llvm::StringMap<Term> constants;
  llvm::StringMap<ops::Tensor> tensors;
  llvm::StringMap<DType> types;
  /// The sizes that `...` stands for.
  Shape ellipsis;
  Arithmetic arithmetic;

private:
  struct Variable {
    Range range;
    /// What the enclosing conditions leave of the range, both ends included.
    int64_t low = 0, high = 0;
    /// One for each axis; none in a body that does not have this index.
    SmallVector<Value, 1> positions;
  };
  /// A condition that the expression at hand is used under.
  struct Premise {
    /// Null if the body at hand cannot compute it.
    const Expr *condition = nullptr;
    bool holds = true;
    /// Whether it is met, if this body has computed that.
    std::optional<ops::Val> isMet;
  };
  struct Scope {
    SmallVector<Variable> variables;
    SmallVector<Premise> premises;
    bool roundsDivision = false;
    /// Set while a premise is computed again, whose reads were checked once.
    bool skipsChecks = false;
  };
  /// The indices of a primitive, as slots.
  struct Domain {
    SmallVector<unsigned> slots;
    Shape shape;
  };
  using Body = function_ref<Expected<Term>()>;
  using Build =
      function_ref<ops::Tensor(DType, function_ref<ops::Val(ops::Idxs)>)>;

  /// Whether some index in scope has an empty range.
  bool neverRuns() const {
    return llvm::any_of(scope.variables, [](const Variable &variable) {
      return variable.range.count == 0;
    });
  }

  // Evaluator.cpp
  Expected<Term> located(const Expr &expr, Expected<Term> term) const;
  Expected<Term> evaluateIndex(unsigned slot);
  Expected<Term> evaluateBound(const Expr &expr);
  Expected<Term> evaluateBinary(const Expr &expr);
  Expected<Term> evaluateLogic(const Expr &expr);
  Expected<Term> evaluateCondition(const Expr &expr);
  Expected<Term> evaluateUnder(const Premise &premise, const Expr &expr);
  Error narrow(const Expr &condition, bool holds);
  Expected<ops::Val> premisesAreMet();

  // Reads.cpp
  struct Subscript {
    ops::Idx index;
    /// Absent where it is always inside.
    std::optional<ops::Val> isInside;
    bool needsCheck = false;
  };
  Expected<Subscript> evaluateSubscript(const Expr &read, const Expr &expr,
                                        size_t axis, bool hasElse);
  Expected<Term> evaluateRead(const Expr &read, const Expr *other);

  // Ranges.cpp
  struct Span;
  Expected<Span> spanOf(const Expr &expr);
  Expected<Span> spanOfIndex(unsigned slot);
  std::pair<double, double> limitsOf(const Span &span) const;
  Expected<Range> rangeOfAxes(const Binder &binder);
  Expected<Range> varyingRangeOf(const Binder &binder);
  Expected<ops::Val> enterRanges(const Expr &reduction);

  // Invocations.cpp
  Expected<mlir::Attribute> evaluateArgument(const Expr &expr,
                                             Values &operands);

  // Primitives.cpp
  void addVariable(const Range &range);
  size_t numAxesOf(unsigned slot) const {
    return scope.variables[slot].range.isEllipsis ? ellipsis.size() : 1;
  }
  Domain domainOf(Slots slots) const;
  Expected<ops::Tensor> buildPrimitive(StringRef at, const Domain &domain,
                                       Body body, Build build);
  Expected<ops::Tensor> buildReduction(const Expr &expr, Body body);
  Expected<ops::Tensor> buildScan(const Expr &expr);
  Expected<Term> readHoisted(const Expr &expr,
                             function_ref<Expected<ops::Tensor>()> build);
  Expected<Term> evaluateReduction(const Expr &expr);

  const Operator &op;
  const Source &source;
  Scope scope;
  /// The value of the statement at hand, if that is stored as an integer.
  const Expr *integerValue = nullptr;
  /// The tensor of each reduction and scan that is built.
  llvm::DenseMap<const Expr *, ops::Tensor> hoisted;
};

} // namespace kb::notation

#endif // KB_LIB_OPS_NOTATION_EVALUATOR_H
