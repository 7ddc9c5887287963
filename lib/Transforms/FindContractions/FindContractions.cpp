// kb-find-contractions turns a sum of products into kb.contract where each
// factor is used for several results, so that tiles of them are worth keeping
// on chip. A dot product or a matrix times a vector stays a reduction.
//
// Before:  kb.reduce add [64, 32] over [16] { extf(a[i, k]) * extf(b[k, j]) }
// After:   kb.contract [64, 32] over [16] { a[i, k] } times { b[k, j] }

#include "Products.h"

#include "kb/Analysis/Access.h"
#include "kb/Analysis/Extents.h"
#include "kb/Analysis/KernelParts.h"
#include "kb/Emit/Evaluation.h"
#include "kb/Emit/Terms.h"
#include "kb/Transforms/Passes.h"

#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Matchers.h"

namespace kb {
#define GEN_PASS_DEF_FINDCONTRACTIONS
#include "kb/Transforms/Passes.h.inc"
} // namespace kb

using namespace mlir;
using namespace kb;
using namespace kb::products;

/// The choice between a product and no term at all, if the sum has one.
static arith::SelectOp choiceOf(ReduceOp reduce) {
  auto choice =
      yieldedBy(*reduce.getBody())[0].getDefiningOp<arith::SelectOp>();
  return choice && matchPattern(choice.getFalseValue(), m_PosZeroFloat())
             ? choice
             : arith::SelectOp();
}

/// Whether one of the factors is 0 wherever `condition` fails.
static bool vanishesUnless(Value condition, ArrayRef<Value> factors) {
  Values guards;
  for (Value factor : factors)
    if (auto read = factor.getDefiningOp<ReadOp>();
        read && read.getGuard() &&
        matchPattern(read.getOther(), m_PosZeroFloat()))
      guards.append(conjunctsOf(read.getGuard()));
  return llvm::all_of(conjunctsOf(condition), [&](Value each) {
    return llvm::is_contained(guards, each);
  });
}

static std::optional<std::array<Value, 2>> factorsOf(ReduceOp reduce) {
  if (combinersOf(reduce.getCombiners()) != SmallVector{Combiner::Add} ||
      !reduce.getOps<CheckOp>().empty())
    return std::nullopt;
  Value term = yieldedBy(*reduce.getBody())[0];
  if (arith::SelectOp choice = choiceOf(reduce))
    term = choice.getTrueValue();
  Operation *multiply = term.getDefiningOp();
  if (!llvm::isa_and_nonnull<arith::MulFOp, arith::MulIOp>(multiply) ||
      term.getType().getIntOrFloatBitWidth() < 32)
    return std::nullopt;
  auto lhs = multiply->getOperand(0).getDefiningOp<arith::ExtFOp>();
  auto rhs = multiply->getOperand(1).getDefiningOp<arith::ExtFOp>();
  if (lhs && rhs && term.getType().isF32() &&
      lhs.getIn().getType() == rhs.getIn().getType())
    return {{lhs.getIn(), rhs.getIn()}};
  return {{multiply->getOperand(0), multiply->getOperand(1)}};
}

std::array<int64_t, 3> products::sizesOf(ReduceOp reduce,
                                         ArrayRef<Value> factors) {
  llvm::SmallBitVector lhs = axesUsedBy(factors[0]),
                       rhs = axesUsedBy(factors[1]);
  int64_t m = 1, n = 1, k = product(reduce.getInner());
  for (auto [axis, size] : llvm::enumerate(reduce.getDomain()))
    if (lhs[axis] != rhs[axis])
      (lhs[axis] ? m : n) *= size;
  return {m, n, k};
}

bool products::hasReuse(ReduceOp reduce, ArrayRef<Value> factors) {
  auto [m, n, k] = sizesOf(reduce, factors);
  // A few filters over a small window share too little to fill a tile.
  bool isWindow = llvm::count_if(reduce.getInner(),
                                 [](int64_t size) { return size > 1; }) > 1;
  if (isWindow && std::min(m, n) <= 4 && k <= kLargestUnrolledWindow)
    return false;
  // Below this, one thread sums each result faster than a warp sets up a tile.
  return product(reduce.getDomain()) > 0 && m > 1 && n > 1 && k >= 4 &&
         product({m, n, k}) >= 128;
}

