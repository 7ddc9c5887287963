#include "ChainKernel.h"
#include "../Fuse/Inlining.h"

#include "kb/Analysis/Chain.h"
#include "kb/Analysis/Locations.h"

#include "mlir/Dialect/Math/IR/Math.h"

#include <cfloat>
#include <numeric>

using namespace mlir;
using namespace kb;
using namespace kb::chains;

OpSet chains::readersOf(Operation *op) {
  OpSet readers;
  for (OpOperand &use : op->getUses())
    if (Operation *reader = readerOf(use); reader->getBlock() == op->getBlock())
      readers.insert(reader);
  return readers;
}

static Operation *earliestOf(const OpSet &ops) {
  return *llvm::min_element(
      ops, [](Operation *a, Operation *b) { return a->isBeforeInBlock(b); });
}

static Values tensorsIn(Value value) {
  Values tensors;
  for (Operation *op : value ? sliceOf(value) : SmallVector<Operation *>())
    if (auto read = dyn_cast<ReadOp>(op))
      tensors.push_back(read.getSource());
  return tensors;
}

/// An operation that the chain repeats and one of `tensors` comes from, or
/// null.
static Operation *repeatedSourceOf(Tracer &chain, ValueRange tensors) {
  Operation *earliest = earliestOf(chain.visited);
  OpSet reached;
  auto reach = [&](ValueRange inputs) {
    for (Value input : inputs)
      if (Operation *op = input.getDefiningOp();
          op && op->getBlock() == earliest->getBlock() &&
          !op->isBeforeInBlock(earliest))
        reached.insert(op);
  };
  reach(tensors);
  for (size_t next = 0; next < reached.size(); ++next) {
    Operation *op = reached[next];
    if (chain.visited.contains(op))
      return op;
    // A reduction that is set apart computes its first products for itself.
    if (!isa<ReduceOp>(op) || !chain.apart.contains(op))
      reach(isPrimitive(op) ? inputsOf(op) : Values(op->getOperands()));
  }
  return nullptr;
}

Operation *chains::findCycle(Tracer &chain) {
  Values inputs;
  for (Operation &member : llvm::drop_begin(chain.members))
    inputs.append(inputsOf(&member));
  inputs.append(tensorsIn(chain.score));
  for (const Sum &sum : chain.sums)
    inputs.append(tensorsIn(sum.term));
  for (const Element &element : chain.elements)
    inputs.append(tensorsIn(element.value));
  return repeatedSourceOf(chain, inputs);
}

namespace {
class KernelBuilder {
public:
  KernelBuilder(Tracer &chain, OpSet replaced)
      : replaced(std::move(replaced)), chain(chain), out(chain.out) {}

  bool findResults();
  /// Gives the members in order.
  SmallVector<Operation *> fillMembers(Value visible);
  void replaceResults();

  OpSet replaced;

private:
  bool isLive(Operation *op) const;
  std::optional<Element> throughReader(const Element &element);
  Value fast(Value value);
  MapOp addMap(ArrayRef<int64_t> domain, Value value);
  MapOp addResult(const Element &result);

  Tracer &chain;
  Emitter &out;
  SmallVector<Element> results;
  SmallVector<MapOp> resultMaps;
};
} // namespace

bool KernelBuilder::isLive(Operation *op) const {
  if (replaced.contains(op))
    return false;
  return !chain.visited.contains(op) ||
         llvm::any_of(readersOf(op),
                      [&](Operation *reader) { return isLive(reader); });
}

/// The element of the one map that reads `element`, if that can be an epilogue.
std::optional<Element> KernelBuilder::throughReader(const Element &element) {
  Operation *source = element.tensor.getDefiningOp();
  OpSet readers = readersOf(source);
  readers.remove_if([&](Operation *reader) { return !isLive(reader); });
  auto map = readers.size() == 1 ? dyn_cast<MapOp>(readers[0]) : MapOp();
  if (!map || !map.getOps<CheckOp>().empty() || costOf(map) > kLargestBody)
    return std::nullopt;
  std::optional<Attachment> attachment = Attachment::match(map, source);
  if (!attachment || attachment->fanOut() != 1 || attachment->crops())
    return std::nullopt;
  Index position =
      linearize(
          attachment->point(delinearize(element.position, domainOf(source)), 0),
          map.getDomain())
          .recombined();
  // Columns stay side by side, and a result of the rows keeps their order.
  bool isRegular =
      element.column
          ? position.isLinear() &&
                position.factorOf(chain.arguments[*element.column]) == 1 &&
                llvm::all_of(position.terms(),
                             [](Index::Term term) { return term.factor > 0; })
          : position == linearize(chain.row, chain.axes.rows);
  if (!isRegular)
    return std::nullopt;
  OpSet through;
  through.insert(map);
  Value value = chain.trace(map, position, through);
  if (chain.varies(value) || repeatedSourceOf(chain, tensorsIn(value)))
    return std::nullopt;
  return Element{map, position, value, element.column};
}

