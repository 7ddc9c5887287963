// Copies by TMA. A tile is panels, one after another.

#include "kb/Analysis/Extents.h"
#include "kb/Tile/TileCopy.h"

using namespace mlir;
using namespace kb;
using namespace kb::tile;

static void noteLiveSizes(BlockEmitter &out, Value map, const Formulas &live) {
  map.getDefiningOp()->setAttr(
      kShapeAttr, out.builder.getStringAttr(toString(
                      live, llvm::cantFail(sizeRangesOf(out.function)))));
}

TensorMap::TensorMap(BlockEmitter &out, Value buffer, const Matrix &matrix,
                     int64_t rows, int64_t panels, bool startOnPanels,
                     bool roundsToTf32)
    : out(out), width(matrix.panel()), panels(panels) {
  for (auto [axis, stride] : llvm::enumerate(*matrix.batchStrides))
    if (stride != 0)
      batchAxes.insert(batchAxes.begin(), axis);
  constexpr size_t kMostAxes = 5;
  hasPanelAxis = startOnPanels && panels > 1 && matrix.columns() % width == 0 &&
                 batchAxes.size() + 3 <= kMostAxes &&
                 (matrix.live.empty() || !matrix.live[0].varies());
  Shape sizes = {hasPanelAxis ? width : matrix.columns(), matrix.rows()};
  Shape strides = {matrix.pitch}, box = {width, rows};
  auto addAxis = [&](int64_t size, int64_t stride, int64_t count) {
    sizes.push_back(size);
    strides.push_back(stride);
    box.push_back(count);
  };
  if (hasPanelAxis)
    addAxis(matrix.columns() / width, width, panels);
  for (unsigned axis : batchAxes)
    addAxis(matrix.batch[axis], (*matrix.batchStrides)[axis], 1);
  OpBuilder start = OpBuilder::atBlockBegin(&out.function.front());
  map = kbt::TensorMapOp::create(start, out.loc, buffer, matrix.offset, sizes,
                                 strides, box, roundsToTf32);
  if (matrix.live.empty())
    return;
  Formulas live = {hasPanelAxis ? width : matrix.live[0], matrix.live[1]};
  if (hasPanelAxis)
    live.emplace_back(sizes[2]);
  for (unsigned axis : batchAxes)
    live.push_back(matrix.live[2 + axis]);
  noteLiveSizes(out, map, live);
}

void TensorMap::forEachBox(
    ArrayRef<Index> batch, const Index &row, const Index &column,
    function_ref<void(ValueRange, int64_t panel)> visit) const {
  Indices at = {hasPanelAxis ? 0 : column, row};
  if (hasPanelAxis)
    at.push_back(column / width);
  for (unsigned axis : batchAxes)
    at.push_back(batch[axis]);
  for (int64_t panel = 0; panel < (hasPanelAxis ? 1 : panels); ++panel) {
    Values coordinates;
    for (const Index &each : at)
      coordinates.push_back(out.value(each));
    visit(coordinates, panel);
    at[0] = at[0] + width;
  }
}

WindowMap::WindowMap(BlockEmitter &out, Value buffer, const Operand &operand,
                     const Matrix &matrix, int64_t rows, bool roundsToTf32)
    : out(out), matrix(matrix) {
  const Windows &windows = *matrix.windows;
  TensorSpec tensor = specOf(ReadOp(operand.factor.read).getSource().getType());
  Shape sizes = {windows.channels}, strides, lowers, uppers, steps;
  for (const auto &[axis, step, count, lower] : windows.axes) {
    sizes.push_back(tensor.shape[axis]);
    strides.push_back(tensor.strides[axis]);
    lowers.push_back(lower);
    uppers.push_back(lower + (count - 1) * step + 1 - tensor.shape[axis]);
    steps.push_back(step);
  }
  Formulas live(sizes.begin(), sizes.end());
  live.push_back(windows.images);
  sizes.push_back(windows.batch ? windows.batch->count : 1);
  strides.push_back(windows.batch ? tensor.strides[windows.batch->axis]
                                  : strides.back());
  OpBuilder start = OpBuilder::atBlockBegin(&out.function.front());
  map = kbt::TensorMapOp::create(start, out.loc, buffer, tensor.offset, sizes,
                                 strides,
                                 Shape{matrix.panelBytes / matrix.bytes, rows},
                                 roundsToTf32, lowers, uppers, steps);
  if (windows.images.varies())
    noteLiveSizes(out, map, live);
}

