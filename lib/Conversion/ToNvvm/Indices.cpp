// Writes each kb.index as integer arithmetic. A kernel's indices
// take 32 bits if every range in it fits them, and 64 if not, but for
// divisions of small numbers. A dividend that is never negative gets an
// unsigned division.
//
// Before:  %q = kb.index [(%thread - 1) floordiv 3]
// After:   %q = arith.divui (%thread + 2), 3 : i32, then minus 1

#include "Lowering.h"
#include "kb/Emit/Emitter.h"

using namespace mlir;
using namespace kb;

namespace {
/// An integer, and the range that it is known to be in.
struct Ranged {
  Value value;
  Interval range;
};

/// Emits `index` arithmetic, and notes whether all of it fits in 32 bits.
class IndexLowering {
public:
  explicit IndexLowering(func::FuncOp kernel);
  void run();

private:
  Ranged note(Value value, Interval range);
  Ranged constant(int64_t value);
  Ranged add(const Ranged &a, const Ranged &b);
  Ranged divide(AffineExprKind kind, Ranged dividend, int64_t divisor);
  Ranged expand(AffineExpr expr, ValueRange inputs);
  void retype(Operation *op, Type type);

  func::FuncOp kernel;
  OpBuilder builder;
  Location loc;
  llvm::DenseMap<Value, Interval> ranges;
  /// Those whose dividends fit in 32 bits.
  SmallVector<Operation *> smallDivisions;
  bool fits;
};
} // namespace

static void forEachValue(Operation *root, function_ref<void(Value)> visit) {
  root->walk([&](Block *block) {
    llvm::for_each(block->getArguments(), visit);
    for (Operation &op : *block)
      llvm::for_each(op.getResults(), visit);
  });
}

IndexLowering::IndexLowering(func::FuncOp kernel)
    : kernel(kernel), builder(kernel), loc(kernel.getLoc()),
      fits(!kernel->hasAttr(kbt::kWideAttr)) {
  IndexAnalysis analysis;
  forEachValue(kernel, [&](Value value) {
    if (value.getType().isIndex())
      ranges[value] = note(value, analysis.get(value).range()).range;
  });
}

Ranged IndexLowering::note(Value value, Interval range) {
  // The margin lets a loop's counter pass its end by a step.
  constexpr int64_t kLimit = INT32_MAX - (1 << 24);
  fits &= range.within(-kLimit, kLimit);
  return {value, range};
}

Ranged IndexLowering::constant(int64_t value) {
  return note(arith::ConstantIndexOp::create(builder, loc, value),
              {value, value});
}

Ranged IndexLowering::add(const Ranged &a, const Ranged &b) {
  return note(builder.createOrFold<arith::AddIOp>(loc, a.value, b.value),
              a.range + b.range);
}

Ranged IndexLowering::divide(AffineExprKind kind, Ranged dividend,
                             int64_t divisor) {
  if (kind == AffineExprKind::CeilDiv)
    dividend = add(dividend, constant(divisor - 1));
  Interval quotient = dividend.range.floorDiv(divisor);
  // A multiple of the divisor lifts the dividend above zero.
  int64_t lift = std::max<int64_t>(
      0, -llvm::divideFloorSigned(dividend.range.min, divisor));
  Value lifted = add(dividend, constant(lift * divisor)).value;
  Value by = constant(divisor).value;
  bool isMod = kind == AffineExprKind::Mod;
  Value result;
  if (llvm::isPowerOf2_64(divisor)) {
    result = isMod ? builder.createOrFold<arith::AndIOp>(
                         loc, lifted, constant(divisor - 1).value)
                   : builder.createOrFold<arith::ShRUIOp>(
                         loc, lifted, constant(llvm::Log2_64(divisor)).value);
  } else {
    result = isMod ? builder.createOrFold<arith::RemUIOp>(loc, lifted, by)
                   : builder.createOrFold<arith::DivUIOp>(loc, lifted, by);
    if (Operation *op = result.getDefiningOp();
        isa_and_nonnull<arith::RemUIOp, arith::DivUIOp>(op) &&
        result != lifted && divisor <= INT32_MAX &&
        dividend.range.max <= INT32_MAX - lift * divisor)
      smallDivisions.push_back(op);
  }
  if (isMod)
    return {result, {0, divisor - 1}};
  return {add({result, {0, 0}}, constant(-lift)).value, quotient};
}

