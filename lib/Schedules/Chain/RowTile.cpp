#include "RowTile.h"

#include "kb/Emit/Sizes.h"

using namespace mlir;
using namespace kb;
using namespace kb::chain;

Index RowTile::countFor(BlockEmitter &out, const Tiling &tiling) {
  Index block = out.block / tiling.split;
  Index units =
      tiling.loops ? (tiling.units - 1 - block) / tiling.grid.blocks + 1 : 1;
  if (tiling.tiles % tiling.tilesPerUnit == 0)
    return units * tiling.tilesPerUnit;
  // The last pair has one tile.
  Index last = (block + (units - 1) * tiling.grid.blocks) * 2;
  return (units - 1) * 2 + out.min(2, tiling.tiles - last);
}

Origin RowTile::originOf(BlockEmitter &out, const ChainShape &shape,
                         const Tiling &tiling, const Index &which) {
  int64_t together = tiling.tilesPerUnit;
  Index unit = out.block / tiling.split + which / together * tiling.grid.blocks;
  Index number = out.bounded(unit * together + which % together, tiling.tiles);
  Index place = number % tiling.tilesM, tile = tiling.tilesM - 1 - place;
  if (together == 2)
    tile = out.index(out.select(out.equal(place % 2, 0),
                                out.value(tiling.tilesM - 1 - place / 2),
                                out.value(place / 2)));
  return {delinearize(number / tiling.tilesM, shape.batch), tile * tiling.tileM,
          0};
}

RowTile::RowTile(KernelEmitter &out, const ChainShape &shape,
                 const Tiling &tiling, const Index &which)
    : origin(originOf(out, shape, tiling, which)), out(out), shape(shape),
      tiling(tiling), stepsInLap(tiling.steps), partEnd(shape.length) {
  const Chain &chain = *out.parts.chain;
  if (MapOp visible = chain.visible)
    conditions =
        conditionsOf(yieldedBy(*visible.getBody())[0], chain.rows.size(),
                     visible.getBody()->getArguments().back());
  if (llvm::any_of(conditions,
                   [](const Condition &each) {
                     return each.kind == Condition::Kind::Bound;
                   }) ||
      llvm::any_of(chain.firsts[0]->getParentOp()->getResultTypes(),
                   liveNoteOf))
    findSteps();
  if (tiling.split > 1) {
    auto startOf = [&](const Index &part) {
      Value share = out.make<arith::MulIOp>(
          out.toInteger(stepsInLap, out.builder.getI64Type()),
          out.toInteger(part, out.builder.getI64Type()));
      return firstStep +
             (stepsInLap.isConstant()
                  ? part * stepsInLap.constant()
                  : out.asIndex(share, tiling.steps * tiling.split + 1)) /
                 tiling.split;
    };
    Index part = out.block % tiling.split;
    Index first = startOf(part), end = startOf(part + 1);
    partFirst = first * tiling.tileN;
    partEnd = out.min(end * tiling.tileN, shape.length);
    firstStep = first;
    stepsInLap = end - first;
  }
  stepsInLap = out.bounded(out.max(stepsInLap, 1) - 1, tiling.steps) + 1;
  numSteps = stepsInLap * product(shape.laps);
}

Indices RowTile::rowAt(const Index &inTile) const {
  return shape.rowAt(origin.batch, out.min(origin.x + inTile, shape.m - 1));
}

/// Laps are the inner loop, so that their number, which is a constant, divides.
Step RowTile::stepAt(const Index &which) const {
  int64_t laps = product(shape.laps);
  return {delinearize(which % laps, shape.laps),
          out.bounded(firstStep + which / laps, tiling.steps) * tiling.tileN};
}

Origin RowTile::originOf(const Step &step) const {
  Indices batch = origin.batch;
  batch.append(step.lap);
  return {batch, step.first, 0};
}

/// The left side of a comparison less its right, cut to `[-limit, limit]`.
static Index differenceOf(Emitter &out, Evaluation &at, Value condition,
                          int64_t limit) {
  auto compare = condition.getDefiningOp<arith::CmpIOp>();
  if (compare.getLhs().getType().isIndex())
    return at.indices(compare.getLhs())[0] - at.indices(compare.getRhs())[0];
  auto wide = [&](Value side) {
    Value each = at.values(side)[0];
    return each.getType().isInteger(64)
               ? each
               : out.make<arith::ExtSIOp>(out.builder.getI64Type(), each);
  };
  // Each side is cut first, so that their difference does not wrap.
  auto clamp = [&](Value each, int64_t most) {
    return out.make<arith::MinSIOp>(
        out.make<arith::MaxSIOp>(each, out.i64(-most)), out.i64(most));
  };
  constexpr int64_t kHalfRange = int64_t(1) << 61;
  Value difference =
      out.make<arith::SubIOp>(clamp(wide(compare.getLhs()), kHalfRange),
                              clamp(wide(compare.getRhs()), kHalfRange));
  return out.asIndex(
             out.make<arith::AddIOp>(clamp(difference, limit), out.i64(limit)),
             2 * limit + 1) -
         limit;
}

