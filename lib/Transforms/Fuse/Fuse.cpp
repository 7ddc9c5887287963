// kb-fuse groups the primitives of a function into kernels. It inlines a map
// into its readers where recomputing costs less than storing, and attaches a
// primitive to what it reads one-to-one: an epilogue, a scatter to its scan, a
// further pass over a reduction's rows, or a reduction to the contraction or
// map whose elements are its terms. A shallow contraction runs twice if that
// saves storing it while its statistics are taken. Work on constants stays
// apart from the rest.
//
// Before:  %s = kb.scan ...    %y = kb.scatter { reads %s[i] }
// After:   %y = kb.kernel(...) { %s = kb.scan ...  %y = kb.scatter ... }

#include "Columns.h"
#include "Inlining.h"
#include "Reasons.h"
#include "Remarks.h"
#include "Scatters.h"

#include "kb/Analysis/Extents.h"
#include "kb/Analysis/Factor.h"
#include "kb/Analysis/KernelParts.h"
#include "kb/Emit/Primitives.h"
#include "kb/Transforms/GraphKnobs.h"
#include "kb/Transforms/Passes.h"

#include "mlir/Analysis/TopologicalSortUtils.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/MapVector.h"

#include <list>

namespace kb {
#define GEN_PASS_DEF_FUSE
#include "kb/Transforms/Passes.h.inc"
} // namespace kb

using namespace mlir;
using namespace kb;

static constexpr const char *kKnobIsOff = "its knob is off";

namespace {
/// What a primitive's values depend on, in rising order.
enum class Origin : uint8_t { Nothing, Constants, Inputs };

/// The primitives of one kernel.
struct Group {
  /// In order.
  SmallVector<Operation *, 4> ops;
  /// The other groups that read them.
  llvm::SmallSetVector<Group *, 4> readers;
  Origin origin = Origin::Nothing;
  bool anchored = false;
};

/// Why a primitive stays out of some groups, by the first of each.
using Refusals = llvm::SmallMapVector<Operation *, const char *, 2>;

class Fuser {
public:
  explicit Fuser(func::FuncOp function)
      : function(function), hasKnobs(hasGraphKnobs(function)) {}
  void run();

private:
  void place(Operation *op);
  void remarkLoads(Operation *op, Origin origin) const;
  bool tryToAttach(Operation *op, Origin origin, Refusals &refusals);
  const char *join(Operation *op, Group &group);
  bool tryToJoin(Operation *op, Group &group) { return !join(op, group); }
  bool tryToJoinReshaped(MapOp map);
  bool tryToShareLoads(ReduceOp reduce, Origin origin);
  const char *whyLoaded(MapOp map, Operation *reader, Origin origin) const;
  bool inlines(MapOp map, Operation *reader, Origin origin) const {
    return !whyLoaded(map, reader, origin);
  }
  bool waitsFor(Operation *op, const Group &group) const;
  void joinBeside(MapOp map);
  void joinRepeat(MapOp map);
  void add(Operation *op, Group &group);
  void addKernel(Operation *kernel);
  void replace(Operation *op, Operation *replacement);
  Group *anchoredGroupOf(Operation *op) const;
  Origin originOf(Operation *op) const;

  func::FuncOp function;
  bool hasKnobs;
  /// The layout of what the graph returns is not kb's to choose.
  bool isPlacingResult = false;
  std::list<Group> groups;
  llvm::DenseMap<Operation *, Group *> groupOf;
};
} // namespace

Group *Fuser::anchoredGroupOf(Operation *op) const {
  Group *group = groupOf.lookup(op);
  return group && group->anchored ? group : nullptr;
}

Origin Fuser::originOf(Operation *op) const {
  func::FuncOp graph = function;
  Origin origin = graph->getParentOp()->hasAttr(kSizesAttr) && usesSizes(op)
                      ? Origin::Inputs
                      : Origin::Nothing;
  for (Value input : inputsOf(op)) {
    Origin own = Origin::Inputs;
    if (Group *group = groupOf.lookup(input.getDefiningOp()))
      own = group->origin;
    else if (auto argument = dyn_cast<BlockArgument>(input);
             argument &&
             graph.getArgAttr(argument.getArgNumber(), kConstantAttr))
      own = Origin::Constants;
    origin = std::max(origin, own);
  }
  return origin;
}

