// The stores in which each warp stages 16 rows at a time by itself.

#include "kb/Tile/TileStore.h"

using namespace mlir;
using namespace kb;
using namespace kb::tile;

using kbt::SyncKind;

void TileStore::storeByWarp(const Origin &tile, Value staging, const Index &own,
                            const Fragments &sums) {
  Type chunk = VectorType::get({4}, out.builder.getI32Type());
  int64_t perPiece = layout.warpColumns / 8;
  for (int64_t i = 0; i < sums.layout.down; ++i) {
    for (int64_t first = 0; first < sums.layout.across; first += perPiece) {
      int64_t count = std::min(perPiece, sums.layout.across - first);
      Index row = sums.layout.rowOf(i), column = sums.layout.columnOf(first);
      for (int64_t j = first; j < first + count; ++j) {
        Cells cells = sums.cells(i, j);
        SmallVector<Place> places;
        for (const Cell &cell : cells)
          places.push_back(
              {own + (cell.row - row) * layout.pitch + cell.column - column,
               {}});
        out.storeAll(resultsOf(tile, cells), staging, places);
      }
      out.sync(SyncKind::Warp);
      int64_t across = 8 * count / result.chunk();
      for (int64_t item = 0; item < 16 * across; item += kbt::kWarpSize) {
        Index r = (out.lane + item) / across,
              c = (out.lane + item) % across * result.chunk();
        Value inPiece = out.less(r, 16);
        Value inMatrix = out.both(out.less(tile.x + row + r, result.extent),
                                  out.less(tile.k + column + c, result.depth));
        out.store(
            out.load(staging, {own + r * layout.pitch + c, inPiece}, chunk),
            output(),
            {resultStart(tile) + (row + r) * result.pitch + column + c,
             out.both(inPiece, inMatrix)});
      }
      out.sync(SyncKind::Warp);
    }
  }
}

void TileStore::storeByTma(const Origin &tile, Value staging, const Index &own,
                           const Fragments &sums) {
  if (!tensorMap)
    tensorMap.emplace(out, output(), result, /*rows=*/16, /*panels=*/1,
                      /*startOnPanels=*/false, /*roundsToTf32=*/false);
  const FragmentLayout &fragments = sums.layout;
  int64_t width = layout.warpColumns, perPanel = width / 8,
          panels = ceilDiv(fragments.across, perPanel);
  Type word = out.builder.getI32Type();
  for (int64_t piece = 0; piece < fragments.down * panels; ++piece) {
    int64_t i = piece / panels, first = piece % panels * perPanel;
    Values elements, words;
    for (int64_t j = first; j < std::min(first + perPanel, fragments.across);
         ++j)
      elements.append(resultsOf(tile, sums.cells(i, j)));
    for (size_t at = 0; at < elements.size(); at += 2)
      words.push_back(packPair(out, elements[at], elements[at + 1]));
    words.resize(roundUp(std::ssize(words), 4), out.i32(0));
    // After an odd number of pieces, the next tile starts where this one ended.
    bool followsItself = piece == 0 && fragments.down * panels % 2 == 1;
    warps.electLane(
        [&] { out.sync(SyncKind::BulkWait, followsItself ? 0 : 1); });
    out.sync(SyncKind::Warp);
    Index panel = own + piece % 2 * (16 * width);
    for (int64_t pair = 0; pair < std::ssize(words) / 4; ++pair) {
      // Chunk `c` of row `r` lies at chunk `c xor r % 8`.
      Value chunk =
          out.make<arith::XOrIOp>(out.toInteger(out.lane / 16 + 2 * pair, word),
                                  out.toInteger(out.lane % 8, word));
      Index at = panel + out.lane % 16 * width + out.asIndex(chunk, 8) * 8;
      out.emit<kbt::StoreMatrixOp>(ArrayRef(words).slice(4 * pair, 4), staging,
                                   out.value(at.variablePart()), at.constant());
    }
    out.sync(SyncKind::ProxyFence);
    out.sync(SyncKind::Warp);
    warps.electLane([&] {
      tensorMap->forEachBox(
          tile.batch, tile.x + fragments.rowOf(i),
          tile.k + fragments.columnOf(first), [&](ValueRange at, int64_t) {
            out.emit<kbt::TensorStoreOp>(staging, out.value(panel),
                                         tensorMap->map, at);
          });
      out.sync(SyncKind::BulkCommit);
    });
  }
}

