#include "Statistics.h"
#include "Moments.h"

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

/// Totals for positions past the kept side's edge are never used.
Value TileStatistics::exists(const Origin &tile, const Cell &cell) {
  return gemm.keptSide == B ? out.less(tile.x + cell.row, gemm.m)
                            : out.less(tile.k + cell.column, gemm.n);
}

/// `slots` says which of the thread's kept positions each cell has.
void TileStatistics::addTerms(const Origin &tile, ArrayRef<Cell> cells,
                              ArrayRef<int64_t> slots, Values &totals,
                              TileStore &store, bool isRagged) {
  Values none = noTerms();
  Evaluation terms = termsAt(tile, cells, store);
  terms.bind(out.parts.anchors[0]->getResult(0), valuesOf(cells));
  for (auto [at, cell, slot] : llvm::enumerate(cells, slots)) {
    Value counts = isRagged ? exists(tile, cell) : Value();
    Values next;
    for (auto [which, identity] : llvm::enumerate(none))
      next.push_back(out.select(counts, terms.yielded(which)[at], identity));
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

Values TileStatistics::addMoments(const Origin &tile, const Fragments &sums,
                                  TileStore &store, bool isRagged) {
  Value term = termOfMoments(*statistics);
  Values totals;
  auto addFragment = [&](int64_t i, int64_t j,
                         MutableArrayRef<MomentRun> pair) {
    Cells cells = sums.cells(i, j);
    Evaluation terms = termsAt(tile, cells, store);
    terms.bind(out.parts.anchors[0]->getResult(0), valuesOf(cells));
    terms.check();
    for (auto [at, cell] : llvm::enumerate(cells))
      pair[gemm.keptSide == A ? at / 2 : at % 2].add(
          out, terms.values(term)[at], isRagged ? exists(tile, cell) : Value());
  };
  auto addRun = [&](const MomentRun &run) {
    totals.append(
        combine(ArrayRef(running).slice(totals.size(), 2), run.widen(out)));
  };
  if (gemm.keptSide == A) {
    for (int64_t i = 0; i < tiling.fragmentsM; ++i) {
      std::array<MomentRun, 2> rows;
      for (int64_t j = 0; j < tiling.fragmentsN; ++j)
        addFragment(i, j, rows);
      llvm::for_each(rows, addRun);
    }
    return totals;
  }
  for (int64_t first = 0; first < tiling.fragmentsN; first += 4) {
    SmallVector<MomentRun, 8> columns;
    for (int64_t j = first; j < std::min(first + 4, tiling.fragmentsN); ++j) {
      std::array<MomentRun, 2> pair;
      for (int64_t i = 0; i < tiling.fragmentsM; ++i)
        addFragment(i, j, pair);
      llvm::append_range(columns, pair);
    }
    // Totals for columns past the warp's are never used.
    columns.resize(8, MomentRun(columns[0]));
    addRun(MomentRun::scatterOverLanes(out, columns, isRagged));
  }
  return totals;
}

Values TileStatistics::addFragments(const Origin &tile, const Fragments &sums,
                                    TileStore &store, bool isRagged) {
  if (gemm.takesMoments)
    return addMoments(tile, sums, store, isRagged);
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

/// The kept position in the tile that a thread's `slot`-th totals are of.
Point TileStatistics::placeOfTotal(const FragmentLayout &layout, int64_t slot) {
  if (tiling.sharesTotals)
    return {{layout.ownColumn(8 * slot) + out.lane / 8 * 8 + out.lane / 4 % 2},
            out.less(out.lane / 8 + 4 * slot, tiling.fragmentsN)};
  return {{gemm.keptSide == A  ? layout.ownRow(slot)
           : tiling.sumsStaged ? stagedColumn(layout, slot)
                               : layout.ownColumn(slot)},
          {}};
}

void TileStatistics::finish(ValueRange totals, const FragmentLayout &layout,
                            const Index &warpM, const Index &warpN) {
  if (!statistics)
    return;
  // The block that ends the merge would otherwise wait for these last of all.
  Point row = ownRow();
  for (const Consumer &consumer : statistics->consumers)
    if (isa<MapOp>(consumer.op))
      startConsumer(consumer, row).prefetch();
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
  Index sharer = tiling.sharesTotals ? warpM
                 : keepsRows ? warpN * lanesInRow + out.lane % lanesInRow
                             : warpM * (kbt::kWarpSize / lanesInRow) +
                                   out.lane / lanesInRow;
  for (auto [i, total] : llvm::enumerate(totals)) {
    auto slot = static_cast<int64_t>(i / none.size());
    Point place = placeOfTotal(layout, slot);
    out.store(total, tables[i % none.size()],
              {sharer * tiling.totalsPitch + place.indices[0], place.guard});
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
  merge(row, out.block / tiling.groups, tiling.grid.blocks / tiling.groups,
        combined);
}

/// The block is `member` of the `count` that remain of its group.
void TileStatistics::merge(const Point &row, const Index &member, int64_t count,
                           ValueRange totals) {
  if (count == 1)
    return write(row, totals);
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
    merge(row, node, nodes,
          foldParts(out, {.end = fanIn, .unroll = fanIn}, {}, fetch,
                    [&](ValueRange a, ValueRange b) { return combine(a, b); }));
  });
}

Point TileStatistics::ownRow() {
  Side kept = *gemm.keptSide;
  OutputTile tile = order.tileAt(0);
  Index x = tile.first(kept) + out.thread;
  Point row{statistics->partition.termOf(gemm.pointAt(
                tile.origin.batch[0], kept == A ? x : 0, kept == B ? x : 0)),
            out.both(out.less(out.thread, tiling.tile(kept)),
                     out.less(x, gemm.extent(kept)))};
  row.indices.resize(ReduceOp(statistics->reduce).getDomain().size());
  return row;
}

Evaluation TileStatistics::startConsumer(const Consumer &consumer,
                                         const Point &row) {
  return out.evaluate(
      consumer.op->getRegion(0).front(),
      Point{consumer.attachment.point(row.indices, 0), row.guard});
}

void TileStatistics::write(const Point &row, ValueRange totals) {
  ReduceOp reduce = statistics->reduce;
  out.when(row.guard, [&] {
    for (auto [result, total] : llvm::zip_equal(reduce.getResults(), totals))
      out.write(result, row, total);
    for (const Consumer &consumer : statistics->consumers) {
      Evaluation evaluation = startConsumer(consumer, row);
      for (auto [result, total] : llvm::zip_equal(reduce.getResults(), totals))
        evaluation.bind(result, {total});
      out.write(consumer.op, evaluation);
    }
  });
}
