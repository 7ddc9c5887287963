// With few rows, as when a model decodes a token, what follows a product takes
// longer to launch than to run. Two more things then become epilogues: a write
// into a cache, and a map that mixes the results in twos, as a rotary embedding
// does. For that, the product takes its weights in an order that makes the two
// neighbours. With heads of 4, its columns are 0, 2, 1, 3, 4, 6, 5, 7.

#include "Draft.h"
#include "Siblings.h"

#include "kb/Analysis/Codes.h"
#include "kb/Analysis/Factor.h"
#include "kb/Analysis/Neighbours.h"

using namespace mlir;
using namespace kb;
using namespace kb::siblings;

/// Such an epilogue stores each element singly, which many rows would feel.
static bool hasFewRows(Operation *anchor) {
  auto contract = dyn_cast<ContractOp>(anchor);
  return contract ? Factor(contract, 1).reuse <= kFewRows
                  : isa<ReduceOp>(anchor);
}

/// Whether its operands load as well with its columns in any order.
static bool mayReorderColumns(Operation *anchor) {
  constexpr int64_t kFewestTerms = 32;
  size_t rank = domainOf(anchor).size();
  SmallVector<ReadOp> reads = readsOf(anchor);
  if (auto contract = dyn_cast<ContractOp>(anchor);
      contract && !Factor(contract, 1).isPlain()) {
    std::optional<Codes> codes = Codes::of(Factor(contract, 1).element);
    if (!codes || codes->run > 1)
      return false;
    // Each lane reads the scales of its own columns.
    reads = {codes->read};
  }
  return rank > 0 && anchor->getNumResults() == 1 &&
         product(ArrayRef(iterationShapeOf(anchor)).drop_front(rank)) >=
             kFewestTerms &&
         llvm::none_of(reads, [&](ReadOp read) {
           return strideAlong(read, rank - 1) == 1 &&
                  elementsTouched(read) > product(domainOf(anchor));
         });
}

/// A copy of `anchor` in which the columns that were `apart` are neighbours.
static Operation *interleave(Operation *anchor, int64_t apart) {
  Operation *copy = OpBuilder(anchor).cloneWithoutRegions(*anchor);
  Value sums = copy->getResult(0);
  sums.setType(RankedTensorType::get(
      domainOf(anchor), cast<ShapedType>(sums.getType()).getElementType()));
  for (auto [from, to] :
       llvm::zip_equal(anchor->getRegions(), copy->getRegions())) {
    Block *body = addBody(to);
    Emitter out(body, anchor->getLoc());
    Indices point = out.analysis.get(body->getArguments());
    Index &column = point[domainOf(anchor).size() - 1];
    column = column / (2 * apart) * (2 * apart) + column % 2 * apart +
             column % (2 * apart) / 2;
    Evaluation old(out, from.front(), Point{point, {}}, tensorReader(out));
    out.emit<YieldOp>(old.yielded());
    eraseDeadOps(*body);
  }
  return copy;
}

namespace {
/// Rewrites a reader of `old` for the interleaved `sums`. Its last axis becomes
/// three: groups, the two sides of a pair, and the pairs of a group.
struct PairedReader {
  Operation *reader;
  Value old, sums, neighbours;
  int64_t apart;

  /// Null if some point reads more than one pair.
  Operation *build() const;

private:
  Indices oldPointOf(Indices point, const Index &side) const;
  bool defineReads(Emitter &out, const Indices &point,
                   Evaluation &evaluation) const;
};
} // namespace

Indices PairedReader::oldPointOf(Indices point, const Index &side) const {
  Index inGroup = point.pop_back_val();
  point.pop_back();
  point.back() = (point.back() * 2 + side) * apart + inGroup;
  return point;
}

bool PairedReader::defineReads(Emitter &out, const Indices &point,
                               Evaluation &evaluation) const {
  const Index &side = point[point.size() - 2];
  std::array<Point, 2> sides = {Point{oldPointOf(point, 0), {}},
                                Point{oldPointOf(point, 1), {}}};
  Evaluation each(out, reader->getRegion(0).front(), sides, tensorReader(out));
  auto positions = TensorSpec::rowMajor(DType::U8, shapeOf(old));
  std::optional<Index> pair;
  for (ReadOp read : readsOf(reader)) {
    if (read.getSource() != old)
      continue;
    if (!isAffine(read))
      return false;
    Values taken;
    for (int64_t own : {0, 1}) {
      if (read.getGuard() &&
          Emitter::isFalse(each.values(read.getGuard())[own]))
        continue;
      Index at = addressAt(read, sides[own].indices, positions);
      Index its = at / (2 * apart) * apart + at % apart,
            itsSide = at % (2 * apart) / apart;
      if (!itsSide.isConstant() || pair.value_or(its) != its)
        return false;
      pair = its;
      taken.push_back(
          readAt(out, itsSide == own ? sums : neighbours, {its * 2 + side}));
    }
    if (taken.empty())
      return false;
    Value element = out.select(out.less(side, 1), taken.front(), taken.back());
    if (read.getGuard())
      element = out.select(evaluation.values(read.getGuard())[0], element,
                           evaluation.values(read.getOther())[0]);
    evaluation.define(read, {element});
  }
  return true;
}

