// kb-fuse groups the primitives of a function into kernels. It inlines a map
// into its readers where recomputing costs less than storing, and attaches a
// primitive to the anchor that it reads one-to-one: an epilogue, a scatter to
// its scan, or a further pass over a reduction's rows.
//
// Before:  %s = kb.scan ...    %y = kb.scatter { reads %s[i] }
// After:   %y = kb.kernel(...) { %s = kb.scan ...  %y = kb.scatter ... kb.yield
// %y }

#include "kb/Analysis/KernelParts.h"
#include "kb/Emit/Primitives.h"
#include "kb/Transforms/Passes.h"

#include "mlir/Analysis/TopologicalSortUtils.h"
#include "mlir/Transforms/RegionUtils.h"

#include <list>

namespace kb {
#define GEN_PASS_DEF_FUSE
#include "kb/Transforms/Passes.h.inc"
} // namespace kb

using namespace mlir;
using namespace kb;

static constexpr int64_t kLargestBody = 1024;

/// The primitive that `use` is in, or its owner if it is outside any.
static Operation *readerOf(OpOperand &use) {
  Operation *owner = use.getOwner();
  return isa<ReadOp>(owner) ? owner->getParentOp() : owner;
}

/// Roughly the instructions that a map's element costs beyond one load.
static int64_t costOf(MapOp map) {
  int64_t cost = 0, reads = 0;
  for (Operation &op : *map.getBody()) {
    if (isa<ReadOp>(op))
      cost += reads++ > 0 ? 4 : 0;
    else if (isa<math::MathDialect>(op.getDialect()) || isa<arith::DivFOp>(op))
      cost += 12;
    else if (!isa<IndexOp, arith::ConstantOp, YieldOp>(op))
      ++cost;
  }
  return cost;
}

static bool isWorthInlining(MapOp map, Operation *reader) {
  constexpr int64_t kCheap = 24;
  int64_t cost = costOf(map), readsHere = 0;
  llvm::SmallPtrSet<Operation *, 4> readers;
  for (OpOperand &use : map->getUses()) {
    readers.insert(readerOf(use));
    readsHere += readerOf(use) == reader;
  }
  if (cost == 0 || readsOf(map).empty())
    return true;
  // A factor that is a plain read moves by asynchronous copies.
  if (isa<ContractOp>(reader) || cost * readsHere > kLargestBody)
    return false;
  double repeats =
      static_cast<double>(product(iterationShapeOf(reader))) *
      static_cast<double>(readsHere) /
      static_cast<double>(std::max<int64_t>(product(map.getDomain()), 1));
  return cost <= kCheap || (repeats <= 1 && readers.size() == 1);
}

/// A row kernel cannot split a row over blocks, so long rows must be many.
static bool keepsGpuBusy(const KernelParts &parts) {
  auto reduce = dyn_cast<ReduceOp>(parts.anchors[0]);
  bool walksAgain = parts.anchors.size() > 1 ||
                    llvm::any_of(parts.consumers, [](const Consumer &consumer) {
                      return consumer.attachment.fanOut() > 1;
                    });
  return !reduce || !walksAgain ||
         product(reduce.getInner()) <=
             std::max<int64_t>(16384, 1024 * product(reduce.getDomain()));
}

namespace {
/// The primitives of one kernel, in order.
using Group = SmallVector<Operation *, 4>;

class Fuser {
public:
  explicit Fuser(Block &block) : block(block) {}
  void run();

private:
  void place(Operation *op);
  bool tryToJoin(Operation *op, Group &group);
  bool tryToJoinReshaped(MapOp map);
  bool waitsFor(Operation *op, const Group &group) const;
  void replace(Operation *op, Operation *replacement);
  Group *anchoredGroupOf(Operation *op) const;
  void outline(const Group &group);

  Block &block;
  std::list<Group> groups;
  llvm::DenseMap<Operation *, Group *> groupOf;
};
} // namespace

Group *Fuser::anchoredGroupOf(Operation *op) const {
  Group *group = groupOf.lookup(op);
  return group && isAnchor(group->front()) ? group : nullptr;
}

/// Whether `op` reads another kernel that needs a result of `group` first.
bool Fuser::waitsFor(Operation *op, const Group &group) const {
  llvm::SmallPtrSet<Group *, 8> seen;
  SmallVector<Operation *> pending = {op};
  while (!pending.empty()) {
    Operation *next = pending.pop_back_val();
    for (Value input : inputsOf(next)) {
      Group *source = groupOf.lookup(input.getDefiningOp());
      if (source == &group && next != op)
        return true;
      if (source && source != &group && seen.insert(source).second)
        pending.append(*source);
    }
  }
  return false;
}

/// Also drops the maps that only `op` read, so that a long chain leaves no
/// trail of them in its group.
void Fuser::replace(Operation *op, Operation *replacement) {
  llvm::SetVector<Operation *> maps;
  for (Value input : inputsOf(op))
    if (input.getDefiningOp<MapOp>())
      maps.insert(input.getDefiningOp());
  op->replaceAllUsesWith(replacement);
  op->erase();
  for (Operation *map : maps) {
    if (!map->use_empty())
      continue;
    llvm::erase(*groupOf.lookup(map), map);
    groupOf.erase(map);
    map->erase();
  }
}

