// Applies the epilogue to the sums, and stores the result. A lane's sums are
// pairs in eight different rows, so they usually pass through an image in
// shared memory and leave as aligned 16-byte chunks; a span's ragged ends go
// one by one.

#include "BlockProgram.h"

using namespace mlir;
using namespace kb;
using namespace kb::contraction;
using kbt::SyncKind;

BlockProgram::Cells BlockProgram::cellsOf(const Index &row, const Index &column,
                                          ValueRange sums) const {
  Cells cells;
  for (int64_t i = 0; i < 4; ++i)
    cells.push_back(
        {row + lane / 4 + i / 2 * 8, column + lane % 4 * 2 + i % 2, sums[i]});
  return cells;
}

BlockProgram::Cells BlockProgram::cellsOf(int64_t i, int64_t j,
                                          ValueRange sums) const {
  return cellsOf(firstRowOf(i), firstColumnOf(j),
                 sums.slice(4 * (i * tiling.fragmentsN + j), 4));
}

Values BlockProgram::sumsOf(ArrayRef<Cell> cells) {
  return llvm::map_to_vector(cells, std::mem_fn(&Cell::sum));
}

SmallVector<Point> BlockProgram::pointsOf(const Tile &tile,
                                          ArrayRef<Cell> cells) {
  SmallVector<Point> points;
  for (const Cell &cell : cells) {
    Index row = tile.origin[A] + cell.row,
          column = tile.origin[B] + cell.column;
    points.push_back({problem.pointAt(tile.batch, row, column),
                      both(cell.guard, both(less(row, problem.m),
                                            less(column, problem.n)))});
  }
  return points;
}

Evaluation BlockProgram::startConsumer(const Consumer &consumer,
                                       const Tile &tile, ArrayRef<Cell> cells) {
  SmallVector<Point> points = pointsOf(tile, cells);
  for (Point &point : points)
    point.indices = consumer.attachment.point(point.indices, 0);
  return evaluate(consumer.op->getRegion(0).front(), points);
}

/// Of the tiles' one result.
Values BlockProgram::resultsOf(const Tile &tile, ArrayRef<Cell> cells) {
  for (const Consumer &consumer : parts.consumers)
    if (consumer.op == Problem::tileResults(parts)[0].getDefiningOp()) {
      Evaluation evaluation = startConsumer(consumer, tile, cells);
      evaluation.bind(contract, sumsOf(cells));
      return evaluation.yielded();
    }
  return sumsOf(cells);
}

Index BlockProgram::resultStart(const Tile &tile) const {
  return Problem::resultAddress(parts, problem.pointAt(tile.batch, 0, 0)) +
         tile.origin[A] * problem.result.pitch + tile.origin[B];
}

/// `started` has an evaluation for each consumer, or none.
void BlockProgram::storeDirectly(const Tile &tile, ArrayRef<Cell> cells,
                                 MutableArrayRef<Evaluation> started) {
  if (bufferOf(contract))
    write(contract, pointsOf(tile, cells), sumsOf(cells));
  for (const Consumer &consumer : parts.consumers) {
    Evaluation evaluation = started.empty()
                                ? startConsumer(consumer, tile, cells)
                                : std::move(started.consume_front());
    evaluation.bind(contract, sumsOf(cells));
    write(consumer.op, evaluation);
  }
}

static Type chunkType(OpBuilder &builder) {
  return VectorType::get({4}, builder.getI32Type());
}

