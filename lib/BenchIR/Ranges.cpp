// Learns from a graph's primitives which random values suit its inputs. With
// all of them in [-1, 1), a variance would be negative, and the activations of
// a deep f16 network would overflow after a few layers.

#include "Follower.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"

#include <cmath>

using namespace mlir;
using namespace kb;

namespace {
/// Of an input's uses, the latest in this list decides.
enum class Use : uint8_t {
  Plain,
  Bias,
  Gain,
  Weight,
  Positive,
  Divisor,
  Index
};

struct Wish {
  Use use = Use::Plain;
  /// The size of a weight, or the bound of an index.
  double limit = 0;
};

struct Origin {
  /// The input whose elements these are, but for moves and constants.
  std::optional<unsigned> input;
  /// Whether they have been through a maximum, which halves their energy.
  bool rectified = false;
};

class Reader {
public:
  explicit Reader(func::FuncOp graph);

  std::vector<Wish> wishes;

private:
  void wish(Value value, Use use, double limit = 0);
  void noteProduct(Value a, Value b, Operation *primitive);
  void noteUses(Operation *op);
  void passOn(Operation *op);

  func::FuncOp graph;
  llvm::DenseMap<Value, Origin> origins;
};
} // namespace

static bool isConstant(Value value) {
  return matchPattern(value, m_Constant());
}

void Reader::wish(Value value, Use use, double limit) {
  std::optional<unsigned> input = origins.lookup(value).input;
  if (!input)
    return;
  Wish &old = wishes[*input];
  if (use > old.use || (use == old.use && limit < old.limit))
    old = {use, limit};
}

void Reader::noteProduct(Value a, Value b, Operation *primitive) {
  if (origins.lookup(a).input > origins.lookup(b).input)
    std::swap(a, b);
  if (isConstant(a) || origins.lookup(a).input == origins.lookup(b).input)
    return;
  if (!isa<ReduceOp, ContractOp>(primitive))
    return wish(b, Use::Gain);
  // A draw from [-s, s) has the variance s^2 / 3.
  auto terms =
      static_cast<double>(product(ArrayRef<int64_t>(iterationShapeOf(primitive))
                                      .drop_front(domainOf(primitive).size())));
  double variance = origins.lookup(a).rectified ? 2 : 1;
  wish(b, Use::Weight, std::sqrt(3 * variance / std::max(terms, 1.0)));
}

void Reader::noteUses(Operation *op) {
  Operation *primitive = op->getParentOp();
  if (auto index = dyn_cast<AsIndexOp>(op)) {
    wish(index.getInput(), Use::Index, static_cast<double>(index.getBound()));
  } else if (isa<math::SqrtOp, math::RsqrtOp, math::LogOp, math::Log2Op,
                 math::Log10Op>(op)) {
    wish(op->getOperand(0), Use::Positive);
  } else if (isa<arith::DivFOp>(op)) {
    wish(op->getOperand(1), Use::Positive);
  } else if (isa<arith::DivSIOp, arith::DivUIOp, arith::RemSIOp,
                 arith::RemUIOp>(op)) {
    wish(op->getOperand(1), Use::Divisor);
  } else if (isa<arith::MulFOp>(op)) {
    noteProduct(op->getOperand(0), op->getOperand(1), primitive);
  } else if (isa<arith::AddFOp, arith::SubFOp>(op)) {
    for (Value term : op->getOperands())
      if (std::optional<unsigned> input = origins.lookup(term).input;
          input && product(shapeOf(graph.getArgument(*input))) <
                       product(iterationShapeOf(primitive)))
        wish(term, Use::Bias);
  }
}

void Reader::passOn(Operation *op) {
  Value result = op->getResult(0);
  bool isFloat = isa<FloatType>(result.getType());
  if (isa<ReadOp, arith::ExtFOp, arith::TruncFOp>(op)) {
    origins.insert({result, origins.lookup(op->getOperand(0))});
  } else if (isa<arith::MaximumFOp, arith::MinimumFOp>(op)) {
    Origin origin;
    origin.rectified = isa<arith::MaximumFOp>(op) ||
                       origins.lookup(op->getOperand(0)).rectified;
    origins.insert({result, origin});
  } else if (isa<arith::SelectOp>(op) || (!isFloat && !isa<AsIndexOp>(op)) ||
             (isa<arith::AddFOp>(op) &&
              llvm::any_of(op->getOperands(), isConstant))) {
    for (Value operand :
         llvm::drop_begin(op->getOperands(), isa<arith::SelectOp>(op) ? 1 : 0))
      if (Origin origin = origins.lookup(operand);
          (origin.input || origin.rectified) &&
          isa<FloatType>(operand.getType()) == isFloat)
        origins.insert({result, origin});
  }
}

Reader::Reader(func::FuncOp graph)
    : wishes(graph.getNumArguments()), graph(graph) {
  for (BlockArgument input : graph.getArguments())
    origins[input].input = input.getArgNumber();
  graph.walk([&](Operation *op) {
    if (auto map = dyn_cast<MapOp>(op)) {
      origins.insert({map, origins.lookup(yieldedBy(*map.getBody())[0])});
    } else if (auto contract = dyn_cast<ContractOp>(op)) {
      noteProduct(yieldedBy(contract.getLhs().front())[0],
                  yieldedBy(contract.getRhs().front())[0], op);
    } else if (op->getNumResults() == 1 && isPrimitive(op->getParentOp())) {
      noteUses(op);
      passOn(op);
    }
  });
}

static std::optional<kb::Range> rangeFor(Wish wish, DType dtype, bool isDeep) {
  if (wish.use == Use::Index && dtype != DType::Bool) {
    double largest = std::exp2(8.0 * static_cast<double>(byteWidth(dtype)) - 1);
    return kb::Range(0, std::min(wish.limit, largest));
  }
  if (wish.use == Use::Divisor)
    return kb::Range(1, 100);
  if (wish.use == Use::Positive || (isDeep && wish.use == Use::Gain))
    return kb::Range(0.75, 1.25);
  if (isDeep && wish.use == Use::Weight)
    return kb::Range(-wish.limit, wish.limit);
  if (isDeep && wish.use == Use::Bias)
    return kb::Range(-0.25, 0.25);
  return std::nullopt;
}

Expected<std::vector<std::optional<kb::Range>>>
kb::suggestRanges(const GraphModule &module) {
  return guarded([&]() -> Expected<std::vector<std::optional<kb::Range>>> {
    KB_ASSIGN(Target target, Target::forArch("sm_90a"));
    Job job(target);
    KB_TRY(job.load(module));
    KB_ASSIGN(Numerics numerics, lowerAndAnalyze(job));
    KB_ASSIGN(func::FuncOp function, graphOf(*job.module));
    Reader reader(function);
    std::vector<std::optional<kb::Range>> ranges;
    for (auto [wish, type] :
         llvm::zip_equal(reader.wishes, function.getArgumentTypes()))
      ranges.push_back(rangeFor(wish, specOf(type).dtype, numerics.isDeep()));
    return ranges;
  });
}
