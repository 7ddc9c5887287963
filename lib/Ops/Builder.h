// The small language that definitions are written in:
//
//   map({m, n}, x.dtype(), [&](Idxs i) { return x({i[1], i[0]}) * 2.0; })
//
// It builds IR as it stands, and simplifies nothing, since the reference is
// made from that IR. A Val or an Idx belongs to the body that made it.

#ifndef KB_LIB_OPS_BUILDER_H
#define KB_LIB_OPS_BUILDER_H

#include "kb/Dialect/KB/KB.h"

#include <concepts>

namespace kb::ops {

/// While one is alive, this thread's definitions build with `builder`.
class BuildScope {
public:
  BuildScope(OpBuilder &builder, Location loc);
  BuildScope(const BuildScope &) = delete;
  BuildScope &operator=(const BuildScope &) = delete;
  ~BuildScope();

  static BuildScope &current();

  OpBuilder &builder;
  Location loc;

private:
  BuildScope *outer;
};

template <typename Op, typename... Args> Op create(Args &&...args) {
  BuildScope &scope = BuildScope::current();
  return Op::create(scope.builder, scope.loc, std::forward<Args>(args)...);
}

/// The signless type of a Val of `dtype`.
Type typeOf(DType dtype);

/// One element. Arithmetic on f16 and bf16 is done in f32, and stays f32 until
/// `to` or a primitive's result rounds it.
struct Val {
  Value value;
  DType dtype;

  /// Anything but zero is true, and integers wrap. Floats truncate to integers:
  /// NaN gives 0, and they saturate at 32 or 64 bits before they wrap to fewer.
  Val to(DType other) const;
  /// As f32 if it is f16 or bf16, and otherwise as it is.
  Val wide() const;
};

/// A number that is known at compile time. An integer stays exact.
struct Scalar {
  template <std::integral T>
  Scalar(T value)
      : integer(static_cast<int64_t>(value)), real(static_cast<double>(value)) {
  }
  Scalar(double value) : real(value) {}

  /// Empty if it was written as a float.
  std::optional<int64_t> integer;
  double real;
};

/// What arithmetic takes: a Val, or a number. A number takes the other side's
/// type, except that a fraction makes an integer f32, and a bool becomes i64.
struct Operand {
  Operand(const Val &val) : val(val) {}
  template <std::convertible_to<Scalar> T> Operand(T number) : number(number) {}

  Val to(DType dtype) const;

