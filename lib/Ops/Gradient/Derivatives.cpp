// The chain rule inside one body. At a corner the slope is PyTorch's: 0 for
// `abs` and for `max(x, 0)`, and half to each side for `max(x, y)`.

#include "Body.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "llvm/ADT/StringMap.h"

#include <numbers>

using namespace kb;
using namespace kb::gradient;
using namespace kb::ops;
namespace math = mlir::math;
namespace numbers = std::numbers;

namespace {
/// The step from an operation's result back to one of its operands.
struct Step {
  Point &at;
  Operation *op;
  unsigned place;
  /// The gradient of the result.
  Val g;

  Val x() const { return at(op->getOperand(place)).wide(); }
  /// The other of two operands.
  Val other() const { return at(op->getOperand(1 - place)).wide(); }
  Val y() const { return at(op->getResult(0)).wide(); }
};
/// Gives the operand's gradient. Null stands for a slope of 0.
using Rule = Val (*)(const Step &);
} // namespace

static Val ofQuotient(const Step &s) {
  return s.place == 0 ? s.g / s.other() : -(s.g * s.y()) / s.x();
}

static Val ofRemainder(const Step &s) {
  return s.place == 0 ? s.g : -s.g * roundEven((s.other() - s.y()) / s.x());
}

static Val ofPower(const Step &s) {
  Val x = s.x(), other = s.other();
  if (s.place == 0)
    return select(other == 0, 0, s.g * other * ops::pow(x, other - 1));
  Val isFlat = other == 0;
  return select(isFlat && x >= 0, 0, s.g * s.y() * ops::log(other));
}

/// In a sigmoid far below 0, `exp` is infinite and its gradient is 0.
static Val ofExp(const Step &s) {
  Val overflows = isInf(s.y());
  return s.g * select(overflows && s.g == 0, 0, s.y());
}

static Val ofExtreme(const Step &s) {
  Val x = s.x(), other = s.other();
  Val loses = isa<arith::MaximumFOp>(s.op) ? x < other : x > other;
  double share = s.at.body.isActive(s.op->getOperand(1 - s.place)) ? 0.5 : 0;
  Val won = select(x == other, s.g * share, s.g);
  return select(loses, 0, won);
}

static Val ofAbs(const Step &s) {
  Val rising = select(s.x() > 0, s.g, 0);
  return select(s.x() < 0, -s.g, rising);
}

static Val ofAngle(const Step &s) {
  Val x = s.x(), other = s.other();
  Val square = x * x;
  Val slope = other / (square + other * other);
  return s.g * (s.place == 0 ? slope : -slope);
}

static Val ofErf(const Step &s) {
  double scale = (isa<math::ErfOp>(s.op) ? 2 : -2) * numbers::inv_sqrtpi;
  return s.g * (scale * ops::exp(-(s.x() * s.x())));
}

