#include "Perturbation.h"

#include "kb/Analysis/Access.h"
#include "kb/Emit/Float8.h"

#include "llvm/ADT/SetVector.h"

#include <cmath>

using namespace mlir;
using namespace kb;

static constexpr llvm::StringLiteral kErrorAttr = "kb.error";

static double epsilonOf(Type type) {
  return std::exp2(1.0 - cast<FloatType>(type).getFPMantissaWidth());
}

static double smallestOf(Type type) {
  return APFloat::getSmallest(cast<FloatType>(type).getFloatSemantics())
      .convertToDouble();
}

static bool isNarrow(Type type) {
  return isa<FloatType>(type) && type.getIntOrFloatBitWidth() < 32;
}

/// What the primitive that `value` reads yields for it, if that is a `Op`.
template <typename... Op> static Value yieldedFor(Value value) {
  auto read = value.getDefiningOp<ReadOp>();
  auto source = read ? dyn_cast<OpResult>(read.getSource()) : OpResult();
  if (!source || !isa<Op...>(source.getOwner()))
    return {};
  if (auto reduce = dyn_cast<ReduceOp>(source.getOwner()))
    if (llvm::is_contained(
            {Combiner::Add, Combiner::Mul},
            combinersOf(reduce.getCombiners())[source.getResultNumber()]))
      return {};
  return yieldedBy(
      source.getOwner()->getRegion(0).front())[source.getResultNumber()];
}

static bool onlyChooses(Operation *op) {
  return isa<arith::SelectOp, arith::MaximumFOp, arith::MinimumFOp,
             arith::NegFOp, math::AbsFOp, arith::ExtFOp, arith::ConstantOp>(op);
}

/// Whether `value` was merely chosen among values of `type`, as in a ReLU.
static bool fitsIn(Value value, Type type, int depth = 8) {
  if (value.getType() == type || !isa<FloatType>(value.getType()))
    return true;
  if (depth == 0)
    return false;
  if (Value source = yieldedFor<MapOp, ReduceOp>(value))
    return fitsIn(source, type, depth - 1);
  Operation *op = value.getDefiningOp();
  return onlyChooses(op) && llvm::all_of(op->getOperands(), [&](Value each) {
           return fitsIn(each, type, depth - 1);
         });
}

/// The two factors of the terms of `op`, if tensor cores might multiply them.
static SmallVector<OpOperand *, 2> factorsOf(Operation *op) {
  if (auto contract = dyn_cast<ContractOp>(op))
    return {&contract.getLhs().front().back().getOpOperand(0),
            &contract.getRhs().front().back().getOpOperand(0)};
  Value term = yieldedBy(op->getRegion(0).front())[0];
  while (Value source = yieldedFor<MapOp>(term))
    term = source;
  // A transposed convolution leaves out the terms that do not exist.
  while (auto choice = term.getDefiningOp<arith::SelectOp>())
    term = choice.getTrueValue();
  auto multiply = term.getDefiningOp<arith::MulFOp>();
  if (!isa<ReduceOp>(op) || !multiply || multiply.getLhs() == multiply.getRhs())
    return {};
  return {&multiply.getLhsMutable(), &multiply.getRhsMutable()};
}

/// Null if `op` has no factors.
static Type typeOfFactors(Operation *op) {
  SmallVector<OpOperand *, 2> factors = factorsOf(op);
  if (factors.empty())
    return {};
  auto widened = factors[1]->get().getDefiningOp<arith::ExtFOp>();
  return widened ? widened.getIn().getType() : factors[1]->get().getType();
}

static bool mayUseTf32(Operation *op) {
  Type factor = typeOfFactors(op);
  auto contract = dyn_cast<ContractOp>(op);
  return factor && factor.isF32() &&
         (contract ? contract.getTf32()
                   : op->hasAttr(kTf32Attr) ||
                         op->getParentOfType<ModuleOp>()->hasAttr(kTf32Attr));
}

static void setError(Operation *op, double error) {
  op->setAttr(kErrorAttr, Builder(op).getF64FloatAttr(error));
}

/// The error belongs to the factor and not to the sum: all sums share that of a
/// weight, so it stays in their mean.
static void roundToTf32(OpOperand &factor) {
  OpBuilder builder(factor.getOwner());
  Location loc = factor.getOwner()->getLoc();
  auto rounded = arith::TruncFOp::create(builder, loc, builder.getTF32Type(),
                                         factor.get());
  setError(rounded, epsilonOf(rounded.getType()) / 2);
  factor.set(arith::ExtFOp::create(builder, loc, builder.getF32Type(),
                                   rounded.getResult()));
}