  std::optional<Val> val;
  Scalar number = 0;
};

/// Integers wrap to `dtype`, and floats round to it.
Val constant(Scalar value, DType dtype);
/// The ends of a type's range: the infinities, for a float.
Val lowest(DType dtype);
Val highest(DType dtype);
Val always();

/// The type that holds both, by PyTorch's rules: a float wins over an integer,
/// then the wider wins, and u8 with i8 gives i16.
DType promote(DType a, DType b);
/// f32 for f16 and bf16, and any other type itself.
DType computedIn(DType dtype);
/// The type in which sums of `dtype` are taken.
DType accumulatorFor(DType dtype);
/// Both in the type that arithmetic on them is done in.
std::pair<Val, Val> unify(const Operand &a, const Operand &b);

// Two operands are promoted first. Integers wrap. On bools, + is or.
Val operator+(const Operand &a, const Operand &b);
Val operator-(const Operand &a, const Operand &b);
Val operator*(const Operand &a, const Operand &b);
Val operator-(const Val &a);
/// Integers truncate, as in C. Nothing traps: an integer divided by 0 gives 0
/// and leaves 0, and the lowest one divided by -1 wraps.
Val operator/(const Operand &a, const Operand &b);
/// Has the sign of `a`, as C's `fmod`.
Val operator%(const Operand &a, const Operand &b);
/// Python's `//` and `%`.
Val floorDiv(const Operand &a, const Operand &b);
Val floorMod(const Operand &a, const Operand &b);

// With a NaN, only != holds.
Val operator==(const Operand &a, const Operand &b);
Val operator!=(const Operand &a, const Operand &b);
Val operator<(const Operand &a, const Operand &b);
Val operator<=(const Operand &a, const Operand &b);
Val operator>(const Operand &a, const Operand &b);
Val operator>=(const Operand &a, const Operand &b);

// Anything but zero is true. Both sides are always computed.
Val operator&&(const Val &a, const Val &b);
Val operator||(const Val &a, const Val &b);
Val operator!(const Val &a);
/// Both sides are always computed, so guard reads with `Tensor::where`.
Val select(const Val &condition, const Operand &a, const Operand &b);

// For integers and bools. A shift by the width or more moves every bit out.
Val operator&(const Operand &a, const Operand &b);
Val operator|(const Operand &a, const Operand &b);
Val operator^(const Operand &a, const Operand &b);
Val operator~(const Val &a);
Val shiftLeft(const Operand &a, const Operand &b);
Val shiftRight(const Operand &a, const Operand &b);

// NaN wins.
Val min(const Operand &a, const Operand &b);
Val max(const Operand &a, const Operand &b);
/// `high` wins if the bounds cross.
Val clamp(const Val &x, const Operand &low, const Operand &high);
Val abs(const Val &x);
Val isNan(const Val &x);
Val isInf(const Val &x);

// These leave an integer as it is. `roundEven` takes halves to the even side.
Val floor(const Val &x);
Val ceil(const Val &x);
Val trunc(const Val &x);
Val roundEven(const Val &x);

// These take an integer as f32.
Val sqrt(const Val &x);
Val rsqrt(const Val &x);
Val exp(const Val &x);
Val exp2(const Val &x);
Val expm1(const Val &x);
Val log(const Val &x);
Val log2(const Val &x);
Val log10(const Val &x);
Val log1p(const Val &x);
Val sin(const Val &x);
Val cos(const Val &x);
Val tan(const Val &x);
Val asin(const Val &x);
Val acos(const Val &x);
Val atan(const Val &x);
Val sinh(const Val &x);
Val cosh(const Val &x);
Val tanh(const Val &x);
Val asinh(const Val &x);
Val acosh(const Val &x);
Val atanh(const Val &x);
Val erf(const Val &x);
Val erfc(const Val &x);
/// Lets a division by a number in [1, 2^126] use the GPU's reciprocal, which is
/// within one ulp and takes no branch.
Val approximated(const Val &quotient);
Val sigmoid(const Val &x);
Val atan2(const Operand &y, const Operand &x);
/// Exact for two integers, where a negative power truncates toward 0.
Val pow(const Operand &base, const Operand &exponent);

/// Refuses the input at run time, unless `condition` holds.
void check(const Val &condition, const llvm::Twine &message);

/// An index. `/` rounds down, and `%` is never negative; their right side must
/// be positive.
struct Idx {
  Idx(int64_t constant);
  explicit Idx(Value value) : value(value) {}
  /// As an element of any type.
  Val to(DType dtype) const;
  Value value;
};
using Idxs = ArrayRef<Idx>;
using IdxList = SmallVector<Idx, 6>;
Values valuesOf(Idxs indices);

Idx operator+(const Idx &a, const Idx &b);
Idx operator-(const Idx &a, const Idx &b);
Idx operator-(const Idx &a);
Idx operator*(const Idx &a, int64_t b);
Idx operator/(const Idx &a, int64_t b);
Idx operator%(const Idx &a, int64_t b);
Val operator==(const Idx &a, const Idx &b);
Val operator!=(const Idx &a, const Idx &b);
Val operator<(const Idx &a, const Idx &b);
Val operator<=(const Idx &a, const Idx &b);
Val operator>(const Idx &a, const Idx &b);
Val operator>=(const Idx &a, const Idx &b);
Idx min(const Idx &a, const Idx &b);
Idx max(const Idx &a, const Idx &b);
Idx select(const Val &condition, const Idx &a, const Idx &b);
/// `0 <= index < size`.
Val inside(const Idx &index, int64_t size);
/// For an integer that the definition knows to be in [0, bound) where it is
/// used.
Idx trustedIndex(const Val &integer, int64_t bound);

/// Whether -1 stands for the last position.
enum class Negatives : uint8_t { Refuse, Wrap };
/// For an integer from a user's data. One that is out of range ends the run
/// with `message`, and gives 0 meanwhile. A `size` of 0 has no safe position,
/// so the caller must not access anything then.
Idx checkedIndex(const Val &integer, int64_t size, const llvm::Twine &message,
                 Negatives negatives = Negatives::Wrap);
/// The nearest position in [0, size) to an integer or a truncated float.
Idx clampedIndex(const Val &number, int64_t size);

/// The row-major position of `indices`, and back.
Idx flatten(Idxs indices, ArrayRef<int64_t> shape);
IdxList unflatten(const Idx &position, ArrayRef<int64_t> shape);

class Tensor {
public:
  Tensor(Value value = {}) : value(value) {}

