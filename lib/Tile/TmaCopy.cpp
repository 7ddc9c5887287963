// Copies by TMA. A tile is panels of 128 bytes, one after another.

#include "kb/Analysis/Extents.h"
#include "kb/Tile/TileCopy.h"

using namespace mlir;
using namespace kb;
using namespace kb::tile;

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
  map.getDefiningOp()->setAttr(
      kShapeAttr, start.getStringAttr(toString(
                      live, llvm::cantFail(sizeRangesOf(out.function)))));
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

void TileCopy::copyPanels(const Origin &origin, const TileRef &to,
                          const Mbarriers &barriers, const Index &slot) {
  int64_t width = matrix.panel(), rows = to.tile.rows,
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
    // The panels of half the rows are no one box in shared memory.
    bool startsOnPanel =
        column.isMultipleOf(width) && !(hasHalves && matrix.alongK);
    std::optional<TensorMap> &map = tensorMaps[which];
    if (!map)
      map.emplace(out, which == 0 ? source() : out.bufferOf(twin), matrix, rows,
                  panels, startsOnPanel,
                  /*roundsToTf32=*/elementType().isF32());
    map->forEachBox(
        origin.batch, row, column, [&](ValueRange coordinates, int64_t panel) {
          Value place = out.value(start + panel * to.tile.rows * width);
          out.emit<kbt::TensorLoadOp>(map->map, coordinates, to.buffer, place,
                                      barriers.buffer, out.value(slot),
                                      options.multicasts ? 3 : 0);
        });
  };
  if (!twin)
    return copy(0, options.multicasts ? out.block % 2 : 0);
  for (int64_t half : {0, 1})
    out.when(options.multicasts ? out.equal(out.block % 2, half) : Value(),
             [&] { copy(half, half); });
}
