// kb-fuse-chains makes one kernel of each chain: products of 16-bit operands,
// maps of them, reductions of their rows, and second products that sum over
// those rows. Nothing of the first products' size is stored. Attention and its
// gradient are chains, however they are written. It runs before the other
// passes change the primitives that the definitions gave.
//
// Factors that are the same along a row move past the second product, and
// roundings to 16 bits on the way to it are dropped. A reduction that a term
// needs in any other way than as `exp(x - max)` gets a kernel of its own, which
// computes the first products again.
//
// Before:  s = q k    m = max s    l = sum exp(s - m)    p = f16(exp(s - m) /
// l)
//          y = f16(p v)
// After:   kb.kernel { s = q k    m = max s    e = exp(s - m)    l = sum e
//                      o = f16(e) v    y = f16(o / l) }

#include "../Fuse/Remarks.h"
#include "ChainKernel.h"

#include "kb/Analysis/Chain.h"
#include "kb/Transforms/Passes.h"

#include "mlir/Analysis/TopologicalSortUtils.h"
#include "mlir/Dialect/Math/IR/Math.h"

namespace kb {
#define GEN_PASS_DEF_FUSECHAINS
#include "kb/Transforms/Passes.h.inc"
} // namespace kb

using namespace mlir;
using namespace kb;
using namespace kb::chains;

namespace {
/// A chain that traces, and how to trace it again.
struct Candidate {
  SmallVector<Root, 2> roots;
  Axes axes;
  OpSet apart, visited;
  /// Those of `apart` that need chains of their own.
  SmallVector<ReduceOp> sweeps;
};

class ChainFuser {
public:
  explicit ChainFuser(Block &block) : block(block) {}
  void run();

private:
  std::optional<Candidate> trace(ArrayRef<Root> roots, OpSet apart);
  bool add(const Root &root, const OpSet &apart);
  bool joinEarlier(const Candidate &candidate);
  void dropThoseThatStore();

  Block &block;
  std::vector<Candidate> candidates;
  /// Why the last chain that traced was refused.
  const char *refusal = nullptr;
};
} // namespace

static constexpr llvm::StringLiteral kAction = "made a chain";

/// For remarks: whether `reduce` is a product of the exponentials of another.
static bool endsSoftmaxOfProduct(ReduceOp reduce) {
  if (!reduce.getContext()->getRemarkEngine() || !Product::match(reduce))
    return false;
  llvm::SetVector<Operation *> reached;
  reached.insert(reduce);
  bool hasExponential = false, hasProduct = false;
  for (size_t next = 0; next < reached.size(); ++next) {
    hasExponential |=
        !reached[next]->getRegion(0).getOps<math::ExpOp>().empty();
    for (Value input : inputsOf(reached[next])) {
      Operation *source = input.getDefiningOp();
      if (isa_and_nonnull<MapOp>(source))
        reached.insert(source);
      else if (auto first = dyn_cast_or_null<ReduceOp>(source))
        hasProduct |= Product::match(first).has_value();
    }
  }
  return hasExponential && hasProduct &&
         llvm::any_of(reached, [](Operation *op) {
           return llvm::any_of(inputsOf(op), [](Value input) {
             auto row = input.getDefiningOp<ReduceOp>();
             return row && combinersOf(row.getCombiners())[0] == Combiner::Max;
           });
         });
}

/// Whether the smallest tiles of the first products fit any GPU's shared
/// memory.
static bool fitsOnChip(const Tracer &chain) {
  int64_t depth = 0;
  for (ContractOp first : chain.firsts)
    depth += llvm::alignTo(product(first.getInner()), 64);
  return depth <= 2 * kLargestChainWidth;
}

/// Whether the chain reads a tensor as large as its first products, whose rows
/// do not run along the stream. That would need a transposed copy.
static bool readsAcrossRows(const Tracer &chain) {
  int64_t size = product(chain.axes.rows) * product(chain.axes.stream);
  return llvm::any_of(chain.body.getOps<ReadOp>(), [&](ReadOp read) {
    return read.getSource().getParentBlock() != &chain.members &&
           product(shapeOf(read.getSource())) >= size && isAffine(read) &&
           addressAt(read, chain.arguments).factorOf(chain.point.back()) > 1;
  });
}

