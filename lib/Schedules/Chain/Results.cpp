#include "Results.h"

#include "mlir/Dialect/Math/IR/Math.h"

#include <numeric>

using namespace mlir;
using namespace kb;
using namespace kb::chain;

Results::Results(KernelEmitter &out, Warps &warps, const ChainShape &shape,
                 const Tiling &tiling)
    : out(out), warps(warps), chain(*out.parts.chain), shape(shape),
      tiling(tiling), height(std::min(tiling.tileM, shape.m)), width(4) {
  for (auto [which, result] : llvm::enumerate(shape.results)) {
    stores.emplace_back(out, warps, shape.epilogueOf(chain, which), result,
                        tiling.stagings[which]);
    width = std::max(width, roundUp(result.depth, 8));
  }
  if (tiling.split == 1)
    return;
  int64_t slots = tiling.grid.blocks * height;
  Type type = out.builder.getF32Type();
  ofRows.emplace(out, SmallVector<Type>(rowResults().size(), type), slots);
  ofProducts.emplace(out, SmallVector<Type>(stores.size(), type),
                     slots * width);
}

Values Results::rowResults() const {
  Values results;
  if (chain.maximum)
    results.push_back(chain.maximum->getResult(0));
  for (ReduceOp reduce : chain.reductions)
    results.push_back(reduce.getResult(0));
  return results;
}

/// `ofPoints` has the row's results for each point.
void Results::bindRows(Evaluation &evaluation, ArrayRef<Values> ofPoints) {
  for (auto [which, result] : llvm::enumerate(rowResults()))
    evaluation.bind(result,
                    llvm::map_to_vector(ofPoints, [&](const Values &row) {
                      return row[which];
                    }));
}

void Results::writeRow(const Origin &tile, const Index &row,
                       ValueRange values) {
  Point point{shape.rowAt(tile.batch, tile.x + row), {}};
  for (auto [result, value] : llvm::zip_equal(rowResults(), values))
    out.write(result, point, value);
  for (MapOp map : chain.rowMaps) {
    Evaluation evaluation = out.evaluate(*map.getBody(), point);
    bindRows(evaluation, Values(values));
    out.write(map, evaluation);
  }
}

void Results::write(const Origin &tile, const FragmentLayout &layout,
                    const RunningSums &sums) {
  std::array<Values, 2> rows;
  for (auto [which, row] : llvm::enumerate(rows)) {
    if (chain.maximum)
      row.push_back(sums.maximum[which]);
    for (const Values &reduction : sums.reductions)
      row.push_back(reduction[which]);
  }
  if (tiling.split > 1)
    return publish(tile, layout, sums, rows);
  for (auto [store, product] : llvm::zip_equal(stores, sums.products)) {
    store.bindMore = [&](Evaluation &evaluation, ArrayRef<Cell> cells) {
      bindRows(evaluation, llvm::map_to_vector(cells, [&](const Cell &cell) {
                 return rows[cell.row != layout.ownRow(0)];
               }));
    };
    // The stores share their room.
    if (stores.size() > 1)
      store.drain();
    store.write(tile, product, warps.consumerWarp());
  }
  // The first two lanes of a row's four each take one of their two rows.
  Index which = out.lane % 4, row = layout.ownRow(0) + which * 8;
  out.when(out.both(out.less(which, 2), out.less(tile.x + row, shape.m)), [&] {
    Values own;
    for (auto [first, second] : llvm::zip_equal(rows[0], rows[1]))
      own.push_back(out.select(out.equal(which, 0), first, second));
    writeRow(tile, row, own);
  });
}

void Results::drain() {
  if (!stores.empty())
    stores.back().drain();
}

Index Results::slotOf(const Index &part, const Index &row) const {
  return (out.block / tiling.split * tiling.split + part) * height + row;
}