  explicit operator bool() const { return static_cast<bool>(value); }
  ArrayRef<int64_t> shape() const { return shapeOf(value); }
  int64_t rank() const { return static_cast<int64_t>(shape().size()); }
  /// A negative axis counts from the end.
  int64_t size(int64_t axis) const {
    return shape()[axis < 0 ? axis + rank() : axis];
  }
  int64_t numElements() const { return product(shape()); }
  DType dtype() const { return specOf(value.getType()).dtype; }

  /// Takes an index for each axis, or one row-major position.
  Val operator()(Idxs indices) const;
  /// `other`, as this tensor's type, and no read, where `guard` fails.
  Val where(const Val &guard, Idxs indices, const Operand &other = 0) const;
  /// With NumPy's broadcasting: the last of `indices`, and 0 on axes of size 1.
  Val broadcast(Idxs indices) const;

  Value value;
};
using Tensors = SmallVector<Tensor, 2>;
using Vals = SmallVector<Val, 2>;

Tensor map(ArrayRef<int64_t> shape, DType dtype, function_ref<Val(Idxs)> body);
/// The result has the accumulator's type.
Tensor sum(ArrayRef<int64_t> shape, ArrayRef<int64_t> inner, DType dtype,
           function_ref<Val(Idxs outer, Idxs inner)> term);

/// How one result of a reduction is combined, and in which type. `Max` and
/// `Min` serve unsigned integers and bools too. `Arg` follows one of them.
struct Fold {
  Combiner combiner;
  DType dtype;
};
/// A result for each fold, of exactly its type.
Tensors reduce(ArrayRef<Fold> folds, ArrayRef<int64_t> shape,
               ArrayRef<int64_t> inner,
               function_ref<Vals(Idxs outer, Idxs inner)> terms);
Tensor reduce(Combiner combiner, ArrayRef<int64_t> shape,
              ArrayRef<int64_t> inner, DType dtype,
              function_ref<Val(Idxs outer, Idxs inner)> term);
Tensor scan(Combiner combiner, ArrayRef<int64_t> shape, int64_t axis,
            DType dtype, function_ref<Val(Idxs)> term);
/// The positions along `axis`, as i32 or i64, in the stable order of their
/// keys. NaN is the greatest key.
Tensor sort(ArrayRef<int64_t> shape, int64_t axis, bool descending,
            DType indexType, function_ref<Val(Idxs)> key);

struct Write {
  Val guard, value;
  IdxList indices;
};
/// What is not written is undefined.
Tensor scatter(ArrayRef<int64_t> shape, DType dtype, ArrayRef<int64_t> domain,
               function_ref<Write(Idxs)> body);
/// `init` with the writes combined into it, or with no combiner put in place.
Tensor scatter(const Tensor &init, std::optional<Combiner> combiner,
               ArrayRef<int64_t> domain, function_ref<Write(Idxs)> body);
/// `count` has rank 0.
Tensor trim(const Tensor &source, int64_t axis, const Tensor &count);
/// `x` itself if it has that type.
Tensor convert(const Tensor &x, DType dtype);
/// The same elements in row-major order; `shape` must hold as many.
Tensor reshape(const Tensor &x, ArrayRef<int64_t> shape);
Tensor full(ArrayRef<int64_t> shape, DType dtype, Scalar value);

} // namespace kb::ops

#endif // KB_LIB_OPS_BUILDER_H