void tile::readLarge(Operation *primitive, Evaluation &evaluation,
                     int64_t elements) {
  for (ReadOp read : readsOf(primitive))
    if (isLarge(read, elements) && isAffine(read) &&
        evaluation.isIndependent(read))
      evaluation.values(read);
}

/// Batches go down the warp's rows, and then across.
void TileStore::startBatch(const Origin &tile,
                           const FragmentLayout &fragments) {
  int64_t width = result.vector, number = std::ssize(started),
          i = number % fragments.down,
          first = number / fragments.down * (layout.warpColumns / 8);
  Batch &batch = started.emplace_back(
      Batch{std::min(layout.warpColumns / 8, fragments.across - first)});
  // A line is what lies side by side in memory.
  int64_t run = layout.run, columns = 8 * batch.across;
  int64_t length = run > 0 ? 16 * run : columns;
  for (const Item &item : warps.itemsAmong(
           kbt::kWarpSize, out.lane, 16 * columns / length, length / width)) {
    for (int64_t e = 0; e < width; ++e) {
      Index at = item.column * width + e;
      batch.cells.push_back(
          {fragments.rowOf(i) + (run > 0 ? at / run : item.row),
           fragments.columnOf(first) +
               (run > 0 ? item.row * run + at % run : at),
           Value(), item.guard});
    }
  }
  for (const Consumer &consumer : epilogue.consumers) {
    batch.epilogues.push_back(startConsumer(consumer, tile, batch.cells));
    if (width > 1)
      readLarge(consumer.op, batch.epilogues.back(),
                product(domainOf(epilogue.product.getDefiningOp())));
  }
  if (readMore)
    readMore(tile, batch.cells);
}

void TileStore::readEarly(const Origin &tile, const FragmentLayout &fragments,
                          int64_t batches) {
  while (std::ssize(started) < batches)
    startBatch(tile, fragments);
}

/// A lane takes vectors of accumulators from its warp's tile. So all that the
/// epilogue reads and writes moves as vectors, wherever those lie.
void TileStore::storeStaged(const Origin &tile, Value staging, const Index &own,
                            const Fragments &sums) {
  // A batch that is done leaves the registers of its loads, and of its sums.
  int64_t count = layout.numBatches(sums.layout.down, sums.layout.across),
          early = std::max<int64_t>(std::ssize(started), 1), done = 0,
          gain = result.largeBytes > 0 && result.largeBytes <= 4 &&
                         result.vector > 1
                     ? 2
                     : 1;
  for (int64_t first = 0; first < sums.layout.across;
       first += layout.warpColumns / 8) {
    for (int64_t i = 0; i < sums.layout.down; ++i) {
      readEarly(tile, sums.layout, std::min(count, early + gain * done));
      Batch &batch = started[done++];
      Index row = sums.layout.rowOf(i), column = sums.layout.columnOf(first);
      auto placesOf = [&](ArrayRef<Cell> cells) {
        return llvm::map_to_vector(cells, [&](const Cell &cell) {
          Index down = cell.row - row, across = cell.column - column;
          int64_t run = layout.run;
          return Place{own + (run > 0 ? across / run * layout.pitch +
                                            down * run + across % run
                                      : down * layout.pitch + across),
                       cell.guard};
        });
      };
      for (int64_t j = first; j < first + batch.across; ++j) {
        Cells cells = sums.cells(i, j);
        out.storeAll(valuesOf(cells), staging, placesOf(cells));
      }
      out.sync(SyncKind::Warp);
      for (auto [cell, sum] : llvm::zip_equal(
               batch.cells, out.loadAll(staging, placesOf(batch.cells))))
        cell.value = sum;
      out.sync(SyncKind::Warp);
      writeCells(tile, batch.cells, batch.epilogues);
      if (takeMore)
        takeMore(tile, batch.cells);
    }
  }
  started.clear();
}
