#include "kb/Emit/Pieces.h"
#include "kb/Support/FloatFormat.h"

#include "mlir/Dialect/Math/IR/Math.h"

#include <cmath>

using namespace mlir;
using namespace kb;

Value kb::isFinite(Emitter &out, Value x) {
  return out.make<arith::CmpFOp>(arith::CmpFPredicate::OLT,
                                 out.make<math::AbsFOp>(x),
                                 out.real(x.getType(), INFINITY));
}

/// Each piece is the nearest bf16 to what the ones before have left, so their
/// signs are random, and the products that are left out add no bias.
Value kb::cutPiece(Emitter &out, Value x, const Index &which) {
  Type wide = x.getType(), narrow = out.builder.getBF16Type();
  auto number = [&](double value) { return out.real(wide, value); };
  auto rounded = [&](Value each) {
    return out.make<arith::ExtFOp>(wide,
                                   out.make<arith::TruncFOp>(narrow, each));
  };
  auto rest = [&](Value whole, Value piece, int next) {
    return out.make<arith::MulFOp>(
        out.make<arith::SubFOp>(whole, piece),
        number(std::exp2(kPieceShifts[next] - kPieceShifts[next - 1])));
  };
  Value size = out.make<math::AbsFOp>(x);
  // The first piece rounds neither up to infinity nor down to 0.
  Value bounded = out.make<arith::MaxNumFOp>(
      out.make<arith::MinNumFOp>(size, number(kBF16.greatest())),
      number(kBF16.decode(1)));
  Value isOrdinary = out.both(
      isFinite(out, x),
      out.make<arith::CmpFOp>(arith::CmpFPredicate::ONE, x, number(0)));
  Value first = rounded(
      out.select(isOrdinary, out.make<math::CopySignOp>(bounded, x), x));
  Value left = rest(x, first, 1), second = rounded(left);
  return out.make<arith::TruncFOp>(
      narrow, out.select(out.equal(which, 0), first,
                         out.select(out.equal(which, 1), second,
                                    rest(left, second, 2))));
}

Value kb::joinPieces(Emitter &out, int64_t run, const Index &term, Type type,
                     function_ref<Value(const Index &)> pieceAt) {
  Index first = term / (kPieces * run) * (kPieces * run) + term % run;
  Value sum = pieceAt(first), finite = isFinite(out, sum);
  for (int64_t which = 1; which < kPieces; ++which)
    sum = out.select(finite,
                     out.make<math::FmaOp>(
                         pieceAt(first + which * run),
                         out.real(type, std::exp2(-kPieceShifts[which])), sum),
                     sum);
  return out.select(out.equal(term / run % kPieces, 0), sum, out.zero(type));
}
