// The layouts of the stores, and the epilogue that they share.

#include "kb/Tile/TileStore.h"

using namespace mlir;
using namespace kb;
using namespace kb::tile;

using kbt::SyncKind;

const char *StoreLayout::layOut(Store how, const Matrix &result, int64_t rows,
                                int64_t columns, int64_t warps,
                                int64_t across) {
  store = how;
  tileM = rows;
  tileN = columns;
  warpColumns = std::min<int64_t>(8 * across, 64);
  if (store == Store::Direct)
    return nullptr;
  if (store == Store::Staged) {
    warpColumns =
        std::min(warpColumns, 128 / std::min<int64_t>(result.bytes, 4));
    // Half a warp stores pairs in four rows, which this puts in different
    // banks.
    run = result.interleave;
    pitch = run > 0 ? 20 * run : warpColumns | 8;
    bytes = warps * warpElements() * 4;
    return result.vector == 0
               ? "a turned store needs a result whose rows run along n"
               : nullptr;
  }
  if (!result.strided || result.chunk() > 8)
    return "a staged store needs one result with rows along n";
  rows = std::min(tileM, result.extent);
  if (store == Store::Tma) {
    // A warp fills one panel while TMA reads the other.
    pitch = warpColumns = result.panel();
    bytes = 16 * warps * 2 * 128;
    return !result.fitsTma() || result.bytes != 2 ||
                   (8 * across % warpColumns && 8 * across < result.depth)
               ? "a TMA store needs aligned rows of 16 bits, and whole panels"
               : nullptr;
  }
  if (store == Store::Warp) {
    if (!result.isAligned() || result.depth % result.chunk())
      return "a warp's store needs rows that start and end on 16 bytes";
    rows = 16 * warps;
    pitch = paddedPitch(warpColumns, result);
  } else if (store == Store::Rows) {
    pitch = congruentPitch(std::min(tileN, result.depth), result);
  } else {
    if (tileN < result.depth || result.pitch != result.depth)
      return "a flat store needs a tile of whole rows with no gaps";
    pitch = result.pitch;
  }
  bytes = roundUp(rows * pitch * result.bytes + 32, 16);
  return nullptr;
}

SmallVector<Point> TileStore::pointsOf(const Origin &tile,
                                       ArrayRef<Cell> cells) {
  SmallVector<Point> points;
  for (const Cell &cell : cells) {
    Index row = tile.x + cell.row, column = tile.k + cell.column;
    points.push_back(
        {epilogue.axes.pointAt(tile.batch, row, column),
         out.both(cell.guard, out.both(out.less(row, result.extent),
                                       out.less(column, result.depth)))});
  }
  return points;
}

Evaluation TileStore::startConsumer(const Consumer &consumer,
                                    const Origin &tile, ArrayRef<Cell> cells) {
  SmallVector<Point> points = pointsOf(tile, cells);
  for (Point &point : points) {
    point.indices = consumer.attachment.point(point.indices, 0);
    if (consumer.attachment.crops())
      for (auto [index, size] :
           llvm::zip_equal(point.indices, domainOf(consumer.op)))
        point.guard = out.both(point.guard, out.inRange(index, 0, size));
  }
  return out.evaluate(consumer.op->getRegion(0).front(), points);
}

void TileStore::bind(Evaluation &evaluation, ArrayRef<Cell> cells) {
  evaluation.bind(epilogue.product, valuesOf(cells));
  if (bindMore)
    bindMore(evaluation, cells);
}

/// Of the epilogue's one result.
Values TileStore::resultsOf(const Origin &tile, ArrayRef<Cell> cells) {
  for (const Consumer &consumer : epilogue.consumers)
    if (consumer.op == epilogue.results()[0].getDefiningOp()) {
      Evaluation evaluation = startConsumer(consumer, tile, cells);
      bind(evaluation, cells);
      return evaluation.yielded();
    }
  return valuesOf(cells);
}

Index TileStore::resultStart(const Origin &tile) const {
  return epilogue.addressAt(tile.batch, 0, 0) + tile.x * result.pitch + tile.k;
}

/// `epilogues` has an evaluation for each consumer, or none.
void TileStore::writeCells(const Origin &tile, ArrayRef<Cell> cells,
                           MutableArrayRef<Evaluation> epilogues) {
  if (out.bufferOf(epilogue.product))
    out.write(epilogue.product, pointsOf(tile, cells), valuesOf(cells));
  for (const Consumer &consumer : epilogue.consumers) {
    Evaluation evaluation = epilogues.empty()
                                ? startConsumer(consumer, tile, cells)
                                : std::move(epilogues.consume_front());
    bind(evaluation, cells);
    out.write(consumer.op, evaluation);
  }
}

void TileStore::write(const Origin &tile, const Fragments &sums,
                      const Index &inWarp) {
  if (layout.store == Store::Direct) {
    for (int64_t i = 0; i < sums.layout.down; ++i)
      for (int64_t j = 0; j < sums.layout.across; ++j)
        writeCells(tile, sums.cells(i, j));
    return;
  }
  Type type = layout.store == Store::Staged
                  ? sums.values[0].getType()
                  : storageTypeOf(epilogue.results()[0].getType());
  Value staging =
      out.shared(type, layout.bytes / byteWidth(type), layout.atByte);
  Index own = inWarp * layout.warpElements();
  if (layout.store == Store::Staged)
    storeStaged(tile, staging, own, sums);
  else if (layout.store == Store::Warp)
    storeByWarp(tile, staging, own, sums);
  else if (layout.store == Store::Tma)
    storeByTma(tile, staging, own * 2, sums);
  else
    storeByBlock(tile, staging, sums);
}

void TileStore::drain() {
  auto wait = [&] { out.sync(SyncKind::BulkWait); };
  if (layout.store == Store::Bulk)
    out.when(out.equal(out.thread, 0), wait);
  else if (layout.store == Store::Tma)
    warps.electLane(wait);
}