Values WindowMap::coordinatesOf(const Operand &operand, ArrayRef<Index> batch,
                                const Index &row, const Index &column) const {
  const Windows &windows = *matrix.windows;
  ReadOp read = operand.factor.read;
  // Past the last column, a box takes channels that do not exist.
  int64_t width = matrix.panelBytes / matrix.bytes;
  Value exists = out.less(column, matrix.columns());
  Index own = out.min(column / width, matrix.columns() / width - 1) * width;
  Indices element =
      elementAt(read, matrix.alongK ? operand.axes.pointAt(batch, 0, own)
                                    : operand.axes.pointAt(batch, own, 0));
  Values coordinates = {
      out.select(exists,
                 out.value(channelOf(
                     windows, specOf(read.getSource().getType()), element)),
                 out.value(roundUp(windows.channels, width)))};
  Values offsets;
  Index rest = row;
  for (const auto &[axis, step, count, lower] : windows.axes) {
    coordinates.push_back(out.value(rest % count * step + lower));
    offsets.push_back(out.value(element[axis] - lower));
    rest = rest / count;
  }
  coordinates.push_back(
      out.value(windows.batch ? rest + element[windows.batch->axis] : rest));
  coordinates.append(offsets);
  return coordinates;
}

void TileCopy::copyPanels(const Origin &origin, const TileRef &to,
                          const Mbarriers &barriers, const Index &slot) {
  int64_t width = to.tile.panel(), rows = to.tile.rows,
          panels = to.tile.columns / width;
  bool hasHalves = options.multicasts || twin;
  if (hasHalves)
    (matrix.alongK ? rows : panels) /= 2;
  // `which` picks the operand or its twin.
  auto copy = [&](size_t which, const Index &half) {
    Index x = twin ? origin.x / 2
                   : origin.x + half * (matrix.alongK ? rows : panels * width);
    Index row = matrix.alongK ? x : origin.k,
          column = matrix.alongK ? origin.k : x;
    Index start =
        to.start + half * (rows * width * (matrix.alongK ? 1 : panels));
    auto load = [&](Value map, ValueRange coordinates, int64_t panel) {
      Value place = out.value(start + panel * to.tile.rows * width);
      out.emit<kbt::TensorLoadOp>(map, coordinates, to.buffer, place,
                                  barriers.buffer, out.value(slot),
                                  options.multicasts ? 3 : 0);
    };
    bool roundsToTf32 = elementType().isF32();
    if (matrix.windows) {
      if (!windowMap)
        windowMap.emplace(out, source(), operand, matrix, rows, roundsToTf32);
      for (int64_t panel = 0; panel < panels; ++panel)
        load(windowMap->map,
             windowMap->coordinatesOf(operand, origin.batch, row,
                                      column + panel * width),
             panel);
      return;
    }
    // The panels of half the rows are no one box in shared memory.
    bool startsOnPanel =
        column.isMultipleOf(width) && !(hasHalves && matrix.alongK);
    std::optional<TensorMap> &map = tensorMaps[which];
    if (!map || !map->takes(column))
      map.emplace(out, which == 0 ? source() : out.bufferOf(twin), matrix, rows,
                  panels, startsOnPanel, roundsToTf32);
    map->forEachBox(origin.batch, row, column,
                    [&](ValueRange coordinates, int64_t panel) {
                      load(map->map, coordinates, panel);
                    });
  };
  if (!twin)
    return copy(0, options.multicasts ? out.block % 2 : 0);
  for (int64_t half : {0, 1})
    out.when(options.multicasts ? out.equal(out.block % 2, half) : Value(),
             [&] { copy(half, half); });
}
