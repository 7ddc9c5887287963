// `cache[layer][:, at] = x` comes as three primitives, and leaves as one:
//
// Before:  %v = kb.map { cache[layer, i, j] }
//          %t = kb.scatter into %v { x[i] at [i, at] }
//          %new = kb.scatter into %cache { t[i, j] at [layer, i, j] }
// After:   %new = kb.scatter into %cache { x[i] at [layer, i, at] }

#include "Scatters.h"

#include "kb/Analysis/Overwrites.h"
#include "kb/Emit/Primitives.h"

using namespace mlir;
using namespace kb;

namespace {
struct Element {
  Value tensor;
  Indices indices;

  Index position() const {
    return linearize(indices, shapeOf(tensor)).recombined();
  }
  bool isSameAs(const Element &other) const {
    return tensor == other.tensor && position() == other.position();
  }
};
} // namespace

/// The same element in the first tensor that is no view.
static Element throughViews(Element element) {
  while (ReadOp read = readOfView(element.tensor)) {
    Indices point = regroup(element.indices, shapeOf(element.tensor),
                            domainOf(element.tensor.getDefiningOp()));
    element = {read.getSource(), elementAt(read, point)};
  }
  return element;
}

/// Lets `use` skip views that change nothing, on the way from a replaced input.
static void skipIdleViews(OpOperand &use) {
  if (!readOfView(use.get()) || !isFromReplacedInput(use.get()))
    return;
  IndexPool pool;
  Indices point = anyPointOf(shapeOf(use.get()), pool);
  Element same = throughViews({use.get(), point});
  if (shapeOf(same.tensor) == shapeOf(use.get()) &&
      same.isSameAs({same.tensor, point}) &&
      (isa<ScatterOp>(use.getOwner()) ||
       same.tensor.getType() == use.get().getType()))
    use.set(same.tensor);
}

/// Replaces `outer` by `inner` writing into `whole`. `placeOf` gives the place
/// there of each element of `inner`'s result.
static void redirect(ScatterOp inner, Operation *outer, Value whole,
                     function_ref<Indices(const Indices &)> placeOf) {
  OpBuilder builder(inner);
  if (Operation *source = whole.getDefiningOp();
      source && inner->isBeforeInBlock(source))
    builder.setInsertionPoint(outer);
  auto direct =
      ScatterOp::create(builder, inner.getLoc(), outer->getResult(0).getType(),
                        inner.getDomain(), whole, inner.getCombiner());
  fillBody(direct, [&](Emitter &out, const Indices &point) {
    Evaluation old(out, *inner.getBody(), Point{point, {}}, tensorReader(out));
    Values yields = {old.yielded(0)[0], old.yielded(1)[0]};
    Indices target;
    for (Value index : yieldedBy(*inner.getBody()).drop_front(2))
      target.push_back(old.indices(index)[0]);
    for (const Index &index : placeOf(target))
      yields.push_back(out.value(index));
    return yields;
  });
  MapOp view = buildMap(builder, inner.getLoc(), inner.getType(),
                        shapeOf(inner), [&](Emitter &out, const Indices &i) {
                          return readAt(out, direct, placeOf(i));
                        });
  outer->replaceAllUsesWith(direct);
  inner.getResult().replaceUsesWithIf(view, [&](OpOperand &use) {
    return view->isBeforeInBlock(readerOf(use));
  });
}

/// For a view that undoes the one that a scatter wrote into.
static void foldIntoView(MapOp outer) {
  IndexPool pool;
  Indices point = anyPointOf(shapeOf(outer), pool);
  Element written = throughViews({outer, point});
  auto inner = written.tensor.getDefiningOp<ScatterOp>();
  if (!inner || !inner.getInit() || !isFromReplacedInput(inner) ||
      product(shapeOf(inner)) != product(shapeOf(outer)))
    return;
  Element old = throughViews({inner.getInit(), written.indices});
  if (old.tensor == inner.getInit() || shapeOf(old.tensor) != shapeOf(outer) ||
      !old.isSameAs({old.tensor, point}))
    return;
  redirect(inner, outer, old.tensor, [&](const Indices &element) {
    return throughViews({inner.getInit(), element}).indices;
  });
}

