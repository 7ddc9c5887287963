// Tensors: reading them, and the primitives that make them.

#include "Builder.h"

using namespace kb;
using namespace kb::ops;

static thread_local BuildScope *currentScope = nullptr;

BuildScope::BuildScope(OpBuilder &builder, Location loc)
    : builder(builder), loc(loc), outer(std::exchange(currentScope, this)) {}

BuildScope::~BuildScope() { currentScope = outer; }

BuildScope &BuildScope::current() { return *currentScope; }

static OpBuilder &builder() { return BuildScope::current().builder; }

void ops::check(const Val &condition, const llvm::Twine &message) {
  create<CheckOp>(condition.to(DType::Bool).value, message.str());
}

Val Tensor::operator()(Idxs indices) const {
  return {create<ReadOp>(typeOf(dtype()), value, valuesOf(indices), Value(),
                         Value()),
          dtype()};
}

Val Tensor::where(const Val &guard, Idxs indices, const Operand &other) const {
  return {create<ReadOp>(typeOf(dtype()), value, valuesOf(indices), guard.value,
                         other.to(dtype()).value),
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

/// The dialect's values are signless, so its combiners carry the sign.
static Combiner combinerFor(Combiner combiner, DType dtype) {
  if (isFloat(dtype) || isSignedInteger(dtype))
    return combiner;
  if (combiner == Combiner::Min)
    return Combiner::UMin;
  bool isAny = combiner == Combiner::Add && dtype == DType::Bool;
  return combiner == Combiner::Max || isAny ? Combiner::UMax : combiner;
}

Tensors ops::reduce(ArrayRef<Fold> folds, ArrayRef<int64_t> shape,
                    ArrayRef<int64_t> inner,
                    function_ref<Vals(Idxs, Idxs)> terms) {
  SmallVector<Type> types;
  SmallVector<Combiner> combiners;
  for (const Fold &fold : folds) {
    types.push_back(tensorOf(shape, fold.dtype));
    combiners.push_back(combinerFor(fold.combiner, fold.dtype));
  }
  auto op = create<ReduceOp>(
      types, combinersAttr(combiners, builder().getContext()), shape, inner);
  fill(op, [&](Idxs i) {
    Vals all = terms(i.take_front(shape.size()), i.take_back(inner.size()));
    Values yields;
    for (auto [term, fold] : llvm::zip_equal(all, folds))
      yields.push_back(term.to(fold.dtype).value);
    return yields;
  });
  Values results = op.getResults();
  return Tensors(results.begin(), results.end());
}

Tensor ops::reduce(Combiner combiner, ArrayRef<int64_t> shape,
                   ArrayRef<int64_t> inner, DType dtype,
                   function_ref<Val(Idxs, Idxs)> term) {
  return reduce(Fold{combiner, dtype}, shape, inner,
                [&](Idxs i, Idxs k) { return Vals{term(i, k)}; })[0];
}

Tensor ops::sum(ArrayRef<int64_t> shape, ArrayRef<int64_t> inner, DType dtype,
                function_ref<Val(Idxs, Idxs)> term) {
  return reduce(Combiner::Add, shape, inner, accumulatorFor(dtype), term);
}

Tensor ops::scan(Combiner combiner, ArrayRef<int64_t> shape, int64_t axis,
                 DType dtype, function_ref<Val(Idxs)> term) {
  return fill(create<ScanOp>(tensorOf(shape, dtype),
                             combinerFor(combiner, dtype), shape, axis),
              [&](Idxs i) { return Values{term(i).to(dtype).value}; });
}

Tensor ops::sort(ArrayRef<int64_t> shape, int64_t axis, bool descending,
                 DType indexType, function_ref<Val(Idxs)> key) {
  auto op = create<SortOp>(tensorOf(shape, indexType), shape, axis, descending,
                           false);
  return fill(op, [&](Idxs i) {
    Val element = key(i);
    op.setIsUnsigned(!isFloat(element.dtype) &&
                     !isSignedInteger(element.dtype));
    return Values{element.value};
  });
}

static Tensor fillWrites(ScatterOp op, DType dtype,
                         function_ref<Write(Idxs)> body) {
  return fill(op, [&](Idxs i) {
    Write write = body(i);
    Values yields = {write.guard.value, write.value.to(dtype).value};
    yields.append(valuesOf(write.indices));
    return yields;
  });
}

Tensor ops::scatter(ArrayRef<int64_t> shape, DType dtype,
                    ArrayRef<int64_t> domain, function_ref<Write(Idxs)> body) {
  return fillWrites(create<ScatterOp>(tensorOf(shape, dtype), domain), dtype,
                    body);
}

Tensor ops::scatter(const Tensor &init, std::optional<Combiner> combiner,
                    ArrayRef<int64_t> domain, function_ref<Write(Idxs)> body) {
  if (combiner)
    combiner = combinerFor(*combiner, init.dtype());
  return fillWrites(create<ScatterOp>(tensorOf(init.shape(), init.dtype()),
                                      domain, init.value, combiner),
                    init.dtype(), body);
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

Tensor ops::reshape(const Tensor &x, ArrayRef<int64_t> shape) {
  if (x.shape() == shape)
    return x;
  return map(shape, x.dtype(), [&](Idxs i) {
    return x.rank() == 0 ? x({}) : x(flatten(i, shape));
  });
}

Tensor ops::full(ArrayRef<int64_t> shape, DType dtype, Scalar value) {
  return map(shape, dtype, [&](Idxs) { return constant(value, dtype); });
}
