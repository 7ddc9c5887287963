// Indices: affine arithmetic, comparisons, and indices that come from data.

#include "Builder.h"

using namespace kb;
using namespace kb::ops;
using mlir::AffineExpr;
using Test = arith::CmpIPredicate;

static Idx affine(AffineExpr expr, ValueRange inputs) {
  return Idx(
      create<IndexOp>(mlir::AffineMap::get(inputs.size(), 0, expr), inputs));
}

static AffineExpr dim(unsigned which) {
  return BuildScope::current().builder.getAffineDimExpr(which);
}

static Val compare(Test test, const Idx &a, const Idx &b) {
  return {create<arith::CmpIOp>(test, a.value, b.value), DType::Bool};
}

/// i32 where that holds every value of `dtype` and `size`, and otherwise i64.
static DType signedFor(DType dtype, int64_t size) {
  bool isNarrow = byteWidth(dtype) < 4 || dtype == DType::I32;
  return isNarrow && size <= INT32_MAX ? DType::I32 : DType::I64;
}

namespace kb::ops {

Idx::Idx(int64_t constant) : value(create<arith::ConstantIndexOp>(constant)) {}

Val Idx::to(DType dtype) const {
  DType first = dtype == DType::I32 ? dtype : DType::I64;
  return Val{create<arith::IndexCastOp>(typeOf(first), value), first}.to(dtype);
}

Values valuesOf(Idxs indices) {
  return llvm::map_to_vector(indices,
                             [](const Idx &index) { return index.value; });
}

Idx operator+(const Idx &a, const Idx &b) {
  return affine(dim(0) + dim(1), {a.value, b.value});
}
Idx operator-(const Idx &a, const Idx &b) {
  return affine(dim(0) - dim(1), {a.value, b.value});
}
Idx operator-(const Idx &a) { return a * -1; }
Idx operator*(const Idx &a, int64_t b) {
  return b == 1 ? a : affine(dim(0) * b, a.value);
}
Idx operator/(const Idx &a, int64_t b) {
  return b == 1 ? a : affine(dim(0).floorDiv(b), a.value);
}
Idx operator%(const Idx &a, int64_t b) { return affine(dim(0) % b, a.value); }

Val operator==(const Idx &a, const Idx &b) { return compare(Test::eq, a, b); }
Val operator!=(const Idx &a, const Idx &b) { return compare(Test::ne, a, b); }
Val operator<(const Idx &a, const Idx &b) { return compare(Test::slt, a, b); }
Val operator<=(const Idx &a, const Idx &b) { return compare(Test::sle, a, b); }
Val operator>(const Idx &a, const Idx &b) { return b < a; }
Val operator>=(const Idx &a, const Idx &b) { return b <= a; }

Idx min(const Idx &a, const Idx &b) {
  return Idx(create<arith::MinSIOp>(a.value, b.value));
}
Idx max(const Idx &a, const Idx &b) {
  return Idx(create<arith::MaxSIOp>(a.value, b.value));
}
Idx select(const Val &condition, const Idx &a, const Idx &b) {
  return Idx(create<arith::SelectOp>(condition.to(DType::Bool).value, a.value,
                                     b.value));
}

Val inside(const Idx &index, int64_t size) {
  return compare(Test::ult, index, size);
}

Idx trustedIndex(const Val &integer, int64_t bound) {
  Val number = integer.to(signedFor(integer.dtype, 0));
  return Idx(create<AsIndexOp>(number.value, std::max<int64_t>(bound, 1)));
}

Idx checkedIndex(const Val &integer, int64_t size, const llvm::Twine &message,
                 Negatives negatives) {
  Val number = integer.to(signedFor(integer.dtype, size));
  if (negatives == Negatives::Wrap && isSignedInteger(integer.dtype))
    number = number + select(number < 0, constant(size, number.dtype), 0);
  Val isInside =
      number.to(number.dtype == DType::I32 ? DType::U32 : DType::U64) < size;
  check(isInside, message);
  return trustedIndex(select(isInside, number, 0), size);
}

Idx clampedIndex(const Val &number, int64_t size) {
  int64_t last = std::max<int64_t>(size - 1, 0);
  DType from = isFloat(number.dtype) ? DType::I32 : number.dtype;
  Val integer = (from == DType::U64 ? min(number, last) : number)
                    .to(signedFor(from, size));
  return trustedIndex(clamp(integer, 0, last), size);
}

Idx flatten(Idxs indices, ArrayRef<int64_t> shape) {
  AffineExpr position = BuildScope::current().builder.getAffineConstantExpr(0);
  for (auto [axis, stride] : llvm::enumerate(rowMajorStrides(shape)))
    position = position + dim(axis) * stride;
  return affine(position, valuesOf(indices));
}

IdxList unflatten(const Idx &position, ArrayRef<int64_t> shape) {
  IdxList indices;
  for (auto [size, stride] : llvm::zip_equal(shape, rowMajorStrides(shape)))
    indices.push_back(position / std::max<int64_t>(stride, 1) %
                      std::max<int64_t>(size, 1));
  return indices;
}

} // namespace kb::ops
