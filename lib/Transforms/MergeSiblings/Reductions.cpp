// Finds the reductions that can share a launch: matrices times one vector, and
// totals of whole tensors. Where one product's epilogue needs the other's
// result, as in a gated layer, the two become one reduction with two results.
// A write into a cache shares a launch with like kernels just before it.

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

/// The reduction of a kernel that takes the total of one input, or null.
static ReduceOp totalOf(KernelOp kernel) {
  ReduceOp reduce = onlyReductionOf(kernel);
  return reduce && product(reduce.getDomain()) == 1 &&
                 product(reduce.getInner()) > 0 &&
                 readsOf(reduce).size() == 1 && isAffine(readsOf(reduce)[0]) &&
                 llvm::all_of(kernel.getInputs(), llvm::IsaPred<BlockArgument>)
             ? reduce
             : ReduceOp();
}

/// Whether each term of `total` lies after the last, if its input has `layout`.
static bool walksInOrder(ReduceOp total, const TensorSpec &layout) {
  IndexPool pool;
  Index term = pool.below(product(total.getInner()));
  return addressAt(readsOf(total)[0],
                   delinearize(term, iterationShapeOf(total)), layout) == term;
}

/// A total may take its terms in any order, such as with channels last.
static void walkAsStored(ReduceOp total) {
  TensorSpec spec = specOf(readsOf(total)[0].getSource().getType());
  if (total.getNumResults() > 1 || !spec.isDense() || spec.isContiguous() ||
      spec.numElements() != product(total.getInner()) ||
      !walksInOrder(total, TensorSpec::rowMajor(spec.dtype, spec.shape)))
    return;
  auto axes = llvm::to_vector(llvm::seq(spec.shape.size()));
  llvm::sort(axes, [&](size_t a, size_t b) {
    return std::pair(spec.strides[a], b) > std::pair(spec.strides[b], a);
  });
  Shape inner(llvm::map_range(axes, [&](size_t i) { return spec.shape[i]; }));
  OpBuilder builder(total);
  auto turned =
      ReduceOp::create(builder, total.getLoc(), total.getResultTypes(),
                       total.getCombiners(), total.getDomain(), inner);
  fillBody(turned, [&](Emitter &out, const Indices &at) {
    Indices element(axes.size());
    for (auto [place, axis] : llvm::enumerate(axes))
      element[axis] = at[total.getDomain().size() + place];
    Point point{
        delinearize(linearize(element, spec.shape), iterationShapeOf(total)),
        {}};
    return Evaluation(out, *total.getBody(), point, tensorReader(out))
        .yielded();
  });
  total->replaceAllUsesWith(turned);
  total.erase();
}

/// Totals are alike if their terms lie side by side and are as wide.
static std::optional<Kinship> kinshipOfTotal(KernelOp kernel) {
  ReduceOp total = totalOf(kernel);
  if (!total)
    return std::nullopt;
  ReadOp read = readsOf(total)[0];
  if (!walksInOrder(total, specOf(read.getSource().getType())))
    return std::nullopt;
  return Kinship{{}, {byteWidth(read.getType())}};
}

void siblings::mergeReductions(func::FuncOp graph) {
  // They bound a kernel's parameters, and its time to compile.
  constexpr size_t kMostTotals = 64;
  mergeFamilies(graph, kMostProducts, kinshipOfProduct, pair);
  for (KernelOp kernel : graph.getOps<KernelOp>())
    if (ReduceOp total = totalOf(kernel))
      walkAsStored(total);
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
  SmallVector<KernelOp> kernels(graph.getOps<KernelOp>());
  for (ArrayRef<KernelOp> rest = kernels; !rest.empty();) {
    size_t count = 1;
    std::optional<Shape> kind =
        updatesInPlace(rest.back()) ? kindOf(rest.back()) : std::nullopt;
    for (; kind && count < std::min(rest.size(), kMostProducts); ++count) {
      KernelOp first = rest.drop_back(count).back();
      if (kindOf(first) != kind || !variesByRun(first) ||
          !llvm::all_of(rest.take_back(count),
                        [&](KernelOp later) { return canHoist(later, first); }))
        break;
    }
    merge(rest.take_back(count));
    rest = rest.drop_back(count);
  }
}
