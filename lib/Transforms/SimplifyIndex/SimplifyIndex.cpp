// kb-simplify-index uses the ranges of the indices to remove divisions,
// remainders and guards. It also unrolls a reduction over a small window into a
// map, and merges the axes of a map along which everything is contiguous.
//
// Before:  kb.reduce add [8, 32, 32] over [1] {
//            yield x[c, (y - k) * 32 + x] if 0 <= y - k < 32 else 0 }
// After:   kb.map [8192] { yield x[i] }

#include "kb/Analysis/Access.h"
#include "kb/Emit/Primitives.h"
#include "kb/Transforms/Passes.h"

namespace kb {
#define GEN_PASS_DEF_SIMPLIFYINDEX
#include "kb/Transforms/Passes.h.inc"
} // namespace kb

using namespace mlir;
using namespace kb;

/// Replaces `old` by a map over `domain`, whose element `build` gives.
static MapOp replaceByMap(Value old, ArrayRef<int64_t> domain,
                          function_ref<Value(Emitter &, Indices)> build) {
  OpBuilder builder(old.getDefiningOp());
  MapOp map = buildMap(builder, old.getLoc(), old.getType(), domain, build);
  old.replaceAllUsesWith(map);
  return map;
}

/// Whether one thread should take all of a result's terms. It should not where
/// they are a run in memory, which several threads read better together.
static bool isSmallWindow(ReduceOp reduce) {
  constexpr int64_t kAlways = 4, kLargestWindow = 49, kRun = 8;
  int64_t terms = product(reduce.getInner());
  // Each result would be a map of its own, and read all the terms again.
  if (terms > 1 && llvm::count_if(reduce.getResults(), [](Value result) {
                     return !result.use_empty();
                   }) > 1)
    return false;
  if (terms <= kAlways || terms > kLargestWindow)
    return terms <= kAlways;
  unsigned last = reduce.getBody()->getNumArguments() - 1;
  return reduce.getInner().back() < kRun ||
         llvm::none_of(
             readsOf(reduce),
             [&](ReadOp read) { return strideAlong(read, last) == 1; });
}

static MapOp unroll(ReduceOp reduce, OpResult result) {
  SmallVector<Combiner> combiners = combinersOf(reduce.getCombiners());
  return replaceByMap(
      result, reduce.getDomain(), [&](Emitter &emitter, const Indices &outer) {
        Values sums = emitter.identities(combiners, reduce.getResultTypes());
        for (int64_t k = 0; k < product(reduce.getInner()); ++k) {
          Point point{outer, {}};
          point.indices.append(delinearize(k, reduce.getInner()));
          Evaluation body(emitter, *reduce.getBody(), point,
                          tensorReader(emitter));
          Values terms;
          for (size_t i = 0; i < sums.size(); ++i)
            terms.push_back(body.yielded(i)[0]);
          sums = k == 0 ? terms : emitter.combine(combiners, sums, terms);
        }
        return sums[result.getResultNumber()];
      });
}

/// The expressions through which a map's body uses its indices.
static Indices usesOfIndices(MapOp map, IndexAnalysis &analysis) {
  Indices uses;
  for (Operation &op : *map.getBody()) {
    if (auto read = dyn_cast<ReadOp>(op))
      uses.push_back(addressOf(specOf(read.getSource().getType()),
                               analysis.get(read.getIndices())));
    else if (!isa<IndexOp>(op))
      for (Value operand : op.getOperands())
        if (operand.getType().isIndex())
          uses.push_back(analysis.get(operand));
  }
  return uses;
}

static void mergeAxes(MapOp map) {
  // The axes of a map that reads another primitive tell kb-fuse how it
  // attaches.
  if (llvm::any_of(readsOf(map), [](ReadOp read) {
        return read.getSource().getDefiningOp();
      }))
    return;
  IndexAnalysis analysis;
  Indices axes = analysis.get(map.getBody()->getArguments());
  Indices uses = usesOfIndices(map, analysis);
  SmallVector<Shape> groups(1);
  const Index *outer = nullptr;
  for (auto [axis, size] : llvm::zip_equal(axes, map.getDomain())) {
    auto continues = [&](const Index &use) {
      int64_t step = use.factorOf(axis);
      Index rest = use - axis * step - *outer * (step * size);
      return !rest.dependsOn(axis) && !rest.dependsOn(*outer);
    };
    if (size > 1 && outer && !llvm::all_of(uses, continues))
      groups.emplace_back();
    groups.back().push_back(size);
    outer = size > 1 ? &axis : outer;
  }
  if (groups.size() >= axes.size())
    return;
  Shape domain;
  for (const Shape &group : groups)
    domain.push_back(product(group));
  replaceByMap(map, domain, [&](Emitter &emitter, const Indices &merged) {
    Point point;
    for (auto [index, group] : llvm::zip_equal(merged, groups))
      point.indices.append(delinearize(index, group));
    return Evaluation(emitter, *map.getBody(), point, tensorReader(emitter))
        .yielded()[0];
  });
  map.erase();
}

static void simplify(Operation *op) {
  SmallVector<Operation *> replacements;
  auto reduce = dyn_cast<ReduceOp>(op);
  if (product(domainOf(op)) == 0) {
    for (Value result : op->getResults())
      replaceByMap(result, shapeOf(result),
                   [&](Emitter &emitter, const Indices &point) {
                     if (op->getNumOperands() > 0)
                       return readAt(emitter, op->getOperand(0), point);
                     return emitter.zero(scalarTypeOf(result.getType()));
                   });
  } else if (reduce && isSmallWindow(reduce) &&
             !isa<KernelOp>(op->getParentOp())) {
    for (OpResult result : op->getResults())
      replacements.push_back(unroll(reduce, result));
  } else {
    replacements.push_back(rebuild(op));
    op->replaceAllUsesWith(replacements[0]);
  }
  op->erase();
  for (Operation *replacement : replacements)
    if (auto map = dyn_cast<MapOp>(replacement))
      mergeAxes(map);
}

namespace {
struct SimplifyIndexPass : kb::impl::SimplifyIndexBase<SimplifyIndexPass> {
  void runOnOperation() override {
    SmallVector<Operation *> primitives;
    getOperation().walk([&](Operation *op) {
      if (isPrimitive(op))
        primitives.push_back(op);
    });
    llvm::for_each(primitives, simplify);
  }
};
} // namespace
