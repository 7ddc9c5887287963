// kb-reference turns each primitive into a kernel of plain loops: one thread
// for each result, terms in order, 64-bit indices, and f64 wherever the
// definition has f32. Only an operator's own results are rounded to their type.
// It copies the bodies as they stand, and shares no simplification with the
// schedules.
//
// Before:  %y = kb.reduce add [4] over [8] -> tensor<4xf32> { ... }
// After:   %y = kbt.launch @reference(%x), whose thread i < 4 loops over 8
// terms

#include "kb/Analysis/Access.h"
#include "kb/Emit/BlockEmitter.h"
#include "kb/Transforms/Passes.h"

#include "mlir/IR/IRMapping.h"

namespace kb {
#define GEN_PASS_DEF_REFERENCE
#include "kb/Transforms/Passes.h.inc"
} // namespace kb

using namespace mlir;
using namespace kb;

static Type widen(Type type) {
  return type.isF32() ? Float64Type::get(type.getContext()) : type;
}

static bool isRounded(Value tensor) {
  return tensor.getDefiningOp()->hasAttr(kRoundsAttr) ||
         !llvm::all_of(tensor.getUsers(), llvm::IsaPred<ReadOp>);
}

/// Whether `op` is computed where it is read: there is one such place, which
/// reads no more elements than there are. That saves a buffer of f64.
static bool isComputedInPlace(Operation *op) {
  if (!llvm::isa_and_nonnull<MapOp, ReduceOp>(op) || op->getNumResults() != 1 ||
      !op->hasOneUse() || isRounded(op->getResult(0)))
    return false;
  Operation *reader = op->user_begin()->getParentOp();
  return product(iterationShapeOf(reader)) <= product(domainOf(op));
}

static void collectInputs(Operation *op, llvm::SetVector<Value> &inputs) {
  for (ReadOp read : readsOf(op)) {
    if (isComputedInPlace(read.getSource().getDefiningOp()))
      collectInputs(read.getSource().getDefiningOp(), inputs);
    else
      inputs.insert(read.getSource());
  }
}

namespace {
class PlainEmitter : public BlockEmitter {
public:
  PlainEmitter(func::FuncOp function, ArrayRef<Value> tensors, bool magnitudes)
      : BlockEmitter(function), magnitudes(magnitudes) {
    buffers.map(tensors, function.getArguments());
  }
  void run(Operation *op, int64_t numThreads);

private:
  Value dot(ValueRange indices, ArrayRef<int64_t> strides, int64_t offset = 0);
  Values split(Value position, ArrayRef<int64_t> shape);
  Value addressIn(Value tensor, ValueRange indices);
  Value convert(Value value, Type type);
  Value read(Value tensor, ValueRange indices);
  void write(Value tensor, ValueRange indices, Value element, Value guard = {});
  Value copy(Operation *op, const IRMapping &mapping);
  Values copyBody(Block &body, ValueRange point);
  Values accumulate(ArrayRef<Combiner> combiners, ValueRange sums,
                    Values terms);
  Values reduceFrom(Operation *op, Values point, ValueRange sums);
  Values elementsOf(Operation *op, Value position);
  void runScan(ScanOp scan, Value row);

  IRMapping buffers;
  bool magnitudes;
};
} // namespace

Value PlainEmitter::dot(ValueRange indices, ArrayRef<int64_t> strides,
                        int64_t offset) {
  AffineExpr sum = builder.getAffineConstantExpr(offset);
  for (auto [i, stride] : llvm::enumerate(strides))
    sum = sum + builder.getAffineDimExpr(i) * stride;
  return emit<IndexOp>(AffineMap::get(indices.size(), 0, sum), indices);
}

Values PlainEmitter::split(Value position, ArrayRef<int64_t> shape) {
  Values indices;
  for (auto [size, stride] : llvm::zip_equal(shape, rowMajorStrides(shape))) {
    AffineExpr digit = builder.getAffineDimExpr(0).floorDiv(stride) %
                       std::max<int64_t>(size, 1);
    indices.push_back(emit<IndexOp>(AffineMap::get(1, 0, digit), position));
  }
  return indices;
}

Value PlainEmitter::addressIn(Value tensor, ValueRange indices) {
  TensorSpec spec = specOf(tensor.getType());
  if (indices.size() == spec.shape.size())
    return dot(indices, spec.strides, spec.offset);
  if (spec.isContiguous())
    return dot(indices, 1, spec.offset);
  return dot(split(indices[0], spec.shape), spec.strides, spec.offset);
}

