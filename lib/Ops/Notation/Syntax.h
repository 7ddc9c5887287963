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

struct Expr {
  enum class Kind : uint8_t {
    Number,
    Name,      ///< After the checker: a size, a parameter or a local constant.
    Index,     ///< Made by the checker from a name.
    Read,      ///< The operands are the subscripts.
    Guarded,   ///< `read else other`
    Unary,     ///< `-` or `!`
    Binary,    ///< Arithmetic, a comparison, `&&` or `||`
    Condition, ///< `c ? a : b`
    Call,      ///< A function or a cast.
    Reduction, ///< `sum(binders: operand)`, and also `cumsum(index: operand)`
    Scan,      ///< Made by the checker from a reduction.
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
  unsigned axis = 0;
  /// Under an `else` or a condition.
  bool isGuarded = false;
};

/// Where an index is introduced.
struct Binder {
  StringRef name;
  /// None, the end, or the start and the end.
  std::vector<Expr> bounds;
  /// What its range follows from if it has no bounds; from the checker.
  std::vector<AxisUse> axes;
};

struct TensorDecl {
  StringRef name;
  std::optional<DType> dtype;
  std::vector<Expr> sizes;
};

struct NumberDecl {
  StringRef name;
  bool isInteger = false;
  std::optional<ops::Scalar> otherwise;
};

struct Statement {
  StringRef name;
  std::vector<Binder> binders;
  Expr value;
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
  /// Its tokens, each with a space after it.
  std::string text;
  /// From the checker. Each axis holds no symbol but its own and earlier ones.
  std::vector<SizeSource> sizeSources;

  const TensorDecl *findOutput(StringRef wanted) const {
    auto found = llvm::find_if(
        outputs, [&](const TensorDecl &own) { return own.name == wanted; });
    return found == outputs.end() ? nullptr : &*found;
  }
};

Expected<std::vector<Operator>> parse(const Source &source);
/// Finds all that is wrong whatever the sizes and types, and resolves names.
Error check(Operator &op, const Source &source);
/// Builds the primitives of one call of an operator that was checked.
Expected<ops::Tensors> expand(const Operator &op, const Source &source,
                              const ops::Call &call);

} // namespace kb::notation

#endif // KB_LIB_OPS_NOTATION_SYNTAX_H