/// Why `reader` loads `map` from memory, or null. `origin` is the reader's.
const char *Fuser::whyLoaded(MapOp map, Operation *reader,
                             Origin origin) const {
  if (Group *group = anchoredGroupOf(map);
      group && !(isa<ReduceOp>(group->ops[0]) && isReadSparsely(reader) &&
                 product(map.getDomain()) > product(domainOf(group->ops[0]))))
    return "it is an epilogue";
  if (reader->getNumOperands() > 0 &&
      llvm::is_contained(inputsOf(map), reader->getOperand(0)))
    return "it reads what the scatter overwrites";
  // What is computed once is best stored, unless that makes it larger.
  if (groupOf.lookup(map)->origin == Origin::Constants &&
      origin == Origin::Inputs && costOf(map) > 0 &&
      llvm::any_of(readsOf(map), [&](ReadOp read) {
        return elementsTouched(read) >= product(map.getDomain());
      }))
    return "it depends only on constants, and is computed once";
  const char *why = whyNotInlined(map, reader);
  if (!hasKnobs || !isInliningInDoubt(map, reader))
    return why;
  return decide(map, "inline", !why) ? nullptr : why ? why : kKnobIsOff;
}

/// Whether `op` reads another kernel that needs a result of `group` first. It
/// searches forwards, as few kernels follow `group` yet and all may precede it.
bool Fuser::waitsFor(Operation *op, const Group &group) const {
  llvm::SetVector<Group *> reached(group.readers.begin(), group.readers.end());
  for (size_t next = 0; next < reached.size(); ++next)
    reached.insert_range(reached[next]->readers);
  return llvm::any_of(inputsOf(op), [&](Value input) {
    Group *source = groupOf.lookup(input.getDefiningOp());
    return source != &group && reached.contains(source);
  });
}

void Fuser::add(Operation *op, Group &group) {
  group.origin = std::max(group.origin, originOf(op));
  group.anchored |= isAnchor(op);
  group.ops.push_back(op);
  groupOf[op] = &group;
  for (Value input : inputsOf(op))
    if (Group *source = groupOf.lookup(input.getDefiningOp());
        source && source != &group)
      source->readers.insert(&group);
}

/// A kernel that is there already takes nothing more, but others wait for it.
void Fuser::addKernel(Operation *kernel) {
  add(kernel, groups.emplace_back());
  groups.back().ops.clear();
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
    llvm::erase(groupOf.lookup(map)->ops, map);
    groupOf.erase(map);
    map->erase();
  }
}

/// Gives why `op` stays out of `group`, or null once it is in.
const char *Fuser::join(Operation *op, Group &group) {
  Origin origin = originOf(op);
  if (group.origin == Origin::Constants && origin == Origin::Inputs)
    return "that kernel depends only on constants, and runs once";
  Operation *joined = rebuild(op, [&](MapOp map) {
    if (groupOf.lookup(map) == &group)
      return map != group.ops.front() && costOf(map) <= kLargestBody;
    return inlines(map, op, origin);
  });
  SmallVector<Operation *, 4> ops = group.ops;
  ops.push_back(joined);
  std::optional<KernelParts> parts = KernelParts::match(ops);
  const char *why = nullptr;
  if (!parts)
    why = whyNoSchedule(joined);
  else if (isUnrelated(*parts))
    why = "it would not read that kernel's results";
  else if (waitsFor(joined, group))
    why = "it also reads a kernel that must run after that one";
  else if (isPlacingResult && !parts->anchors.empty() && turnsRows(*parts))
    why = "it transposes, which a kernel of its own does in tiles";
  else if (why = whyApart(*parts);
           hasKnobs && (why || isBurden(joined, *parts)))
    why = decide(joined, "fuse", !why) ? nullptr : why ? why : kKnobIsOff;
  if (why) {
    joined->erase();
    return why;
  }
  add(joined, group);
  replace(op, joined);
  return nullptr;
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
      replace(map, group->ops.back());
      return true;
    }
    twin.erase();
  }
  return false;
}

