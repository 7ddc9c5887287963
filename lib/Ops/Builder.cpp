#include "Builder.h"

using namespace kb;
using namespace kb::ops;
using mlir::AffineExpr;
using mlir::FloatType;

static thread_local BuildScope *currentScope = nullptr;

BuildScope::BuildScope(OpBuilder &builder, Location loc)
    : builder(builder), loc(loc), outer(std::exchange(currentScope, this)) {}

BuildScope::~BuildScope() { currentScope = outer; }

BuildScope &BuildScope::current() { return *currentScope; }

static OpBuilder &builder() { return BuildScope::current().builder; }

static Type typeOf(DType dtype) {
  return scalarTypeOf(elementTypeFor(dtype, builder().getContext()));
}

static DType computedIn(DType dtype) {
  return dtype == DType::F16 || dtype == DType::BF16 ? DType::F32 : dtype;
}

DType ops::accumulatorFor(DType dtype) {
  if (isFloat(dtype) || byteWidth(dtype) >= 4)
    return computedIn(dtype);
  return DType::I32;
}

Val ops::constant(double value, DType dtype) {
  Type type = typeOf(dtype);
  if (isFloat(dtype))
    return {create<arith::ConstantOp>(builder().getFloatAttr(type, value)),
            dtype};
  llvm::APInt bits = llvm::APIntOps::RoundDoubleToAPInt(value, 64);
  return {create<arith::ConstantOp>(builder().getIntegerAttr(
              type, bits.trunc(type.getIntOrFloatBitWidth()))),
          dtype};
}

Val Val::to(DType other) const {
  if (other == dtype)
    return *this;
  Type type = typeOf(other);
  bool widens =
      type.getIntOrFloatBitWidth() > value.getType().getIntOrFloatBitWidth();
  auto cast = [&](auto op) { return Val{op, other}; };
  if (isFloat(dtype) && dtype != computedIn(dtype))
    return Val{create<arith::ExtFOp>(typeOf(DType::F32), value), DType::F32}.to(
        other);
  if (other == DType::Bool) {
    Value zero = constant(0, dtype).value;
    return isFloat(dtype) ? cast(create<arith::CmpFOp>(
                                arith::CmpFPredicate::UNE, value, zero))
                          : cast(create<arith::CmpIOp>(arith::CmpIPredicate::ne,
                                                       value, zero));
  }
  if (isFloat(dtype) && isFloat(other))
    return widens ? cast(create<arith::ExtFOp>(type, value))
                  : cast(create<arith::TruncFOp>(type, value));
  if (isFloat(dtype))
    return isSignedInteger(other) ? cast(create<arith::FPToSIOp>(type, value))
                                  : cast(create<arith::FPToUIOp>(type, value));
  if (isFloat(other))
    return isSignedInteger(dtype) ? cast(create<arith::SIToFPOp>(type, value))
                                  : cast(create<arith::UIToFPOp>(type, value));
  if (!widens)
    return type == value.getType() ? cast(value)
                                   : cast(create<arith::TruncIOp>(type, value));
  return isSignedInteger(dtype) ? cast(create<arith::ExtSIOp>(type, value))
                                : cast(create<arith::ExtUIOp>(type, value));
}

/// The wider type wins, and a float wins over an integer.
template <typename FloatOp, typename IntOp>
static Val binary(const Val &a, const Val &b) {
  bool isFirst = std::pair(isFloat(a.dtype), byteWidth(a.dtype)) >=
                 std::pair(isFloat(b.dtype), byteWidth(b.dtype));
  DType dtype = computedIn(isFirst ? a.dtype : b.dtype);
  Value x = a.to(dtype).value, y = b.to(dtype).value;
  return {isFloat(dtype) ? Value(create<FloatOp>(x, y))
                         : Value(create<IntOp>(x, y)),
          dtype};
}

static Idx affine(AffineExpr expr, ValueRange inputs) {
  return Idx(
      create<IndexOp>(mlir::AffineMap::get(inputs.size(), 0, expr), inputs));
}

static AffineExpr dim(unsigned which) {
  return builder().getAffineDimExpr(which);
}

static Values valuesOf(Idxs indices) {
  return llvm::map_to_vector(indices,
                             [](const Idx &index) { return index.value; });
}

namespace kb::ops {

Val operator+(const Val &a, const Val &b) {
  return binary<arith::AddFOp, arith::AddIOp>(a, b);
}
Val operator*(const Val &a, const Val &b) {
  return binary<arith::MulFOp, arith::MulIOp>(a, b);
}
Val operator*(const Val &a, double b) {
  return a * constant(b, computedIn(a.dtype));
}

Val operator&&(const Val &a, const Val &b) {
  return {create<arith::AndIOp>(a.value, b.value), DType::Bool};
}

Val operator!(const Val &a) {
  return {create<arith::XOrIOp>(a.value, always().value), DType::Bool};
}

Idx operator+(const Idx &a, const Idx &b) {
  return affine(dim(0) + dim(1), {a.value, b.value});
}
Idx operator-(const Idx &a, const Idx &b) {
  return affine(dim(0) - dim(1), {a.value, b.value});
}
Idx operator*(const Idx &a, int64_t b) {
  return b == 1 ? a : affine(dim(0) * b, a.value);
}
Idx operator/(const Idx &a, int64_t b) {
  return b == 1 ? a : affine(dim(0).floorDiv(b), a.value);
}
Idx operator%(const Idx &a, int64_t b) { return affine(dim(0) % b, a.value); }

Val operator==(const Idx &a, const Idx &b) {
  return {create<arith::CmpIOp>(arith::CmpIPredicate::eq, a.value, b.value),
          DType::Bool};
}

} // namespace kb::ops