/// Without reductions or a batch, a chain is two layers of a network. Fusing
/// those pays only where the hidden layer is the largest tensor, and the sums
/// go along the rows of any other of its size. A tile for each of very many
/// tiny problems would be mostly empty.
static bool paysOff(const Tracer &chain) {
  constexpr int64_t kManyTiles = 1024, kSmallTile = 32;
  int64_t rows = product(chain.axes.rows), length = product(chain.axes.stream);
  int64_t batch = 1, widest = 0;
  ContractOp first = chain.firsts[0];
  llvm::SmallBitVector uses = axesUsedBy(yieldedBy(first.getRhs().front())[0]);
  for (auto [axis, size] : llvm::enumerate(chain.axes.rows))
    batch *= uses[axis] ? size : 1;
  if (batch > kManyTiles && rows / batch * length < kSmallTile)
    return false;
  if (batch == 1 && !chain.score && readsAcrossRows(chain))
    return false;
  for (const Sum &sum : chain.sums) {
    if (isa<ReduceOp>(sum.op))
      return true;
    widest = std::max({widest, domainOf(sum.op).back(), first.getInner()[0]});
  }
  return chain.score || batch > 1 || chain.firsts.size() > 1 ||
         length >= 2 * widest;
}

/// A narrow projection of queries and their product with few keys look like a
/// chain, which would then keep the attention from being one.
static bool endsInScores(Tracer &chain, ArrayRef<Root> roots) {
  OpSet replaced;
  replaced.insert(roots[0].reduce);
  return roots.size() == 1 && roots[0].product && !chain.score &&
         chain.firsts.size() == 1 && chain.sums.size() == 1 &&
         !hasRoundedResults(chain, replaced);
}

std::optional<Candidate> ChainFuser::trace(ArrayRef<Root> roots, OpSet apart) {
  Axes axes = roots[0].axes();
  if (axes.stream.back() < 2 || product(axes.stream) < kShortestStream ||
      product(iterationShapeOf(roots[0].reduce)) == 0)
    return std::nullopt;
  SmallVector<ReduceOp> sweeps;
  while (true) {
    Tracer chain(roots, axes, apart);
    if (!chain.run()) {
      if (!chain.needsApart || !apart.insert(chain.needsApart))
        return std::nullopt;
      sweeps.push_back(cast<ReduceOp>(chain.needsApart));
    } else if (Axes finer = chain.finerAxes(); finer != axes) {
      axes = finer;
    } else if (Operation *needed = findCycle(chain)) {
      if (!apart.insert(needed))
        return std::nullopt;
    } else if (endsInScores(chain, roots)) {
      return std::nullopt;
    } else if (fitsOnChip(chain) && paysOff(chain)) {
      return Candidate{SmallVector<Root, 2>(roots), axes, apart, chain.visited,
                       sweeps};
    } else {
      refusal = fitsOnChip(chain)
                    ? "the first product's results are few enough to store"
                    : "the first products are too deep for shared memory";
      return std::nullopt;
    }
  }
}

static bool needsResultOf(Operation *op, Operation *earlier) {
  OpSet reached;
  reached.insert(op);
  for (size_t next = 0; next < reached.size(); ++next)
    for (Value input : isPrimitive(reached[next])
                           ? inputsOf(reached[next])
                           : Values(reached[next]->getOperands()))
      if (Operation *source = input.getDefiningOp();
          source && !source->isBeforeInBlock(earlier))
        reached.insert(source);
  return reached.contains(earlier);
}