bool Fuser::tryToJoin(Operation *op, Group &group) {
  Operation *joined = rebuild(op, [&](MapOp map) {
    Group *home = anchoredGroupOf(map);
    return home ? home == &group && costOf(map) <= kLargestBody
                : isWorthInlining(map, op);
  });
  group.push_back(joined);
  std::optional<KernelParts> parts = KernelParts::match(group);
  if (!parts || !keepsGpuBusy(*parts) || waitsFor(joined, group)) {
    group.pop_back();
    joined->erase();
    return false;
  }
  groupOf[joined] = &group;
  replace(op, joined);
  return true;
}

/// A reshape of a transposed epilogue reads the anchor through divisions. Over
/// the domain of the map that it reads, they cancel.
bool Fuser::tryToJoinReshaped(MapOp map) {
  for (Value input : inputsOf(map)) {
    auto source = input.getDefiningOp<MapOp>();
    Group *group = anchoredGroupOf(source);
    if (!group || source.getDomain() == map.getDomain() ||
        product(source.getDomain()) != product(map.getDomain()))
      continue;
    OpBuilder builder(map);
    MapOp twin = buildMap(
        builder, map.getLoc(), map.getType(), source.getDomain(),
        [&](Emitter &out, const Indices &i) {
          Point point{
              delinearize(linearize(i, source.getDomain()), map.getDomain()),
              {}};
          return Evaluation(out, *map.getBody(), point, tensorReader(out))
              .yielded()[0];
        });
    if (tryToJoin(twin, *group)) {
      replace(map, group->back());
      return true;
    }
    twin.erase();
  }
  return false;
}

void Fuser::place(Operation *op) {
  llvm::SetVector<Group *> candidates;
  for (ReadOp read : readsOf(op))
    if (Group *group = anchoredGroupOf(read.getSource().getDefiningOp()))
      candidates.insert(group);
  for (Group *group : llvm::reverse(candidates))
    if (tryToJoin(op, *group))
      return;
  if (auto map = dyn_cast<MapOp>(op); map && tryToJoinReshaped(map))
    return;
  // An epilogue stays with its anchor, which then need not store wide sums.
  Operation *alone = rebuild(op, [&](MapOp map) {
    return !anchoredGroupOf(map) && isWorthInlining(map, op);
  });
  replace(op, alone);
  groupOf[alone] = &groups.emplace_back(Group{alone});
}

void Fuser::outline(const Group &group) {
  llvm::SetVector<Value> inputs;
  Values results;
  auto isOutside = [&](OpOperand &use) {
    return !llvm::is_contained(group, readerOf(use));
  };
  for (Operation *op : group) {
    for (Value input : inputsOf(op))
      if (!llvm::is_contained(group, input.getDefiningOp()))
        inputs.insert(input);
    for (Value result : op->getResults())
      if (llvm::any_of(result.getUses(), isOutside))
        results.push_back(result);
  }
  OpBuilder builder(group.back());
  Location loc = group.front()->getLoc();
  auto kernel = KernelOp::create(builder, loc, ValueRange(results).getTypes(),
                                 inputs.getArrayRef(), StringAttr());
  for (auto [inner, outer] : llvm::zip_equal(results, kernel.getResults()))
    inner.replaceUsesWithIf(outer, isOutside);
  Block *body = builder.createBlock(&kernel.getRegion());
  for (Operation *op : group) {
    op->removeAttr(kRoundsAttr);
    op->moveBefore(body, body->end());
  }
  for (Value input : inputs)
    replaceAllUsesInRegionWith(input, body->addArgument(input.getType(), loc),
                               kernel.getRegion());
  YieldOp::create(builder, loc, results);
}

/// A scatter works in place, on a tensor that nothing else may see.
static void givePrivateInit(ScatterOp scatter) {
  Value init = scatter.getInit();
  if (!init || (isPrimitive(init.getDefiningOp()) && init.hasOneUse() &&
                init.getType() == scatter.getType()))
    return;
  OpBuilder builder(scatter);
  MapOp copy = buildCopy(builder, scatter.getLoc(), init);
  copy.getResult().setType(scatter.getType());
  scatter.getInitMutable().assign(copy);
}

void Fuser::run() {
  for (ScatterOp scatter : block.getOps<ScatterOp>())
    givePrivateInit(scatter);
  for (Operation &op : llvm::make_early_inc_range(block))
    if (isPrimitive(&op))
      place(&op);
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block))) {
    if (isPrimitive(&op) && op.use_empty()) {
      llvm::erase(*groupOf.lookup(&op), &op);
      op.erase();
    }
  }
  for (const Group &group : groups)
    if (!group.empty())
      outline(group);
  sortTopologically(&block);
}

namespace {
struct FusePass : kb::impl::FuseBase<FusePass> {
  void runOnOperation() override {
    for (auto function : getOperation().getOps<func::FuncOp>())
      if (!function.isExternal())
        Fuser(function.front()).run();
  }
};
} // namespace
