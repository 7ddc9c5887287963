// What elementwise operators share: broadcasting, and the rules for types.

#ifndef KB_LIB_OPS_POINTWISE_H
#define KB_LIB_OPS_POINTWISE_H

#include "Definition.h"

namespace kb::ops {

/// What the operands may be, and the result's type where it is not theirs.
/// ONNX's operands must have one type, and aten's are promoted. One that is
/// called `condition` or `mask` stands apart, and must be bool.
enum class Typing : uint8_t {
  Any,
  Numbers,  ///< No bools.
  Floats,   ///< No integers or bools.
  ToFloat,  ///< As `Floats`, but aten takes the others as f32.
  Integers, ///< No floats or bools.
  Bits,     ///< No floats.
  Test,     ///< Any, and gives bool.
  Logic,    ///< Bools, or for aten anything, and gives bool.
  First,    ///< Each keeps its own type, and the result has the first's.
};

/// The operands' elements at one position of the result.
struct Point {
  const Call &call;
  /// The operands' common type.
  DType dtype;
  /// In the order of the parameters. One that is absent has a null value.
  SmallVector<Val> operands;

  const Val &operator[](size_t place) const { return operands[place]; }
  /// An attribute, in the type that arithmetic on the operands is done in.
  Val number(StringRef name, Scalar otherwise = 0) const {
    return constant(call.scalar(name, otherwise), computedIn(dtype));
  }
  /// As `number`, but it stops at the ends of an integer type, and never wraps.
  Val bound(StringRef name, Scalar otherwise = 0) const;
};
using Formula = std::function<Val(const Point &)>;

/// Applies `formula` to all of a call's tensors, broadcast to one shape.
Body pointwise(Typing typing, Formula formula);
Body pointwise(Typing typing, Val (*function)(const Val &));
Body pointwise(Typing typing,
               Val (*function)(const Operand &, const Operand &));

/// `body`, where `name` must broadcast to the shape of `target`.
Body within(StringRef target, StringRef name, Body body);

/// `body`, where the type that it computes in must hold the numbers `names`.
Body storing(std::vector<StringRef> names, Body body);

/// Adds "aten.<name>", whose result is `output`, and its in-place twin.
void addAten(Registry &registry, StringRef name, StringRef parameters,
             Body body);

/// `a / b` as `dtype` holds it, also in the reference. Rounding a quotient to
/// an integer would turn the least difference between the two into 1.
Val quotientIn(DType dtype, const Val &a, const Val &b);

} // namespace kb::ops

#endif // KB_LIB_OPS_POINTWISE_H
