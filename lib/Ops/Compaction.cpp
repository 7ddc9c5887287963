// Operators that keep some elements and close the gaps.

#include "Definition.h"

using namespace kb;
using namespace kb::ops;

/// A running count of the kept positions says where each one goes.
static Expected<Tensors> compress(const Call &call) {
  Tensor input = call.tensor("input");
  KB_ASSIGN(Tensor condition, call.tensorOfRank("condition", 1));
  if (condition.dtype() != DType::Bool)
    return invalid("'condition' is {0}, must be bool",
                   toString(condition.dtype()));
  Shape shape = {product(input.shape())};
  int64_t axis = 0;
  if (call.has("axis")) {
    KB_ASSIGN(axis, call.axis("axis", input.rank()));
    shape = Shape(input.shape());
  }
  int64_t length = condition.size(0), available = shape[axis];
  Shape domain = shape;
  domain[axis] = length;
  shape[axis] = std::min(length, available);

  DType counter = length <= INT32_MAX ? DType::I32 : DType::I64;
  auto isKept = [&](const Idx &i) {
    return condition(i) && inside(i, available);
  };
  Tensor kept = scan(Combiner::Add, length, 0, counter, [&](Idxs i) {
    check(!(condition(i) && !inside(i[0], available)),
          "'condition' is true past the " + llvm::Twine(available) +
              " positions of 'input'");
    return isKept(i[0]);
  });
  Tensor output = scatter(shape, input.dtype(), domain, [&](Idxs i) {
    IdxList to(i);
    to[axis] = trustedIndex(kept(i[axis]), shape[axis] + 1) - 1;
    return Write{isKept(i[axis]), input.where(inside(i[axis], available), i),
                 to};
  });
  Tensor count = map({}, DType::I64, [&](Idxs) {
    return length == 0 ? constant(0, counter) : kept(Idx(length - 1));
  });
  return Tensors{trim(output, axis, count)};
}

/// The indices of the elements that are not zero, which lie along `countAxis`.
static Body nonZero(StringRef name, int64_t countAxis) {
  return [=](const Call &call) -> Expected<Tensors> {
    Tensor x = call.tensor(name);
    int64_t length = x.numElements();
    Shape shape(2, x.rank());
    shape[countAxis] = length;
    KB_TRY(checkShape(name, shape));
    DType counter = length <= INT32_MAX ? DType::I32 : DType::I64;
    Tensor flat = reshape(x, length);
    auto isKept = [&](const Idx &i) { return flat(i).to(DType::Bool); };
    Tensor kept = scan(Combiner::Add, length, 0, counter,
                       [&](Idxs i) { return isKept(i[0]); });
    Tensor count = map({}, DType::I64, [&](Idxs) {
      return length == 0 ? constant(0, counter) : kept(Idx(length - 1));
    });
    if (product(shape) == 0)
      return Tensors{trim(full(shape, call.indexType(), 0), countAxis, count)};
    Tensor output =
        scatter(shape, call.indexType(), {length, x.rank()}, [&](Idxs i) {
          IdxList place = unflatten(i[0], x.shape());
          Idx index = place[0];
          for (int64_t axis = 1; axis < x.rank(); ++axis)
            index = select(i[1] == axis, place[axis], index);
          IdxList to(2, i[1]);
          to[countAxis] = trustedIndex(kept(i[0]), length + 1) - 1;
          return Write{isKept(i[0]), index.to(call.indexType()), to};
        });
    return Tensors{trim(output, countAxis, count)};
  };
}

void ops::registerCompaction(Registry &registry) {
  registry.add("onnx.NonZero", "X -> Y", nonZero("X", 1));
  registry.add("aten.nonzero", "self -> output", nonZero("self", 0));
  registry.add("onnx.Compress", "input, condition, axis: int? -> output",
               compress);
}
