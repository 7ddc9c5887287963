#include "kb/Analysis/Factor.h"

#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace kb;

bool kb::isLarge(ReadOp read, int64_t elements) {
  return elementsTouched(read) > elements / 8;
}

int64_t kb::numberOn(Operation *contract, StringRef attribute) {
  auto number = contract->getAttrOfType<IntegerAttr>(attribute);
  return number ? number.getInt() : 0;
}

bool kb::isSameAt(Value value, ArrayRef<Index> a, ArrayRef<Index> b) {
  return llvm::all_of(sliceOf(value), [&](Operation *op) {
    return isa<IndexOp>(op) || llvm::all_of(op->getOperands(), [&](Value each) {
             return !each.getType().isIndex() ||
                    indexAt(each, a).recombined() ==
                        indexAt(each, b).recombined();
           });
  });
}

static bool hasSameGuard(ReadOp read, ArrayRef<Index> a, ArrayRef<Index> b) {
  return !read.getGuard() || isSameAt(read.getGuard(), a, b);
}

/// The element and the scale of a body of a scaled contraction, or nulls.
static std::pair<Value, Value> partsOf(Region &region) {
  Value wide = yieldedBy(region.front())[0], scale;
  if (auto multiply = wide.getDefiningOp<arith::MulFOp>()) {
    wide = multiply.getLhs();
    scale = multiply.getRhs();
  }
  auto widen = wide.getDefiningOp<arith::ExtFOp>();
  return widen ? std::pair<Value, Value>(widen.getIn(), scale)
               : std::pair<Value, Value>();
}

static bool isScaled(ContractOp contract) {
  Value a = partsOf(contract.getLhs()).first,
        b = partsOf(contract.getRhs()).first;
  return a && b && scalarTypeOf(contract.getType()).isF32() &&
         (a.getType() == b.getType() ||
          byteWidth(a.getType()) + byteWidth(b.getType()) == 2);
}

int64_t kb::vectorWidthOf(ReadOp read, const TensorSpec &layout,
                          IndexPool &pool, int64_t extent,
                          function_ref<Indices(const Index &)> pointAt) {
  int64_t width = kVectorBytes / byteWidth(layout.dtype);
  for (; width > 1; width /= 2) {
    if (extent % width != 0)
      continue;
    Index first = pool.below(extent / width) * width;
    Indices point = pointAt(first);
    Index start = addressAt(read, point, layout);
    if (start.isMultipleOf(width) &&
        llvm::all_of(llvm::seq<int64_t>(1, width), [&](int64_t i) {
          Indices next = pointAt(first + i);
          return addressAt(read, next, layout) == start + i &&
                 hasSameGuard(read, point, next);
        }))
      break;
  }
  return width;
}

Factor::Factor(ContractOp contract, unsigned region)
    : body(contract->getRegion(region).front()), element(yieldedBy(body)[0]),
      uses(axesUsedBy(element)) {
  if (contract->hasAttr(kScaledAttr) && isScaled(contract))
    std::tie(element, scale) = partsOf(contract->getRegion(region));
  for (auto [axis, size] : llvm::enumerate(iterationShapeOf(contract)))
    (uses[axis] ? elements : reuse) *= size;
  int64_t most = 0;
  for (ReadOp each : body.getOps<ReadOp>()) {
    if (int64_t touched = elementsTouched(each);
        touched > most &&
        (!scale || llvm::is_contained(sliceOf(element), each))) {
      most = touched;
      read = each;
    }
  }
}

bool Factor::isCopyable() const {
  ReadOp main = read;
  return main && isAffine(main) &&
         main.getType().getIntOrFloatBitWidth() ==
             element.getType().getIntOrFloatBitWidth() &&
         llvm::count_if(body.getOps<ReadOp>(), [&](ReadOp other) {
           return other.getSource() == main.getSource();
         }) == 1;
}

bool Factor::isPlain() const {
  ReadOp main = read;
  if (!isCopyable() || element != main.getResult())
    return false;
  Value other = main.getOther();
  return !other || matchPattern(other, m_Zero()) ||
         matchPattern(other, m_PosZeroFloat());
}

bool Factor::repeatsElements() const {
  ReadOp main = read;
  return main && elements / 3 > product(shapeOf(main.getSource())) / 2;
}

int64_t Factor::vectorBytesIn(const TensorSpec &layout) const {
  auto contract = cast<ContractOp>(body.getParentOp());
  Shape shape = iterationShapeOf(contract);
  size_t rank = contract.getDomain().size();
  int64_t best = 0;
  for (auto [begin, end] :
       {std::pair<size_t, size_t>(0, rank), {rank, shape.size()}}) {
    // The axes of one run in memory, from its outermost.
    SmallVector<unsigned> axes;
    Shape sizes;
    for (size_t axis = end; axis-- > begin;) {
      if (stepAlong(read, axis, layout) != product(sizes))
        continue;
      axes.insert(axes.begin(), axis);
      sizes.insert(sizes.begin(), shape[axis]);
    }
    if (axes.empty())
      continue;
    IndexPool pool;
    Indices any = anyPointOf(shape, pool);
    int64_t width = vectorWidthOf(
        read, layout, pool, product(sizes), [&](const Index &position) {
          Indices point = any;
          for (auto [axis, index] :
               llvm::zip_equal(axes, delinearize(position, sizes)))
            point[axis] = index;
          return point;
        });
    best = std::max(best, width * byteWidth(layout.dtype));
  }
  return best;
}

std::optional<unsigned> Factor::axisWalkedBy(unsigned argument) const {
  if (!isCopyable())
    return std::nullopt;
  Shape shape = iterationShapeOf(body.getParentOp());
  IndexPool pool;
  Indices point = anyPointOf(shape, pool), start = point;
  start[argument] = 0;
  if (shape[argument] < 2 || !hasSameGuard(read, point, start))
    return std::nullopt;
  std::optional<unsigned> found;
  ReadOp main = read;
  for (auto [axis, moved, first, size] :
       llvm::enumerate(elementAt(main, point), elementAt(main, start),
                       shapeOf(main.getSource()))) {
    if (moved == first)
      continue;
    if (found || moved != first + point[argument] ||
        !first.isMultipleOf(shape[argument]) || size % shape[argument] != 0)
      return std::nullopt;
    found = axis;
  }
  return found;
}
