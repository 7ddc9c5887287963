#include "kb/Analysis/Access.h"

#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace kb;

SmallVector<ReadOp> kb::readsOf(Operation *primitive) {
  SmallVector<ReadOp> reads;
  for (Region &region : primitive->getRegions())
    llvm::append_range(reads, region.getOps<ReadOp>());
  return reads;
}

Values kb::inputsOf(Operation *primitive) {
  Values inputs = primitive->getOperands();
  for (ReadOp read : readsOf(primitive))
    inputs.push_back(read.getSource());
  return inputs;
}

Operation *kb::readerOf(OpOperand &use) {
  Operation *owner = use.getOwner();
  return isa<ReadOp>(owner) ? owner->getParentOp() : owner;
}

SmallVector<Operation *> kb::sliceOf(Value value) {
  llvm::DenseSet<Value> needed = {value};
  SmallVector<Operation *> slice;
  for (Operation &op : llvm::reverse(*value.getParentBlock())) {
    if (op.getNumResults() != 1 || !needed.contains(op.getResult(0)))
      continue;
    slice.push_back(&op);
    needed.insert_range(op.getOperands());
  }
  std::reverse(slice.begin(), slice.end());
  return slice;
}

llvm::SmallBitVector kb::axesUsedBy(Value value) {
  Block *body = value.getParentBlock();
  llvm::SmallBitVector used(body->getNumArguments());
  auto note = [&](Value input) {
    if (auto axis = dyn_cast<BlockArgument>(input);
        axis && axis.getOwner() == body)
      used.set(axis.getArgNumber());
  };
  note(value);
  for (Operation *op : sliceOf(value))
    llvm::for_each(op->getOperands(), note);
  return used;
}

static bool dividesInput(IndexOp op, unsigned input) {
  bool divides = false;
  op.getMap().getResult(0).walk([&](AffineExpr expr) {
    divides |= isa<AffineBinaryOpExpr>(expr) && expr.isFunctionOfDim(input) &&
               expr.getKind() != AffineExprKind::Add &&
               expr.getKind() != AffineExprKind::Mul;
  });
  return divides;
}

/// With `addsSizes`, multiples of sizes may be added to indices.
static bool isAffineValue(Value value, bool addsSizes) {
  Operation *op = value.getDefiningOp();
  if (!op || isa<SizeOp>(op))
    return !op || addsSizes;
  bool isLogic =
      isa<arith::CmpIOp, arith::AndIOp, arith::OrIOp, arith::XOrIOp>(op) &&
      value.getType().isInteger(1);
  auto index = dyn_cast<IndexOp>(op);
  return (isLogic || index || isa<arith::ConstantOp>(op)) &&
         llvm::all_of(op->getOpOperands(), [&](OpOperand &input) {
           return isAffineValue(
               input.get(),
               addsSizes &&
                   !(index && dividesInput(index, input.getOperandNumber())));
         });
}

bool kb::isAffine(ReadOp read) {
  return llvm::all_of(
             read.getIndices(),
             [](Value index) { return isAffineValue(index, false); }) &&
         (!read.getGuard() || isAffineValue(read.getGuard(), true));
}

Index kb::indexAt(Value index, ArrayRef<Index> point) {
  if (auto axis = dyn_cast<BlockArgument>(index))
    return point[axis.getArgNumber()];
  if (APInt constant; matchPattern(index, m_ConstantInt(&constant)))
    return constant.getSExtValue();
  if (auto size = index.getDefiningOp<SizeOp>())
    return static_cast<int64_t>(size.getHigh() / size.getMultiple());
  auto op = index.getDefiningOp<IndexOp>();
  if (!op)
    return 0;
  Indices inputs;
  for (Value input : op.getInputs())
    inputs.push_back(indexAt(input, point));
  return evaluate(op.getMap().getResult(0), inputs);
}

static Indices indicesAt(ReadOp read, ArrayRef<Index> point) {
  Indices indices;
  for (Value index : read.getIndices())
    indices.push_back(indexAt(index, point));
  return indices;
}

Indices kb::elementAt(ReadOp read, ArrayRef<Index> point) {
  Indices indices = indicesAt(read, point);
  ArrayRef<int64_t> shape = shapeOf(read.getSource());
  return indices.size() == shape.size()
             ? indices
             : delinearize(indices[0].recombined(), shape);
}

Index kb::addressAt(ReadOp read, ArrayRef<Index> point,
                    const TensorSpec &layout) {
  return addressOf(layout, indicesAt(read, point)).recombined();
}

Index kb::addressAt(ReadOp read, ArrayRef<Index> point) {
  return addressAt(read, point, specOf(read.getSource().getType()));
}

int64_t kb::stepAlong(ReadOp read, unsigned axis, const TensorSpec &layout) {
  Shape shape = iterationShapeOf(read->getParentOp());
  if (shape[axis] < 2)
    return 0;
  Indices point(shape.size());
  int64_t first = addressAt(read, point, layout).constant();
  point[axis] = 1;
  return addressAt(read, point, layout).constant() - first;
}

int64_t kb::strideAlong(ReadOp read, unsigned axis) {
  return std::abs(stepAlong(read, axis, specOf(read.getSource().getType())));
}

