#include "kb/Emit/KernelEmitter.h"

using namespace mlir;
using namespace kb;

KernelEmitter::KernelEmitter(KernelOp kernel, func::FuncOp function)
    : BlockEmitter(function), parts(*KernelParts::match(kernel)),
      isBackward(kernel->hasAttr(kBackwardAttr)) {
  Values tensors(kernel.getBody()->getArguments());
  llvm::append_range(tensors, yieldedBy(*kernel.getBody()));
  for (auto [tensor, buffer] :
       llvm::zip_equal(tensors, function.getArguments()))
    buffers[tensor] = buffer;
}

/// A variable of its own, so that addresses simplify as they do forward.
Index KernelEmitter::inDirection(const Index &turn, int64_t count) {
  if (!isBackward || count <= 1)
    return turn;
  return asIndex(toInteger(Index(count - 1) - turn, builder.getI64Type()),
                 count);
}

void KernelEmitter::directBlocks() {
  kbt::GridAttr grid = kbt::gridOf(function);
  int64_t cluster = grid.getCluster();
  if (isBackward)
    block = inDirection(block / cluster, grid.getBlocks() / cluster) * cluster +
            block % cluster;
}

Values KernelEmitter::read(Value tensor, ArrayRef<Point> points) {
  TensorSpec spec = specOf(tensor.getType());
  SmallVector<Place> places;
  for (const Point &point : points)
    places.push_back({addressOf(spec, point.indices), point.guard});
  Values elements = loadAll(bufferOf(tensor), places, /*readOnly=*/true);
  if (spec.dtype == DType::Bool)
    for (Value &each : elements)
      each = make<arith::CmpIOp>(arith::CmpIPredicate::ne, each,
                                 zero(each.getType()));
  return elements;
}

Evaluation KernelEmitter::evaluate(Block &body, ArrayRef<Point> points) {
  return Evaluation(
      *this, body, points,
      [this](Value tensor, ArrayRef<Point> at) { return read(tensor, at); });
}

Index KernelEmitter::addressIn(Value result, ArrayRef<Index> point) {
  TensorSpec spec = specOf(result.getType());
  ArrayRef<int64_t> domain = domainOf(result.getDefiningOp());
  if (domain == ArrayRef(spec.shape))
    return addressOf(spec, point);
  Index position = linearize(point, domain);
  return spec.isContiguous()
             ? position + spec.offset
             : addressOf(spec, delinearize(position, spec.shape));
}

Value KernelEmitter::toStorage(Value element) {
  if (!element.getType().isInteger(1))
    return element;
  return make<arith::ExtUIOp>(builder.getI8Type(), element);
}

void KernelEmitter::write(Value result, ArrayRef<Point> points,
                          ArrayRef<Value> elements) {
  if (!bufferOf(result))
    return;
  SmallVector<Place> places;
  Values stored;
  for (auto [point, each] : llvm::zip_equal(points, elements)) {
    places.push_back({addressIn(result, point.indices), point.guard});
    stored.push_back(toStorage(each));
  }
  storeAll(stored, bufferOf(result), places);
}

void KernelEmitter::write(Operation *op, Evaluation &evaluation) {
  loc = op->getLoc();
  Value result = op->getResult(0);
  if (isa<MapOp>(op)) {
    evaluation.prefetch();
    Values elements = evaluation.yielded();
    return write(result, evaluation.points(), elements);
  }
  evaluation.narrow(evaluation.yielded(0));
  SmallVector<Indices> targets(evaluation.points().size());
  for (Value index : yieldedBy(op->getRegion(0).front()).drop_front(2))
    for (auto [target, each] :
         llvm::zip_equal(targets, evaluation.indices(index)))
      target.push_back(each);
  SmallVector<Place> places;
  Values stored;
  TensorSpec spec = specOf(result.getType());
  for (auto [point, target, each] :
       llvm::zip_equal(evaluation.points(), targets, evaluation.yielded(1))) {
    places.push_back({addressOf(spec, target), point.guard});
    stored.push_back(toStorage(each));
  }
  Value buffer = bufferOf(result);
  if (!buffer)
    return;
  std::optional<Combiner> combiner = cast<ScatterOp>(op).getCombiner();
  if (!combiner)
    return storeAll(stored, buffer, places);
  combineAll(*combiner, stored, buffer, places);
}
