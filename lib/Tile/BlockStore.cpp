// The stores that go through one tile of shared memory for the whole block.

#include "kb/Tile/TileStore.h"

using namespace mlir;
using namespace kb;
using namespace kb::tile;

using kbt::SyncKind;

static Type chunkType(Emitter &out) {
  return VectorType::get({4}, out.builder.getI32Type());
}

/// A chunk of a padded tile whose row ends after `own` elements, and which
/// runs on in the next row.
Value TileStore::chunkAcrossRows(Value staging, const Index &from,
                                 const Index &own) {
  Value head = out.load(staging, {from, {}}, chunkType(out));
  if (layout.pitch == result.pitch || result.isAligned())
    return head;
  Value tail = out.load(
      staging,
      {from + (layout.pitch - result.pitch), out.less(own, result.chunk())},
      chunkType(out));
  Values words;
  for (int64_t i = 0; i < 4; ++i) {
    Value isOwn = out.less(((i + 1) * 4 - 1) / result.bytes, own);
    Value isHalfOwn = result.bytes == 2 && result.alignment == 1
                          ? out.less(2 * i, own)
                          : out.boolean(false);
    Value mask = out.select(isOwn, out.i32(-1),
                            out.select(isHalfOwn, out.i32(0xffff), out.i32(0)));
    Value other = out.element(tail, i);
    words.push_back(out.make<arith::XOrIOp>(
        other,
        out.make<arith::AndIOp>(
            mask, out.make<arith::XOrIOp>(other, out.element(head, i)))));
  }
  return out.vectorOf(words);
}

/// The element of a span's two ragged ends that `which` stands for, and whether
/// there is one. The span has `length` elements and starts `shift` into a
/// chunk.
Place TileStore::raggedEnd(const Index &which, const Index &shift,
                           const Index &length) {
  int64_t chunk = result.chunk();
  Index head = (chunk - shift) % chunk, body = (length - head) / chunk * chunk;
  Index at = out.index(out.select(out.less(which, head), out.value(which),
                                  out.value(which + body)));
  // A span that is shorter than its head has no body, and no tail.
  return {at, out.both(out.less(at, length),
                       out.make<arith::OrIOp>(out.less(which, head),
                                              out.less(head, length + 1)))};
}

/// A tile of whole rows is one span of the result.
void TileStore::storeSpan(const Origin &tile, Value staging) {
  int64_t chunk = result.chunk(), rows = std::min(layout.tileM, result.extent);
  Index start = resultStart(tile), shift = start % chunk,
        head = (chunk - shift) % chunk;
  Index length = out.min(rows, result.extent - tile.x) * result.depth;
  auto inStaging = [&](const Index &at) {
    return shift + at + at / result.depth * (layout.pitch - result.depth);
  };
  if (layout.store == Store::Bulk) {
    Index chunks = (length - head) / chunk;
    out.when(out.both(out.equal(out.thread, 0), out.less(0, chunks)), [&] {
      Values at = {out.value(shift + head), out.value(start + head),
                   out.value(chunks * 16)};
      out.emit<kbt::BulkStoreOp>(staging, at[0], output(), at[1], at[2]);
      out.sync(SyncKind::BulkCommit);
    });
  } else {
    warps.deal(
        1, rows * result.depth / chunk,
        [&](const Index &, const Index &which, Value guard) {
          Index at = head + which * chunk;
          out.when(out.both(guard, out.less(at + (chunk - 1), length)), [&] {
            out.store(chunkAcrossRows(staging, inStaging(at),
                                      result.depth - at % result.depth),
                      output(), {start + at, {}});
          });
        });
  }
  if (shift == 0 && length.isMultipleOf(chunk))
    return;
  out.when(out.less(out.thread, 2 * chunk), [&] {
    auto [at, exists] = raggedEnd(out.thread, shift, length);
    out.when(exists, [&] {
      out.store(out.load(staging, {inStaging(at), {}}), output(),
                {start + at, {}});
    });
  });
}

void TileStore::storeRows(const Origin &tile, Value staging) {
  int64_t chunk = result.chunk(), rows = std::min(layout.tileM, result.extent);
  int64_t columns = std::min(layout.tileN, result.depth);
  Index start = resultStart(tile), shift = start % chunk;
  Index length = out.min(columns, result.depth - tile.k);
  auto shiftOf = [&](const Index &row) {
    return (shift + row * (result.pitch % chunk)) % chunk;
  };
  auto move = [&](Value guard, const Index &row, const Index &at, Type type) {
    out.when(out.both(guard, out.less(tile.x + row, result.extent)), [&] {
      out.store(out.load(staging, {shift + row * layout.pitch + at, {}}, type),
                output(), {start + row * result.pitch + at, {}});
    });
  };
  warps.deal(rows, columns / chunk,
             [&](const Index &row, const Index &which, Value guard) {
               Index at = (chunk - shiftOf(row)) % chunk + which * chunk;
               move(out.both(guard, out.less(at + (chunk - 1), length)), row,
                    at, chunkType(out));
             });
  if (result.isAligned() && result.depth % chunk == 0)
    return;
  out.loop(out.thread, rows * 2 * chunk, warps.roles.consumers,
           [&](const Index &item) {
             Index row = item / (2 * chunk);
             auto [at, exists] =
                 raggedEnd(item % (2 * chunk), shiftOf(row), length);
             move(exists, row, at, {});
           });
}

void TileStore::storeByBlock(const Origin &tile, Value staging,
                             const Fragments &sums) {
  Index shift = resultStart(tile) % result.chunk();
  for (int64_t i = 0; i < sums.layout.down; ++i) {
    for (int64_t j = 0; j < sums.layout.across; ++j) {
      Cells cells = sums.cells(i, j);
      SmallVector<Place> places;
      for (const Cell &cell : cells)
        places.push_back({shift + cell.row * layout.pitch + cell.column,
                          out.both(out.less(cell.row, result.extent),
                                   out.less(cell.column, result.depth))});
      out.storeAll(resultsOf(tile, cells), staging, places);
    }
  }
  if (layout.store == Store::Bulk)
    out.sync(SyncKind::ProxyFence);
  warps.barrier();
  bool isOneSpan = layout.tileN >= result.depth && result.pitch == result.depth;
  if (layout.store != Store::Rows ||
      (isOneSpan && !result.isAligned() && result.depth >= result.chunk()))
    storeSpan(tile, staging);
  else
    storeRows(tile, staging);
}