void Results::publish(const Origin &tile, const FragmentLayout &layout,
                      const RunningSums &sums, ArrayRef<Values> rows) {
  Index part = out.block % tiling.split;
  for (auto [which, values] : llvm::enumerate(rows)) {
    Index row = layout.ownRow(static_cast<int64_t>(which));
    out.when(out.less(row, height), [&] {
      Index slot = slotOf(part, row);
      for (auto [buffer, value] : llvm::enumerate(values))
        ofRows->publish(buffer, value, Place{slot, out.equal(out.lane % 4, 0)});
      for (auto [buffer, product] : llvm::enumerate(sums.products))
        for (int64_t j = 0; j < product.layout.across; ++j) {
          Index at = slot * width + product.layout.ownColumn(2 * j);
          ofProducts->publish(
              buffer, ArrayRef(product.values).slice(4 * j + 2 * which, 2),
              {{at, {}}, {at + 1, {}}});
        }
    });
  }
}

void Results::mergeItem(const Origin &tile, const Index &row,
                        const Index &column) {
  size_t numRowResults = rowResults().size(), first = shape.hasMaximum;
  SmallVector<const ChainTerm *> terms;
  for (auto [which, term] : llvm::enumerate(chain.terms))
    terms.append(which < chain.reductions.size() ? 1 : 4, &term);
  auto fetch = [&](const Index &part) {
    Values values;
    for (size_t buffer = 0; buffer < numRowResults; ++buffer)
      values.append(ofRows->fetchAll(buffer, Place{slotOf(part, row), {}}));
    SmallVector<Place> places;
    for (int64_t i = 0; i < 4; ++i)
      places.push_back({slotOf(part, row) * width + column + i, {}});
    for (size_t buffer = 0; buffer < stores.size(); ++buffer)
      values.append(ofProducts->fetchAll(buffer, places));
    return values;
  };
  auto combine = [&](ValueRange a, ValueRange b) {
    Values merged;
    if (chain.maximum)
      merged.push_back(out.combine(Combiner::Max, a[0], b[0]));
    for (auto [term, x, y] :
         llvm::zip_equal(terms, a.drop_front(first), b.drop_front(first)))
      merged.push_back(
          !term->isScaled
              ? out.combine(term->combiner, x, y)
              : out.make<math::FmaOp>(
                    x, correctionOf(out, chain, a[0], merged[0]),
                    out.make<arith::MulFOp>(
                        y, correctionOf(out, chain, b[0], merged[0]))));
    return merged;
  };
  SmallVector<Combiner> combiners(first, Combiner::Max);
  for (const ChainTerm *term : terms)
    combiners.push_back(term->combiner);
  Values merged = foldParts(
      out, {.end = tiling.split, .unroll = std::gcd<int64_t>(tiling.split, 16)},
      out.identities(combiners, SmallVector<Type>(combiners.size(),
                                                  out.builder.getF32Type())),
      fetch, combine);

  Values own(ArrayRef(merged).take_front(numRowResults));
  for (auto [which, store] : llvm::enumerate(stores)) {
    Cells cells;
    for (int64_t i = 0; i < 4; ++i)
      cells.push_back({row, column + i, merged[numRowResults + 4 * which + i]});
    store.bindMore = [&](Evaluation &evaluation, ArrayRef<Cell>) {
      bindRows(evaluation, SmallVector<Values>(4, own));
    };
    store.writeCells(tile, cells);
  }
  out.when(out.equal(column, 0), [&] { writeRow(tile, row, own); });
}

void Results::mergeSplit() {
  if (tiling.split == 1)
    return;
  ofRows->arrive(out.block / tiling.split, tiling.tiles);
  out.when(ofRows->isLastOf(tiling.split), [&] {
    Origin tile = RowTile::originOf(out, shape, tiling, 0);
    out.loop(out.thread, out.min(height, shape.m - tile.x) * (width / 4),
             out.numThreads, [&](const Index &item) {
               mergeItem(tile, item / (width / 4), item % (width / 4) * 4);
             });
  });
}
