// Analyses a body, and copies its values into another.

#include "Body.h"

using namespace kb;
using namespace kb::gradient;
using ops::Val;

PrimitiveBody::PrimitiveBody(Operation *primitive,
                             const llvm::DenseSet<Value> &active)
    : block(&primitive->getRegion(0).front()),
      sizes(iterationShapeOf(primitive)) {
  for (mlir::BlockArgument argument : block->getArguments())
    axes[argument] = Axes(1) << argument.getArgNumber();
  for (Operation &op : *block) {
    Axes used = 0;
    bool varies = false;
    for (Value operand : op.getOperands()) {
      used |= axesOf(operand);
      varies |= isActive(operand) || active.contains(operand);
    }
    for (Value result : op.getResults()) {
      axes[result] = used;
      if (varies && isa<mlir::FloatType>(result.getType()))
        actives.insert(result);
    }
  }
}

Shape PrimitiveBody::shapeOf(Axes wanted) const {
  Shape shape;
  for (auto [axis, size] : llvm::enumerate(sizes))
    if (wanted >> axis & 1)
      shape.push_back(size);
  return shape;
}

SmallVector<Operation *> PrimitiveBody::activeSliceOf(Value root) const {
  llvm::DenseSet<Value> needed = {root};
  SmallVector<Operation *> slice;
  for (Operation &op : llvm::reverse(*block))
    if (op.getNumResults() == 1 && isActive(op.getResult(0)) &&
        needed.contains(op.getResult(0))) {
      slice.push_back(&op);
      needed.insert_range(op.getOperands());
    }
  std::reverse(slice.begin(), slice.end());
  return slice;
}

Point::Point(const PrimitiveBody &body, Axes axes, ops::Idxs indices)
    : Point(body) {
  for (unsigned axis = 0; axis < body.sizes.size(); ++axis)
    if (axes >> axis & 1)
      set(axis, indices.consume_front(), {});
}

void Point::set(unsigned axis, const ops::Idx &index, const Mask &inside) {
  copies.map(body.block->getArgument(axis), index.value);
  isInside[axis] = inside;
}

Mask Point::insideOf(Axes axes) const {
  Mask all;
  for (auto [axis, inside] : llvm::enumerate(isInside))
    if (axes >> axis & 1)
      all = both(all, inside);
  return all;
}

Value Point::copy(Value value) {
  if (copies.contains(value) || value.getParentBlock() != body.block)
    return copies.lookupOrDefault(value);
  Operation *op = value.getDefiningOp();
  for (Value operand : op->getOperands())
    copy(operand);
  auto read = dyn_cast<ReadOp>(op);
  Mask guard = read ? insideOf(body.axesOf(value)) : Mask();
  if (!guard)
    return ops::BuildScope::current().builder.clone(*op, copies)->getResult(0);
  ops::Tensor source(read.getSource());
  ops::IdxList at;
  for (Value index : read.getIndices())
    at.emplace_back(copy(index));
  Val guarded = read.getGuard()
                    ? source.where(*guard && (*this)(read.getGuard()), at,
                                   Val{copy(read.getOther()), source.dtype()})
                    : source.where(*guard, at);
  copies.map(value, guarded.value);
  return guarded.value;
}

Val Point::operator()(Value value) {
  return {copy(value), *dtypeOf(value.getType())};
}

ops::IdxList Point::indices(Axes axes) {
  ops::IdxList list;
  for (mlir::BlockArgument argument : body.block->getArguments())
    if (axes >> argument.getArgNumber() & 1)
      list.emplace_back(copy(argument));
  return list;
}

Val Point::read(const ops::Tensor &tensor, Axes axes, const Mask &mask) {
  Mask guard = both(insideOf(axes), mask);
  return guard ? tensor.where(*guard, indices(axes)) : tensor(indices(axes));
}
