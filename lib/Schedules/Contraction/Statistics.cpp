#include "Statistics.h"

#include "kb/Tile/Merge.h"

using namespace mlir;
using namespace kb;
using namespace kb::contraction;

Values TileStatistics::noTerms() {
  return out.identities(combinersOf(statistics->reduce.getCombiners()),
                        statistics->reduce->getResultTypes());
}

Values TileStatistics::combine(ValueRange a, ValueRange b) {
  return out.combine(combinersOf(statistics->reduce.getCombiners()), a, b);
}

Values TileStatistics::start() {
  Values totals;
  for (int64_t i = 0; statistics && i < tiling.totalsPerThread; ++i)
    totals.append(noTerms());
  return totals;
}

Evaluation TileStatistics::termsAt(const Origin &tile, ArrayRef<Cell> cells,
                                   TileStore &store) {
  SmallVector<Point> points = store.pointsOf(tile, cells);
  for (Point &point : points)
    point.indices = statistics->partition.termOf(point.indices);
  return out.evaluate(*statistics->reduce.getBody(), points);
}

/// `slots` says which of the thread's kept positions each cell has.
void TileStatistics::addTerms(const Origin &tile, ArrayRef<Cell> cells,
                              ArrayRef<int64_t> slots, Values &totals,
                              TileStore &store, bool isRagged) {
  Values none = noTerms();
  Evaluation terms = termsAt(tile, cells, store);
  terms.bind(out.parts.anchors[0]->getResult(0), valuesOf(cells));
  for (auto [at, cell, slot] : llvm::enumerate(cells, slots)) {
    // Totals for positions past the kept side's edge are never used.
    Value exists = !isRagged ? Value()
                   : gemm.keptSide == B
                       ? out.less(tile.x + cell.row, gemm.m)
                       : out.less(tile.k + cell.column, gemm.n);
    Values next;
    for (auto [which, identity] : llvm::enumerate(none))
      next.push_back(out.select(exists, terms.yielded(which)[at], identity));
    auto own = MutableArrayRef(totals).slice(slot * none.size(), none.size());
    llvm::copy(combine(own, next), own.begin());
  }
}

/// A lane has a vector of each batch's columns.
Index TileStatistics::stagedColumn(const FragmentLayout &layout,
                                   int64_t slot) const {
  int64_t width = gemm.result.vector, columns = tiling.staging.warpColumns;
  return layout.columnOf(slot / width * columns / 8) +
         out.lane % (columns / width) * width + slot % width;
}

void TileStatistics::startTile(ValueRange totals, const FragmentLayout &layout,
                               TileStore &store) {
  running = totals;
  if (!tiling.sumsStaged)
    return;
  store.readMore = [this, &store](const Origin &tile, ArrayRef<Cell> cells) {
    Evaluation terms = termsAt(tile, cells, store);
    readLarge(statistics->reduce, terms,
              product(domainOf(out.parts.anchors[0])));
  };
  store.takeMore = [this, &store, layout](const Origin &tile,
                                          ArrayRef<Cell> cells) {
    int64_t width = gemm.result.vector, columns = tiling.staging.warpColumns;
    auto slots = llvm::map_to_vector(cells, [&](const Cell &cell) {
      int64_t column = (cell.column - stagedColumn(layout, 0)).constant();
      return column / columns * width + column % columns;
    });
    addTerms(tile, cells, slots, running, store, /*isRagged=*/true);
  };
}

Values TileStatistics::addFragments(const Origin &tile, const Fragments &sums,
                                    TileStore &store, bool isRagged) {
  Values totals = running;
  for (int64_t i = 0; i < tiling.fragmentsM; ++i)
    for (int64_t j = 0; j < tiling.fragmentsN; ++j)
      addTerms(tile, sums.cells(i, j),
               gemm.keptSide == A
                   ? std::array{2 * i, 2 * i, 2 * i + 1, 2 * i + 1}
                   : std::array{2 * j, 2 * j + 1, 2 * j, 2 * j + 1},
               totals, store, isRagged);
  return totals;
}

Values TileStatistics::endTile(const OutputTile &tile, const Fragments &sums,
                               TileStore &store) {
  if (!statistics || tiling.sumsStaged)
    return running;
  // Only the last tile can be ragged, and masks cost more than the sums.
  Side other = gemm.keptSide == A ? B : A;
  Value isWhole = out.less(tile.first(other) + (tiling.tile(other) - 1),
                           gemm.extent(other));
  return out.choose(
      isWhole, [&] { return addFragments(tile.origin, sums, store, false); },
      [&] { return addFragments(tile.origin, sums, store, true); });
}

