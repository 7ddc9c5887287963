#include "Masks.h"

#include "kb/Analysis/Chain.h"

#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace kb;
using namespace kb::chains;

void chains::extractBody(Tracer &chain, Region &region, ValueRange values,
                         function_ref<Indices(Indices)> pointOf) {
  Emitter out(addBody(region), chain.loc);
  Point point{out.analysis.get(region.getArguments()), {}};
  if (pointOf)
    point.indices = pointOf(point.indices);
  point.indices.resize(chain.arguments.size());
  Evaluation traced(out, chain.body, point, tensorReader(out));
  Values results;
  for (Value value : values)
    results.push_back(traced.values(value)[0]);
  out.emit<YieldOp>(results);
  eraseDeadOps(region.front());
}

/// Whether every term is its identity once `from` is `to`.
static bool hides(Tracer &chain, Value from, Value to) {
  Algebra::Replacements replacements = {{from, to}};
  Type type = chain.out.builder.getF32Type();
  if (chain.score) {
    if (chain.algebra.foldWith(chain.score, replacements) !=
        identityOf(Combiner::Max, type))
      return false;
    replacements[chain.exponential] = chain.algebra.f32(0);
  }
  return llvm::all_of(chain.sums, [&](const Sum &sum) {
    auto folded = dyn_cast_or_null<FloatAttr>(
        chain.algebra.foldWith(sum.term, replacements));
    return folded && folded.getValueAsDouble() ==
                         cast<FloatAttr>(identityOf(sum.combiner, type))
                             .getValueAsDouble();
  });
}

static SmallVector<Value *> termsOf(Tracer &chain) {
  SmallVector<Value *> terms;
  if (chain.score)
    terms.push_back(&chain.score);
  for (Sum &sum : chain.sums)
    terms.push_back(&sum.term);
  return terms;
}

/// Takes one condition out of the terms, and gives it; or null.
static Value takeCondition(Tracer &chain) {
  Emitter &out = chain.out;
  for (Operation *op : sliceOf(*termsOf(chain)[0])) {
    auto select = dyn_cast<arith::SelectOp>(op);
    if (!select || chain.needsMembers(select.getCondition()))
      continue;
    Value condition = select.getCondition();
    for (bool shown : {true, false}) {
      if (!hides(chain, condition, out.boolean(!shown)))
        continue;
      for (Value *term : termsOf(chain))
        *term = chain.algebra.simplify(
            chain.algebra.rewrite(*term, {{condition, out.boolean(shown)}}),
            [&](Value each) { return chain.needsMembers(each); });
      return chain.algebra.asConjunction(condition, !shown);
    }
  }
  return {};
}

/// The points at which `condition` is computed, if each distinct one counts
/// once.
static int64_t pointsOf(Tracer &chain, Value condition) {
  Shape sizes = iterationShapeOf(chain.body.getParentOp());
  int64_t points = 1;
  for (unsigned axis : axesUsedBy(condition).set_bits())
    points *= sizes[axis];
  return points;
}

/// Where an added tensor is not minus infinity, for each that heads or batches
/// share. Any other would take as long to summarise as to add.
static Values shownByAddends(Tracer &chain) {
  Values conditions;
  Value hidden = chain.algebra.f32(-INFINITY);
  for (Operation *op : sliceOf(*termsOf(chain)[0]))
    for (Value addend : op->getOperands())
      if (isa<arith::AddFOp>(op) && chain.varies(addend) &&
          !chain.needsMembers(addend) &&
          isa<ReadOp, arith::ExtFOp>(addend.getDefiningOp()) &&
          4 * pointsOf(chain, addend) <=
              product(chain.axes.rows) * product(chain.axes.stream) &&
          hides(chain, addend, hidden))
        conditions.push_back(chain.out.make<arith::CmpFOp>(
            arith::CmpFPredicate::UNE, addend, hidden));
  return conditions;
}

