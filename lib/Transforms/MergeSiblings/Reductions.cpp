// Finds the reductions that can share a launch: matrices times one vector, and
// totals of whole tensors. Where one product's epilogue needs the other's
// result, as in a gated layer, the two become one reduction with two results.
// A write into a cache shares the launch of a like kernel just before it.

#include "Draft.h"
#include "Siblings.h"

#include "kb/Analysis/Locations.h"
#include "kb/Analysis/Neighbours.h"

using namespace mlir;
using namespace kb;
using namespace kb::siblings;

/// The one reduction of a kernel that walks each row once, or null.
static ReduceOp onlyReductionOf(KernelOp kernel) {
  auto reduce = dyn_cast<ReduceOp>(kernel.getBody()->front());
  std::optional<KernelParts> parts =
      reduce && !kernel.getConfig() ? KernelParts::match(kernel) : std::nullopt;
  return parts && parts->anchors.size() == 1 && !parts->producer &&
                 llvm::all_of(parts->consumers,
                              [](const Consumer &consumer) {
                                return consumer.attachment.fanOut() == 1;
                              })
             ? reduce
             : ReduceOp();
}

static Value outerOf(ReadOp read) {
  return read->getParentOfType<KernelOp>().getOperand(
      cast<BlockArgument>(read.getSource()).getArgNumber());
}

static bool runsAlongTerms(ReadOp read) {
  auto reduce = cast<ReduceOp>(read->getParentOp());
  return llvm::none_of(llvm::seq(reduce.getDomain().size()), [&](size_t axis) {
    return strideAlong(read, axis) == 1;
  });
}

/// For a matrix times a vector: the vector, the terms, and which way the matrix
/// lies.
static std::optional<Kinship> kinshipOfProduct(KernelOp kernel) {
  ReduceOp reduce = onlyReductionOf(kernel);
  if (!reduce || product(reduce.getDomain()) < 2 ||
      combinersOf(reduce.getCombiners()) != SmallVector{Combiner::Add})
    return std::nullopt;
  ReadOp vector, matrix;
  for (ReadOp read : readsOf(reduce)) {
    if (elementsTouched(read) == product(iterationShapeOf(reduce)))
      matrix = matrix ? matrix : read;
    else if (!vector && elementsTouched(read) == product(reduce.getInner()) &&
             llvm::all_of(
                 llvm::seq(reduce.getDomain().size()),
                 [&](size_t axis) { return strideAlong(read, axis) == 0; }))
      vector = read;
  }
  if (!vector || !matrix)
    return std::nullopt;
  Kinship kinship{outerOf(vector), Shape(reduce.getInner())};
  kinship.numbers.push_back(runsAlongTerms(matrix));
  return kinship;
}

static bool pair(KernelOp first, KernelOp second) {
  Operation *one = &first.getBody()->front();
  if (domainOf(one) != domainOf(&second.getBody()->front()) ||
      neighboursOf(one) || !Draft::canStart(first, second))
    return false;
  Draft draft(first, second);
  auto a = cast<ReduceOp>(draft.anchors[0]),
       b = cast<ReduceOp>(draft.anchors[1]);
  if (llvm::any_of(inputsOf(b), [](Value input) {
        return isPrimitive(input.getDefiningOp());
      }))
    return false;
  OpBuilder builder(a);
  ReduceOp both = draft.add(ReduceOp::create(
      builder, fuseLocations({a, b}), TypeRange{a.getType(0), b.getType(0)},
      combinersAttr({Combiner::Add, Combiner::Add}, a.getContext()),
      a.getDomain(), a.getInner()));
  fillBody(both, [&](Emitter &out, const Indices &point) {
    Values terms;
    for (ReduceOp each : {a, b})
      terms.append(
          Evaluation(out, *each.getBody(), Point{point, {}}, tensorReader(out))
              .yielded());
    return terms;
  });
  a.getResult(0).replaceAllUsesWith(both.getResult(0));
  b.getResult(0).replaceAllUsesWith(both.getResult(1));
  return draft.commit({both, draft.result}) != nullptr;
}

/// Totals are alike if their terms lie side by side and are as wide.
static std::optional<Kinship> kinshipOfTotal(KernelOp kernel) {
  ReduceOp reduce = onlyReductionOf(kernel);
  if (!reduce || product(reduce.getDomain()) != 1 ||
      readsOf(reduce).size() != 1 ||
      !llvm::all_of(kernel.getInputs(), llvm::IsaPred<BlockArgument>))
    return std::nullopt;
  ReadOp read = readsOf(reduce)[0];
  auto input = cast<BlockArgument>(outerOf(read));
  auto graph = cast<func::FuncOp>(kernel->getParentOp());
  IndexPool pool;
  Index term = pool.below(product(reduce.getInner()));
  if (graph.getArgAttr(input.getArgNumber(), kConstantAttr) ||
      !isAffine(read) ||
      addressAt(read, delinearize(term, iterationShapeOf(reduce))) != term)
    return std::nullopt;
  return Kinship{{}, {byteWidth(input.getType())}};
}

void siblings::mergeReductions(func::FuncOp graph) {
  // They bound a kernel's parameters, and its time to compile.
  constexpr size_t kMostTotals = 64;
  mergeFamilies(graph, kMostProducts, kinshipOfProduct, pair);
  mergeFamilies(graph, kMostTotals, kinshipOfTotal);
}

/// For small kernels of one schedule that can share a config.
static std::optional<Shape> kindOf(KernelOp kernel) {
  constexpr int64_t kMostPoints = 1 << 22;
  Operation *first = &kernel.getBody()->front();
  int64_t points = product(iterationShapeOf(first));
  std::optional<KernelParts> parts = KernelParts::match(kernel);
  if (!parts || kernel.getConfig() || parts->producer || points == 0 ||
      points > kMostPoints)
    return std::nullopt;
  if (isa_and_nonnull<MapOp, ScatterOp>(parts->lone))
    return Shape();
  if (auto reduce = dyn_cast<ReduceOp>(first);
      reduce && !parts->anchors.empty())
    return Shape(reduce.getInner());
  return std::nullopt;
}

void siblings::mergeCacheWrites(func::FuncOp graph) {
  SmallVector<SmallVector<KernelOp>> runs;
  for (KernelOp kernel : graph.getOps<KernelOp>()) {
    // An unrelated kernel might be one that needs to run only once.
    auto isRelated = [&](KernelOp first) {
      return updatesInPlace(first) ||
             llvm::any_of(first.getInputs(), [&](Value input) {
               return llvm::is_contained(kernel.getInputs(), input);
             });
    };
    if (!runs.empty() && updatesInPlace(kernel) && isRelated(runs.back()[0]) &&
        runs.back().size() < kMostProducts && kindOf(kernel) &&
        kindOf(kernel) == kindOf(runs.back()[0]) &&
        canHoist(kernel, runs.back()[0]))
      runs.back().push_back(kernel);
    else
      runs.push_back({kernel});
  }
  llvm::for_each(runs, merge);
}