bool Fuser::tryToAttach(Operation *op, Origin origin, Refusals &refusals) {
  auto reduce = dyn_cast<ReduceOp>(op);
  llvm::SetVector<Group *> candidates;
  for (ReadOp read : readsOf(op)) {
    Operation *source = read.getSource().getDefiningOp();
    auto map = llvm::dyn_cast_or_null<MapOp>(source);
    if (anchoredGroupOf(source) ||
        (map && reduce && hasLongRows(reduce) && !inlines(map, op, origin)))
      candidates.insert(groupOf.lookup(source));
  }
  for (Group *group : llvm::reverse(candidates)) {
    const char *why = join(op, *group);
    if (!why)
      return true;
    if (group->anchored)
      refusals[group->ops[0]] = why;
  }
  auto map = dyn_cast<MapOp>(op);
  return map && tryToJoinReshaped(map);
}

/// Reductions of one tensor's rows need not read each other's results.
/// Those of columns stay apart, so that blocks can split them.
bool Fuser::tryToShareLoads(ReduceOp reduce, Origin origin) {
  llvm::SetVector<Group *> candidates;
  for (ReadOp read : readsOf(reduce))
    if (isLarge(read, product(iterationShapeOf(reduce))) &&
        strideAlong(read, reduce.getBody()->getNumArguments() - 1) == 1)
      for (OpOperand &use : read.getSource().getUses())
        if (Group *group = anchoredGroupOf(readerOf(use));
            group && group->origin == origin && !group->ops.empty() &&
            isa<ReduceOp>(group->ops[0]))
          candidates.insert(group);
  return llvm::any_of(candidates,
                      [&](Group *group) { return tryToJoin(reduce, *group); });
}

void Fuser::remarkLoads(Operation *op, Origin origin) const {
  llvm::SmallPtrSet<Operation *, 4> seen;
  for (Value input : inputsOf(op))
    if (auto map = input.getDefiningOp<MapOp>();
        map && !anchoredGroupOf(map) && seen.insert(map).second)
      if (const char *why = whyLoaded(map, op, origin))
        remarkRefusal(map, "inlined into", op, why);
}

void Fuser::place(Operation *op) {
  Origin origin = originOf(op);
  isPlacingResult = llvm::any_of(op->getUsers(), llvm::IsaPred<func::ReturnOp>);
  auto followsProduct = [&](Operation *source) {
    Group *group = anchoredGroupOf(source);
    return group && (isa<ContractOp>(group->ops[0]) ||
                     isMatrixTimesVector(group->ops[0]));
  };
  Refusals refusals;
  if (!isBetterInReaders(op, followsProduct) && !isReadSparsely(op) &&
      tryToAttach(op, origin, refusals))
    return;
  if (op->getContext()->getRemarkEngine())
    remarkLoads(op, origin);
  // An epilogue stays with its anchor, which then need not store wide sums.
  Operation *alone =
      rebuild(op, [&](MapOp map) { return inlines(map, op, origin); });
  bool readsOthers = inputsOf(alone) != inputsOf(op);
  replace(op, alone);
  // Behind a view of a saved tensor, an activation can be an epilogue too.
  auto map = dyn_cast<MapOp>(alone);
  if (readsOthers && (map ? needsStoring(map) : alone->hasAttr(kShortAttr)) &&
      tryToAttach(alone, origin, refusals))
    return;
  if (auto reduce = dyn_cast<ReduceOp>(alone);
      reduce && product(reduce.getInner()) > 1 && !hasLongRows(reduce) &&
      tryToShareLoads(reduce, origin))
    return;
  add(alone, groups.emplace_back());
  // A view costs nothing where it is read.
  if (!map || costOf(map) > 0)
    for (auto [group, why] : refusals)
      remarkRefusal(alone, "fused with", group, why);
}

/// A result that reads what a reduction reads goes into that kernel, so that
/// the tensor is loaded once. This comes last, as it bars further passes over
/// rows.
void Fuser::joinBeside(MapOp map) {
  Group *own = groupOf.lookup(map);
  if (llvm::any_of(map->getUsers(), llvm::IsaPred<ReadOp, ScatterOp>))
    return;
  for (Value input : inputsOf(map)) {
    for (OpOperand &use : input.getUses()) {
      Group *group = anchoredGroupOf(readerOf(use));
      if (!group || group->origin != own->origin)
        continue;
      SmallVector<Operation *, 4> ops = group->ops;
      ops.push_back(map);
      std::optional<KernelParts> parts = KernelParts::match(ops);
      if (!parts || !parts->producer || parts->producer->map != map ||
          waitsFor(map, *group))
        continue;
      own->ops.clear();
      return add(map, *group);
    }
  }
}