void TileStatistics::finish(ValueRange totals, const FragmentLayout &layout,
                            const Index &warpM, const Index &warpN) {
  if (!statistics)
    return;
  Index member = out.block / tiling.groups;
  bool keepsRows = gemm.keptSide == A;
  Values none = noTerms(), tables;
  int64_t size = tiling.totalsSharers * tiling.totalsPitch, atByte = 0;
  for (Value each : none) {
    tables.push_back(out.shared(each.getType(), size, atByte));
    atByte += size * byteWidth(each.getType());
  }
  // The tables lie over the ring, and maybe over the result's shared.
  out.barrier();
  int64_t lanesInRow =
      tiling.sumsStaged ? tiling.staging.warpColumns / gemm.result.vector : 4;
  Index sharer =
      keepsRows ? warpN * lanesInRow + out.lane % lanesInRow
                : warpM * (kbt::kWarpSize / lanesInRow) + out.lane / lanesInRow;
  for (auto [i, total] : llvm::enumerate(totals)) {
    auto slot = static_cast<int64_t>(i / none.size());
    Index position = keepsRows           ? layout.ownRow(slot)
                     : tiling.sumsStaged ? stagedColumn(layout, slot)
                                         : layout.ownColumn(slot);
    out.store(total, tables[i % none.size()],
              {sharer * tiling.totalsPitch + position, {}});
  }
  out.barrier();
  // Thread `t` takes the totals of the tile's `t`-th kept position.
  Value hasPosition = out.less(out.thread, tiling.tile(*gemm.keptSide));
  Values combined;
  for (int64_t each = 0; each < tiling.totalsSharers; ++each) {
    Values next;
    for (Value table : tables)
      next.push_back(out.load(
          table, {out.thread + each * tiling.totalsPitch, hasPosition}));
    combined = each == 0 ? next : combine(combined, next);
  }
  merge(member, tiling.grid.blocks / tiling.groups, combined);
}

/// The block is `member` of the `count` that remain of its group.
void TileStatistics::merge(const Index &member, int64_t count,
                           ValueRange totals) {
  if (count == 1)
    return write(totals);
  int64_t width = tiling.tile(*gemm.keptSide), fanIn = fanInFor(count),
          nodes = ceilDiv(count, fanIn);
  Index group = out.block % tiling.groups, node = member / fanIn;
  Value hasPosition = out.less(out.thread, width);
  auto placeOf = [&](const Index &which, Value guard) {
    return Place{(group * count + which) * width + out.thread,
                 out.both(hasPosition, guard)};
  };
  Merge partials(out, totals.getTypes(), tiling.groups * count * width);
  for (auto [which, total] : llvm::enumerate(totals))
    partials.publish(which, total, placeOf(member, {}));
  partials.arrive(group * nodes + node, tiling.groups * nodes);
  Value isLast =
      out.select(out.less(node, count / fanIn), partials.isLastOf(fanIn),
                 partials.isLastOf(count - (nodes - 1) * fanIn));
  auto fetch = [&](const Index &i) {
    Value exists = out.less(node * fanIn + i, count);
    Values part = noTerms();
    for (auto [which, each] : llvm::enumerate(part))
      each = out.select(
          exists, partials.fetch(which, placeOf(node * fanIn + i, exists)),
          each);
    return part;
  };
  out.when(isLast, [&] {
    merge(node, nodes,
          foldParts(out, {.end = fanIn, .unroll = fanIn}, {}, fetch,
                    [&](ValueRange a, ValueRange b) { return combine(a, b); }));
  });
}

void TileStatistics::write(ValueRange totals) {
  Side kept = *gemm.keptSide;
  OutputTile tile = order.tileAt(0);
  Index x = tile.first(kept) + out.thread;
  ReduceOp reduce = statistics->reduce;
  Point row{statistics->partition.termOf(gemm.pointAt(
                tile.origin.batch[0], kept == A ? x : 0, kept == B ? x : 0)),
            {}};
  row.indices.resize(reduce.getDomain().size());
  out.when(out.both(out.less(out.thread, tiling.tile(kept)),
                    out.less(x, gemm.extent(kept))),
           [&] {
             for (auto [result, total] :
                  llvm::zip_equal(reduce.getResults(), totals))
               out.write(result, row, total);
             for (const Consumer &consumer : statistics->consumers) {
               Evaluation evaluation = out.evaluate(
                   consumer.op->getRegion(0).front(),
                   Point{consumer.attachment.point(row.indices, 0), {}});
               for (auto [result, total] :
                    llvm::zip_equal(reduce.getResults(), totals))
                 evaluation.bind(result, {total});
               out.write(consumer.op, evaluation);
             }
           });
}