void BlockProgram::storeByWarp(const Tile &tile, Value image, ValueRange sums) {
  const Matrix &result = problem.result;
  Value output = bufferOf(Problem::tileResults(parts)[0]);
  Index own = (warpM * tiling.warpsN + warpN) * (16 * tiling.resultPitch);
  int64_t perPiece = tiling.warpColumns / 8;
  for (int64_t i = 0; i < tiling.fragmentsM; ++i) {
    for (int64_t first = 0; first < tiling.fragmentsN; first += perPiece) {
      int64_t count = std::min(perPiece, tiling.fragmentsN - first);
      Index row = firstRowOf(i), column = firstColumnOf(first);
      for (int64_t j = first; j < first + count; ++j) {
        Cells cells = cellsOf(i, j, sums);
        SmallVector<Place> places;
        for (const Cell &cell : cells)
          places.push_back({own + (cell.row - row) * tiling.resultPitch +
                                cell.column - column,
                            {}});
        storeAll(resultsOf(tile, cells), image, places);
      }
      sync(SyncKind::Warp);
      int64_t across = 8 * count / result.chunk();
      for (int64_t item = 0; item < 16 * across; item += kbt::kWarpSize) {
        Index r = (lane + item) / across,
              c = (lane + item) % across * result.chunk();
        Value inPiece = less(r, 16);
        Value inMatrix = both(less(tile.origin[A] + row + r, problem.m),
                              less(tile.origin[B] + column + c, problem.n));
        store(load(image, {own + r * tiling.resultPitch + c, inPiece},
                   chunkType(builder)),
              output,
              {resultStart(tile) + (row + r) * result.pitch + column + c,
               both(inPiece, inMatrix)});
      }
      sync(SyncKind::Warp);
    }
  }
}

BlockProgram::Turn BlockProgram::startTurn(const Tile &tile, int64_t i,
                                           int64_t first) {
  int64_t width = problem.result.vector;
  Turn turn{std::min(tiling.warpColumns / 8, tiling.fragmentsN - first)};
  for (const Item &item :
       itemsAmong(kbt::kWarpSize, lane, 16, 8 * turn.fragmentsN / width))
    for (int64_t e = 0; e < width; ++e)
      turn.cells.push_back({firstRowOf(i) + item.row,
                            firstColumnOf(first) + item.column * width + e,
                            Value(), item.guard});
  for (const Consumer &consumer : parts.consumers)
    turn.epilogues.push_back(startConsumer(consumer, tile, turn.cells));
  return turn;
}

/// Loads what the epilogue reads element for element, such as a residual, so
/// that it arrives while the tile multiplies.
std::vector<BlockProgram::Turn>
BlockProgram::startTurnsEarly(const Tile &tile) {
  std::vector<Turn> turns;
  for (int64_t first = 0; tiling.readsEarly && first < tiling.fragmentsN;
       first += tiling.warpColumns / 8) {
    for (int64_t i = 0; i < tiling.fragmentsM; ++i) {
      Turn &turn = turns.emplace_back(startTurn(tile, i, first));
      for (auto [consumer, epilogue] :
           llvm::zip_equal(parts.consumers, turn.epilogues))
        for (ReadOp read : readsOf(consumer.op))
          if (isLarge(read, product(contract.getDomain())) && isAffine(read) &&
              epilogue.isIndependent(read))
            epilogue.values(read);
    }
  }
  return turns;
}

/// A lane takes vectors of sums from its warp's image. So all that the epilogue
/// reads and writes moves as vectors, wherever those lie.
void BlockProgram::storeTurned(const Tile &tile, Value image, ValueRange sums,
                               MutableArrayRef<Turn> started) {
  Index own = (warpM * tiling.warpsN + warpN) * (16 * tiling.resultPitch);
  for (int64_t first = 0; first < tiling.fragmentsN;
       first += tiling.warpColumns / 8) {
    for (int64_t i = 0; i < tiling.fragmentsM; ++i) {
      Turn turn = started.empty() ? startTurn(tile, i, first)
                                  : std::move(started.consume_front());
      Index row = firstRowOf(i), column = firstColumnOf(first);
      auto placesOf = [&](ArrayRef<Cell> cells) {
        return llvm::map_to_vector(cells, [&](const Cell &cell) {
          return Place{own + (cell.row - row) * tiling.resultPitch +
                           cell.column - column,
                       cell.guard};
        });
      };
      for (int64_t j = first; j < first + turn.fragmentsN; ++j) {
        Cells cells = cellsOf(i, j, sums);
        storeAll(sumsOf(cells), image, placesOf(cells));
      }
      sync(SyncKind::Warp);
      for (auto [cell, sum] :
           llvm::zip_equal(turn.cells, loadAll(image, placesOf(turn.cells))))
        cell.sum = sum;
      sync(SyncKind::Warp);
      storeDirectly(tile, turn.cells, turn.epilogues);
    }
  }
}

