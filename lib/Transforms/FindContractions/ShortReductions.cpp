// Marks the short reductions that a large contraction can take from its
// accumulators, so that its own result is never stored: those over all the
// positions of one factor, such as a softmax over channels; and pools whose
// windows do not overlap. For a pool, the window gets axes of its own.
//
// Before:  %s = kb.contract [c, 8] ...    %y = kb.map [c, 8] { relu(s[c, w]) }
//          kb.reduce max [c, 4] over [2] { y[c, 2 * p + i] }
// After:   %s = kb.contract [c, 4, 2] ...
//          kb.reduce max [c, 4] over [2] {kb.short} { relu(s[c, p, i]) }

#include "Products.h"

#include "kb/Analysis/Extents.h"
#include "kb/Analysis/Factor.h"
#include "kb/Analysis/KernelParts.h"
#include "kb/Emit/Primitives.h"
#include "kb/Emit/Terms.h"
#include "kb/Transforms/GraphKnobs.h"

using namespace mlir;
using namespace kb;

using Readers = llvm::SmallSetVector<Operation *, 4>;

static Readers readersOf(Value tensor) {
  Readers readers;
  for (OpOperand &use : tensor.getUses())
    readers.insert(readerOf(use));
  return readers;
}

static bool isExactF32(ContractOp contract) {
  return !contract.getTf32() && Factor(contract, 0).element.getType().isF32();
}

/// A smaller result stays in the L2, and a deeper product loses more by the
/// narrower choice of configs than its store takes. A wide pool saves more for
/// each of its results, so they count twice. Exact f32 is slow enough that the
/// terms of a whole window count as its depth.
static bool isWorthIt(ContractOp contract, int64_t results,
                      int64_t window = 1) {
  constexpr int64_t kFewestResults = 1 << 22, kDeepest = 2048;
  int64_t depth =
      product(contract.getInner()) * (isExactF32(contract) ? window : 1);
  return results * (window > 8 ? 2 : 1) >= kFewestResults && depth <= kDeepest;
}

/// Without tensor cores, a warp that has long rows reuses little of what it
/// reads from shared memory. A convolution has windows to make up for that, or
/// becomes pieces.
static bool suffersFromRows(ContractOp contract, int64_t length) {
  constexpr int64_t kShortRow = 48;
  return isExactF32(contract) && length > kShortRow &&
         product(contract.getInner()) >= products::kShortSum &&
         !Factor(contract, 0).repeatsElements() &&
         !Factor(contract, 1).repeatsElements();
}

static void mark(ReduceOp reduce) {
  reduce->setAttr(kShortAttr, UnitAttr::get(reduce.getContext()));
}

static bool readsLargeInput(Operation *op, Value product, int64_t elements) {
  return llvm::any_of(readsOf(op), [&](ReadOp read) {
    return read.getSource() != product && isLarge(read, elements);
  });
}

/// `element` is linear in `point`.
static IntegerSet substituted(IntegerSet terms, ArrayRef<Index> element,
                              ArrayRef<Index> point) {
  if (!terms)
    return terms;
  MLIRContext *context = terms.getContext();
  SmallVector<AffineExpr> places;
  for (const Index &index : element) {
    AffineExpr &sum =
        places.emplace_back(getAffineConstantExpr(index.constant(), context));
    for (auto [axis, variable] : llvm::enumerate(point))
      sum = sum + getAffineDimExpr(axis, context) * index.factorOf(variable);
  }
  size_t count = point.size();
  while (places.size() < terms.getNumDims())
    places.push_back(getAffineDimExpr(count++, context));
  return terms.replaceDimsAndSymbols(places, {}, count, 0);
}

/// Whether each axis of the window moves along one that the windows do. The
/// phases of a transposed convolution do not. Taken in turn, each would load
/// the image again, which costs more than storing them.
static bool slides(ArrayRef<Index> element, ArrayRef<Index> point,
                   size_t rank) {
  auto count = [](const Index &index, ArrayRef<Index> axes) {
    return llvm::count_if(
        axes, [&](const Index &axis) { return index.factorOf(axis) != 0; });
  };
  return llvm::all_of(element, [&](const Index &index) {
    return index.isLinear() && (count(index, point.drop_front(rank)) == 0 ||
                                count(index, point.take_front(rank)) > 0);
  });
}

/// `pool` reads `contract` by `read`. This gives the two over its points.
static std::pair<ContractOp, ReduceOp> overWindows(ContractOp contract,
                                                   ReduceOp pool, ReadOp read) {
  Shape domain = iterationShapeOf(pool);
  OpBuilder builder(pool);
  auto sums = ContractOp::create(
      builder, contract.getLoc(),
      RankedTensorType::get(domain, contract.getType().getElementType()),
      domain, contract.getInner(), contract.getTf32());
  IndexPool indices;
  Indices point = anyPointOf(domain, indices);
  setTerms(sums, substituted(termsOf(contract), elementAt(read, point), point));
  for (auto [from, to] :
       llvm::zip_equal(contract->getRegions(), sums->getRegions())) {
    Block *body = addBody(to);
    Emitter out(body, contract.getLoc());
    Indices all = out.analysis.get(body->getArguments());
    Point old{elementAt(read, ArrayRef(all).take_front(domain.size())), {}};
    old.indices.append(all.begin() + std::ssize(domain), all.end());
    out.emit<YieldOp>(
        Evaluation(out, from.front(), old, tensorReader(out)).yielded());
    eraseDeadOps(*body);
  }
  ReduceOp fresh = builder.cloneWithoutRegions(pool);
  fillBody(fresh, [&](Emitter &out, const Indices &at) {
    Evaluation terms(out, *pool.getBody(), Point{at, {}}, tensorReader(out));
    terms.bind(contract, {readAt(out, sums, at)});
    return terms.yielded();
  });
  mark(fresh);
  return {sums, fresh};
}