/// A short sum waits for memory even without tensor cores, so rounding its
/// factors would buy nothing. It would cost the most there too: such sums are a
/// network's first layers, whose errors all the others magnify.
bool products::gainsFromTf32(ReduceOp reduce, ArrayRef<Value> factors) {
  // Multiplies in f32 that take as long as moving one element.
  constexpr double kFreeMultiplies = 24;
  std::array sizes = sizesOf(reduce, factors);
  double elementsPerMultiply = 0;
  for (int64_t size : sizes)
    elementsPerMultiply += 1 / static_cast<double>(size);
  return factors[0].getType().isF32() &&
         (sizes[2] > kShortSum || elementsPerMultiply * kFreeMultiplies < 1);
}

ReduceOp products::inlineAll(ReduceOp reduce,
                             const std::function<bool(MapOp)> &inlines) {
  Operation *copy = rebuild(reduce, inlines);
  while (llvm::any_of(inputsOf(copy), [&](Value input) {
    auto map = input.getDefiningOp<MapOp>();
    return map && inlines(map);
  }))
    std::exchange(copy, rebuild(copy, inlines))->erase();
  return cast<ReduceOp>(copy);
}

static void copySlice(Value factor, Region &region) {
  Block *body = addBody(region);
  IRMapping mapping;
  mapping.map(factor.getParentBlock()->getArguments(), body->getArguments());
  OpBuilder builder = OpBuilder::atBlockEnd(body);
  for (Operation *op : sliceOf(factor))
    builder.clone(*op, mapping);
  YieldOp::create(builder, factor.getLoc(), mapping.lookup(factor));
}

/// Replaces `old` if `reduce`, which computes the same, is a contraction.
static bool convert(ReduceOp reduce, ReduceOp old, bool allowsTf32) {
  std::optional<std::array<Value, 2>> factors = factorsOf(reduce);
  if (!factors || !hasReuse(reduce, *factors))
    return false;
  std::optional<IntegerSet> terms = IntegerSet();
  if (arith::SelectOp choice = choiceOf(reduce)) {
    terms = pointsWhere(choice.getCondition());
    if (!terms || !vanishesUnless(choice.getCondition(), *factors))
      return false;
  }
  allowsTf32 |= reduce->hasAttr(kTf32Attr);
  OpBuilder builder(old);
  auto contract = ContractOp::create(
      builder, reduce.getLoc(), reduce.getType(0), reduce.getDomain(),
      reduce.getInner(), allowsTf32 && gainsFromTf32(reduce, *factors));
  setTerms(contract, *terms);
  copySlice((*factors)[0], contract.getLhs());
  copySlice((*factors)[1], contract.getRhs());
  old->replaceAllUsesWith(contract);
  old.erase();
  return true;
}

static bool convertMasked(ReduceOp reduce, ReduceOp old, bool allowsTf32) {
  ReduceOp plain = withMaskInFactors(reduce);
  bool isConverted = convert(plain ? plain : reduce, old, allowsTf32);
  if (plain)
    plain.erase();
  return isConverted;
}

namespace {
struct FindContractionsPass
    : kb::impl::FindContractionsBase<FindContractionsPass> {
  void runOnOperation() override {
    bool allowsTf32 = getOperation()->hasAttr(kTf32Attr);
    getOperation().walk([&](ReduceOp reduce) {
      if (isInChain(reduce) || convertNarrow(reduce, allowsTf32) ||
          convertMasked(reduce, reduce, allowsTf32))
        return;
      if (ReduceOp bySlots = regroupRows(reduce)) {
        convert(bySlots, bySlots, allowsTf32);
        return;
      }
      // The product may be a map of its own.
      auto read = MaskedTerm::of(yieldedBy(*reduce.getBody())[0], Combiner::Add)
                      .term.getDefiningOp<ReadOp>();
      auto map = read ? read.getSource().getDefiningOp<MapOp>() : MapOp();
      if (!map || isa<KernelOp>(reduce->getParentOp()))
        return;
      auto inlined = cast<ReduceOp>(
          rebuild(reduce, [&](MapOp each) { return each == map; }));
      convertMasked(inlined, reduce, allowsTf32);
      inlined.erase();
    });
    SmallVector<ContractOp> found;
    getOperation().walk([&](ContractOp each) { found.push_back(each); });
    llvm::for_each(found, markShortReductions);
  }
};
} // namespace