Ranged IndexLowering::expand(AffineExpr expr, ValueRange inputs) {
  if (auto known = dyn_cast<AffineConstantExpr>(expr))
    return constant(known.getValue());
  if (auto dim = dyn_cast<AffineDimExpr>(expr))
    return {inputs[dim.getPosition()],
            ranges.lookup(inputs[dim.getPosition()])};
  auto binary = cast<AffineBinaryOpExpr>(expr);
  Ranged lhs = expand(binary.getLHS(), inputs),
         rhs = expand(binary.getRHS(), inputs);
  if (expr.getKind() == AffineExprKind::Add)
    return add(lhs, rhs);
  if (expr.getKind() == AffineExprKind::Mul)
    return note(builder.createOrFold<arith::MulIOp>(loc, lhs.value, rhs.value),
                lhs.range * rhs.range.min);
  return divide(expr.getKind(), lhs, rhs.range.min);
}

/// Mends `op`, whose `index` values have become `type`.
void IndexLowering::retype(Operation *op, Type type) {
  if (auto known = dyn_cast<arith::ConstantOp>(op);
      known && known.getValue().getType().isIndex())
    known.setValueAttr(
        IntegerAttr::get(type, cast<IntegerAttr>(known.getValue()).getInt()));
  if (!isa<AsIndexOp, arith::IndexCastOp>(op))
    return;
  builder.setInsertionPoint(op);
  Value input = op->getOperand(0);
  Type to = op->getResult(0).getType();
  if (to.getIntOrFloatBitWidth() > input.getType().getIntOrFloatBitWidth())
    input = arith::ExtSIOp::create(builder, op->getLoc(), to, input);
  else if (to != input.getType())
    input = arith::TruncIOp::create(builder, op->getLoc(), to, input);
  op->getResult(0).replaceAllUsesWith(input);
  op->erase();
}

/// A division of 64 bits takes four times the instructions.
static void narrow(Operation *division) {
  OpBuilder builder(division);
  Location loc = division->getLoc();
  for (OpOperand &operand : division->getOpOperands())
    operand.set(builder.createOrFold<arith::TruncIOp>(loc, builder.getI32Type(),
                                                      operand.get()));
  Value result = division->getResult(0);
  builder.setInsertionPointAfter(division);
  auto wide = arith::ExtUIOp::create(builder, loc, result.getType(), result);
  result.replaceAllUsesExcept(wide, wide);
  result.setType(builder.getI32Type());
}

void IndexLowering::run() {
  SmallVector<IndexOp> ops;
  kernel.walk([&](IndexOp op) { ops.push_back(op); });
  // Last first, so that the operands still have their ranges.
  for (IndexOp op : llvm::reverse(ops)) {
    builder.setInsertionPoint(op);
    loc = op.getLoc();
    op.replaceAllUsesWith(
        expand(op.getMap().getResult(0), op.getInputs()).value);
    op.erase();
  }
  Type type = builder.getIntegerType(fits ? 32 : 64);
  forEachValue(kernel, [&](Value value) {
    if (value.getType().isIndex())
      value.setType(type);
  });
  kernel.walk([&](Operation *op) { retype(op, type); });
  if (!fits)
    llvm::for_each(smallDivisions, narrow);
  eraseDeadOps(kernel.front());
}

void kb::lowerIndices(func::FuncOp kernel) { IndexLowering(kernel).run(); }
