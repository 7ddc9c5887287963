// kb-simplify-index uses the ranges of the indices to remove divisions,
// remainders and guards. It also unrolls a reduction over a small window into a
// map, and merges the axes of a map along which everything is contiguous.
//
// Before:  kb.reduce add [8, 32, 32] over [1] {
//            yield x[c, (y - k) * 32 + x] if 0 <= y - k < 32 else 0 }
// After:   kb.map [8192] { yield x[i] }

#include "ShiftedScans.h"

#include "kb/Analysis/Access.h"
#include "kb/Analysis/KernelParts.h"
#include "kb/Emit/Primitives.h"
#include "kb/Emit/Terms.h"
#include "kb/Transforms/Passes.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"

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
/// they are a run in memory, which several threads read better together, unless
/// the next result's run overlaps most of it.
static bool isSmallWindow(ReduceOp reduce) {
  constexpr int64_t kAlways = 4, kRun = 8;
  int64_t terms = product(reduce.getInner());
  // Each result would be a map of its own, and read all the terms again.
  if (terms > 1 && llvm::count_if(reduce.getResults(), [](Value result) {
                     return !result.use_empty();
                   }) > 1)
    return false;
  if (terms <= kAlways || terms > kLargestUnrolledWindow)
    return terms <= kAlways;
  unsigned last = reduce.getBody()->getNumArguments() - 1;
  size_t rank = reduce.getDomain().size();
  return reduce.getInner().back() < kRun ||
         llvm::none_of(
             readsOf(reduce),
             [&](ReadOp read) {
               return strideAlong(read, last) == 1 &&
                      (rank == 0 || strideAlong(read, rank - 1) != 1);
             });
}

static MapOp unroll(ReduceOp reduce, OpResult result) {
  SmallVector<Combiner> combiners = combinersOf(reduce.getCombiners());
  // As in a contraction, a sum's own products are not rounded.
  Value term = yieldedBy(*reduce.getBody())[0], exists;
  if (auto choice = term.getDefiningOp<arith::SelectOp>();
      choice && isa<FloatType>(term.getType()) &&
      matchPattern(choice.getFalseValue(), m_PosZeroFloat()) &&
      pointsWhere(choice.getCondition())) {
    term = choice.getTrueValue();
    exists = choice.getCondition();
  }
  auto multiply = combiners == SmallVector{Combiner::Add}
                      ? term.getDefiningOp<arith::MulFOp>()
                      : arith::MulFOp();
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
          if (k == 0 || !multiply) {
            sums = k == 0 ? terms : emitter.combine(combiners, sums, terms);
            continue;
          }
          Value next = emitter.make<math::FmaOp>(
              body.values(multiply.getLhs())[0],
              body.values(multiply.getRhs())[0], sums[0]);
          sums[0] = emitter.select(exists ? body.values(exists)[0] : Value(),
                                   next, sums[0]);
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

/// Replaces `map` by one over `domain`, where `pointAt` gives the old indices.
static MapOp changeDomain(MapOp map, ArrayRef<int64_t> domain,
                          function_ref<Indices(const Indices &)> pointAt) {
  MapOp fresh =
      replaceByMap(map, domain, [&](Emitter &emitter, const Indices &at) {
        return Evaluation(emitter, *map.getBody(), Point{pointAt(at), {}},
                          tensorReader(emitter))
            .yielded()[0];
      });
  map.erase();
  return fresh;
}

static void mergeAxes(MapOp map) {
  // The axes of a map that reads another primitive tell kb-fuse how it
  // attaches.
  if (llvm::any_of(readsOf(map), [](ReadOp read) {
        return read.getSource().getDefiningOp();
      }))
    return;
  // Threads can follow a result through memory only along its own axes.
  TensorSpec result = specOf(map.getType());
  if (!result.isContiguous() && map.getDomain() != ArrayRef(result.shape))
    map = changeDomain(map, result.shape, [&](const Indices &at) {
      return delinearize(linearize(at, result.shape), map.getDomain());
    });
  IndexAnalysis analysis;
  Indices axes = analysis.get(map.getBody()->getArguments());
  Indices uses = usesOfIndices(map, analysis);
  if (!result.isContiguous())
    uses.push_back(addressOf(result, axes));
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
  changeDomain(map, domain, [&](const Indices &merged) {
    Indices point;
    for (auto [index, group] : llvm::zip_equal(merged, groups))
      point.append(delinearize(index, group));
    return point;
  });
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
  } else if (reduce && isSmallWindow(reduce) && !op->hasAttr(kShortAttr) &&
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
    // What nothing reads would count as a use of what it reads.
    for (auto function : getOperation().getOps<func::FuncOp>()) {
      for (Block &block : function) {
        eraseDeadPrimitives(block);
        if (block.getOps<ScanOp>().empty())
          continue;
        alignShiftedScans(block);
        eraseDeadPrimitives(block);
      }
    }
    SmallVector<Operation *> primitives;
    getOperation().walk([&](Operation *op) {
      if (isPrimitive(op) && !isInChain(op))
        primitives.push_back(op);
    });
    llvm::for_each(primitives, simplify);
  }
};
} // namespace
