// The small language that definitions are written in:
//
//   map({m, n}, x.dtype(), [&](Idxs i) { return x({i[1], i[0]}) * 2.0; })
//
// It builds IR as it stands, and simplifies nothing, since the reference is
// made from that IR.

#ifndef KB_LIB_OPS_BUILDER_H
#define KB_LIB_OPS_BUILDER_H

#include "kb/Dialect/KB/KB.h"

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

/// One element. Arithmetic on f16 and bf16 is done in f32, and stays f32 until
/// `to` or a primitive's result rounds it.
struct Val {
  Value value;
  DType dtype;

  /// Floats truncate to integers, and anything but zero is true.
  Val to(DType other) const;
};

Val constant(double value, DType dtype);
Val operator+(const Val &a, const Val &b);
Val operator*(const Val &a, const Val &b);
Val operator*(const Val &a, double b);
Val operator&&(const Val &a, const Val &b);
Val operator!(const Val &a);
Val always();
/// Refuses the input at run time, unless `condition` holds.
void check(const Val &condition, const llvm::Twine &message);

/// The type in which sums of `dtype` are taken.
DType accumulatorFor(DType dtype);

/// An index. `/` rounds down, and `%` is never negative.
struct Idx {
  Idx(int64_t constant);
  explicit Idx(Value value) : value(value) {}
  Value value;
};
using Idxs = ArrayRef<Idx>;
using IdxList = SmallVector<Idx, 6>;

Idx operator+(const Idx &a, const Idx &b);
Idx operator-(const Idx &a, const Idx &b);
Idx operator*(const Idx &a, int64_t b);
Idx operator/(const Idx &a, int64_t b);
Idx operator%(const Idx &a, int64_t b);
Val operator==(const Idx &a, const Idx &b);
/// `0 <= index < size`.
Val inside(const Idx &index, int64_t size);
/// For an integer that the definition knows to be in [0, bound) where it is
/// used.
Idx trustedIndex(const Val &integer, int64_t bound);
/// The row-major position of `indices`.
Idx flatten(Idxs indices, ArrayRef<int64_t> shape);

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
  DType dtype() const { return specOf(value.getType()).dtype; }

  /// Takes an index for each axis, or one row-major position.
  Val operator()(Idxs indices) const;
  /// Zero, and no read, where `guard` fails.
  Val where(const Val &guard, Idxs indices) const;
  /// With NumPy's broadcasting: the last of `indices`, and 0 on axes of size 1.
  Val broadcast(Idxs indices) const;

  Value value;
};
using Tensors = SmallVector<Tensor, 2>;

Tensor map(ArrayRef<int64_t> shape, DType dtype, function_ref<Val(Idxs)> body);
/// The result has the accumulator's type.
Tensor sum(ArrayRef<int64_t> shape, ArrayRef<int64_t> inner, DType dtype,
           function_ref<Val(Idxs outer, Idxs inner)> term);
Tensor scan(Combiner combiner, ArrayRef<int64_t> shape, int64_t axis,
            DType dtype, function_ref<Val(Idxs)> term);

struct Write {
  Val guard, value;
  IdxList indices;
};
Tensor scatter(ArrayRef<int64_t> shape, DType dtype, ArrayRef<int64_t> domain,
               function_ref<Write(Idxs)> body);
/// `count` has rank 0.
Tensor trim(const Tensor &source, int64_t axis, const Tensor &count);
/// `x` itself if it has that type.
Tensor convert(const Tensor &x, DType dtype);

} // namespace kb::ops

#endif // KB_LIB_OPS_BUILDER_H
