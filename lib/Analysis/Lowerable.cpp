#include "kb/Analysis/Lowerable.h"

#include "kb/Analysis/Access.h"
#include "kb/Analysis/Places.h"
#include "kb/Dialect/KBT/KBT.h"

#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;
using namespace kb;

static Error checkArgument(func::FuncOp graph, BlockArgument argument) {
  unsigned number = argument.getArgNumber();
  auto given = graph.getArgAttrOfType<StringAttr>(number, kNameAttr);
  std::string name = given ? "the argument '" + given.str() + "'"
                           : "argument " + std::to_string(number);
  auto tensor = dyn_cast<RankedTensorType>(argument.getType());
  if (!tensor || !tensor.hasStaticShape() || !dtypeOf(tensor.getElementType()))
    return unsupported("{0} must be a tensor with a static shape and one of "
                       "kb's element types",
                       name);
  return withContext(name, specOf(tensor).validate());
}

/// The passes lay out a result as its attributes say, whatever its type says.
static Error checkResults(func::FuncOp graph) {
  KB_ASSIGN(std::vector<ResultPlace> places, placesOf(graph));
  for (auto [number, result, place] :
       llvm::enumerate(yieldedBy(graph.front()), places)) {
    auto type = cast<RankedTensorType>(result.getType());
    auto trim = result.getDefiningOp<TrimOp>();
    if (trim && (isa<BlockArgument>(trim.getSource()) ||
                 isa<BlockArgument>(trim.getCount())))
      return unsupported("result {0} trims an argument, or trims to one; the "
                         "graph must compute both operands of kb.trim",
                         number);
    if (type.hasStaticShape() && type.getEncoding() && result.getDefiningOp() &&
        specOf(type) != specOf(typeIn(place, result)))
      return invalid("result {0} has a layout in its type, which '{1}' must "
                     "give too",
                     number, kStridesAttr);
  }
  return Error::success();
}

/// These have neither a lowering to LLVM nor a function in libdevice.
static bool lacksLowering(Operation *op) {
  return isa<arith::CeilDivSIOp, arith::CeilDivUIOp, arith::FloorDivSIOp,
             arith::IndexCastUIOp, arith::ScalingExtFOp, arith::ScalingTruncFOp,
             math::CbrtOp, math::ClampFOp, math::FPowIOp, math::IPowIOp,
             math::IsInfOp, math::IsNormalOp>(op);
}

/// Only a linear index is sure to reach both ends of its range.
static Error checkBounds(ReadOp read) {
  if (read.getGuard() || !isAffine(read) ||
      product(iterationShapeOf(read->getParentOp())) == 0)
    return Error::success();
  Shape sizes(shapeOf(read.getSource()));
  if (read.getIndices().size() != sizes.size())
    sizes = {product(sizes)};
  IndexAnalysis analysis;
  for (auto [axis, value, size] : llvm::enumerate(read.getIndices(), sizes)) {
    Index index = analysis.get(value);
    if (Interval range = index.range();
        index.isLinear() && !range.within(0, size - 1))
      return invalid("index {0} of kb.read goes from {1} to {2}, must be in "
                     "[0, {3}) or have a guard",
                     axis, range.min, range.max, size);
  }
  return Error::success();
}

static Error checkScalar(Operation *op) {
  StringRef name = op->getName().getStringRef();
  if (auto read = dyn_cast<ReadOp>(op))
    return checkBounds(read);
  if (name == "vector.print")
    return unsupported("vector.print must stand in a block's program, at the "
                       "stage kbt");
  if (!isa<IndexOp, AsIndexOp, SizeOp, CheckOp, YieldOp>(op) &&
      (!llvm::isa_and_nonnull<arith::ArithDialect, math::MathDialect>(
           op->getDialect()) ||
       lacksLowering(op)))
    return unsupported("kb cannot lower {0} in the body of a primitive", name);
  for (Type type : op->getResultTypes())
    if (!type.isIndex() && !dtypeOf(type))
      return unsupported("{0} gives {1}, must give an index or one of kb's "
                         "element types",
                         name, type);
  return Error::success();
}

static Error checkOperation(Operation *op) {
  if (isPrimitive(op->getParentOp()))
    return checkScalar(op);
  if (isPrimitive(op) ||
      isa<CallOp, KernelOp, TrimOp, YieldOp, kbt::LaunchOp, func::ReturnOp>(op))
    return Error::success();
  return unsupported("kb cannot lower {0}: a graph must hold only kb.op, "
                     "primitives and kb.kernel",
                     op->getName().getStringRef());
}

std::optional<Refusal> kb::whyBodyNotLowerable(func::FuncOp graph) {
  std::optional<Refusal> refusal;
  auto refuses = [&](Location location, Error error) {
    if (error)
      refusal = Refusal{location, takeFailure(std::move(error))};
    return refusal.has_value();
  };
  if (!graph.getBody().hasOneBlock() ||
      !isa<func::ReturnOp>(graph.front().back()))
    return Refusal{graph.getLoc(),
                   {ErrorKind::Invalid,
                    "the function must be one block that ends in a return"}};
  for (BlockArgument argument : graph.getArguments())
    if (refuses(argument.getLoc(), checkArgument(graph, argument)))
      return refusal;
  graph.front().walk<WalkOrder::PreOrder>([&](Operation *op) {
    return refuses(op->getLoc(), checkOperation(op)) ? WalkResult::interrupt()
                                                     : WalkResult::advance();
  });
  return refusal;
}

std::optional<Refusal> kb::whyNotLowerable(func::FuncOp graph) {
  if (std::optional<Refusal> refusal = whyBodyNotLowerable(graph))
    return refusal;
  if (Error error = checkResults(graph))
    return Refusal{graph.front().back().getLoc(),
                   takeFailure(std::move(error))};
  return std::nullopt;
}
