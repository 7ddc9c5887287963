#include "ShortSums.h"

#include "llvm/ADT/MapVector.h"

using namespace mlir;
using namespace kb;
using namespace kb::contraction;

/// The body of `reduce` at some of a tile's accumulators.
static Evaluation termsAt(KernelEmitter &out, const Gemm &gemm, ReduceOp reduce,
                          const Origin &tile, ArrayRef<Cell> cells) {
  SmallVector<Point> points;
  for (const Cell &cell : cells) {
    Index row = tile.x + cell.row, column = tile.k + cell.column;
    Indices element = gemm.pointAt(tile.batch[0], row, column);
    points.push_back(
        {gemm.window > 1 ? element
                         : out.parts.statistics->partition.termOf(element),
         out.both(out.less(row, gemm.m), out.less(column, gemm.n))});
  }
  Evaluation terms = out.evaluate(*reduce.getBody(), points);
  terms.bind(out.parts.anchors[0]->getResult(0), valuesOf(cells));
  return terms;
}

Fragments
contraction::poolTiles(KernelEmitter &out, const Gemm &gemm,
                       const Origin &first, const FragmentLayout &layout,
                       function_ref<Fragments(const Index &)> multiply) {
  ReduceOp reduce = out.parts.statistics->reduce;
  Combiner combiner = combinersOf(reduce.getCombiners())[0];
  Fragments pooled = Fragments::filled(
      layout, out.identities(combiner, reduce.getResultTypes())[0]);
  auto addTile = [&](const Index &position, ValueRange carried) {
    Fragments sums = multiply(position), totals{layout, carried};
    Origin tile = first;
    tile.batch[0] = tile.batch[0] + position;
    for (int64_t i = 0; i < layout.down; ++i)
      for (int64_t j = 0; j < layout.across; ++j)
        for (auto [total, term] : llvm::zip_equal(
                 totals.fragment(i, j),
                 termsAt(out, gemm, reduce, tile, sums.cells(i, j)).yielded()))
          total = out.combine(combiner, total, term);
    return totals.values;
  };
  pooled.values = out.loop(0, gemm.window, 1, pooled.values, addTile);
  return pooled;
}

namespace {
/// For each result of a pass, its value in each of the thread's rows.
struct RowResults {
  void bindTo(Evaluation &evaluation, ArrayRef<Cell> cells) const;

  FragmentLayout layout;
  llvm::MapVector<Value, Values> values;
};
} // namespace

void RowResults::bindTo(Evaluation &evaluation, ArrayRef<Cell> cells) const {
  auto ownRowOf = [&](const Cell &cell) {
    int64_t row = 0;
    while (layout.ownRow(row) != cell.row)
      ++row;
    return row;
  };
  for (const auto &[result, rows] : values)
    evaluation.bind(result, llvm::map_to_vector(cells, [&](const Cell &cell) {
                      return rows[ownRowOf(cell)];
                    }));
}

static Values overFourLanes(KernelEmitter &out, ArrayRef<Combiner> combiners,
                            Values totals) {
  for (int64_t distance : {1, 2})
    totals = out.combine(combiners, totals,
                         llvm::map_to_vector(totals, [&](Value total) {
                           return exchanged(out, total, distance);
                         }));
  return totals;
}

static void addPass(KernelEmitter &out, const Gemm &gemm, ReduceOp reduce,
                    const Origin &tile, const Fragments &sums,
                    RowResults &results) {
  SmallVector<Combiner> combiners = combinersOf(reduce.getCombiners());
  Values none = out.identities(combiners, reduce.getResultTypes());
  SmallVector<Values> totals(2 * sums.layout.down, none);
  for (int64_t i = 0; i < sums.layout.down; ++i) {
    for (int64_t j = 0; j < sums.layout.across; ++j) {
      Cells cells = sums.cells(i, j);
      Evaluation terms = termsAt(out, gemm, reduce, tile, cells);
      results.bindTo(terms, cells);
      for (auto [at, cell] : llvm::enumerate(cells)) {
        Values next;
        for (auto [which, identity] : llvm::enumerate(none))
          next.push_back(out.select(out.less(tile.k + cell.column, gemm.n),
                                    terms.yielded(which)[at], identity));
        Values &own = totals[2 * i + at / 2];
        own = out.combine(combiners, own, next);
      }
    }
  }
  for (const Values &own : totals)
    for (auto [result, total] : llvm::zip_equal(
             reduce.getResults(), overFourLanes(out, combiners, own)))
      results.values[result].push_back(total);
}

void contraction::reduceRows(KernelEmitter &out, const Gemm &gemm,
                             const Origin &tile, const Fragments &sums,
                             TileStore &store) {
  const Statistics &statistics = *out.parts.statistics;
  RowResults results{sums.layout, {}};
  for (ReduceOp reduce : statistics.passes())
    addPass(out, gemm, reduce, tile, sums, results);

  Cells firsts;
  SmallVector<Point> rows;
  for (int64_t i = 0; i < 2 * sums.layout.down; ++i) {
    Index row = tile.x + firsts.emplace_back(Cell{sums.layout.ownRow(i)}).row;
    Point &point = rows.emplace_back(
        Point{statistics.partition.termOf(gemm.pointAt(tile.batch[0], row, 0)),
              out.both(out.less(row, gemm.m), out.equal(out.lane % 4, 0))});
    point.indices.resize(domainOf(statistics.reduce).size());
  }
  for (const auto &[result, values] : results.values)
    out.write(result, rows, values);
  for (const Consumer &consumer : statistics.consumers) {
    SmallVector<Point> points = rows;
    for (Point &point : points)
      point.indices = consumer.attachment.point(point.indices, 0);
    Evaluation evaluation =
        out.evaluate(consumer.op->getRegion(0).front(), points);
    results.bindTo(evaluation, firsts);
    out.write(consumer.op, evaluation);
  }
  store.bindMore = [results](Evaluation &epilogue, ArrayRef<Cell> cells) {
    results.bindTo(epilogue, cells);
  };
}