RowTile::Span RowTile::spanOf(const Indices &row) const {
  Span span{partFirst, partEnd, out.boolean(true)};
  if (conditions.empty())
    return span;
  Point start{row, {}};
  start.indices.append(shape.laps.size() + 1, 0);
  Evaluation at = out.evaluate(*out.parts.chain->visible.getBody(), start);
  for (const Condition &each : conditions) {
    if (each.kind != Condition::Kind::Bound) {
      span.isSolid = out.both(span.isSolid, each.flag ? at.values(each.flag)[0]
                                                      : out.boolean(false));
      continue;
    }
    Index bound =
        differenceOf(out, at, each.value, shape.length + 1) * -each.slope +
        each.offset();
    if (each.isLower())
      span.first = out.max(span.first, bound);
    else
      span.end = out.min(span.end, bound);
  }
  return span;
}

Values RowTile::holdAt(ArrayRef<Point> points) const {
  Values all(points.size());
  if (conditions.empty())
    return all;
  Evaluation at = out.evaluate(*out.parts.chain->visible.getBody(), points);
  for (const Condition &each : conditions)
    if (each.kind != Condition::Kind::Bound)
      for (auto [holds, own] : llvm::zip_equal(all, at.values(each.value)))
        holds = out.both(holds, own);
  return all;
}

Value RowTile::isNeeded(const Indices &row) const {
  const Chain &chain = *out.parts.chain;
  Value any = out.boolean(false);
  size_t covered = 0;
  auto add = [&](Operation *map, const Indices &point, const Index &column) {
    Index position = linearize(point, domainOf(map));
    SmallVector<Extent, 2> extents = extentsOf(map->getResult(0));
    llvm::erase_if(extents, [&](const Extent &extent) {
      return extent.digitOf(position).dependsOn(column);
    });
    any = out.make<arith::OrIOp>(any,
                                 out.both(isLive(out, extents, position), {}));
    ++covered;
  };
  for (auto [second, epilogue] :
       llvm::zip_equal(chain.seconds, chain.epilogues)) {
    Indices point = row;
    point.push_back(out.analysis.pool.below(domainOf(second).back()));
    for (const Consumer &consumer : epilogue)
      add(consumer.op, consumer.attachment.point(point, 0), point.back());
  }
  for (MapOp map : chain.rowMaps)
    add(map, row, 0);
  return covered == chain.firsts[0]->getParentOp()->getNumResults() &&
                 !Emitter::isTrue(any)
             ? any
             : Value();
}

/// Every warp looks at all of the tile's rows, so all find the same steps.
void RowTile::findSteps() {
  int64_t length = shape.length;
  Index first = length, end = 0;
  for (int64_t row = 0; row < std::min(tiling.tileM, shape.m);
       row += kbt::kWarpSize) {
    Indices own = rowAt(out.min(out.lane + row, tiling.tileM - 1));
    Span span = spanOf(own);
    if (Value needed = isNeeded(own))
      span.end =
          out.index(out.select(needed, out.value(span.end), out.value(0)));
    Value seesAny = out.less(span.first, span.end);
    auto orElse = [&](const Index &bound, int64_t none) {
      return out.index(out.select(seesAny, out.value(bound), out.value(none)));
    };
    first =
        out.min(first, span.first.isConstant() ? span.first
                                               : orElse(span.first, length));
    end = out.max(end, span.end.isConstant() ? span.end : orElse(span.end, 0));
  }
  auto mostOf = [&](const Index &own) {
    if (own.isConstant())
      return own;
    return out.asIndex(
        out.emit<kbt::WarpMaxOp>(out.toInteger(own, out.builder.getI32Type())),
        length + 1);
  };
  firstStep =
      out.min(length - mostOf(length - first), length - 1) / tiling.tileN;
  stepsInLap =
      out.max((mostOf(end) + (tiling.tileN - 1)) / tiling.tileN - firstStep, 0);
}