/// Follows each second product, and then each reduction that is still needed,
/// as far as epilogues go.
bool KernelBuilder::findResults() {
  SmallVector<Element, 4> starts;
  for (bool isProduct : {true, false})
    for (const Element &each : chain.elements)
      if (each.column.has_value() == isProduct)
        starts.push_back(each);
  for (Element element : starts) {
    Operation *op = element.tensor.getDefiningOp();
    if (llvm::none_of(readersOf(op),
                      [&](Operation *reader) { return isLive(reader); }))
      continue;
    if (!element.column &&
        element.position != linearize(chain.row, chain.axes.rows))
      return false;
    // Weights are rounded to 16 bits, which only a result so rounded hides.
    bool isRounded = !element.column;
    while (std::optional<Element> next = throughReader(element)) {
      element = *next;
      isRounded |= byteWidth(element.tensor.getType()) == 2;
    }
    if (!isRounded)
      return false;
    replaced.insert(element.tensor.getDefiningOp());
    results.push_back(element);
  }
  return !results.empty();
}

Value KernelBuilder::fast(Value value) {
  return chain.algebra.approximate(
      value, [&](Value each) { return chain.needsMembers(each); });
}

MapOp KernelBuilder::addMap(ArrayRef<int64_t> domain, Value value) {
  auto map =
      chain.add<MapOp>(RankedTensorType::get(domain, value.getType()), domain);
  extractBody(chain, map.getRegion(), value);
  return map;
}

/// A map whose axes are the chain's, in the order in which the result has them.
MapOp KernelBuilder::addResult(const Element &result) {
  SmallVector<unsigned> order(chain.row.size());
  std::iota(order.begin(), order.end(), 0);
  if (result.column)
    order.push_back(*result.column);
  auto placeOf = [&](unsigned axis) {
    return result.position.factorOf(chain.arguments[axis]);
  };
  llvm::sort(order,
             [&](unsigned a, unsigned b) { return placeOf(a) > placeOf(b); });
  Shape sizes = iterationShapeOf(chain.body.getParentOp());
  Shape domain(
      llvm::map_range(order, [&](unsigned axis) { return sizes[axis]; }));
  auto map = chain.add<MapOp>(result.tensor.getType(), domain);
  extractBody(chain, map.getRegion(), result.value, [&](const Indices &own) {
    Indices point(chain.arguments.size());
    for (auto [axis, index] : llvm::zip_equal(order, own))
      point[axis] = index;
    return point;
  });
  return map;
}

SmallVector<Operation *> KernelBuilder::fillMembers(Value visible) {
  SmallVector<Operation *> ops(chain.firsts.begin(), chain.firsts.end());
  ArrayRef<int64_t> domain = chain.firsts[0].getDomain();
  auto store = [&](Value value) {
    ops.push_back(addMap(domain, value));
    return readAt(out, ops.back()->getResult(0), chain.point);
  };
  auto fill = [&](Value standIn, Value value) {
    ops.push_back(standIn.getDefiningOp<ReadOp>().getSource().getDefiningOp());
    extractBody(chain, ops.back()->getRegion(0), value);
  };
  if (visible)
    visible = store(visible);
  auto masked = [&](Value term, Combiner combiner) {
    return out.select(visible, term,
                      out.constant(identityOf(combiner, term.getType())));
  };
  if (chain.score) {
    Value score = store(masked(fast(chain.score), Combiner::Max));
    fill(chain.maximum, score);
    Value finite =
        out.make<arith::MaximumFOp>(chain.maximum, chain.algebra.f32(-FLT_MAX));
    fill(chain.exponential, out.make<math::ExpOp>(chain.algebra.times(
                                out.make<arith::SubFOp>(score, finite),
                                chain.algebra.f32(chain.scale))));
  }
  for (const Sum &sum : chain.sums) {
    ops.push_back(sum.op);
    Value term = sum.term == chain.exponential
                     ? sum.term
                     : masked(fast(sum.term), sum.combiner);
    auto second = dyn_cast<ContractOp>(sum.op);
    if (!second) {
      extractBody(chain, sum.op->getRegion(0), term);
      continue;
    }
    Type narrow = yieldedBy(second.getRhs().front())[0].getType();
    extractBody(chain, second.getLhs(), out.make<arith::TruncFOp>(narrow, term),
                [&](Indices at) {
                  at.erase(at.begin() + chain.row.size());
                  return at;
                });
  }
  for (const Element &result : results)
    ops.push_back(resultMaps.emplace_back(addResult(result)));
  return ops;
}

void KernelBuilder::replaceResults() {
  for (auto [result, map] : llvm::zip_equal(results, resultMaps))
    result.tensor.replaceAllUsesWith(map);
}

bool chains::hasRoundedResults(Tracer &chain, OpSet replaced) {
  return KernelBuilder(chain, std::move(replaced)).findResults();
}

bool chains::buildKernel(Tracer &chain, OpSet &replaced,
                         MaskSummaries &summaries) {
  KernelBuilder builder(chain, replaced);
  if (!builder.findResults())
    return false;
  Operation *place = chain.elements.back().tensor.getDefiningOp();
  SmallVector<Operation *> ops =
      builder.fillMembers(extractMask(chain, place, summaries));
  // The matcher knows a result by its lack of readers.
  chain.body.dropAllReferences();
  if (!Chain::match(ops))
    return false;
  Location fused = fuseLocations(chain.visited.getArrayRef());
  for (Operation *op : ops) {
    op->moveBefore(place);
    op->setLoc(fused);
  }
  builder.replaceResults();
  outlineKernel(ops);
  replaced = std::move(builder.replaced);
  return true;
}