Operation *PairedReader::build() const {
  Shape domain(domainOf(reader));
  domain.back() /= 2 * apart;
  domain.append({2, apart});
  OpBuilder builder(reader);
  Operation *copy = builder.cloneWithoutRegions(*reader);
  copy->setAttr("domain", builder.getDenseI64ArrayAttr(domain));
  bool readsPairs = false;
  fillBody(copy, [&](Emitter &out, const Indices &point) {
    Block &body = reader->getRegion(0).front();
    Evaluation evaluation(out, body,
                          Point{oldPointOf(point, point[point.size() - 2]), {}},
                          tensorReader(out));
    readsPairs = defineReads(out, point, evaluation);
    Values yields;
    for (size_t i = 0; i < yieldedBy(body).size(); ++i)
      yields.push_back(evaluation.yielded(i)[0]);
    return yields;
  });
  if (readsPairs)
    return copy;
  copy->erase();
  return nullptr;
}

static bool joinInPairs(KernelOp first, KernelOp second, int64_t apart) {
  Draft draft(first, second);
  Operation *anchor = draft.anchors[0];
  ArrayRef<int64_t> domain = domainOf(anchor);
  if (domain.back() % (2 * apart) != 0)
    return false;
  Operation *sums = draft.add(interleave(anchor, apart));
  OpBuilder builder(anchor);
  MapOp neighbours = draft.add(
      buildMap(builder, anchor->getLoc(), sums->getResult(0).getType(), domain,
               [&](Emitter &out, const Indices &point) {
                 return readAt(out, sums->getResult(0), neighbourOf(point));
               }));
  Operation *reader = PairedReader{draft.result, anchor->getResult(0),
                                   sums->getResult(0), neighbours, apart}
                          .build();
  return reader && draft.commit({sums, neighbours, draft.add(reader)});
}

static bool join(KernelOp first, KernelOp second) {
  constexpr int64_t kMostPoints = 1 << 18;
  Operation *anchor = &first.getBody()->front(),
            *reader = &second.getBody()->front();
  if (!hasFewRows(anchor) || neighboursOf(anchor) ||
      product(domainOf(reader)) > product(iterationShapeOf(anchor)) ||
      !Draft::canStart(first, second))
    return false;
  // After a norm of each head, all of the row is at hand.
  if (isa<ScatterOp>(reader) ||
      (isa<ReduceOp>(anchor) && product(domainOf(reader)) <= kMostPoints &&
       product(domainOf(reader)) > product(domainOf(anchor)) &&
       llvm::any_of(KernelParts::match(first)->consumers,
                    [](const Consumer &each) {
                      return each.attachment.fanOut() > 1;
                    }))) {
    Draft draft(first, second);
    SmallVector<Operation *> ops = draft.anchors;
    ops.push_back(draft.result);
    if (draft.commit(ops))
      return true;
  }
  int64_t length = domainOf(reader).empty() ? 1 : domainOf(reader).back();
  // The two are the halves of a row, or side by side in it.
  return length % 2 == 0 &&
         product(domainOf(reader)) == product(domainOf(anchor)) &&
         KernelParts::match(first)->anchors.size() == 1 &&
         mayReorderColumns(anchor) &&
         (joinInPairs(first, second, length / 2) ||
          joinInPairs(first, second, 1));
}

void siblings::joinEpilogues(func::FuncOp graph) {
  for (KernelOp kernel : llvm::make_early_inc_range(graph.getOps<KernelOp>())) {
    Block &body = *kernel.getBody();
    if (!llvm::hasSingleElement(body.without_terminator()) ||
        !(isa<MapOp>(body.front()) || updatesInPlace(kernel)))
      continue;
    for (Value input : Values(kernel.getInputs()))
      if (auto source = input.getDefiningOp<KernelOp>();
          source && join(source, kernel))
        break;
  }
}
