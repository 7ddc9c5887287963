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

Values TileStatistics::add(const OutputTile &tile, const Fragments &sums,
                           Values totals, TileStore &store) {
  if (!statistics)
    return totals;
  // Only the last tile can be ragged, and masks cost more than the sums.
  Side other = gemm.keptSide == A ? B : A;
  Value isWhole = out.less(tile.first(other) + (tiling.tile(other) - 1),
                           gemm.extent(other));
  return out.choose(
      isWhole, [&] { return addTerms(tile, sums, totals, store, false); },
      [&] { return addTerms(tile, sums, totals, store, true); });
}

Values TileStatistics::addTerms(const OutputTile &tile, const Fragments &sums,
                                Values totals, TileStore &store,
                                bool isRagged) {
  Side kept = *gemm.keptSide, other = kept == A ? B : A;
  Values none = noTerms();
  for (int64_t i = 0; i < tiling.fragmentsM; ++i) {
    for (int64_t j = 0; j < tiling.fragmentsN; ++j) {
      Cells cells = sums.cells(i, j);
      SmallVector<Point> points = store.pointsOf(tile.origin, cells);
      for (Point &point : points)
        point.indices = statistics->partition.termOf(point.indices);
      Evaluation terms = out.evaluate(*statistics->reduce.getBody(), points);
      terms.bind(out.parts.anchors[0]->getResult(0), valuesOf(cells));
      for (auto [at, cell] : llvm::enumerate(cells)) {
        // Totals for positions past the kept side's edge are never used.
        Index x = tile.first(other) + (other == A ? cell.row : cell.column);
        Value exists = isRagged ? out.less(x, gemm.extent(other)) : Value();
        Values next;
        for (auto [which, identity] : llvm::enumerate(none))
          next.push_back(
              out.select(exists, terms.yielded(which)[at], identity));
        size_t slot = kept == A ? 2 * i + at / 2 : 2 * j + at % 2;
        auto own =
            MutableArrayRef(totals).slice(slot * none.size(), none.size());
        llvm::copy(combine(own, next), own.begin());
      }
    }
  }
  return totals;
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
  Index sharer =
      keepsRows ? warpN * 4 + out.lane % 4 : warpM * 8 + out.lane / 4;
  for (auto [i, total] : llvm::enumerate(totals)) {
    auto slot = static_cast<int64_t>(i / none.size());
    Index position = keepsRows ? layout.ownRow(slot) : layout.ownColumn(slot);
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