int64_t kb::elementsTouched(ReadOp read) {
  Shape shape = iterationShapeOf(read->getParentOp());
  llvm::SmallBitVector used(shape.size());
  for (Value index : read.getIndices())
    if (index.getParentBlock() == read->getBlock())
      used |= axesUsedBy(index);
  int64_t points = product(shape) == 0 ? 0 : 1;
  for (unsigned axis : used.set_bits())
    points = product({points, shape[axis]});
  return points;
}

/// A slice of a matrix product is better cut from rows that were stored whole.
static bool mayCrop(ReadOp read, Operation *anchor) {
  auto contract = dyn_cast<ContractOp>(anchor);
  auto map = dyn_cast<MapOp>(read->getParentOp());
  if (!contract || !map || read.getGuard() || contract.getInner().size() < 2)
    return false;
  int64_t kept = product(map.getDomain()), all = product(contract.getDomain());
  return kept < all && kept > all / 2;
}

/// `first` is the position in the anchor of the reader's first element.
bool Attachment::findMargins(int64_t first) {
  auto axes = llvm::to_vector(llvm::seq(steps.size()));
  llvm::erase_if(axes, [&](size_t axis) { return steps[axis] == 0; });
  llvm::sort(axes, [&](size_t a, size_t b) { return steps[a] > steps[b]; });
  int64_t above = product(anchorShape);
  for (size_t axis : axes) {
    int64_t step = steps[axis];
    if (step < 0 || first < 0 || above % step != 0)
      return false;
    covered[axis] = std::exchange(above, step) / step;
    margins[axis] = std::exchange(first, first % step) / step;
    if (margins[axis] + domain[axis] > covered[axis])
      return false;
  }
  return above == 1;
}

std::optional<Attachment> Attachment::match(ReadOp read, Operation *anchor,
                                            std::optional<unsigned> totalAxis) {
  Attachment result;
  result.anchorShape = Shape(domainOf(anchor));
  result.domain = iterationShapeOf(read->getParentOp());
  result.totalAxis = totalAxis;

  IndexAnalysis analysis;
  Indices axes = analysis.get(read->getBlock()->getArguments());
  Indices indices = analysis.get(read.getIndices());
  ArrayRef<int64_t> shape = shapeOf(read.getSource());
  Index rest = indices.size() == shape.size() ? linearize(indices, shape)
                                              : indices[0].recombined();
  if (totalAxis) {
    Indices point = delinearize(rest, result.anchorShape);
    if (point[*totalAxis] != result.anchorShape[*totalAxis] - 1)
      return std::nullopt;
    result.anchorShape[*totalAxis] = 1;
    rest = linearize(point, result.anchorShape);
  }

  // The steps must be the place values of a mixed-radix number.
  SmallVector<std::pair<int64_t, int64_t>> digits;
  for (auto [axis, size] : llvm::zip_equal(axes, result.domain)) {
    int64_t step = rest.factorOf(axis);
    // A mirrored axis counts from its end.
    rest = rest - axis * step + std::min<int64_t>(step, 0) * (size - 1);
    result.steps.push_back(step);
    if (step == 0)
      result.fanShape.push_back(size);
    else
      digits.emplace_back(std::abs(step), size);
  }
  result.covered = result.domain;
  result.margins.assign(axes.size(), 0);
  if (mayCrop(read, anchor) && rest.isConstant() && result.fanOut() == 1)
    return result.findMargins(rest.constant()) ? std::optional(result)
                                               : std::nullopt;
  llvm::sort(digits);
  int64_t place = 1;
  for (auto [step, size] : digits) {
    if (step != place)
      return std::nullopt;
    place *= size;
  }
  if (rest != 0 || place != product(result.anchorShape))
    return std::nullopt;
  return result;
}

std::optional<Attachment> Attachment::match(Operation *reader,
                                            Operation *anchor) {
  std::optional<Attachment> common;
  for (ReadOp read : readsOf(reader)) {
    if (read.getSource().getDefiningOp() != anchor)
      continue;
    std::optional<Attachment> each = match(read, anchor, std::nullopt);
    if (auto scan = dyn_cast<ScanOp>(anchor); scan && !each)
      each = match(read, anchor, scan.getAxis());
    if (!each || (common && *common != *each))
      return std::nullopt;
    common = std::move(each);
  }
  return common;
}

Indices Attachment::point(ArrayRef<Index> anchorPoint, const Index &fan) const {
  Shape places = rowMajorStrides(anchorShape);
  Indices fanPoint = delinearize(fan, fanShape);
  const Index *nextFan = fanPoint.begin();
  Indices result;
  for (auto [signedStep, size, margin] :
       llvm::zip_equal(steps, covered, margins)) {
    int64_t step = std::abs(signedStep);
    if (step == 0) {
      result.push_back(*nextFan++);
      continue;
    }
    // Where the axis is whole axes of the anchor, it needs no division.
    Index whole;
    int64_t taken = 1;
    for (size_t axis = anchorShape.size(); axis-- > 0;) {
      if (anchorShape[axis] == 1 || places[axis] != step * taken ||
          taken * anchorShape[axis] > size)
        continue;
      whole = whole + anchorPoint[axis] * taken;
      taken *= anchorShape[axis];
    }
    result.push_back(taken == size
                         ? whole.recombined()
                         : linearize(anchorPoint, anchorShape) / step % size);
    if (signedStep < 0)
      result.back() = Index(size - 1) - result.back();
    result.back() = result.back() - margin;
  }
  return result;
}