static double errorOfSum(Operation *op, Type type, bool hasConstants) {
  auto terms = static_cast<double>(product(iterationShapeOf(op)));
  if (auto scan = dyn_cast<ScanOp>(op))
    terms = static_cast<double>(scan.getDomain()[scan.getAxis()]);
  else if (!isa<ScatterOp>(op))
    terms /= static_cast<double>(std::max<int64_t>(product(domainOf(op)), 1));
  double unit = std::min(epsilonOf(type), 0x1p-23);
  double error = (2 + std::sqrt(terms) / 2) * unit;
  if (isNarrow(type))
    error += epsilonOf(type) / 2;
  Type factor = typeOfFactors(op);
  if (!factor)
    return error;
  // Tensor cores truncate, so their errors add up.
  if (mayUseTf32(op) || isNarrow(factor))
    error += terms / 8 * unit;
  // They keep 13 bits of a sum of FP8.
  if (llvm::count_if(readsOf(op),
                     [](ReadOp read) { return isFloat8(read.getType()); }) > 1)
    return error + 0x1p-9;
  // A norm may be folded into constant weights, which rounds them again.
  if (byteWidth(factor) == 2 && hasConstants)
    error += epsilonOf(factor) / 3;
  return std::min(error, 0x1p-6);
}

static bool rounds(Operation *primitive, OpResult result) {
  std::optional<Combiner> combiner;
  if (auto reduce = dyn_cast<ReduceOp>(primitive))
    combiner = combinersOf(reduce.getCombiners())[result.getResultNumber()];
  else if (auto scan = dyn_cast<ScanOp>(primitive))
    combiner = scan.getCombiner();
  else if (auto scatter = dyn_cast<ScatterOp>(primitive))
    combiner = scatter.getCombiner();
  return isa<ContractOp>(primitive) || combiner == Combiner::Add ||
         combiner == Combiner::Mul;
}

/// The error of a sum takes in that of multiplying its terms.
static bool isSummedProduct(Operation *op) {
  if (!isa<arith::MulFOp>(op) || !op->hasOneUse())
    return false;
  OpOperand &use = *op->use_begin();
  auto reduce = dyn_cast<ReduceOp>(op->getParentOp());
  return reduce && isa<YieldOp>(use.getOwner()) &&
         !isNarrow(use.get().getType()) &&
         rounds(reduce, reduce->getResult(use.getOperandNumber()));
}

static double errorOfScalar(Operation *op, Type type, bool approximates) {
  if (onlyChooses(op) || isSummedProduct(op) ||
      isa<ReadOp, arith::BitcastOp, math::FloorOp, math::CeilOp, math::RoundOp,
          math::RoundEvenOp, math::TruncOp, math::CopySignOp>(op) ||
      (isa<arith::TruncFOp>(op) && fitsIn(op->getOperand(0), type)))
    return 0;
  if (isNarrow(type))
    return epsilonOf(type) / 2;
  // The bound of the GPU's tanh.approx.
  if (approximates && isa<math::TanhOp>(op))
    return 0x1p-11;
  return (isa<math::MathDialect>(op->getDialect()) ? 4 : 2) * epsilonOf(type);
}

void kb::annotateErrors(Block &graph) {
  auto function = cast<func::FuncOp>(graph.getParentOp());
  bool hasConstants =
      llvm::any_of(graph.getArguments(), [&](BlockArgument input) {
        return function.getArgAttr(input.getArgNumber(), kConstantAttr);
      });
  // Only beside products of 16 bits may a kernel take a coarse function.
  bool approximates = llvm::any_of(graph, [](Operation &op) {
    Type factor = isPrimitive(&op) ? typeOfFactors(&op) : Type();
    return factor && isNarrow(factor);
  });
  llvm::SetVector<OpOperand *> shortened;
  graph.walk([&](Operation *op) {
    double error = 0;
    for (OpResult result : op->getResults()) {
      if (isa<FloatType>(result.getType()))
        error = errorOfScalar(op, result.getType(), approximates);
      else if (isPrimitive(op) &&
               isa<FloatType>(scalarTypeOf(result.getType())) &&
               rounds(op, result))
        error = errorOfSum(op, scalarTypeOf(result.getType()), hasConstants);
    }
    if (error == 0)
      return;
    setError(op, error);
    if (isPrimitive(op) && mayUseTf32(op))
      shortened.insert_range(factorsOf(op));
  });
  for (OpOperand *factor : shortened)
    roundToTf32(*factor);
}

bool kb::hasError(Operation *op) { return op->hasAttr(kErrorAttr); }

static double errorOf(Operation *op) {
  return op->getAttrOfType<FloatAttr>(kErrorAttr).getValueAsDouble();
}

