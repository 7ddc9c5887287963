// The syntax tree of the index notation, and the three steps that use it.

#ifndef KB_LIB_OPS_NOTATION_SYNTAX_H
#define KB_LIB_OPS_NOTATION_SYNTAX_H

#include "../Definition.h"
#include "Source.h"

namespace kb::notation {

struct Binder;

/// The indices in scope are numbered from the outside in. A set has a bit for
/// each.
using Slots = uint32_t;

/// Stands for any number of axes, the same ones throughout an operator. It is
/// one item of a shape, and one index with one slot.
constexpr llvm::StringLiteral kEllipsis = "...";

/// The axes of a tensor as they are written.
struct Form {
  size_t rank = 0;
  /// The place of `...`.
  std::optional<size_t> ellipsis;

  bool operator==(const Form &) const = default;
  /// The axis at `place`, if `...` stands for `count` axes.
  size_t axisAt(size_t place, size_t count) const {
    return ellipsis && place > *ellipsis ? place + count - 1 : place;
  }
};

struct Expr {
  enum class Kind : uint8_t {
    Number,
    Name,      ///< After the checker: a size, a parameter or a local constant.
    Index,     ///< Made by the checker from a name.
    Read,      ///< The operands are the subscripts.
    Guarded,   ///< `read else other`
    Unary,     ///< `-`, `!` or `~`
    Binary,    ///< Arithmetic, a comparison, `&&` or `||`
    Condition, ///< `c ? a : b`
    Call,      ///< A function or a cast.
    Reduction, ///< `sum(binders: operand)`, and also `cumsum(index: operand)`
    Scan,      ///< Made by the checker from a reduction.
    Ellipsis,  ///< In a shape, or as a subscript.
    Bound,     ///< An end of a range: its operand plus `number`.
    // A call of another operator, and what only its arguments can be.
    Invocation, ///< Made by the checker from a call.
    Tensor,     ///< Made by the checker from a name.
    Type,       ///< Likewise.
    Keyword,    ///< `name = operand`
    List,       ///< `[operands]`
  };
  Kind kind;
  /// The name, number or mark.
  StringRef text;
  std::vector<Expr> operands;
  std::vector<Binder> binders;
  ops::Scalar number = 0;
  unsigned height = 1;

  // The checker fills in the rest.
  /// Of an `Index`, of a scan's index, or of a reduction's first.
  unsigned slot = 0;
  /// The enclosing indices that it depends on.
  Slots uses = 0;
  /// Whether sizes and parameters alone give its value.
  bool isConstant = false;
};

/// A place where an index is a whole subscript.
struct AxisUse {
  StringRef tensor, at;
  Form form;
  size_t place = 0;
  /// Under an `else` or a condition.
  bool isGuarded = false;
};

/// Where an index is introduced.
struct Binder {
  StringRef name;
  /// None, the end, or the start and the end.
  std::vector<Expr> bounds;
  // The checker fills in the rest.
  /// What its range follows from if it has no bounds.
  std::vector<AxisUse> axes;
  /// If the bounds are not constants: whether the index lies between them.
  std::optional<Expr> condition;
  /// The enclosing indices that the bounds depend on.
  Slots uses = 0;
};

inline Form formOf(ArrayRef<Expr> items) {
  Form form{items.size()};
  for (auto [place, item] : llvm::enumerate(items))
    if (item.kind == Expr::Kind::Ellipsis)
      form.ellipsis = place;
  return form;
}

struct TensorDecl {
  StringRef name;
  std::optional<DType> dtype;
  /// In place of `dtype`, as the T of `x: T[N]`.
  StringRef typeVariable;
  std::vector<Expr> sizes;
  /// The tokens of each size.
  std::vector<std::string> spellings;
};

struct NumberDecl {
  StringRef name;
  bool isInteger = false;
  std::optional<ops::Scalar> otherwise;
};

/// A name for a result of another operator.
struct Result {
  StringRef name;
  /// How it is read, if it is; from the checker.
  std::optional<Form> form;
};

struct Statement {
  StringRef name;
  std::vector<Binder> binders;
  Expr value;
  /// `name`, and those after it in `a, b = f(x)`.
  std::vector<Result> results;
};

/// The axis of an input that gives a symbolic size its value.
struct SizeSource {
  StringRef symbol;
  unsigned input = 0, axis = 0;
};

struct Operator {
  StringRef name;
  std::vector<TensorDecl> inputs, outputs;
  std::vector<NumberDecl> numbers;
  std::vector<Statement> statements;
  std::vector<StringRef> tokens;
  /// From the checker: where it calls operators, and their registered names.
  std::vector<StringRef> calls;
  llvm::StringMap<std::string> callees;
  /// From the checker. Each axis holds no symbol but its own and earlier ones.
  std::vector<SizeSource> sizeSources;

  const TensorDecl *findOutput(StringRef wanted) const {
    auto found = llvm::find_if(
        outputs, [&](const TensorDecl &own) { return own.name == wanted; });
    return found == outputs.end() ? nullptr : &*found;
  }
};

Expected<std::vector<Operator>> parse(const Source &source);
/// Gives the registered name of an operator that may be called, or "".
using FindCallee = function_ref<std::string(StringRef)>;
/// Finds all that is wrong whatever the sizes and types, and resolves names.
Error check(Operator &op, const Source &source, FindCallee findCallee = {});
/// Builds the primitives of one call of an operator that was checked.
Expected<ops::Tensors> expand(const Operator &op, const Source &source,
                              const ops::Call &call);

} // namespace kb::notation

#endif // KB_LIB_OPS_NOTATION_SYNTAX_H