/// Two second products over the same rows share their first products, as the
/// gradients of keys and values do, if a block has registers for both.
bool ChainFuser::joinEarlier(const Candidate &candidate) {
  const Root &root = candidate.roots[0];
  auto widthOf = [](const Root &each) {
    return domainOf(each.reduce)[each.columnAxis];
  };
  for (Candidate &earlier : candidates) {
    const Root &other = earlier.roots[0];
    if (earlier.roots.size() > 1 || !root.product || !other.product ||
        earlier.axes != candidate.axes ||
        widthOf(root) + widthOf(other) > kLargestChainWidth ||
        llvm::none_of(
            earlier.visited,
            [&](Operation *op) { return candidate.visited.contains(op); }) ||
        needsResultOf(root.reduce, other.reduce))
      continue;
    std::optional<Candidate> joined = trace({other, root}, candidate.apart);
    if (!joined)
      continue;
    // With as many queries as keys, rows of the two look alike and share
    // nothing.
    Tracer both(joined->roots, joined->axes, joined->apart);
    both.run();
    if (both.firsts.size() !=
        static_cast<size_t>(llvm::count_if(both.visited, [&](Operation *op) {
          return isa<ReduceOp>(op) &&
                 product(domainOf(op)) ==
                     product(both.axes.rows) * product(both.axes.stream) &&
                 op != root.reduce && op != other.reduce;
        })))
      continue;
    earlier = std::move(*joined);
    return true;
  }
  return false;
}

bool ChainFuser::add(const Root &root, const OpSet &apart) {
  std::optional<Candidate> candidate = trace(root, apart);
  if (!candidate)
    return false;
  for (ReduceOp sweep : candidate->sweeps)
    if (llvm::none_of(candidates, [&](const Candidate &other) {
          return other.visited.contains(sweep);
        }))
      add({sweep}, apart);
  if (!joinEarlier(*candidate))
    candidates.push_back(std::move(*candidate));
  return true;
}

/// A chain gains nothing if something of its first products' size is needed
/// outside all chains, and so is computed and stored anyway.
void ChainFuser::dropThoseThatStore() {
  for (size_t before = 0; before != candidates.size();) {
    before = candidates.size();
    OpSet inside;
    for (const Candidate &each : candidates)
      inside.insert_range(each.visited);
    llvm::erase_if(candidates, [&](const Candidate &each) {
      int64_t size = product(each.axes.rows) * product(each.axes.stream);
      bool stores = llvm::any_of(each.visited, [&](Operation *op) {
        auto isRoot = [&](const Root &root) { return root.reduce == op; };
        return product(domainOf(op)) >= size &&
               llvm::none_of(each.roots, isRoot) &&
               !llvm::all_of(readersOf(op), [&](Operation *reader) {
                 return inside.contains(reader);
               });
      });
      if (stores)
        remarkRefusal(each.roots[0].reduce, kAction, nullptr,
                      "its scores are needed outside it");
      return stores;
    });
  }
}

void ChainFuser::run() {
  eraseDeadPrimitives(block);
  // A second product is no first product of a later chain.
  OpSet ended;
  for (ReduceOp reduce : block.getOps<ReduceOp>()) {
    refusal = nullptr;
    if (llvm::any_of(Root::productsOf(reduce),
                     [&](const Root &root) { return add(root, ended); }))
      ended.insert(reduce);
    else if (refusal || endsSoftmaxOfProduct(reduce))
      remarkRefusal(reduce, kAction, nullptr,
                    refusal
                        ? refusal
                        : "it needs operands stored in f16 or bf16, at most "
                          "256 deep and wide, and rows of 8 terms or more");
  }
  dropThoseThatStore();
  if (candidates.empty())
    return;

  OpSet replaced;
  for (const Candidate &each : candidates)
    for (const Root &root : each.roots)
      replaced.insert(root.reduce);
  MaskSummaries summaries;
  for (const Candidate &each : candidates)
    if (Tracer chain(each.roots, each.axes, each.apart);
        chain.run() && !buildKernel(chain, replaced, summaries))
      remarkRefusal(each.roots[0].reduce, kAction, nullptr,
                    "its result is not rounded to 16 bits, row by row");
  sortTopologically(&block);
  eraseDeadPrimitives(block);
}

namespace {
struct FuseChainsPass : kb::impl::FuseChainsBase<FuseChainsPass> {
  void runOnOperation() override {
    for (auto function : getOperation().getOps<func::FuncOp>())
      if (function.getBody().hasOneBlock())
        ChainFuser(function.front()).run();
  }
};
} // namespace
