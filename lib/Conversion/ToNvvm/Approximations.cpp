// Writes functions of f32 with the special function unit's instructions: where
// they have the flag `afn`, and where their errors vanish in a rounding to 16
// bits. An activation then takes a third to a half of the instructions.

#include "Lowering.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"

#include <numbers>

using namespace mlir;
using namespace kb;
using kbt::Approximation;

namespace {
class Approximator {
public:
  explicit Approximator(Operation *op) : builder(op->getLoc(), op) {}

  Value exp2(Value x) { return call(Approximation::Exp2, x); }
  Value divide(Value a, Value b) {
    return make<arith::MulFOp>(a, call(Approximation::Reciprocal, b));
  }
  Value exp(Value x) {
    return exp2(make<arith::MulFOp>(x, number(std::numbers::log2e)));
  }
  /// The instruction flushes subnormal results, and a square does not.
  Value expWithTail(Value x) {
    Value root = exp2(make<arith::MulFOp>(x, number(std::numbers::log2e / 2)));
    return make<arith::MulFOp>(root, root);
  }
  Value tanh(Value x);
  Value coarseTanh(Value x) { return call(Approximation::Tanh, x); }
  Value erf(Value x);

private:
  template <typename Op, typename... Args> Value make(Args... args) {
    return builder.createOrFold<Op>(args...);
  }
  Value number(double value) {
    return make<arith::ConstantOp>(
        builder.getF32FloatAttr(static_cast<float>(value)));
  }
  Value call(Approximation kind, Value x) {
    return make<kbt::ApproximateOp>(kind, x);
  }

  ImplicitLocOpBuilder builder;
};
} // namespace

/// `1 - 2 / (1 + exp(2|x|))` with the sign of x, which has 15 bits where the
/// instruction has 11. Its distance from 1 is as exact as f32 can hold it, so a
/// GELU keeps its tail. Near 0, where it cancels, x itself has as many bits.
Value Approximator::tanh(Value x) {
  Value size = make<math::AbsFOp>(x);
  Value power =
      exp2(make<arith::MulFOp>(size, number(2 * std::numbers::log2e)));
  Value share =
      call(Approximation::Reciprocal, make<arith::AddFOp>(power, number(1)));
  Value isSmall =
      make<arith::CmpFOp>(arith::CmpFPredicate::OLT, size, number(0x1p-7));
  return make<arith::SelectOp>(
      isSmall, x,
      make<math::CopySignOp>(make<math::FmaOp>(share, number(-2), number(1)),
                             x));
}

/// `1 - 2^p(|x|)`, with the sign of x, where p is a weighted minimax fit to
/// log2(erfc) on [0, 4]. Its error is at most 4e-7, and from 2.5 on below that
/// of rounding to f32, so a GELU keeps its tail.
Value Approximator::erf(Value x) {
  constexpr std::array kCoefficients = {0.000222531831, -0.00404377608,
                                        0.0315172747,   -0.150129214,
                                        -0.918045104,   -1.62793517};
  Value size = make<arith::MinimumFOp>(make<math::AbsFOp>(x), number(4));
  Value sum = number(kCoefficients[0]);
  for (double coefficient : llvm::drop_begin(kCoefficients))
    sum = make<math::FmaOp>(sum, size, number(coefficient));
  Value tail = exp2(make<arith::MulFOp>(sum, size));
  return make<math::CopySignOp>(make<arith::SubFOp>(number(1), tail), x);
}

/// Whether `op`'s result is only rounded to 16 bits, after a little arithmetic.
static bool isRounded(Operation *op, int depth = 8) {
  return depth > 0 && llvm::all_of(op->getUsers(), [&](Operation *user) {
           return isa<arith::TruncFOp>(user) ||
                  (isa<arith::AddFOp, arith::SubFOp, arith::MulFOp,
                       arith::DivFOp, arith::NegFOp, arith::SelectOp,
                       math::FmaOp>(user) &&
                   isRounded(user, depth - 1));
         });
}

/// Whether `op` has a constant operand whose size is in `[low, high]`.
static bool hasConstant(Operation *op, double low, double high) {
  return llvm::any_of(op->getOperands(), [&](Value operand) {
    APFloat number(0.0F);
    return matchPattern(operand, m_ConstantFloat(&number)) &&
           std::abs(number.convertToDouble()) >= low &&
           std::abs(number.convertToDouble()) <= high;
  });
}

/// Whether `op`'s result is only added to constants near 1, as in a sigmoid or
/// a GELU. Its absolute error then counts, and not its relative one.
static bool isOffset(Operation *op) {
  return llvm::all_of(op->getUsers(), [](Operation *user) {
    return isa<arith::MulFOp>(user)
               ? hasConstant(user, 0, 1) && isOffset(user)
               : isa<arith::AddFOp>(user) && hasConstant(user, 0.5, 2);
  });
}

/// Whether `value` is 1 or more, as `1 + exp(x)` is.
static bool isOnePlusPower(Value value) {
  auto sum = value.getDefiningOp<arith::AddFOp>();
  return sum &&
         llvm::any_of(
             sum->getOperands(),
             [](Value each) { return matchPattern(each, m_OneFloat()); }) &&
         llvm::any_of(sum->getOperands(), [](Value each) {
           auto power = each.getDefiningOp<kbt::ApproximateOp>();
           return power && power.getKind() == Approximation::Exp2;
         });
}

/// Null if `op` must stay as it is.
static Value approximate(Operation *op) {
  Approximator out(op);
  Value x = op->getOperand(0);
  if (bitEnumContainsAll(cast<arith::ArithFastMathInterface>(op)
                             .getFastMathFlagsAttr()
                             .getValue(),
                         arith::FastMathFlags::afn)) {
    if (isa<math::Exp2Op>(op))
      return out.exp2(x);
    if (isa<math::TanhOp>(op))
      return out.tanh(x);
  }
  // Where the reciprocal is flushed to zero, it is below the least normal
  // number.
  if (isa<arith::DivFOp>(op))
    return isOnePlusPower(op->getOperand(1)) ? out.divide(x, op->getOperand(1))
                                             : Value();
  if (!isRounded(op))
    return {};
  if (isa<math::TanhOp>(op)) {
    // bf16 has 8 bits, and the instruction gives 11.
    bool isCoarse = llvm::all_of(op->getUsers(), [](Operation *user) {
      return user->getResult(0).getType().isBF16();
    });
    return isCoarse ? out.coarseTanh(x) : out.tanh(x);
  }
  if (isa<math::ExpOp>(op))
    return isOffset(op) ? out.exp(x) : out.expWithTail(x);
  return isa<math::ErfOp>(op) && isOffset(op) ? out.erf(x) : Value();
}

void kb::useApproximations(func::FuncOp kernel) {
  kernel.walk([](Operation *op) {
    if (!isa<math::Exp2Op, math::ExpOp, math::TanhOp, math::ErfOp,
             arith::DivFOp>(op) ||
        !op->getResult(0).getType().isF32())
      return;
    if (Value fast = approximate(op)) {
      op->getResult(0).replaceAllUsesWith(fast);
      op->erase();
    }
  });
}
