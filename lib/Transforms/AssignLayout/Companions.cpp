#include "Companions.h"

#include "kb/Analysis/KernelParts.h"

using namespace mlir;
using namespace kb;

namespace {
/// How a primitive moves through a tensor's row-major positions with each step
/// of its body's arguments.
struct Walk {
  Value tensor;
  Shape steps;
};
using Companions = SmallVector<Walk, 4>;
} // namespace

/// What the graph calls a tensor of a kernel's body, if it sees it.
static Value outside(Value tensor, KernelOp kernel) {
  if (auto argument = dyn_cast<BlockArgument>(tensor))
    return kernel.getOperand(argument.getArgNumber());
  for (auto [inner, outer] :
       llvm::zip_equal(yieldedBy(*kernel.getBody()), kernel.getResults()))
    if (inner == tensor)
      return outer;
  return tensor;
}

static Shape stepsOfResult(Operation *op) {
  Shape shape = iterationShapeOf(op);
  auto positionAt = [&](const Indices &point) {
    if (!isa<ScatterOp>(op))
      return linearize(ArrayRef(point).take_front(domainOf(op).size()),
                       domainOf(op));
    Indices target;
    for (Value index : yieldedBy(op->getRegion(0).front()).drop_front(2))
      target.push_back(indexAt(index, point));
    return linearize(target, shapeOf(op->getResult(0)));
  };
  Shape steps;
  for (auto [axis, size] : llvm::enumerate(shape)) {
    Indices first(shape.size()), next = first;
    next[axis] = size > 1 ? 1 : 0;
    steps.push_back((positionAt(next) - positionAt(first)).constant());
  }
  return steps;
}

static Companions companionsIn(Operation *op, KernelOp kernel) {
  // A piece of a concatenation may be that much smaller than the whole.
  constexpr int64_t kMostShrinking = 256;
  Shape shape = iterationShapeOf(op);
  Companions all;
  for (ReadOp read : readsOf(op)) {
    auto positions = TensorSpec::rowMajor(DType::U8, shapeOf(read.getSource()));
    Walk walk{outside(read.getSource(), kernel), {}};
    if (llvm::is_contained(llvm::map_range(all, std::mem_fn(&Walk::tensor)),
                           walk.tensor))
      continue;
    for (unsigned axis = 0; axis < shape.size(); ++axis)
      walk.steps.push_back(std::abs(stepAlong(read, axis, positions)));
    all.push_back(std::move(walk));
  }
  Shape steps = stepsOfResult(op);
  for (Value result : op->getResults())
    all.push_back({outside(result, kernel), steps});
  int64_t most = 0;
  for (const Walk &walk : all)
    most = std::max(most, product(shapeOf(walk.tensor)));
  llvm::erase_if(all, [&](const Walk &walk) {
    return product(shapeOf(walk.tensor)) < most / kMostShrinking;
  });
  return all;
}

/// The axis of `shape` whose stride is `step`.
static std::optional<unsigned> axisWith(int64_t step, ArrayRef<int64_t> shape,
                                        ArrayRef<int64_t> strides) {
  for (auto [axis, size, stride] : llvm::enumerate(shape, strides))
    if (size > 1 && stride == step)
      return axis;
  return std::nullopt;
}

/// Nothing if the tensor is a matrix, or has its last axis innermost.
static std::optional<unsigned> channelsOf(Value tensor) {
  auto type = dyn_cast<RankedTensorType>(tensor.getType());
  if (!type || !type.hasStaticShape() || type.getRank() < 3)
    return std::nullopt;
  TensorSpec spec = specOf(type);
  std::optional<unsigned> axis = axisWith(1, spec.shape, spec.strides);
  return axis && rowMajorStrides(spec.shape)[*axis] > 1 ? axis : std::nullopt;
}

llvm::DenseMap<Value, unsigned>
kb::spreadInnermostAxes(Block &graph, const llvm::DenseSet<Value> &ofRows) {
  constexpr unsigned kImageRank = 4;
  llvm::DenseMap<Value, unsigned> axes;
  Values reached;
  auto reach = [&](Value tensor, std::optional<unsigned> axis) {
    if (axis && axes.try_emplace(tensor, *axis).second)
      reached.push_back(tensor);
  };
  for (Value tensor : graph.getArguments())
    reach(tensor, channelsOf(tensor));
  // So far only results have layouts, and the tensors that they are written
  // into.
  for (KernelOp kernel : graph.getOps<KernelOp>())
    for (Value tensor : kernel->getResults())
      reach(tensor, channelsOf(tensor));
  for (KernelOp kernel : graph.getOps<KernelOp>())
    for (Value tensor : kernel->getResults())
      if (ofRows.contains(tensor) && shapeOf(tensor).size() == kImageRank)
        reach(tensor, kImageRank - 1);
  if (reached.empty())
    return axes;
  llvm::DenseSet<Value> results(llvm::from_range, graph.back().getOperands());
  auto isSettled = [&](Value tensor) {
    return isa<BlockArgument>(tensor) || results.contains(tensor) ||
           ofRows.contains(tensor);
  };

  std::vector<Companions> groups;
  llvm::DenseMap<Value, SmallVector<std::pair<size_t, size_t>>> memberships;
  for (KernelOp kernel : graph.getOps<KernelOp>()) {
    if (std::optional<KernelParts> parts = KernelParts::match(kernel);
        !parts || parts->chain)
      continue;
    for (Operation &op : *kernel.getBody()) {
      if (!isa<MapOp, ReduceOp, ScatterOp>(op))
        continue;
      groups.push_back(companionsIn(&op, kernel));
      for (auto [place, walk] : llvm::enumerate(groups.back()))
        memberships[walk.tensor].emplace_back(groups.size() - 1, place);
    }
  }
  for (size_t next = 0; next < reached.size(); ++next) {
    Value tensor = reached[next];
    int64_t step = rowMajorStrides(shapeOf(tensor))[axes.lookup(tensor)];
    for (auto [group, place] : memberships.lookup(tensor)) {
      const Shape &steps = groups[group][place].steps;
      const auto *along = llvm::find(steps, step);
      if (along == steps.end())
        continue;
      for (const Walk &other : groups[group]) {
        ArrayRef<int64_t> shape = shapeOf(other.tensor);
        if (!isSettled(other.tensor))
          reach(other.tensor, axisWith(other.steps[along - steps.begin()],
                                       shape, rowMajorStrides(shape)));
      }
    }
  }
  return axes;
}