/// A chunk of a padded image whose row ends after `own` elements, and which
/// runs on in the next row.
Value BlockProgram::chunkAcrossRows(Value image, const Index &from,
                                    const Index &own) {
  const Matrix &result = problem.result;
  Value head = load(image, {from, {}}, chunkType(builder));
  if (tiling.resultPitch == result.pitch || result.isAligned())
    return head;
  Value tail = load(
      image,
      {from + (tiling.resultPitch - result.pitch), less(own, result.chunk())},
      chunkType(builder));
  Values words;
  for (int64_t i = 0; i < 4; ++i) {
    Value isOwn = less(((i + 1) * 4 - 1) / result.bytes, own);
    Value isHalfOwn = result.bytes == 2 && result.alignment == 1
                          ? less(2 * i, own)
                          : boolean(false);
    Value mask = select(isOwn, i32(-1), select(isHalfOwn, i32(0xffff), i32(0)));
    Value other = element(tail, i);
    words.push_back(make<arith::XOrIOp>(
        other, make<arith::AndIOp>(
                   mask, make<arith::XOrIOp>(other, element(head, i)))));
  }
  return vectorOf(words);
}

/// The element of a span's two ragged ends that `which` stands for, and whether
/// there is one. The span has `length` elements and starts `shift` into a
/// chunk.
Place BlockProgram::raggedEnd(const Index &which, const Index &shift,
                              const Index &length) {
  int64_t chunk = problem.result.chunk();
  Index head = (chunk - shift) % chunk, body = (length - head) / chunk * chunk;
  Index at =
      index(select(less(which, head), value(which), value(which + body)));
  // A span that is shorter than its head has no body, and no tail.
  return {at,
          both(less(at, length),
               make<arith::OrIOp>(less(which, head), less(head, length + 1)))};
}

/// A tile of whole rows is one span of the result.
void BlockProgram::storeSpan(const Tile &tile, Value image) {
  const Matrix &result = problem.result;
  Value output = bufferOf(Problem::tileResults(parts)[0]);
  int64_t chunk = result.chunk(), rows = std::min(tiling.tileM, problem.m);
  Index start = resultStart(tile), shift = start % chunk,
        head = (chunk - shift) % chunk;
  Index length = min(rows, problem.m - tile.origin[A]) * problem.n;
  auto inImage = [&](const Index &at) {
    return shift + at + at / problem.n * (tiling.resultPitch - problem.n);
  };
  if (tiling.store == Store::Bulk) {
    Index chunks = (length - head) / chunk;
    when(both(equal(thread, 0), less(0, chunks)), [&] {
      Values at = {value(shift + head), value(start + head),
                   value(chunks * 16)};
      emit<kbt::BulkStoreOp>(image, at[0], output, at[1], at[2]);
      sync(SyncKind::BulkCommit);
    });
  } else {
    deal(1, rows * problem.n / chunk,
         [&](const Index &, const Index &which, Value guard) {
           Index at = head + which * chunk;
           when(both(guard, less(at + (chunk - 1), length)), [&] {
             store(chunkAcrossRows(image, inImage(at),
                                   problem.n - at % problem.n),
                   output, {start + at, {}});
           });
         });
  }
  if (shift == 0 && length.isMultipleOf(chunk))
    return;
  when(less(thread, 2 * chunk), [&] {
    auto [at, exists] = raggedEnd(thread, shift, length);
    when(exists, [&] {
      store(load(image, {inImage(at), {}}), output, {start + at, {}});
    });
  });
}