static const llvm::StringMap<Rule> &rules() {
  using S = const Step &;
  Rule same = [](S s) { return s.g; };
  static const llvm::StringMap<Rule> table = {
      {"arith.addf", same},
      {"arith.extf", same},
      {"arith.truncf", same},
      // `pullBack` masks these two.
      {"arith.select", same},
      {"kb.read", same},
      {"arith.subf", [](S s) { return s.place == 0 ? s.g : -s.g; }},
      {"arith.negf", [](S s) { return -s.g; }},
      {"arith.mulf", [](S s) { return s.g * s.other(); }},
      {"arith.divf", ofQuotient},
      {"arith.remf", ofRemainder},
      {"arith.maximumf", ofExtreme},
      {"arith.minimumf", ofExtreme},
      {"math.absf", ofAbs},
      {"math.floor", nullptr},
      {"math.ceil", nullptr},
      {"math.trunc", nullptr},
      {"math.roundeven", nullptr},
      {"math.powf", ofPower},
      {"math.sqrt", [](S s) { return s.g / (2 * s.y()); }},
      {"math.rsqrt", [](S s) { return s.g * (-0.5 * ops::pow(s.y(), 3)); }},
      {"math.exp", ofExp},
      {"math.exp2", [](S s) { return ofExp(s) * numbers::ln2; }},
      {"math.expm1", [](S s) { return s.g * ops::exp(s.x()); }},
      {"math.log", [](S s) { return s.g / s.x(); }},
      {"math.log2", [](S s) { return s.g / (s.x() * numbers::ln2); }},
      {"math.log10", [](S s) { return s.g / (s.x() * numbers::ln10); }},
      {"math.log1p", [](S s) { return s.g / (s.x() + 1); }},
      {"math.sin", [](S s) { return s.g * ops::cos(s.x()); }},
      {"math.cos", [](S s) { return -(s.g * ops::sin(s.x())); }},
      {"math.tan", [](S s) { return s.g * (1 + s.y() * s.y()); }},
      {"math.asin", [](S s) { return s.g * rsqrt(1 - s.x() * s.x()); }},
      {"math.acos", [](S s) { return -(s.g * rsqrt(1 - s.x() * s.x())); }},
      {"math.atan", [](S s) { return s.g / (1 + s.x() * s.x()); }},
      {"math.atan2", ofAngle},
      {"math.sinh", [](S s) { return s.g * ops::cosh(s.x()); }},
      {"math.cosh", [](S s) { return s.g * ops::sinh(s.x()); }},
      {"math.tanh", [](S s) { return s.g * (1 - s.y() * s.y()); }},
      {"math.asinh", [](S s) { return s.g * rsqrt(s.x() * s.x() + 1); }},
      {"math.acosh", [](S s) { return s.g * rsqrt(s.x() * s.x() - 1); }},
      {"math.atanh", [](S s) { return s.g / (1 - s.x() * s.x()); }},
      {"math.erf", ofErf},
      {"math.erfc", ofErf},
  };
  return table;
}

bool gradient::hasDerivative(Operation *op) {
  return rules().contains(op->getName().getStringRef());
}

/// Where the result of `op` is its operand at `place`.
static Mask whereChosen(Point &at, Operation *op, unsigned place) {
  if (auto choice = dyn_cast<arith::SelectOp>(op))
    return place == 1 ? at(choice.getCondition()) : !at(choice.getCondition());
  if (auto read = dyn_cast<ReadOp>(op))
    return !at(read.getGuard());
  return std::nullopt;
}

static void accumulate(std::optional<Adjoint> &total, const Adjoint &part) {
  if (!total) {
    total = part;
    return;
  }
  Val first = total->masked();
  total->value = first + part.masked();
  total->mask = total->mask && part.mask ? *total->mask || *part.mask : Mask();
}

Val gradient::pullBack(Point &at, ArrayRef<Operation *> slice, Value root,
                       const Adjoint &seed, ArrayRef<ReadOp> reads,
                       const Mask &exists) {
  llvm::DenseSet<Value> leadsToReads;
  for (ReadOp read : reads)
    leadsToReads.insert(read.getResult());
  for (Operation *op : slice)
    if (llvm::any_of(op->getOperands(),
                     [&](Value x) { return leadsToReads.contains(x); }))
      leadsToReads.insert(op->getResult(0));

  llvm::DenseMap<Value, std::optional<Adjoint>> adjoints;
  adjoints[root] = Adjoint{seed.value.wide(), seed.mask};
  std::optional<Adjoint> total;
  for (Operation *op : llvm::reverse(slice)) {
    std::optional<Adjoint> own = adjoints.lookup(op->getResult(0));
    Rule rule = rules().lookup(op->getName().getStringRef());
    if (!own || !rule)
      continue;
    if (auto read = dyn_cast<ReadOp>(op); llvm::is_contained(reads, read))
      accumulate(total, {own->value,
                         both(own->mask,
                              read.getGuard() ? at(read.getGuard()) : Mask())});
    for (auto [place, operand] : llvm::enumerate(op->getOperands())) {
      if (!leadsToReads.contains(operand))
        continue;
      Val slope = rule({at, op, static_cast<unsigned>(place), own->value});
      accumulate(adjoints[operand],
                 {slope.to(computedIn(*dtypeOf(operand.getType()))),
                  both(own->mask, whereChosen(at, op, place))});
    }
  }
  if (!total)
    return constant(0, DType::F32);
  return Adjoint{total->value, both(total->mask, exists)}.masked();
}