static bool hasLongStatistics(const KernelParts &parts) {
  return parts.statistics && parts.statistics->kind == Statistics::Kind::Long;
}

static bool isEpilogueOf(ContractOp contract, Operation *op) {
  return isa<MapOp>(op) &&
         llvm::is_contained(inputsOf(op), contract.getResult());
}

/// A map that needs a contraction's statistics cannot be its epilogue, but can
/// be that of a second run. The first then stores only the statistics.
void Fuser::joinRepeat(MapOp map) {
  Group *own = groupOf.lookup(map);
  for (Value input : inputsOf(map)) {
    Operation *source = input.getDefiningOp();
    Group *first = anchoredGroupOf(source);
    auto contract = first ? dyn_cast<ContractOp>(first->ops[0]) : ContractOp();
    if (!contract || first->origin != own->origin ||
        !hasLongStatistics(*KernelParts::match(first->ops)) ||
        (source != contract && !isEpilogueOf(contract, source)) ||
        llvm::any_of(input.getUses(),
                     [&](OpOperand &use) {
                       return readerOf(use) != map &&
                              groupOf.lookup(readerOf(use)) != first;
                     }) ||
        !decide(contract, "repeat", isWorthRepeating(contract, input)))
      continue;
    OpBuilder builder(map);
    IRMapping repeated;
    Group &second = groups.emplace_back();
    add(builder.clone(*contract, repeated), second);
    second.ops[0]->setAttr(kRepeatAttr, builder.getUnitAttr());
    if (source != contract)
      add(builder.clone(*source, repeated), second);
    Operation *twin = builder.clone(*map, repeated);
    if (tryToJoin(twin, second)) {
      own->ops.clear();
      groupOf.erase(map);
      return replace(map, second.ops.back());
    }
    twin->erase();
    for (; !second.ops.empty(); second.ops.pop_back_val()->erase())
      groupOf.erase(second.ops.back());
  }
}

/// An epilogue that ends by widening stores the narrow value instead, which its
/// readers widen.
static void storeNarrow(MapOp map) {
  auto widen = yieldedBy(*map.getBody())[0].getDefiningOp<arith::ExtFOp>();
  if (!widen || !llvm::all_of(map->getUsers(), [](Operation *user) {
        auto read = dyn_cast<ReadOp>(user);
        return read && (!read.getGuard() ||
                        matchPattern(read.getOther(), m_PosZeroFloat()));
      }))
    return;
  Type narrow = widen.getIn().getType();
  map.getResult().setType(map.getType().clone(narrow));
  map.getBody()->back().setOperand(0, widen.getIn());
  for (Operation *read : map->getUsers()) {
    OpBuilder builder(read);
    if (cast<ReadOp>(read).getGuard())
      cast<ReadOp>(read).getOtherMutable().assign(arith::ConstantOp::create(
          builder, read->getLoc(), builder.getZeroAttr(narrow)));
    builder.setInsertionPointAfter(read);
    Value element = read->getResult(0);
    auto wide = arith::ExtFOp::create(builder, read->getLoc(), widen.getType(),
                                      element);
    element.replaceAllUsesExcept(wide, wide);
    element.setType(narrow);
  }
  eraseDeadOps(*map.getBody());
}

void Fuser::run() {
  Block &block = function.front();
  prepareScatters(block);
  for (Operation &op : llvm::make_early_inc_range(block))
    if (isPrimitive(&op))
      place(&op);
    else if (isa<KernelOp>(op))
      addKernel(&op);
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block))) {
    if (isPrimitive(&op) && op.use_empty()) {
      llvm::erase(groupOf.lookup(&op)->ops, &op);
      op.erase();
    }
  }
  for (MapOp map : llvm::make_early_inc_range(block.getOps<MapOp>()))
    if (!anchoredGroupOf(map))
      joinRepeat(map);
  for (MapOp map : block.getOps<MapOp>()) {
    if (anchoredGroupOf(map))
      storeNarrow(map);
    else
      joinBeside(map);
  }
  for (const Group &group : groups)
    if (!group.ops.empty())
      outlineKernel(group.ops);
  sortTopologically(&block);
}

namespace {
struct FusePass : kb::impl::FuseBase<FusePass> {
  void runOnOperation() override {
    for (auto function : getOperation().getOps<func::FuncOp>())
      if (!function.isExternal())
        Fuser(function).run();
  }
};
} // namespace