void BlockProgram::storeRows(const Tile &tile, Value image) {
  const Matrix &result = problem.result;
  Value output = bufferOf(Problem::tileResults(parts)[0]);
  int64_t chunk = result.chunk(), rows = std::min(tiling.tileM, problem.m);
  int64_t columns = std::min(tiling.tileN, problem.n);
  Index start = resultStart(tile), shift = start % chunk;
  Index length = min(columns, problem.n - tile.origin[B]);
  auto shiftOf = [&](const Index &row) {
    return (shift + row * (result.pitch % chunk)) % chunk;
  };
  auto move = [&](Value guard, const Index &row, const Index &at, Type type) {
    when(both(guard, less(tile.origin[A] + row, problem.m)), [&] {
      store(load(image, {shift + row * tiling.resultPitch + at, {}}, type),
            output, {start + row * result.pitch + at, {}});
    });
  };
  deal(rows, columns / chunk,
       [&](const Index &row, const Index &which, Value guard) {
         Index at = (chunk - shiftOf(row)) % chunk + which * chunk;
         move(both(guard, less(at + (chunk - 1), length)), row, at,
              chunkType(builder));
       });
  if (result.isAligned() && problem.n % chunk == 0)
    return;
  loop(thread, rows * 2 * chunk, tiling.workers, [&](const Index &item) {
    Index row = item / (2 * chunk);
    auto [at, exists] = raggedEnd(item % (2 * chunk), shiftOf(row), length);
    move(exists, row, at, {});
  });
}

void BlockProgram::storeTile(const Tile &tile, ValueRange sums,
                             MutableArrayRef<Turn> started) {
  auto forEachFragment = [&](function_ref<void(const Cells &)> visit) {
    for (int64_t i = 0; i < tiling.fragmentsM; ++i)
      for (int64_t j = 0; j < tiling.fragmentsN; ++j)
        visit(cellsOf(i, j, sums));
  };
  if (tiling.store == Store::Direct)
    return forEachFragment(
        [&](const Cells &cells) { storeDirectly(tile, cells); });

  const Matrix &result = problem.result;
  bool isTurned = tiling.store == Store::Turned;
  Type type = isTurned
                  ? sums[0].getType()
                  : storageTypeOf(Problem::tileResults(parts)[0].getType());
  Value image =
      shared(type, tiling.resultBytes / byteWidth(type), tiling.resultAtByte);
  bool isBulk = tiling.store == Store::Bulk;
  if (isBulk && tiling.loops)
    when(equal(thread, 0), [&] { sync(SyncKind::BulkWait); });
  // The image may be the ring. If it is not, the last tile must have left it,
  // which the barrier of a step ensures where steps have one.
  if (!tiling.loops || isBulk ||
      (tiling.loader != Loader::All && tiling.store != Store::Warp &&
       !isTurned))
    workerBarrier();
  if (isTurned)
    return storeTurned(tile, image, sums, started);
  if (tiling.store == Store::Warp)
    return storeByWarp(tile, image, sums);

  Index shift = resultStart(tile) % result.chunk();
  forEachFragment([&](const Cells &cells) {
    SmallVector<Place> places;
    for (const Cell &cell : cells)
      places.push_back(
          {shift + cell.row * tiling.resultPitch + cell.column,
           both(less(cell.row, problem.m), less(cell.column, problem.n))});
    storeAll(resultsOf(tile, cells), image, places);
  });
  if (isBulk)
    sync(SyncKind::ProxyFence);
  workerBarrier();
  bool isOneSpan = tiling.tilesN == 1 && result.pitch == problem.n;
  if (tiling.store != Store::Rows ||
      (isOneSpan && !result.isAligned() && problem.n >= result.chunk()))
    storeSpan(tile, image);
  else
    storeRows(tile, image);
}
