// Finds the windows in an operand's read. In
//
//   x[n, 2 * h + r - 1, 2 * w + s - 1, c]   where those pixels exist, else 0
//
// with rows (n, h, w) and columns (r, s, c), windows move along axes 2 and 1 in
// steps of 2 from -1 on, and axis 0 has the images.

#include "kb/Analysis/Extents.h"
#include "kb/Emit/Terms.h"
#include "kb/Support/Target.h"
#include "kb/Tile/Matrix.h"

using namespace mlir;
using namespace kb;
using namespace kb::tile;

static SmallVector<Windows::Axis, 3> allAxesOf(const Windows &windows) {
  SmallVector<Windows::Axis, 3> all = windows.axes;
  if (windows.batch)
    all.push_back(*windows.batch);
  return all;
}

Index tile::channelOf(const Windows &windows, const TensorSpec &tensor,
                      Indices element) {
  for (const Windows::Axis &moved : allAxesOf(windows))
    element[moved.axis] = 0;
  return addressOf(tensor, element).recombined() - tensor.offset;
}

/// Whether the comparison holds wherever `index` is in `[0, size)`.
static bool holdsWithin(arith::CmpIOp compare, ArrayRef<Index> point,
                        const Index &index, int64_t size) {
  Index left = indexAt(compare.getLhs(), point),
        right = indexAt(compare.getRhs(), point);
  int64_t unit = index.commonFactor();
  if (!right.isConstant() || unit == 0 ||
      left.variablePart() * unit != index.variablePart() * left.commonFactor())
    return false;
  Interval range = index.range();
  auto leftAt = [&](int64_t units) {
    return units * left.commonFactor() + left.constant();
  };
  int64_t low = leftAt(llvm::divideCeilSigned(
              std::max<int64_t>(range.min, 0) - index.constant(), unit)),
          high = leftAt(llvm::divideFloorSigned(
              std::min(range.max, size - 1) - index.constant(), unit));
  switch (compare.getPredicate()) {
  case arith::CmpIPredicate::ult:
    return low >= 0 && high < right.constant();
  case arith::CmpIPredicate::slt:
    return high < right.constant();
  case arith::CmpIPredicate::sge:
    return low >= right.constant();
  default:
    return false;
  }
}

namespace {
class WindowFinder {
public:
  WindowFinder(const Matrix &matrix, const Operand &operand)
      : matrix(matrix), operand(operand), read(operand.factor.read),
        tensor(specOf(read.getSource().getType())),
        shape(iterationShapeOf(read->getParentOp())),
        batch(anyPointOf(matrix.batch, pool)), point(anyPointOf(shape, pool)),
        element(elementAt(read, point)) {}

  bool findAxes();
  bool fitsTensorMap();
  bool guardsOnlyEdges();
  bool hasPanelsOf(int64_t width);

  Windows windows;

private:
  void findImageOfBatch();
  Indices pointAt(const Index &row, const Index &column) const {
    return matrix.alongK ? operand.axes.pointAt(batch, row, column)
                         : operand.axes.pointAt(batch, column, row);
  }

  const Matrix &matrix;
  const Operand &operand;
  ReadOp read;
  TensorSpec tensor;
  Shape shape;
  IndexPool pool;
  /// Any one of the batch, any arguments of the body, and what those read.
  Indices batch, point, element;
};
} // namespace

/// Each argument that the rows count through must move one axis of the tensor,
/// and be the only one to.
bool WindowFinder::findAxes() {
  Indices origin = pointAt(0, 0);
  for (int64_t rows = 1; rows < matrix.rows();
       rows *= windows.axes.back().count) {
    Indices next = pointAt(rows, 0);
    size_t argument = std::ranges::mismatch(origin, next).in1 - origin.begin();
    if (argument == origin.size() || next[argument] != origin[argument] + 1)
      return false;
    const Index &moving = point[argument];
    auto moves = [&](const Index &index) { return index.dependsOn(moving); };
    if (llvm::count_if(element, moves) != 1)
      return false;
    auto axis =
        static_cast<unsigned>(llvm::find_if(element, moves) - element.begin());
    int64_t step = element[axis].factorOf(moving);
    Index tap = element[axis] - moving * step;
    if (step < 1 || moves(tap) ||
        llvm::any_of(
            windows.axes,
            [&](const auto &other) { return other.axis == axis; }))
      return false;
    windows.axes.push_back({axis, step, shape[argument], tap.range().min});
    if (rows * shape[argument] == matrix.rows() && rows > 1 &&
        element[axis] == moving && shape[argument] <= tensor.shape[axis]) {
      windows.batch = windows.axes.pop_back_val();
      windows.images = windows.batch->count;
      break;
    }
  }
  if (!windows.batch)
    findImageOfBatch();
  return !windows.axes.empty() && windows.axes.size() <= 3;
}

