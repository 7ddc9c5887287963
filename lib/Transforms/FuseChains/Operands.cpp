#include "Operands.h"
#include "../Fuse/Inlining.h"
#include "Algebra.h"

#include "kb/Analysis/Access.h"
#include "kb/Emit/Sizes.h"

using namespace mlir;
using namespace kb;
using namespace kb::chains;

std::optional<Product> Product::match(ReduceOp reduce) {
  if (combinersOf(reduce.getCombiners()) != SmallVector{Combiner::Add} ||
      !reduce.getOps<CheckOp>().empty())
    return std::nullopt;
  Product product{reduce};
  auto [mask, term] =
      MaskedTerm::of(yieldedBy(*reduce.getBody())[0], Combiner::Add);
  product.mask = mask;
  if (!term.getType().isF32())
    return std::nullopt;
  while (isa_and_nonnull<arith::ExtFOp, arith::TruncFOp, ReadOp>(
      term.getDefiningOp())) {
    auto read = term.getDefiningOp<ReadOp>();
    if (!read) {
      term = term.getDefiningOp()->getOperand(0);
      continue;
    }
    auto map = read.getSource().getDefiningOp<MapOp>();
    if (!map || product.ofTerms || read.getGuard() ||
        !map.getOps<CheckOp>().empty())
      return std::nullopt;
    product.ofTerms = read;
    term = yieldedBy(*map.getBody())[0];
  }
  auto multiply = term.getDefiningOp<arith::MulFOp>();
  if (!multiply || !term.getType().isF32())
    return std::nullopt;
  product.operands = {multiply.getLhs(), multiply.getRhs()};
  return product;
}

/// Starts on the map that `read` reads, at the element that it takes.
static Evaluation enter(Emitter &out, Evaluation &outer, ReadOp read,
                        const Reader &reader) {
  auto map = read.getSource().getDefiningOp<MapOp>();
  Indices at;
  for (Value index : read.getIndices())
    at.push_back(outer.indices(index)[0]);
  return {out, *map.getBody(),
          Point{regroup(at, shapeOf(map), map.getDomain()), {}}, reader};
}

Evaluation Product::evaluate(Emitter &out, const Indices &point,
                             const Reader &reader) const {
  Evaluation outer(out, *ReduceOp(reduce).getBody(), Point{point, {}}, reader);
  return ofTerms ? enter(out, outer, ofTerms, reader) : outer;
}

Value Product::maskAt(Emitter &out, const Indices &point) const {
  return mask ? Evaluation(out, *ReduceOp(reduce).getBody(), Point{point, {}},
                           tensorReader(out))
                    .values(mask)[0]
              : Value();
}

/// The number that `value` is everywhere, looking through casts and maps.
static std::optional<double> uniformValueOf(Value value) {
  if (auto widen = value.getDefiningOp<arith::ExtFOp>())
    return uniformValueOf(widen.getIn());
  auto read = value.getDefiningOp<ReadOp>();
  auto map = read && !read.getGuard() ? read.getSource().getDefiningOp<MapOp>()
                                      : MapOp();
  return map ? uniformValueOf(yieldedBy(*map.getBody())[0]) : constantOf(value);
}

/// The read that `value` is a multiple of, whose factor goes into `scale`.
static ReadOp scaledReadOf(Value value, double &scale) {
  Operation *op = value.getDefiningOp();
  if (isa<arith::ExtFOp, arith::TruncFOp>(op))
    return scaledReadOf(op->getOperand(0), scale);
  if (!isa<arith::MulFOp, arith::DivFOp>(op))
    return dyn_cast<ReadOp>(op);
  for (unsigned side : {1, 0}) {
    std::optional<double> factor = uniformValueOf(op->getOperand(side));
    if (factor && std::isnormal(*factor) &&
        (side == 1 || isa<arith::MulFOp>(op))) {
      scale *= isa<arith::MulFOp>(op) ? *factor : 1 / *factor;
      return scaledReadOf(op->getOperand(1 - side), scale);
    }
  }
  return {};
}

std::optional<StoredOperand> StoredOperand::match(Value operand) {
  std::optional<StoredOperand> deepest;
  StoredOperand path;
  while (ReadOp read = scaledReadOf(operand, path.scale)) {
    // A choice between tensors, as in a cache's update, would be gathered
    // element by element for each tile.
    if (deepest && read.getOther() && constantOf(read.getOther()) != 0.0)
      break;
    // No fast copy takes strides that come with the run.
    if (deepest && llvm::any_of(read.getIndices(), [](Value index) {
          return llvm::any_of(sliceOf(index), llvm::IsaPred<SizeOp>);
        }))
      break;
    path.reads.push_back(read);
    if (Type type = read.getType(); type.isF16() || type.isBF16()) {
      if (deepest && deepest->type() != type)
        break;
      deepest = path;
    }
    auto map = read.getSource().getDefiningOp<MapOp>();
    if (!map || read.getGuard())
      break;
    operand = yieldedBy(*map.getBody())[0];
  }
  return deepest;
}

Value StoredOperand::emit(Emitter &out, const Product &product,
                          const Indices &point) const {
  // An operand must stay a plain read.
  Value stored = ReadOp(reads.back()).getSource();
  Reader reader = tensorReader(out, [stored](MapOp map) {
    return isCheap(map) && (map.getResult() != stored || costOf(map) == 0);
  });
  std::optional<Evaluation> level = product.evaluate(out, point, reader);
  for (ReadOp read : ArrayRef(reads).drop_back()) {
    Evaluation next = enter(out, *level, read, reader);
    level.emplace(std::move(next)).check();
  }
  ReadOp last = reads.back();
  if (last.getGuard())
    return level->values(last)[0];
  Indices at;
  for (Value index : last.getIndices())
    at.push_back(level->indices(index)[0]);
  return readAt(out, last.getSource(), at);
}

bool chains::isCheap(MapOp map) {
  // A select between two tensors, such as the scalars of a mask, costs 9.
  constexpr int64_t kCheap = 9;
  if (readsOf(map).empty())
    return map.getOps<CheckOp>().empty();
  // A cast of sums belongs to the kernel that gives those.
  return costOf(map) <= kCheap && map.getOps<CheckOp>().empty() &&
         llvm::all_of(readsOf(map), [&](ReadOp read) {
           Operation *source = read.getSource().getDefiningOp();
           return isAffine(read) &&
                  (costOf(map) == 0 || !source || !isAnchor(source));
         });
}