/// Gives the bounds of where `condition` holds, and whether it holds all the
/// way between them.
static std::pair<Value, Value> summarize(Tracer &chain, Value condition,
                                         Operation *next,
                                         MaskSummaries &summaries) {
  Emitter &out = chain.out;
  Shape rows = chain.axes.rows;
  Indices row = chain.row;
  llvm::SmallBitVector uses = axesUsedBy(condition);
  for (size_t axis = 0; axis < rows.size(); ++axis)
    if (!uses[axis])
      std::tie(rows[axis], row[axis]) = std::pair(1, 0);
  int64_t length = chain.axes.stream.back();
  Value j = out.toInteger(chain.point.back(), out.builder.getI32Type());
  OpBuilder builder(next);
  auto summary = ReduceOp::create(
      builder, chain.loc,
      SmallVector<Type>(3, RankedTensorType::get(rows, j.getType())),
      combinersAttr({Combiner::Min, Combiner::Max, Combiner::Add},
                    builder.getContext()),
      rows, length);
  extractBody(chain, summary.getRegion(),
              {out.select(condition, j, out.i32(length)),
               out.select(condition, out.make<arith::AddIOp>(j, out.i32(1)),
                          out.i32(0)),
               out.make<arith::ExtUIOp>(j.getType(), condition)},
              [&](Indices at) {
                at.insert(at.end() - 1, chain.axes.stream.size() - 1, 0);
                return at;
              });
  auto same = llvm::find_if(summaries, [&](ReduceOp other) {
    return OperationEquivalence::isEquivalentTo(
        summary, other, OperationEquivalence::IgnoreLocations);
  });
  if (same != summaries.end())
    std::exchange(summary, *same).erase();
  else
    summaries.push_back(summary);
  Value first = readAt(out, summary.getResult(0), row),
        end = readAt(out, summary.getResult(1), row),
        count = readAt(out, summary.getResult(2), row);
  using Compare = arith::CmpIPredicate;
  return {out.both(out.make<arith::CmpIOp>(Compare::sge, j, first),
                   out.make<arith::CmpIOp>(Compare::slt, j, end)),
          out.make<arith::CmpIOp>(Compare::sge, count,
                                  out.make<arith::SubIOp>(end, first))};
}

Value chains::extractMask(Tracer &chain, Operation *next,
                          MaskSummaries &summaries) {
  // Up to here a row is a tile or two, and a summary's launch saves nothing.
  constexpr int64_t kLongestUnsummarised = 128;
  Emitter &out = chain.out;
  Value extent = chain.extent.value_or(Value()), all = extent;
  while (Value condition = takeCondition(chain))
    all = out.both(all, condition);
  size_t rank = chain.row.size();
  BlockArgument j = chain.body.getArgument(chain.point.size() - 1);
  auto isWorthSummary = [&](Value condition) {
    llvm::SmallBitVector uses = axesUsedBy(condition);
    return chain.axes.stream.back() > kLongestUnsummarised &&
           uses.find_next(rank - 1) == static_cast<int>(j.getArgNumber());
  };
  Value visible, irregular;
  for (const Condition &each :
       all ? conditionsOf(all, rank, j) : SmallVector<Condition>()) {
    Value &part =
        each.kind == Condition::Kind::Other && isWorthSummary(each.value)
            ? irregular
            : visible;
    part = out.both(part, each.value);
  }
  if (irregular) {
    auto [bounds, isSolid] =
        summarize(chain, out.both(irregular, extent), next, summaries);
    visible = out.both(out.both(visible, bounds),
                       out.make<arith::OrIOp>(isSolid, irregular));
  }
  for (Value condition : shownByAddends(chain))
    if (isWorthSummary(condition))
      visible = out.both(
          visible,
          summarize(chain, out.both(condition, extent), next, summaries).first);
  return Emitter::isTrue(visible) ? Value() : visible;
}
