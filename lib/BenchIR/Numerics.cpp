// Follows floats through a graph, to learn how far a correct kernel may be from
// the reference, and on which integers it must be exact.

#include "Follower.h"

#include "kb/Analysis/Access.h"
#include "kb/Analysis/Chain.h"
#include "kb/Analysis/Factor.h"

#include "mlir/Dialect/Math/IR/Math.h"

#include <cmath>

using namespace mlir;
using namespace kb;

namespace {
/// What is known of the elements of a tensor, or of one value in a body.
struct Facts {
  /// On inputs that are small integers: a bound on its size, and a number that
  /// it is a multiple of.
  double size = 0, grain = 1;
  /// Whether a kernel and the reference may differ here.
  bool inexact = false;
  bool summed = false;
  /// Whether it comes from a sum that could start a chain, and whether a
  /// rounding has changed it since. A chain may leave that rounding out.
  bool mayChain = false, isRoundedInChain = false;
  /// Along the worst path: the library functions, the roundings to 16 bits that
  /// may go either way, and the sums.
  int64_t functions = 0, narrowRoundings = 0, depth = 0;

  void include(const Facts &other) {
    size = std::max(size, other.size);
    grain = std::min(grain, other.grain);
    inexact |= other.inexact;
    summed |= other.summed;
    mayChain |= other.mayChain;
    isRoundedInChain |= other.isRoundedInChain;
    functions = std::max(functions, other.functions);
    narrowRoundings = std::max(narrowRoundings, other.narrowRoundings);
    depth = std::max(depth, other.depth);
  }
};

class Follower {
public:
  /// Inputs are integers in [-bound, bound].
  Follower(func::FuncOp graph, int64_t bound);

  Facts of(Value value) const { return facts.lookup(value); }

  bool exact = true, movesOnly = true, linearInSums = true;
  bool reproducible = true;
  int64_t longestSum = 0;

private:
  void followScalar(Operation *op);
  void followPrimitive(Operation *op);
  void combine(Facts &terms, Combiner combiner, Type type, int64_t count);
  void round(Facts &result, Type type);

  llvm::DenseMap<Value, Facts> facts;
};
} // namespace

static bool isReal(Type type) { return isa<FloatType>(scalarTypeOf(type)); }

static double epsilonOf(Type type) {
  return std::exp2(1.0 -
                   cast<FloatType>(scalarTypeOf(type)).getFPMantissaWidth());
}

/// Notes that arithmetic gave `result`.
void Follower::round(Facts &result, Type type) {
  result.inexact = true;
  exact &= result.size / result.grain <= 2 / std::max(epsilonOf(type), 0x1p-23);
  result.narrowRoundings += byteWidth(type) <= 2;
}

void Follower::combine(Facts &terms, Combiner combiner, Type type,
                       int64_t count) {
  if (!isReal(type))
    return;
  movesOnly = false;
  exact &= combiner != Combiner::Mul;
  if (combiner == Combiner::Mul)
    terms.functions += static_cast<int64_t>(std::sqrt(count));
  if (combiner == Combiner::Add) {
    longestSum = std::max(longestSum, count);
    terms.size *= static_cast<double>(count);
    terms.summed = true;
    exact &= !terms.isRoundedInChain;
    terms.mayChain = count <= kLargestChainWidth;
    ++terms.depth;
  }
  if (combiner == Combiner::Add || combiner == Combiner::Mul)
    round(terms, type);
}

void Follower::followScalar(Operation *op) {
  Value value = op->getResult(0);
  Facts result;
  for (Value operand : op->getOperands())
    result.include(of(operand));
  if (!isReal(value.getType())) {
    // A comparison with a sum sees another number if its terms lose their
    // signs.
    linearInSums &= !result.summed;
    facts[value].depth = result.depth;
    return;
  }
  movesOnly &= isa<ReadOp, arith::SelectOp, arith::ConstantOp>(op);
  if (auto constant = dyn_cast<arith::ConstantOp>(op)) {
    result.size =
        std::abs(cast<FloatAttr>(constant.getValue()).getValueAsDouble());
    result.grain = result.size == std::trunc(result.size) ? 1 : 0.25;
    exact &= result.size <= 4 && 4 * result.size == std::trunc(4 * result.size);
  } else if (isa<arith::AddFOp, arith::SubFOp, arith::MulFOp>(op)) {
    Facts a = of(op->getOperand(0)), b = of(op->getOperand(1));
    bool multiplies = isa<arith::MulFOp>(op);
    result.size = multiplies ? a.size * b.size : a.size + b.size;
    result.grain = multiplies ? a.grain * b.grain : result.grain;
    linearInSums &= !(multiplies && a.summed && b.summed);
    round(result, value.getType());
  } else if (isa<arith::TruncFOp>(op)) {
    result.narrowRoundings += result.inexact && byteWidth(value.getType()) <= 2;
    result.isRoundedInChain |=
        result.mayChain && byteWidth(value.getType()) == 2 &&
        result.size / result.grain > 2 / epsilonOf(value.getType());
  } else if (!isa<ReadOp, arith::SelectOp, arith::NegFOp, arith::ExtFOp,
                  arith::MaximumFOp, arith::MinimumFOp, math::AbsFOp>(op)) {
    exact = false;
    linearInSums &= isa<arith::DivFOp>(op)  ? !of(op->getOperand(1)).summed
                    : isa<math::SqrtOp>(op) ? true
                                            : !result.summed;
    result.functions += isa<math::MathDialect>(op->getDialect());
    round(result, value.getType());
  }
  facts[value] = result;
}

