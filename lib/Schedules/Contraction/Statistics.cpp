// Takes a reduction's terms from the sums while they are in registers.
//
// All of a block's tiles have the same batch and the same positions on the kept
// side: they are one group. So each thread keeps totals for its own positions
// from tile to tile, and only at its end does the block combine them. The
// group's blocks then merge theirs up a tree. At each node the last to arrive
// combines all in a fixed order, so the bits do not depend on who that is.

#include "BlockProgram.h"

using namespace mlir;
using namespace kb;
using namespace kb::contraction;

static SmallVector<Combiner> combinersIn(const KernelParts &parts) {
  ReduceOp reduce = parts.statistics->reduce;
  return combinersOf(reduce.getCombiners());
}

Values BlockProgram::noTerms() {
  return identities(combinersIn(parts),
                    parts.statistics->reduce->getResultTypes());
}

Values BlockProgram::startTotals() {
  Values totals;
  for (int64_t i = 0; parts.statistics && i < tiling.totalsPerThread; ++i)
    totals.append(noTerms());
  return totals;
}

Values BlockProgram::addTerms(const Tile &tile, ValueRange sums,
                              Values totals) {
  if (!parts.statistics)
    return totals;
  // Only the last tile can be ragged, and masks cost more than the sums.
  Side other = problem.keptSide == A ? B : A;
  Value isWhole = less(tile.origin[other] + (tiling.tile(other) - 1),
                       problem.extent(other));
  return choose(
      isWhole, [&] { return addTermsOf(tile, sums, totals, false); },
      [&] { return addTermsOf(tile, sums, totals, true); });
}

Values BlockProgram::addTermsOf(const Tile &tile, ValueRange sums,
                                Values totals, bool isRagged) {
  Side kept = *problem.keptSide, other = kept == A ? B : A;
  SmallVector<Combiner> combiners = combinersIn(parts);
  Values none = noTerms();
  for (int64_t i = 0; i < tiling.fragmentsM; ++i) {
    for (int64_t j = 0; j < tiling.fragmentsN; ++j) {
      Cells cells = cellsOf(i, j, sums);
      SmallVector<Point> points = pointsOf(tile, cells);
      for (Point &point : points)
        point.indices = parts.statistics->partition.termOf(point.indices);
      Evaluation terms = evaluate(*parts.statistics->reduce.getBody(), points);
      terms.bind(contract, sumsOf(cells));
      for (auto [at, cell] : llvm::enumerate(cells)) {
        // Totals for positions past the kept side's edge are never used.
        Index x = tile.origin[other] + (other == A ? cell.row : cell.column);
        Value exists = isRagged ? less(x, problem.extent(other)) : Value();
        Values next;
        for (auto [which, identity] : llvm::enumerate(none))
          next.push_back(select(exists, terms.yielded(which)[at], identity));
        size_t slot = kept == A ? 2 * i + at / 2 : 2 * j + at % 2;
        auto own =
            MutableArrayRef(totals).slice(slot * none.size(), none.size());
        llvm::copy(combine(combiners, own, next), own.begin());
      }
    }
  }
  return totals;
}

/// Gives thread `t` the totals of the tile's `t`-th kept position.
Values BlockProgram::combineInBlock(ValueRange totals) {
  bool keepsRows = problem.keptSide == A;
  Values none = noTerms(), images;
  int64_t size = tiling.totalsSharers * tiling.totalsPitch, atByte = 0;
  for (Value each : none) {
    images.push_back(shared(each.getType(), size, atByte));
    atByte += size * byteWidth(each.getType());
  }
  // The images lie over the ring, and maybe over the result's image.
  barrier();
  Index sharer = keepsRows ? warpN * 4 + lane % 4 : warpM * 8 + lane / 4;
  for (auto [i, total] : llvm::enumerate(totals)) {
    auto slot = static_cast<int64_t>(i / none.size());
    Index position = keepsRows
                         ? firstRowOf(slot / 2) + lane / 4 + slot % 2 * 8
                         : firstColumnOf(slot / 2) + lane % 4 * 2 + slot % 2;
    store(total, images[i % none.size()],
          {sharer * tiling.totalsPitch + position, {}});
  }
  barrier();
  Value hasPosition = less(thread, tiling.tile(*problem.keptSide));
  Values combined;
  for (int64_t each = 0; each < tiling.totalsSharers; ++each) {
    Values next;
    for (Value image : images)
      next.push_back(
          load(image, {thread + each * tiling.totalsPitch, hasPosition}));
    combined = each == 0 ? next : combine(combinersIn(parts), combined, next);
  }
  return combined;
}

/// The block is `member` of the `count` that remain of its group.
void BlockProgram::mergeTotals(const Index &member, int64_t count,
                               ValueRange totals) {
  if (count == 1)
    return finishStatistics(totals);
  int64_t width = tiling.tile(*problem.keptSide), fanIn = fanInFor(count),
          nodes = ceilDiv(count, fanIn);
  Index group = block % tiling.groups, node = member / fanIn;
  Value hasPosition = less(thread, width);
  auto placeOf = [&](const Index &which, Value guard) {
    return Place{(group * count + which) * width + thread,
                 both(hasPosition, guard)};
  };
  Values partials;
  for (Value total : totals) {
    partials.push_back(scratch(total.getType(), tiling.groups * count * width));
    store(total, partials.back(), placeOf(member, {}));
  }
  Value arrivals = emit<kbt::ArriveOp>(
      value(group * nodes + node), tiling.groups * nodes, /*releases=*/true);
  auto isLastOf = [&](int64_t size) {
    return make<arith::CmpIOp>(arith::CmpIPredicate::eq,
                               make<arith::RemUIOp>(arrivals, i64(size)),
                               i64(size - 1));
  };
  Value isLast = select(less(node, count / fanIn), isLastOf(fanIn),
                        isLastOf(count - (nodes - 1) * fanIn));
  when(isLast, [&] {
    Values none = noTerms(), merged = none;
    for (int64_t i = 0; i < fanIn; ++i) {
      Value exists = less(node * fanIn + i, count);
      Values next;
      for (auto [buffer, identity] : llvm::zip_equal(partials, none))
        next.push_back(
            select(exists,
                   load(buffer, placeOf(node * fanIn + i, exists), {},
                        /*coherent=*/true),
                   identity));
      merged = i == 0 ? next : combine(combinersIn(parts), merged, next);
    }
    mergeTotals(node, nodes, merged);
  });
}

void BlockProgram::finishStatistics(ValueRange totals) {
  Side kept = *problem.keptSide;
  Tile tile = tileAt(0);
  Index x = tile.origin[kept] + thread;
  ReduceOp reduce = parts.statistics->reduce;
  Point row{parts.statistics->partition.termOf(problem.pointAt(
                tile.batch, kept == A ? x : 0, kept == B ? x : 0)),
            {}};
  row.indices.resize(reduce.getDomain().size());
  when(both(less(thread, tiling.tile(kept)), less(x, problem.extent(kept))),
       [&] {
         for (auto [result, total] :
              llvm::zip_equal(reduce.getResults(), totals))
           write(result, row, total);
         for (const Consumer &consumer : parts.statistics->consumers) {
           Evaluation evaluation =
               evaluate(consumer.op->getRegion(0).front(),
                        Point{consumer.attachment.point(row.indices, 0), {}});
           for (auto [result, total] :
                llvm::zip_equal(reduce.getResults(), totals))
             evaluation.bind(result, {total});
           write(consumer.op, evaluation);
         }
       });
}