/// For a scatter that puts another's result back where its view was taken.
static void foldIntoScatter(ScatterOp outer) {
  ValueRange yields = yieldedBy(*outer.getBody());
  auto read = yields[1].getDefiningOp<ReadOp>();
  if (!outer.getInit() || outer.getCombiner() || !Emitter::isTrue(yields[0]) ||
      !read ||
      !llvm::all_of(*outer.getBody(),
                    [&](Operation &op) {
                      return &op == read ||
                             isa<IndexOp, arith::ConstantOp, YieldOp>(op);
                    }) ||
      read.getGuard())
    return;
  auto placeOf = [&](const Indices &point) {
    Indices place;
    for (Value index : yields.drop_front(2))
      place.push_back(indexAt(index, point));
    return place;
  };
  IndexPool pool;
  Indices point = anyPointOf(outer.getDomain(), pool), place = placeOf(point);
  Element written = throughViews({read.getSource(), elementAt(read, point)});
  auto inner = written.tensor.getDefiningOp<ScatterOp>();
  // No two points may write to one place.
  auto hasOwnAxis = [&](const Index &axis) {
    return axis.isConstant() || llvm::any_of(place, [&](const Index &index) {
             return index.terms().size() == 1 && index.factorOf(axis) != 0;
           });
  };
  if (!inner || !inner.getInit() ||
      product(shapeOf(inner)) != product(outer.getDomain()) ||
      written.position() != linearize(point, outer.getDomain()) ||
      !llvm::all_of(point, hasOwnAxis) ||
      !throughViews({inner.getInit(), written.indices})
           .isSameAs(throughViews({outer.getInit(), place})))
    return;
  redirect(inner, outer, outer.getInit(), [&](const Indices &element) {
    return placeOf(regroup(element, shapeOf(inner), outer.getDomain()));
  });
}

/// Keys and values of every layer go to the same positions, which are searched
/// for repeats only once.
static void shareGuards(ScatterOp scatter, SmallVectorImpl<ReduceOp> &known) {
  for (Operation *op : sliceOf(yieldedBy(*scatter.getBody())[0])) {
    auto read = dyn_cast<ReadOp>(op);
    auto own = read ? read.getSource().getDefiningOp<ReduceOp>() : ReduceOp();
    if (!own)
      continue;
    auto *same = llvm::find_if(known, [&](ReduceOp other) {
      return OperationEquivalence::isEquivalentTo(
          own, other, OperationEquivalence::IgnoreLocations);
    });
    if (same == known.end())
      known.push_back(own);
    else if ((*same)->isBeforeInBlock(own))
      own->replaceAllUsesWith(*same);
  }
}

static void givePrivateInit(ScatterOp scatter) {
  Value init = scatter.getInit();
  if (isPrimitive(init.getDefiningOp()) && init.hasOneUse() &&
      init.getType() == scatter.getType())
    return;
  OpBuilder builder(scatter);
  MapOp copy = buildCopy(builder, scatter.getLoc(), init);
  copy.getResult().setType(scatter.getType());
  scatter.getInitMutable().assign(copy);
}

void kb::prepareScatters(Block &block) {
  if (block.getOps<ScatterOp>().empty())
    return;
  for (Operation &op : block) {
    if (auto scatter = dyn_cast<ScatterOp>(op))
      foldIntoScatter(scatter);
    else if (auto map = dyn_cast<MapOp>(op); map && readOfView(map))
      foldIntoView(map);
  }
  for (Operation &op : block)
    if (isa<ScatterOp>(op) || &op == block.getTerminator())
      llvm::for_each(op.getOpOperands(), skipIdleViews);
  eraseDeadPrimitives(block);
  llvm::DenseSet<Operation *> inPlace;
  for (Value result : yieldedBy(block))
    if (overwrittenBy(result) &&
        inputReplacedBy(result) == firstInMemoryOf(result))
      for (; overwrittenBy(result); result = overwrittenBy(result)->get())
        inPlace.insert(result.getDefiningOp());
  SmallVector<ReduceOp> guards;
  for (ScatterOp scatter : block.getOps<ScatterOp>()) {
    if (inPlace.contains(scatter))
      shareGuards(scatter, guards);
    else if (scatter.getInit())
      givePrivateInit(scatter);
  }
}
