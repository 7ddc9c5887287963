#include "Moments.h"

#include "kb/Emit/Pieces.h"
#include "kb/Tile/Fragments.h"

#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;
using namespace kb;
using namespace kb::contraction;

/// With an infinite term the squares may sum to NaN. That does not show in a
/// variance, which is NaN then anyway.
static bool takesVariance(Operation *op, ReduceOp reduce) {
  auto inputs = inputsOf(op);
  return byteWidth(op->getResult(0).getType()) <= 4 &&
         llvm::is_contained(inputs, reduce.getResult(0));
}

Value contraction::termOfMoments(const Statistics &statistics) {
  ReduceOp reduce = statistics.reduce;
  ValueRange terms = yieldedBy(*reduce.getBody());
  if (combinersOf(reduce.getCombiners()) !=
      SmallVector<Combiner>{Combiner::Add, Combiner::Add})
    return {};
  auto wide = terms[0].getDefiningOp<arith::ExtFOp>();
  auto square = terms[1].getDefiningOp<arith::MulFOp>();
  if (!wide || !wide.getIn().getType().isF32() || !square ||
      square.getLhs() != wide || square.getRhs() != wide)
    return {};
  return llvm::all_of(reduce->getUsers(),
                      [&](Operation *user) {
                        return isa<ReadOp>(user) &&
                               takesVariance(user->getParentOp(), reduce);
                      })
             ? wide.getIn()
             : Value();
}

void MomentRun::add(Emitter &out, Value term, Value exists) {
  Value zero = out.zero(term.getType()),
        one = out.select(exists, out.real(term.getType(), 1), zero);
  bool isFirst = !pivot;
  if (isFirst)
    pivot = out.select(out.both(exists, isFinite(out, term)), term, zero);
  Value distance =
      out.select(exists, out.make<arith::SubFOp>(term, pivot), zero);
  count = isFirst ? one : out.make<arith::AddFOp>(count, one);
  sum = isFirst ? distance : out.make<arith::AddFOp>(sum, distance);
  squares = isFirst ? out.make<arith::MulFOp>(distance, distance)
                    : out.make<math::FmaOp>(distance, distance, squares);
}

void MomentRun::merge(Emitter &out, const MomentRun &other, bool isRagged) {
  if (isRagged)
    pivot = out.select(out.make<arith::CmpFOp>(arith::CmpFPredicate::OEQ, count,
                                               out.zero(count.getType())),
                       other.pivot, pivot);
  Value shift = out.make<arith::SubFOp>(other.pivot, pivot),
        shifted = out.make<math::FmaOp>(other.count, shift, other.sum);
  squares =
      out.make<math::FmaOp>(shift, out.make<arith::AddFOp>(other.sum, shifted),
                            out.make<arith::AddFOp>(squares, other.squares));
  sum = out.make<arith::AddFOp>(sum, shifted);
  count = out.make<arith::AddFOp>(count, other.count);
}

Values MomentRun::widen(Emitter &out) const {
  auto wide = [&](Value value) -> Value {
    return out.make<arith::ExtFOp>(out.builder.getF64Type(), value);
  };
  Value origin = wide(pivot), distances = wide(sum),
        total = out.make<math::FmaOp>(wide(count), origin, distances);
  return {total, out.make<math::FmaOp>(
                     origin, out.make<arith::AddFOp>(distances, total),
                     wide(squares))};
}

/// At each step a lane hands half of its runs to another. They all have one
/// count, since they come from the same rows.
MomentRun MomentRun::scatterOverLanes(BlockEmitter &out,
                                      SmallVector<MomentRun, 8> runs,
                                      bool isRagged) {
  for (int64_t distance : {16, 8, 4}) {
    Value isLow = out.equal(out.lane / distance % 2, 0), own = runs[0].count;
    MomentRun other;
    other.count = isRagged ? tile::exchanged(out, own, distance) : own;
    size_t half = runs.size() / 2;
    for (size_t i = 0; i < half; ++i) {
      for (Value MomentRun::*part :
           {&MomentRun::pivot, &MomentRun::sum, &MomentRun::squares}) {
        Value low = runs[i].*part, high = runs[half + i].*part;
        runs[i].*part = out.select(isLow, low, high);
        other.*part =
            tile::exchanged(out, out.select(isLow, high, low), distance);
      }
      runs[i].merge(out, other, isRagged);
    }
    runs.truncate(half);
  }
  return runs[0];
}