static bool markPool(ContractOp contract, ReduceOp old,
                     ArrayRef<MapOp> epilogue) {
  constexpr int64_t kLargestWindow = 64;
  int64_t terms = product(old.getInner()),
          points = product(iterationShapeOf(old));
  if (old.getNumResults() != 1 || !scalarTypeOf(old.getType(0)).isF32() ||
      terms < 2 || terms > kLargestWindow ||
      points > product(contract.getDomain()))
    return false;
  ReduceOp pool = products::inlineAll(
      old, [&](MapOp map) { return llvm::is_contained(epilogue, map); });
  SmallVector<ReadOp> reads = readsOf(pool);
  llvm::erase_if(reads,
                 [&](ReadOp read) { return read.getSource() != contract; });
  IndexPool indices;
  Indices point = anyPointOf(iterationShapeOf(pool), indices);
  bool isMarked = false;
  if (reads.size() == 1 && !reads[0].getGuard() && isAffine(reads[0]) &&
      slides(elementAt(reads[0], point), point, pool.getDomain().size()) &&
      !readsLargeInput(pool, contract, points)) {
    auto [sums, fresh] = overWindows(contract, pool, reads[0]);
    std::optional<KernelParts> parts = KernelParts::match({sums, fresh});
    isMarked =
        parts && parts->statistics->kind == Statistics::Kind::Windows &&
        decide(contract, "reduce", isWorthIt(contract, points / terms, terms));
    if (isMarked) {
      old->replaceAllUsesWith(fresh);
    } else {
      fresh.erase();
      sums.erase();
    }
  }
  pool.erase();
  return isMarked;
}

/// `readers` must be passes over the rows, and maps of what those give.
static void markRows(ContractOp contract, const Readers &readers,
                     ArrayRef<MapOp> epilogue) {
  // As pieces, each sum takes two registers.
  constexpr int64_t kLongestExactRow = 128;
  int64_t elements = product(contract.getDomain());
  SmallVector<ReduceOp> passes;
  for (Operation *reader : readers) {
    auto reduce = dyn_cast<ReduceOp>(reader);
    if (!reduce) {
      if (!isa<MapOp>(reader) || llvm::none_of(inputsOf(reader), [&](Value in) {
            return isa_and_nonnull<ReduceOp>(in.getDefiningOp()) &&
                   readers.contains(in.getDefiningOp());
          }))
        return;
      continue;
    }
    if (isExactF32(contract) && product(reduce.getInner()) > kLongestExactRow)
      return;
    ReduceOp pass = products::inlineAll(
        reduce, [&](MapOp map) { return llvm::is_contained(epilogue, map); });
    mark(pass);
    std::optional<KernelParts> parts = KernelParts::match({contract, pass});
    bool fits = parts && parts->statistics &&
                parts->statistics->kind == Statistics::Kind::Rows &&
                !readsLargeInput(pass, contract, elements);
    pass.erase();
    if (!fits)
      return;
    passes.push_back(reduce);
  }
  if (!passes.empty() &&
      decide(contract, "reduce",
             isWorthIt(contract, elements / 2) &&
                 !suffersFromRows(contract, product(passes[0].getInner()))))
    llvm::for_each(passes, mark);
}

void products::markShortReductions(ContractOp contract) {
  Factor factor(contract, 0);
  if (isa<KernelOp>(contract->getParentOp()) ||
      contract->getParentOfType<ModuleOp>()->hasAttr(kSizesAttr) ||
      contract->hasAttr(kScaledAttr) || !factor.isPlain() ||
      !Factor(contract, 1).isPlain() ||
      !isa<FloatType>(factor.element.getType()))
    return;
  SmallVector<MapOp> epilogue;
  Readers readers = readersOf(contract);
  // The first reader cannot depend on a later one.
  while (!readers.empty()) {
    auto first = dyn_cast<MapOp>(
        *llvm::min_element(readers, [](Operation *a, Operation *b) {
          return a->isBeforeInBlock(b);
        }));
    if (!first)
      break;
    epilogue.push_back(first);
    readers.remove(first);
    readers.insert_range(readersOf(first));
  }
  auto only = readers.size() == 1 ? dyn_cast<ReduceOp>(readers[0]) : ReduceOp();
  if (!only || !markPool(contract, only, epilogue))
    markRows(contract, readers, epilogue);
}