Value PlainEmitter::convert(Value value, Type type) {
  if (value.getType() == type)
    return value;
  if (type.isInteger(1))
    return emit<arith::CmpIOp>(arith::CmpIPredicate::ne, value,
                               zero(value.getType()));
  if (type.isInteger())
    return emit<arith::ExtUIOp>(type, value);
  if (type.getIntOrFloatBitWidth() > value.getType().getIntOrFloatBitWidth())
    return emit<arith::ExtFOp>(type, value);
  return emit<arith::TruncFOp>(type, value);
}

Value PlainEmitter::read(Value tensor, ValueRange indices) {
  if (Operation *source = tensor.getDefiningOp(); isComputedInPlace(source))
    return elementsOf(source, addressIn(tensor, indices))[0];
  Value buffer = buffers.lookup(tensor);
  Value element = emit<kbt::LoadOp>(storageTypeOf(buffer.getType()), buffer,
                                    addressIn(tensor, indices), 0, Value());
  return convert(element, widen(scalarTypeOf(tensor.getType())));
}

void PlainEmitter::write(Value tensor, ValueRange indices, Value element,
                         Value guard) {
  Value buffer = buffers.lookup(tensor);
  emit<kbt::StoreOp>(convert(element, storageTypeOf(buffer.getType())), buffer,
                     addressIn(tensor, indices), 0, guard);
}

Value PlainEmitter::copy(Operation *op, const IRMapping &mapping) {
  Values operands;
  for (Value operand : op->getOperands())
    operands.push_back(mapping.lookupOrDefault(operand));
  Type type = op->getNumResults() ? op->getResult(0).getType() : Type();
  if (auto load = dyn_cast<ReadOp>(op)) {
    ValueRange indices =
        ValueRange(operands).slice(1, load.getIndices().size());
    return choose(
        load.getGuard() ? mapping.lookup(load.getGuard()) : Value(),
        [&] { return Values{read(load.getSource(), indices)}; },
        [&] { return Values{operands.back()}; })[0];
  }
  if (isa<arith::ExtFOp>(op))
    return convert(operands[0], widen(type));
  if (isa<arith::TruncFOp>(op))
    return convert(convert(operands[0], type), widen(type));
  // These name an f32 exactly, so they keep it and convert at their edges.
  bool isExact = isa<arith::ConstantOp, arith::BitcastOp>(op);
  for (auto [operand, original] : llvm::zip_equal(operands, op->getOperands()))
    if (isExact)
      operand = convert(operand, original.getType());
  Operation *twin = builder.clone(*op);
  twin->setOperands(operands);
  if (!type)
    return {};
  twin->getResult(0).setType(isExact ? type : widen(type));
  return convert(twin->getResult(0), widen(type));
}

Values PlainEmitter::copyBody(Block &body, ValueRange point) {
  IRMapping mapping;
  mapping.map(body.getArguments(), point);
  for (Operation &op : body.without_terminator())
    if (Value result = copy(&op, mapping))
      mapping.map(op.getResult(0), result);
  return llvm::map_to_vector(
      yieldedBy(body), [&](Value value) { return mapping.lookup(value); });
}

Values PlainEmitter::accumulate(ArrayRef<Combiner> combiners, ValueRange sums,
                                Values terms) {
  for (auto [combiner, term] : llvm::zip_equal(combiners, terms))
    if (magnitudes && combiner == Combiner::Add &&
        isa<FloatType>(term.getType()))
      term = emit<math::AbsFOp>(term);
  return combine(combiners, sums, terms);
}

static SmallVector<Combiner> combinersIn(Operation *op) {
  if (auto reduce = dyn_cast<ReduceOp>(op))
    return combinersOf(reduce.getCombiners());
  return {Combiner::Add};
}

/// Loops over the inner axes that `point` does not have yet.
Values PlainEmitter::reduceFrom(Operation *op, Values point, ValueRange sums) {
  Shape shape = iterationShapeOf(op);
  if (point.size() < shape.size())
    return loop(0, shape[point.size()], 1, sums,
                [&](const Index &k, ValueRange carried) {
                  Values deeper = point;
                  deeper.push_back(value(k));
                  return reduceFrom(op, deeper, carried);
                });
  Values terms = copyBody(op->getRegion(0).front(), point);
  if (auto contract = dyn_cast<ContractOp>(op)) {
    Value rhs = copyBody(contract.getRhs().front(), point)[0];
    Type type = sums[0].getType();
    terms[0] =
        combine(Combiner::Mul, convert(terms[0], type), convert(rhs, type));
  }
  return accumulate(combinersIn(op), sums, terms);
}