Value Perturbation::move(Value exact, Value size, Value isKept) {
  Type real = exact.getType();
  auto scramble = [&](Value bits, uint64_t odd) {
    return out.make<arith::MulIOp>(bits, out.i64(static_cast<int64_t>(odd)));
  };
  Value bits = out.make<arith::BitcastOp>(seed.getType(), exact);
  bits = out.make<arith::XOrIOp>(bits, seed);
  for (uint64_t odd : {0xbf58476d1ce4e5b9, 0x94d049bb133111eb})
    bits = scramble(out.make<arith::XOrIOp>(
                        bits, out.make<arith::ShRUIOp>(bits, out.i64(32))),
                    odd);
  // The draw's size is in [0.5, 1.5], so that few samples measure it well.
  Value isNegative =
      out.make<arith::CmpIOp>(arith::CmpIPredicate::slt, bits, out.i64(0));
  Value draw = out.make<arith::AddFOp>(
      out.make<arith::MulFOp>(out.make<arith::SIToFPOp>(real, bits),
                              out.real(real, 0x1p-63)),
      out.select(isNegative, out.real(real, -0.5), out.real(real, 0.5)));
  Value moves = out.both(
      out.both(out.negate(isKept),
               out.make<arith::CmpFOp>(arith::CmpFPredicate::OLT, size,
                                       out.real(real, INFINITY))),
      out.make<arith::CmpIOp>(arith::CmpIPredicate::ne, seed, out.i64(0)));
  return out.select(
      moves,
      out.make<arith::AddFOp>(exact, out.make<arith::MulFOp>(size, draw)),
      exact);
}

Value Perturbation::ofValue(Operation *op, Value exact) {
  if (!hasError(op))
    return exact;
  Type real = exact.getType(), type = scalarTypeOf(op->getResult(0).getType());
  auto times = [&](Value value, double factor) {
    return out.make<arith::MulFOp>(value, out.real(real, factor));
  };
  Value magnitude = out.make<math::AbsFOp>(exact);
  Value size = times(magnitude, errorOf(op));
  // An exponential multiplies its operand first, and magnifies that rounding.
  if (isa<math::ExpOp, math::PowFOp>(op) && !isNarrow(type)) {
    Value exponent = out.make<arith::SubIOp>(
        out.make<arith::ShRUIOp>(
            out.make<arith::BitcastOp>(seed.getType(), magnitude), out.i64(52)),
        out.i64(1023));
    Value octaves =
        out.make<math::AbsFOp>(out.make<arith::SIToFPOp>(real, exponent));
    size = out.make<arith::AddFOp>(
        size,
        times(out.make<arith::MulFOp>(magnitude, octaves), epsilonOf(type)));
  }
  // Subnormals are evenly spaced, and those of f32 may be flushed to zero.
  if (!type.isF64())
    size = out.make<arith::MaximumFOp>(
        size, out.make<arith::MinimumFOp>(
                  times(magnitude, 0.5),
                  out.real(real, std::max(smallestOf(type) / 2, 0x1p-126))));
  // An f64 counts as exact only if it is as short as an f32.
  auto lowBits =
      static_cast<int64_t>(std::max(epsilonOf(type), 0x1p-23) * 0x1p52) - 1;
  Value rest = out.make<arith::AndIOp>(
      out.make<arith::BitcastOp>(seed.getType(), exact), out.i64(lowBits));
  return move(
      exact, size,
      out.make<arith::CmpIOp>(arith::CmpIPredicate::eq, rest, out.i64(0)));
}

/// The squares of a sum whose terms cancel near the largest f32. Their order
/// decides whether it overflows.
static constexpr double kOrderDecides = -INFINITY;

Value Perturbation::addSquares(Operation *op, Value squares, Value term,
                               Value sum, int64_t count) {
  Type real = sum.getType();
  Value share = out.make<arith::MulFOp>(
      sum, out.real(real, 1 / static_cast<double>(count)));
  Value more = out.make<arith::AddFOp>(
      squares, out.make<arith::AddFOp>(out.make<arith::MulFOp>(term, term),
                                       out.make<arith::MulFOp>(sum, share)));
  if (scalarTypeOf(op->getResult(0).getType()).isF64())
    return more;
  Value opposition =
      out.make<arith::MulFOp>(term, out.make<arith::SubFOp>(term, sum));
  Value cancels =
      out.both(out.make<arith::CmpFOp>(arith::CmpFPredicate::OGT, opposition,
                                       out.real(real, 0x1p244)),
               out.make<arith::CmpFOp>(arith::CmpFPredicate::OLT, more,
                                       out.real(real, INFINITY)));
  return out.select(cancels, out.real(real, kOrderDecides), more);
}

Value Perturbation::ofSum(Operation *op, Value exact, Value squares) {
  Type real = exact.getType();
  // A count, or any other sum of small whole numbers, is exact.
  Value isCount =
      out.both(out.make<arith::CmpFOp>(arith::CmpFPredicate::OEQ, exact,
                                       out.make<math::FloorOp>(exact)),
               out.make<arith::CmpFOp>(arith::CmpFPredicate::OLT, squares,
                                       out.real(real, 0x1p44)));
  Value size = out.make<arith::MulFOp>(out.make<math::SqrtOp>(squares),
                                       out.real(real, errorOf(op)));
  Value isUndecided = out.both(
      out.make<arith::CmpFOp>(arith::CmpFPredicate::OEQ, squares,
                              out.real(real, kOrderDecides)),
      out.make<arith::CmpIOp>(arith::CmpIPredicate::ne, seed, out.i64(0)));
  return out.select(isUndecided, out.real(real, NAN),
                    move(exact, size, isCount));
}