/// Each matrix of the batch may be one image.
void WindowFinder::findImageOfBatch() {
  Indices ofBatch = elementAt(read, pointAt(0, 0));
  Indices any = elementAt(
      read, pointAt(pool.below(matrix.rows()), pool.below(matrix.columns())));
  for (auto [axis, index, size] : llvm::enumerate(ofBatch, tensor.shape))
    if (!index.isConstant() && index == any[axis] &&
        index.range().within(0, size - 1) &&
        llvm::all_of(windows.axes, [&](const Windows::Axis &moved) {
          return tensor.strides[moved.axis] < tensor.strides[axis];
        })) {
      windows.batch = {static_cast<unsigned>(axis), 1, size, 0};
      windows.images = size;
      return;
    }
}

bool WindowFinder::fitsTensorMap() {
  constexpr int64_t kLargestSize = 1 << 30, kLargestStride = int64_t(1) << 36;
  int64_t reach = windowReachOf(windows.axes.size() + 2);
  auto isNear = [&](int64_t corner) {
    return corner >= -reach / 2 && corner < reach / 2;
  };
  for (const auto &[axis, step, count, lower] : windows.axes) {
    int64_t last = lower + (count - 1) * step;
    if (step > kLargestWindowStep || !isNear(lower) ||
        !isNear(last + 1 - tensor.shape[axis]) ||
        element[axis].range().max - last >= reach)
      return false;
  }
  Interval channels = channelOf(windows, tensor, element).range();
  windows.channels = channels.max + 1;
  return channels.min >= 0 && windows.channels < kLargestSize &&
         tensor.offset % matrix.chunk() == 0 &&
         llvm::all_of(
             allAxesOf(windows),
             [&](const Windows::Axis &each) {
               int64_t stride = tensor.strides[each.axis];
               return stride > 0 && stride < kLargestStride &&
                      stride % matrix.chunk() == 0 &&
                      tensor.shape[each.axis] < kLargestSize;
             });
}

/// TMA gives zeros just where a pixel or an image does not exist.
bool WindowFinder::guardsOnlyEdges() {
  for (Value each : read.getGuard() ? conjunctsOf(read.getGuard()) : Values()) {
    auto compare = each.getDefiningOp<arith::CmpIOp>();
    if (!compare || !compare.getLhs().getType().isIndex())
      return false;
    if (isSizeCondition(each)) {
      std::optional<SizeBound> bound = SizeBound::match(each, point);
      if (!bound || !windows.batch || windows.images.varies() ||
          bound->lowest < 1 || bound->highest != windows.batch->count ||
          bound->index != element[windows.batch->axis])
        return false;
      windows.images = bound->size;
    } else if (llvm::none_of(windows.axes, [&](const Windows::Axis &moved) {
                 return holdsWithin(compare, point, element[moved.axis],
                                    tensor.shape[moved.axis]);
               })) {
      return false;
    }
  }
  return true;
}

/// Whether each `width` columns are neighbouring channels of one tap.
bool WindowFinder::hasPanelsOf(int64_t width) {
  if (matrix.columns() % width != 0)
    return false;
  Index panel = pool.below(matrix.columns() / width) * width,
        within = pool.below(width);
  Indices first = elementAt(read, pointAt(0, panel)),
          any = elementAt(read, pointAt(0, panel + within));
  Index start = channelOf(windows, tensor, first);
  return start.isMultipleOf(matrix.chunk()) &&
         channelOf(windows, tensor, any) == start + within &&
         llvm::all_of(windows.axes, [&](const Windows::Axis &moved) {
           return any[moved.axis] == first[moved.axis];
         });
}

void tile::findWindows(Matrix &matrix, const Operand &operand) {
  if (matrix.strided || !matrix.live.empty() || !operand.factor.isPlain() ||
      matrix.vector != matrix.chunk())
    return;
  WindowFinder finder(matrix, operand);
  if (!finder.findAxes() || !finder.fitsTensorMap() ||
      !finder.guardsOnlyEdges())
    return;
  // Descriptors of transposed tiles count on whole panels.
  for (int64_t bytes = 128; bytes >= (matrix.alongK ? 32 : 128); bytes /= 2) {
    if (!finder.hasPanelsOf(bytes / matrix.bytes))
      continue;
    matrix.windows = std::move(finder.windows);
    matrix.panelBytes = bytes;
    return;
  }
}
