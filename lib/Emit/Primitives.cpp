#include "kb/Emit/Primitives.h"
#include "kb/Analysis/Access.h"
#include "kb/Analysis/Extents.h"
#include "kb/Analysis/Locations.h"

using namespace mlir;
using namespace kb;

void kb::fillBody(Operation *primitive,
                  function_ref<Values(Emitter &, Indices)> build) {
  Block *body = addBody(primitive->getRegion(0));
  Emitter emitter(body, primitive->getLoc());
  emitter.emit<YieldOp>(
      build(emitter, emitter.analysis.get(body->getArguments())));
  eraseDeadOps(*body);
}

MapOp kb::buildMap(OpBuilder &builder, Location loc, Type type,
                   ArrayRef<int64_t> domain,
                   function_ref<Value(Emitter &, Indices)> element) {
  auto map = MapOp::create(builder, loc, type, domain);
  fillBody(map, [&](Emitter &emitter, const Indices &point) {
    return Values{element(emitter, point)};
  });
  return map;
}

MapOp kb::buildCopy(OpBuilder &builder, Location loc, Value tensor) {
  Type element = cast<ShapedType>(tensor.getType()).getElementType();
  return buildMap(builder, loc, RankedTensorType::get(shapeOf(tensor), element),
                  shapeOf(tensor), [&](Emitter &emitter, const Indices &point) {
                    return readAt(emitter, tensor, point);
                  });
}

KernelOp kb::outlineKernel(ArrayRef<Operation *> primitives) {
  llvm::SetVector<Value> inputs;
  Values results;
  auto isOutside = [&](OpOperand &use) {
    return !llvm::is_contained(primitives, readerOf(use));
  };
  for (Operation *op : primitives) {
    for (Value input : inputsOf(op))
      if (!llvm::is_contained(primitives, input.getDefiningOp()))
        inputs.insert(input);
    for (Value result : op->getResults())
      if (llvm::any_of(result.getUses(), isOutside))
        results.push_back(result);
  }
  OpBuilder builder(primitives.back());
  Location loc = fuseLocations(primitives);
  auto kernel = KernelOp::create(builder, loc, ValueRange(results).getTypes(),
                                 inputs.getArrayRef(), StringAttr());
  for (auto [inner, outer] : llvm::zip_equal(results, kernel.getResults()))
    inner.replaceUsesWithIf(outer, isOutside);
  Block *body = builder.createBlock(&kernel.getRegion());
  for (Operation *op : primitives) {
    op->removeAttr(kRoundsAttr);
    op->moveBefore(body, body->end());
  }
  // The body is searched, since a shared weight has a use in every kernel.
  llvm::SmallDenseMap<Value, Value> arguments;
  for (Value input : inputs)
    arguments[input] = body->addArgument(input.getType(), loc);
  body->walk([&](Operation *op) {
    for (OpOperand &operand : op->getOpOperands())
      if (Value argument = arguments.lookup(operand.get()))
        operand.set(argument);
  });
  YieldOp::create(builder, loc, results);
  return kernel;
}

SmallVector<Operation *> kb::dissolve(KernelOp kernel, Operation *next) {
  Block &body = *kernel.getBody();
  for (auto [inner, outer] :
       llvm::zip_equal(body.getArguments(), kernel.getInputs()))
    inner.replaceAllUsesWith(outer);
  kernel->replaceAllUsesWith(yieldedBy(body));
  SmallVector<Operation *> primitives(
      llvm::make_pointer_range(body.without_terminator()));
  for (Operation *primitive : primitives)
    primitive->moveBefore(next);
  kernel.erase();
  return primitives;
}

void kb::eraseDeadPrimitives(Block &block) {
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block)))
    if (isPrimitive(&op) && op.use_empty())
      op.erase();
}

void kb::setResultType(Value result, Type type) {
  if (cast<ShapedType>(type).getShape() == shapeOf(result))
    type = withLiveNote(type, liveNoteOf(result.getType()));
  result.setType(type);
  innerOf(result).setType(type);
  for (OpOperand &use : result.getUses())
    if (auto user = dyn_cast<KernelOp>(use.getOwner()))
      user.getBody()->getArgument(use.getOperandNumber()).setType(type);
}

Value kb::readAt(Emitter &emitter, Value tensor, const Indices &indices,
                 Value guard) {
  return tensorReader(emitter)(tensor, Point{indices, guard})[0];
}

Value kb::orderedBits(Emitter &emitter, SortOp sort, Value key) {
  using Compare = arith::CmpIPredicate;
  unsigned width = 8 * byteWidth(key.getType());
  Type type = emitter.builder.getIntegerType(width);
  auto constant = [&](const APInt &value) {
    return emitter.constant(IntegerAttr::get(type, value));
  };
  Value sign = constant(APInt::getSignMask(width));
  Value ones = constant(APInt::getAllOnes(width));
  if (auto real = dyn_cast<FloatType>(key.getType())) {
    Value bits = emitter.make<arith::BitcastOp>(type, key);
    Value size = emitter.make<arith::AndIOp>(
        bits, constant(APInt::getSignedMaxValue(width)));
    Value infinity =
        constant(APFloat::getInf(real.getFloatSemantics()).bitcastToAPInt());
    // Both zeros land on `sign`.
    key = emitter.select(emitter.make<arith::CmpIOp>(Compare::eq, bits, size),
                         emitter.make<arith::AddIOp>(sign, size),
                         emitter.make<arith::SubIOp>(sign, size));
    key = emitter.select(
        emitter.make<arith::CmpIOp>(Compare::ugt, size, infinity), ones, key);
  } else if (key.getType().isInteger(1)) {
    key = emitter.make<arith::ExtUIOp>(type, key);
  } else if (!sort.getIsUnsigned()) {
    key = emitter.make<arith::XOrIOp>(key, sign);
  }
  return sort.getDescending() ? emitter.make<arith::XOrIOp>(key, ones) : key;
}

Rows::Rows(ArrayRef<int64_t> domain, size_t axis)
    : axis(axis), others(domain), length(std::exchange(others[axis], 1)) {
  count = product(others);
}

Indices Rows::point(const Index &row, const Index &position) const {
  Indices indices = delinearize(row, others);
  indices[axis] = position;
  return indices;
}

Index Rows::rowOf(Indices point) const {
  point[axis] = 0;
  return linearize(point, others);
}