/// How many points of `scatter` may write one element.
static int64_t writersOf(ScatterOp scatter) {
  Shape sizes(scatter.getDomain());
  for (Value index : yieldedBy(*scatter.getBody()).drop_front(2))
    if (auto axis = dyn_cast<BlockArgument>(index))
      sizes[axis.getArgNumber()] = 1;
  return product(sizes);
}

void Follower::followPrimitive(Operation *op) {
  ValueRange yields = yieldedBy(op->getRegion(0).front());
  for (auto [i, value] : llvm::enumerate(op->getResults())) {
    Type type = value.getType();
    Facts result = of(yields[isa<ScatterOp>(op) ? 1 : i]);
    if (auto reduce = dyn_cast<ReduceOp>(op)) {
      combine(result, combinersOf(reduce.getCombiners())[i], type,
              product(reduce.getInner()));
    } else if (auto contract = dyn_cast<ContractOp>(op)) {
      Facts rhs = of(yieldedBy(contract.getRhs().front())[0]), lhs = result;
      result.include(rhs);
      result.size = lhs.size * rhs.size;
      result.grain = lhs.grain * rhs.grain;
      exact &= !op->hasAttr(kPiecesAttr);
      combine(result, Combiner::Add, type, product(contract.getInner()));
    } else if (auto scan = dyn_cast<ScanOp>(op)) {
      combine(result, scan.getCombiner(), type,
              scan.getDomain()[scan.getAxis()]);
    } else if (auto scatter = dyn_cast<ScatterOp>(op)) {
      result.include(of(scatter.getInit()));
      std::optional<Combiner> combiner = scatter.getCombiner();
      if (combiner)
        combine(result, *combiner, type, writersOf(scatter) + 1);
      reproducible &= !isReal(type) ||
                      (combiner != Combiner::Add && combiner != Combiner::Mul);
    }
    if (isReal(type))
      facts[value] = result;
    else
      for (Value yield : yields)
        facts[value].depth = std::max(of(yield).depth, of(value).depth);
  }
}

Follower::Follower(func::FuncOp graph, int64_t bound) {
  for (Value input : graph.getArguments())
    facts[input].size = static_cast<double>(bound);
  graph.walk([&](Operation *op) {
    if (isPrimitive(op))
      followPrimitive(op);
    else if (auto trim = dyn_cast<TrimOp>(op))
      facts.insert({trim, of(trim.getSource())});
    else if (op->getNumResults() == 1 && isPrimitive(op->getParentOp()))
      followScalar(op);
  });
}

static Numerics analyze(func::FuncOp graph) {
  Numerics numerics;
  graph.walk([&](Operation *op) {
    double points = isPrimitive(op)
                        ? static_cast<double>(product(iterationShapeOf(op)))
                        : 0;
    // The reference compares each key with all of its row.
    if (auto sort = dyn_cast<SortOp>(op))
      points *= static_cast<double>(sort.getDomain()[sort.getAxis()]);
    numerics.work += points;
    if (auto scatter = dyn_cast<ScatterOp>(op))
      numerics.overwrites |= scatter.getInit() && !scatter.getCombiner();
  });
  Follower follower(graph, 1);
  numerics.longestSum = follower.longestSum;
  numerics.movesOnly = follower.movesOnly;
  numerics.exactOnIntegers = follower.exact;
  numerics.linearInSums = follower.linearInSums;
  numerics.reproducible = follower.reproducible;
  while (follower.exact && !Follower(graph, numerics.exactBound).exact)
    --numerics.exactBound;
  for (Value result : yieldedBy(graph.front())) {
    numerics.depth = std::max(numerics.depth, follower.of(result).depth);
    if (!isReal(result.getType()))
      continue;
    Facts facts = follower.of(result);
    numerics.functions = std::max(numerics.functions, facts.functions);
    // The result's own rounding is in every tolerance.
    numerics.roundsIntermediates |=
        facts.narrowRoundings > (byteWidth(result.getType()) <= 2 ? 1 : 0);
  }
  return numerics;
}

Expected<Numerics> kb::lowerAndAnalyze(Job &job) {
  KB_ASSIGN(func::FuncOp graph, graphOf(*job.module));
  auto operators = llvm::range_size(graph.getOps<CallOp>());
  auto steps = operators;
  graph.walk([&](Operation *op) { steps += isPrimitive(op); });
  KB_TRY(job.lowerToPrimitives());
  Numerics numerics = analyze(graph);
  numerics.isComposite = steps > 1;
  // One operator is held to the formula, however many sums it has.
  if (operators == 1 && steps == 1)
    numerics.depth = 0;
  return numerics;
}

Expected<Numerics> kb::analyzeNumerics(StringRef source, const Target &target) {
  return guarded([&]() -> Expected<Numerics> {
    Job job(target);
    KB_TRY(job.parse(source, "op.mlir"));
    return lowerAndAnalyze(job);
  });
}
