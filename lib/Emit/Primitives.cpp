#include "kb/Emit/Primitives.h"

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
