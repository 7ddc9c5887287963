// The copies of strided rows, and the gather.

#include "kb/Tile/TileCopy.h"

using namespace mlir;
using namespace kb;
using namespace kb::tile;

Value TileCopy::source() const {
  ReadOp read = operand.factor.read;
  return out.bufferOf(read.getSource());
}

Index TileCopy::batchStart(ArrayRef<Index> batch) const {
  Index start =
      addressAt(operand.factor.read, operand.axes.pointAt(batch, 0, 0));
  for (size_t axis = batch.size() - matrix.lookups; axis < batch.size(); ++axis)
    start = start + batch[axis] * (*matrix.batchStrides)[axis];
  return start;
}

Origin TileCopy::withLookups(Origin origin) {
  if (matrix.lookups == 0)
    return origin;
  Evaluation first = out.evaluate(
      operand.factor.body, Point{operand.axes.pointAt(origin.batch, 0, 0), {}});
  first.check();
  for (AsIndexOp lookup : lookupsOf(operand.factor.read))
    origin.batch.push_back(first.indices(lookup)[0]);
  return origin;
}

Index TileCopy::shift(ArrayRef<Index> batch) const {
  return batchStart(batch) % matrix.chunk();
}

void TileCopy::start(const Origin &origin, const TileRef &to,
                     const Mbarriers &barriers, const Index &slot) {
  if (to.tile.copy == Copy::Tma)
    copyPanels(withLookups(origin), to, barriers, slot);
  else if (to.tile.copy == Copy::Gather)
    gather(origin, to);
  else if (to.tile.isMapped())
    copyPieces(origin, to);
  else
    copyChunks(withLookups(origin), to, barriers, slot);
}

void TileCopy::copyChunks(const Origin &origin, const TileRef &to,
                          const Mbarriers &barriers, const Index &slot) {
  const SharedTile &tile = to.tile;
  const Index &firstRow = matrix.alongK ? origin.x : origin.k;
  const Index &firstColumn = matrix.alongK ? origin.k : origin.x;
  int64_t numRows = matrix.rows(), numColumns = matrix.columns();
  int64_t chunk = matrix.chunk(), overhang = chunk - matrix.alignment;
  Index from = batchStart(origin.batch) + firstRow * matrix.pitch + firstColumn;
  Index shift = tile.aligned ? 0 : this->shift(origin.batch);

  // The next step will want what follows a short piece of a row.
  bool prefetch =
      matrix.alongK && options.prefetches && tile.columns * matrix.bytes < 256;
  auto copy = [&](Value guard, const Index &inMatrix, const Index &inTile,
                  int64_t width) {
    Index global = from + inMatrix, local = to.start + inTile;
    Value globalBase = out.value(global.variablePart()),
          localBase = out.value(local.variablePart());
    out.when(guard, [&] {
      out.emit<kbt::CopyAsyncOp>(source(), globalBase, global.constant(),
                                 to.buffer, localBase, local.constant(),
                                 width * matrix.bytes, prefetch,
                                 /*reused=*/false, Value());
    });
  };
  switch (tile.copy) {
  case Copy::Bulk:
    return warps.elect(0, [&] {
      Index elements =
          shift + out.min(tile.rows, numRows - firstRow) * matrix.pitch;
      Index bytes = (elements + (chunk - 1)) / chunk * 16;
      barriers.act(kbt::MbarrierKind::Expect, slot, bytes);
      Values at = {out.value(from - shift), out.value(to.start - shift),
                   out.value(bytes), out.value(slot)};
      out.emit<kbt::BulkLoadOp>(source(), at[0], to.buffer, at[1], at[2],
                                barriers.buffer, at[3]);
    });
  case Copy::Flat:
    return warps.deal(
        1, ceilDiv(tile.rows * matrix.pitch + overhang, chunk),
        [&](const Index &, const Index &column, Value guard) {
          Index at = column * chunk - shift;
          copy(out.both(guard, out.less(at + firstRow * matrix.pitch,
                                        numRows * matrix.pitch)),
               at, at, chunk);
        });
  case Copy::Skewed:
    return warps.deal(
        tile.rows, ceilDiv(tile.columns + overhang, chunk),
        [&](const Index &row, const Index &column, Value guard) {
          Index at =
              column * chunk - (shift + row * (matrix.pitch % chunk)) % chunk;
          guard = out.both(out.both(guard, out.less(firstRow + row, numRows)),
                           out.both(out.less(at, tile.columns),
                                    out.less(firstColumn + at, numColumns)));
          copy(guard, row * matrix.pitch + at, row * tile.pitch + at, chunk);
        });
  default:
    return warps.deal(
        tile.rows, ceilDiv(tile.columns, matrix.alignment),
        [&](const Index &row, const Index &column, Value guard) {
          Index at = column * matrix.alignment;
          guard =
              out.both(guard, out.both(out.less(firstColumn + at, numColumns),
                                       out.less(firstRow + row, numRows)));
          copy(guard, row * matrix.pitch + at, row * tile.pitch + at,
               matrix.alignment);
        });
  }
}

void TileCopy::gather(const Origin &origin, const TileRef &to) {
  const SharedTile &tile = to.tile;
  SmallVector<Point> points;
  SmallVector<Place> places;
  for (int64_t first = 0; first < tile.rows * tile.columns;
       first += warps.roles.consumers) {
    Indices at = delinearize(out.thread + first, {tile.rows, tile.columns});
    Index x = origin.x + at[tile.alongK ? 0 : 1],
          k = origin.k + at[tile.alongK ? 1 : 0];
    Value inTile = out.less(out.thread + first, tile.rows * tile.columns);
    points.push_back({operand.axes.pointAt(origin.batch, x, k),
                      out.both(inTile, out.both(out.less(x, matrix.extent),
                                                out.less(k, matrix.depth)))});
    places.push_back({to.start + at[0] * tile.pitch + at[1], inTile});
  }
  Evaluation evaluation = out.evaluate(operand.factor.body, points);
  evaluation.prefetch();
  evaluation.check();
  Values elements = evaluation.values(operand.factor.element);
  if (options.zeroesTail)
    for (auto [each, point] : llvm::zip_equal(elements, points))
      each = out.select(point.guard, each, out.zero(each.getType()));
  out.storeAll(elements, to.buffer, places);
}
