// Operators on f16 widen, compute and round. Fused, the conversions outnumber
// the arithmetic, and a kernel that should wait for memory waits for them.
// These rewrites give the same bits with fewer instructions.

#include "Lowering.h"

#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;
using namespace kb;

/// The f16 that `wide` was made from, or null.
static Value halfOf(Value wide) {
  auto widen = wide.getDefiningOp<arith::ExtFOp>();
  return widen && widen.getIn().getType().isF16() ? widen.getIn() : Value();
}

static bool isComputed(Value half) {
  return llvm::isa_and_nonnull<arith::TruncFOp, arith::AddFOp, arith::SubFOp,
                               arith::MulFOp>(half.getDefiningOp());
}

/// f32 has over twice the digits of f16, so rounding twice is rounding once.
static void narrow(arith::TruncFOp round, Operation *op) {
  Values halves = llvm::map_to_vector(op->getOperands(), halfOf);
  // Alone, an operator gains nothing: its conversions also unpack its vectors.
  if (llvm::none_of(halves, isComputed) &&
      llvm::none_of(round->getUsers(), llvm::IsaPred<arith::ExtFOp>))
    return;
  round->replaceAllUsesWith(OpBuilder(round).create(
      op->getLoc(), op->getName().getIdentifier(), halves, round.getType()));
}

/// Divisions by one value share its reciprocal. Quotients of halves stay far
/// inside f32's range, so one correction replaces the GPU's test and branch.
/// Zeros and infinities leave no remainder to correct by.
static void shareReciprocal(arith::TruncFOp round, arith::DivFOp divide) {
  Value a = divide.getLhs(), b = divide.getRhs();
  if (llvm::count_if(b.getUsers(), llvm::IsaPred<arith::DivFOp>) < 2)
    return;
  ImplicitLocOpBuilder builder(divide.getLoc(), round);
  auto constant = [&](float value) {
    return arith::ConstantOp::create(builder, builder.getF32FloatAttr(value));
  };
  Value inverse = arith::DivFOp::create(builder, constant(1), b);
  Value rough = arith::MulFOp::create(builder, a, inverse);
  Value rest =
      math::FmaOp::create(builder, arith::NegFOp::create(builder, rough), b, a);
  Value fine = math::FmaOp::create(builder, rest, inverse, rough);
  Value hasRest = arith::CmpFOp::create(builder, arith::CmpFPredicate::ONE,
                                        rest, constant(0));
  round.getInMutable().assign(
      arith::SelectOp::create(builder, hasRest, fine, rough));
}

void kb::shortenHalfArithmetic(func::FuncOp kernel) {
  kernel.walk([](arith::TruncFOp round) {
    Operation *op = round.getIn().getDefiningOp();
    if (!round.getType().isF16() || !round.getIn().getType().isF32() || !op ||
        !llvm::all_of(op->getOperands(), halfOf))
      return;
    if (auto divide = dyn_cast<arith::DivFOp>(op))
      shareReciprocal(round, divide);
    else if (isa<arith::AddFOp, arith::SubFOp, arith::MulFOp>(op))
      narrow(round, op);
  });
}
