#include "Prepare.h"

#include "kb/Analysis/Access.h"
#include "kb/Analysis/Places.h"
#include "kb/Emit/Primitives.h"

#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace kb;

static constexpr int64_t kPiece = 4096;

static bool isWorthCutting(int64_t rows, int64_t terms) {
  return rows > 0 && rows < 16384 && terms > 16 * kPiece;
}

static void replace(Operation *old, Operation *replacement) {
  replacement->setDiscardableAttrs(old->getDiscardableAttrDictionary());
  old->replaceAllUsesWith(replacement);
  old->erase();
}

/// Copies `body` as it stands, for the term `position` of `count`. Past the end
/// it reads the last term again, and gives the identities.
static Values termsAt(Emitter &out, Block &body, ArrayRef<Combiner> combiners,
                      const Index &position, int64_t count,
                      function_ref<Indices(const Index &)> pointAt) {
  IRMapping mapping;
  for (auto [axis, index] : llvm::zip_equal(
           body.getArguments(), pointAt(out.min(position, count - 1))))
    mapping.map(axis, out.value(index));
  for (Operation &op : body.without_terminator())
    out.builder.clone(op, mapping);
  Values terms = out.identities(combiners, yieldedBy(body).getTypes());
  for (auto [term, yielded] : llvm::zip_equal(terms, yieldedBy(body)))
    term = out.select(out.less(position, count), mapping.lookup(yielded), term);
  return terms;
}

static void cut(ReduceOp reduce) {
  int64_t terms = product(reduce.getInner());
  Shape pieces = {product(reduce.getDomain()),
                  llvm::divideCeilSigned(terms, kPiece)};
  if (!isWorthCutting(pieces[0], terms))
    return;
  OpBuilder builder(reduce);
  SmallVector<Type> types;
  for (Type type : reduce.getResultTypes())
    types.push_back(RankedTensorType::get(pieces, scalarTypeOf(type)));
  auto partial = ReduceOp::create(builder, reduce.getLoc(), types,
                                  reduce.getCombiners(), pieces, Shape{kPiece});
  partial->setAttr(kStoredAttr, builder.getUnitAttr());
  fillBody(partial, [&](Emitter &out, const Indices &i) {
    return termsAt(out, *reduce.getBody(), combinersOf(reduce.getCombiners()),
                   i[1] * kPiece + i[2], terms, [&](const Index &at) {
                     Indices point = delinearize(i[0], reduce.getDomain());
                     point.append(delinearize(at, reduce.getInner()));
                     return point;
                   });
  });
  auto whole = ReduceOp::create(builder, reduce.getLoc(),
                                reduce.getResultTypes(), reduce.getCombiners(),
                                Shape{pieces[0]}, Shape{pieces[1]});
  fillBody(whole, [&](Emitter &out, const Indices &i) {
    Values sums;
    for (Value piece : partial.getResults())
      sums.push_back(readAt(out, piece, i));
    return sums;
  });
  replace(reduce, whole);
}

static void cut(ScanOp scan) {
  Rows rows(scan.getDomain(), scan.getAxis());
  if (!isWorthCutting(rows.count, rows.length))
    return;
  OpBuilder builder(scan);
  Combiner combiner = scan.getCombiner();
  Type scalar = scalarTypeOf(scan.getType());
  auto scanOver = [&](const Shape &shape,
                      function_ref<Values(Emitter &, Indices)> term) -> Value {
    auto op = ScanOp::create(builder, scan.getLoc(),
                             RankedTensorType::get(shape, scalar), combiner,
                             shape, shape.size() - 1);
    fillBody(op, term);
    return op;
  };
  int64_t pieces = llvm::divideCeilSigned(rows.length, kPiece);
  Value within = scanOver(
      {rows.count, pieces, kPiece}, [&](Emitter &out, const Indices &i) {
        return termsAt(out, *scan.getBody(), combiner, i[1] * kPiece + i[2],
                       rows.length,
                       [&](const Index &at) { return rows.point(i[0], at); });
      });
  Value totals =
      scanOver({rows.count, pieces}, [&](Emitter &out, const Indices &i) {
        return Values{readAt(out, within, {i[0], i[1], kPiece - 1})};
      });
  auto element = [&](Emitter &out, const Indices &i) {
    Index row = rows.rowOf(i), piece = i[rows.axis] / kPiece;
    Value own = readAt(out, within, {row, piece, i[rows.axis] % kPiece});
    Value isLater = out.less(0, piece);
    Value before = readAt(out, totals, {row, piece - 1}, isLater);
    return out.select(isLater, out.combine(combiner, before, own), own);
  };
  replace(scan, buildMap(builder, scan.getLoc(), scan.getType(),
                         scan.getDomain(), element));
}