Val ops::always() { return constant(1, DType::Bool); }

void ops::check(const Val &condition, const llvm::Twine &message) {
  create<CheckOp>(condition.value, message.str());
}

Idx::Idx(int64_t constant) : value(create<arith::ConstantIndexOp>(constant)) {}

Val ops::inside(const Idx &index, int64_t size) {
  return {create<arith::CmpIOp>(arith::CmpIPredicate::ult, index.value,
                                Idx(size).value),
          DType::Bool};
}

Idx ops::trustedIndex(const Val &integer, int64_t bound) {
  return Idx(create<AsIndexOp>(integer.value, std::max<int64_t>(bound, 1)));
}

Idx ops::flatten(Idxs indices, ArrayRef<int64_t> shape) {
  AffineExpr position = builder().getAffineConstantExpr(0);
  for (auto [axis, stride] : llvm::enumerate(rowMajorStrides(shape)))
    position = position + dim(axis) * stride;
  return affine(position, valuesOf(indices));
}

Val Tensor::operator()(Idxs indices) const {
  return {create<ReadOp>(typeOf(dtype()), value, valuesOf(indices), Value(),
                         Value()),
          dtype()};
}

Val Tensor::where(const Val &guard, Idxs indices) const {
  return {create<ReadOp>(typeOf(dtype()), value, valuesOf(indices), guard.value,
                         constant(0, dtype()).value),
          dtype()};
}

Val Tensor::broadcast(Idxs indices) const {
  IdxList own(indices.take_back(rank()));
  for (auto [index, size] : llvm::zip_equal(own, shape()))
    if (size == 1)
      index = 0;
  return (*this)(own);
}

static Type tensorOf(ArrayRef<int64_t> shape, DType dtype) {
  return tensorTypeFor(TensorSpec::rowMajor(dtype, shape),
                       builder().getContext());
}

static Tensor fill(Operation *primitive, function_ref<Values(Idxs)> yields) {
  OpBuilder::InsertionGuard guard(builder());
  Block *body = addBody(primitive->getRegion(0));
  builder().setInsertionPointToEnd(body);
  IdxList indices;
  for (Value argument : body->getArguments())
    indices.emplace_back(argument);
  create<YieldOp>(yields(indices));
  return Value(primitive->getResult(0));
}

Tensor ops::map(ArrayRef<int64_t> shape, DType dtype,
                function_ref<Val(Idxs)> body) {
  return fill(create<MapOp>(tensorOf(shape, dtype), shape),
              [&](Idxs i) { return Values{body(i).to(dtype).value}; });
}

Tensor ops::sum(ArrayRef<int64_t> shape, ArrayRef<int64_t> inner, DType dtype,
                function_ref<Val(Idxs, Idxs)> term) {
  DType wide = accumulatorFor(dtype);
  auto reduce = create<ReduceOp>(
      tensorOf(shape, wide),
      combinersAttr(Combiner::Add, builder().getContext()), shape, inner);
  return fill(reduce, [&](Idxs i) {
    return Values{term(i.take_front(shape.size()), i.take_back(inner.size()))
                      .to(wide)
                      .value};
  });
}

Tensor ops::scan(Combiner combiner, ArrayRef<int64_t> shape, int64_t axis,
                 DType dtype, function_ref<Val(Idxs)> term) {
  return fill(create<ScanOp>(tensorOf(shape, dtype), combiner, shape, axis),
              [&](Idxs i) { return Values{term(i).to(dtype).value}; });
}

Tensor ops::scatter(ArrayRef<int64_t> shape, DType dtype,
                    ArrayRef<int64_t> domain, function_ref<Write(Idxs)> body) {
  return fill(create<ScatterOp>(tensorOf(shape, dtype), domain), [&](Idxs i) {
    Write write = body(i);
    Values yields = {write.guard.value, write.value.to(dtype).value};
    yields.append(valuesOf(write.indices));
    return yields;
  });
}

Tensor ops::trim(const Tensor &source, int64_t axis, const Tensor &count) {
  Shape shape(source.shape());
  shape[axis] = mlir::ShapedType::kDynamic;
  Type type = cast<mlir::ShapedType>(source.value.getType()).clone(shape);
  return Value(create<TrimOp>(type, source.value, count.value, axis));
}

Tensor ops::convert(const Tensor &x, DType dtype) {
  return x.dtype() == dtype ? x : map(x.shape(), dtype, x);
}