Values PlainEmitter::elementsOf(Operation *op, Value position) {
  Values point = split(position, domainOf(op));
  if (!isa<ReduceOp, ContractOp>(op))
    return copyBody(op->getRegion(0).front(), point);
  SmallVector<Type> types;
  for (Type type : op->getResultTypes())
    types.push_back(widen(scalarTypeOf(type)));
  return reduceFrom(op, point, identities(combinersIn(op), types));
}

void PlainEmitter::runScan(ScanOp scan, Value row) {
  Shape others(scan.getDomain());
  int64_t length = std::exchange(others[scan.getAxis()], 1);
  Values point = split(row, others);
  Combiner combiner = scan.getCombiner();
  loop(0, length, 1, identities(combiner, widen(scalarTypeOf(scan.getType()))),
       [&](const Index &i, ValueRange carried) {
         point[scan.getAxis()] = value(i);
         Values running =
             accumulate(combiner, carried, copyBody(*scan.getBody(), point));
         write(scan, dot(point, rowMajorStrides(scan.getDomain())), running[0]);
         return running;
       });
}

void PlainEmitter::run(Operation *op, int64_t count) {
  Index place = block * numThreads + thread;
  when(less(place, count), [&] {
    Value position = value(place);
    if (auto scan = dyn_cast<ScanOp>(op))
      return runScan(scan, position);
    Values elements = elementsOf(op, position);
    if (isa<ScatterOp>(op))
      return write(op->getResult(0), ArrayRef(elements).drop_front(2),
                   elements[1], elements[0]);
    for (auto [result, element] : llvm::zip_equal(op->getResults(), elements))
      write(result, position, element);
  });
  finish();
}

static void lowerPrimitives(ModuleOp module, Block &block, bool magnitudes) {
  constexpr int64_t kThreads = 128;
  IRMapping lowered;
  SmallVector<Operation *> primitives;
  for (Operation &op : block) {
    if (!isPrimitive(&op))
      continue;
    primitives.push_back(&op);
    if (isComputedInPlace(&op))
      continue;
    llvm::SetVector<Value> tensors;
    collectInputs(&op, tensors);
    Values inputs;
    SmallVector<Type> results, buffers;
    for (Value tensor : tensors)
      inputs.push_back(lowered.lookupOrDefault(tensor));
    for (Value result : op.getResults()) {
      auto type = cast<ShapedType>(result.getType());
      results.push_back(
          isRounded(result) ? type : type.clone(widen(type.getElementType())));
      tensors.insert(result);
    }
    for (TypeRange types : {TypeRange(ValueRange(inputs)), TypeRange(results)})
      llvm::append_range(buffers, llvm::map_range(types, bufferTypeFor));

    int64_t count = product(domainOf(&op));
    if (auto scan = dyn_cast<ScanOp>(op); scan && count > 0)
      count /= scan.getDomain()[scan.getAxis()];
    func::FuncOp function =
        createKernel(module, op.getLoc(), "reference", buffers,
                     {llvm::divideCeilSigned(count, kThreads), kThreads});
    OpBuilder builder(&op);
    function->setAttr(kbt::kWideAttr, builder.getUnitAttr());
    PlainEmitter(function, tensors.getArrayRef(), magnitudes).run(&op, count);
    auto launch = kbt::LaunchOp::create(builder, op.getLoc(), results,
                                        function.getName(), inputs);
    lowered.map(op.getResults(), launch.getResults());
  }
  for (Operation *op : llvm::reverse(primitives)) {
    for (Value result : op->getResults())
      if (!result.use_empty())
        result.replaceAllUsesWith(lowered.lookup(result));
    op->erase();
  }
}

namespace {
struct ReferencePass : kb::impl::ReferenceBase<ReferencePass> {
  using ReferenceBase::ReferenceBase;

  void runOnOperation() override {
    for (auto function : llvm::to_vector(getOperation().getOps<func::FuncOp>()))
      if (!function.isExternal())
        lowerPrimitives(getOperation(), function.front(), magnitudes);
  }
};
} // namespace