/// Puts `scatter` between two copies, so that it works in f64 on a tensor of
/// its own, and only the second copy rounds.
static void isolate(ScatterOp scatter) {
  OpBuilder builder(scatter);
  MapOp init = buildCopy(builder, scatter.getLoc(), scatter.getInit());
  init->setAttr(kStoredAttr, builder.getUnitAttr());
  auto inner = cast<ScatterOp>(builder.clone(*scatter));
  inner->removeAttr(kRoundsAttr);
  inner.getInitMutable().assign(init);
  replace(scatter, buildCopy(builder, scatter.getLoc(), inner));
}

/// A primitive is computed inside its reader by recursion, which must not go
/// deep.
static void breakChains(Block &block) {
  constexpr int kLongestChain = 32;
  llvm::DenseMap<Operation *, int> depths;
  for (Operation &op : block) {
    int depth = 1;
    for (ReadOp read : readsOf(&op))
      depth =
          std::max(depth, 1 + depths.lookup(read.getSource().getDefiningOp()));
    if (depth < kLongestChain)
      depths[&op] = depth;
    else
      op.setAttr(kStoredAttr, UnitAttr::get(op.getContext()));
  }
}

/// Copies each result that is not simply a row-major tensor of its own. One
/// that replaces an input is copied twice, so that all reading is over by then.
static LogicalResult placeResults(func::FuncOp graph) {
  Expected<std::vector<ResultPlace>> places = placesOf(graph);
  if (!places)
    return graph.emitError(llvm::toString(places.takeError()));
  Operation *end = &graph.front().back();
  OpBuilder builder(end);
  auto copy = [&](OpOperand &use, const ResultPlace &place) {
    MapOp map = buildCopy(builder, use.get().getLoc(), use.get());
    map->setAttr(kStoredAttr, builder.getUnitAttr());
    Value(map).setType(typeIn(place, map));
    use.set(map);
  };
  llvm::DenseSet<Value> taken;
  for (auto [use, place] : llvm::zip(end->getOpOperands(), *places))
    if (!use.get().getDefiningOp<TrimOp>() &&
        isa<RankedTensorType>(use.get().getType()) &&
        (isa<BlockArgument>(use.get()) || place.replaces ||
         typeIn(place, use.get()) != use.get().getType() ||
         !taken.insert(use.get()).second))
      copy(use, place);
  for (auto [use, place] : llvm::zip(end->getOpOperands(), *places))
    if (place.replaces)
      copy(use, place);
  updateResultTypes(graph);
  return success();
}

LogicalResult kb::prepareForReference(Block &block) {
  for (Operation &op : llvm::make_early_inc_range(block)) {
    if (auto reduce = dyn_cast<ReduceOp>(op))
      cut(reduce);
    else if (auto scan = dyn_cast<ScanOp>(op))
      cut(scan);
    else if (auto scatter = dyn_cast<ScatterOp>(op);
             scatter && scatter.getInit())
      isolate(scatter);
  }
  breakChains(block);
  return placeResults(cast<func::FuncOp>(block.getParentOp()));
}
