// Operators that give a tensor's elements another shape or order, or copy them.

#include "Movement.h"

using namespace kb;
using namespace kb::ops;

/// One entry of `shape` may be -1, for what is left.
static Expected<Tensors> reshapeTo(const Tensor &x, StringRef name,
                                   Shape shape) {
  std::string given = toString(shape);
  int64_t *open = llvm::find(shape, -1);
  if (open != shape.end())
    *open = 1;
  KB_TRY(checkShape(name, shape));
  bool isAmbiguous = open != shape.end() && product(shape) == 0;
  if (open != shape.end() && !isAmbiguous)
    *open = x.numElements() / product(shape);
  if (isAmbiguous || product(shape) != x.numElements())
    return invalid("'{0}' is {1}, which does not fit the {2} elements of the "
                   "shape {3}",
                   name, given, x.numElements(), toString(x.shape()));
  return Tensors{reshape(x, shape)};
}

static Expected<Tensors> onnxReshape(const Call &call) {
  Tensor data = call.tensor("data");
  Shape shape = call.integers("shape");
  for (auto [axis, size] : llvm::enumerate(shape)) {
    if (size != 0 || call.flag("allowzero"))
      continue;
    if (axis >= data.shape().size())
      return invalid("'shape' has a 0 at place {0}, where 'data' has no axis "
                     "to copy",
                     axis);
    size = data.shape()[axis];
  }
  return reshapeTo(data, "shape", shape);
}

static Expected<Tensors> onnxFlatten(const Call &call) {
  Tensor input = call.tensor("input");
  int64_t axis = call.integer("axis", 1);
  if (axis < -input.rank() || axis > input.rank())
    return invalid("'axis' is {0}, must be in [{1}, {2}]", axis, -input.rank(),
                   input.rank());
  axis += axis < 0 ? input.rank() : 0;
  Shape shape = {product(input.shape().take_front(axis)),
                 product(input.shape().drop_front(axis))};
  KB_TRY(checkShape("axis", shape));
  return Tensors{reshape(input, shape)};
}

/// PyTorch keeps a listed axis that is longer than 1, and ONNX refuses it.
static Body squeeze(StringRef input, StringRef list, bool refusesLong) {
  return [=](const Call &call) -> Expected<Tensors> {
    Tensor x = call.tensor(input);
    KB_ASSIGN(Shape axes,
              axesOrAll(call, list,
                        std::max<int64_t>(x.rank(), refusesLong ? 0 : 1)));
    Shape shape;
    for (auto [axis, size] : llvm::enumerate(x.shape())) {
      bool isListed = llvm::is_contained(axes, static_cast<int64_t>(axis));
      if (isListed && size != 1 && refusesLong && call.has(list))
        return invalid("'{0}' names axis {1}, whose size is {2} and must be 1",
                       list, axis, size);
      if (!isListed || size != 1)
        shape.push_back(size);
    }
    return Tensors{reshape(x, shape)};
  };
}

static Body unsqueeze(StringRef input, StringRef list) {
  return [=](const Call &call) -> Expected<Tensors> {
    Tensor x = call.tensor(input);
    auto added = static_cast<int64_t>(call.integers(list).size());
    KB_ASSIGN(Shape axes, call.axes(list, x.rank() + added));
    llvm::sort(axes);
    Shape shape(x.shape());
    for (int64_t axis : axes)
      shape.insert(shape.begin() + axis, 1);
    KB_TRY(checkShape(list, shape));
    return Tensors{reshape(x, shape)};
  };
}

/// Axis `k` of the result is axis `order[k]` of `x`.
static Tensor permuted(const Tensor &x, ArrayRef<int64_t> order) {
  Shape shape;
  for (int64_t axis : order)
    shape.push_back(x.size(axis));
  return gather(x, shape, [&](Idxs i) {
    IdxList from(i);
    for (auto [axis, index] : llvm::zip_equal(order, i))
      from[axis] = index;
    return from;
  });
}

/// With no list, the axes are reversed.
static Body permute(StringRef input, StringRef list) {
  return [=](const Call &call) -> Expected<Tensors> {
    Tensor x = call.tensor(input);
    KB_ASSIGN(Shape order, axesOrAll(call, list, x.rank()));
    if (!call.has(list))
      std::ranges::reverse(order);
    if (order.size() != x.shape().size())
      return invalid("'{0}' is {1}, must have {2} entries", list,
                     toString(order), x.rank());
    return Tensors{permuted(x, order)};
  };
}

static Expected<Tensors> atenTranspose(const Call &call) {
  Tensor self = call.tensor("self");
  int64_t rank = std::max<int64_t>(self.rank(), 1);
  KB_ASSIGN(int64_t first, call.axis("dim0", rank));
  KB_ASSIGN(int64_t second, call.axis("dim1", rank));
  Shape order = axesBelow(self.rank());
  if (first != second)
    std::swap(order[first], order[second]);
  return Tensors{permuted(self, order)};
}

static Tensors broadcasted(const Tensor &x, ArrayRef<int64_t> shape,
                           DType dtype) {
  return {map(shape, dtype, [&](Idxs i) { return x.broadcast(i); })};
}

static Expected<Tensors> onnxExpand(const Call &call) {
  Tensor input = call.tensor("input");
  std::optional<Shape> shape =
      broadcastShapes(input.shape(), call.integers("shape"));
  if (!shape)
    return invalid("'shape' is {0}, must broadcast with {1}",
                   toString(call.integers("shape")), toString(input.shape()));
  KB_TRY(checkShape("shape", *shape));
  return broadcasted(input, *shape, input.dtype());
}

static Expected<Tensors> atenExpand(const Call &call) {
  Tensor self = call.tensor("self");
  Shape shape = call.integers("size");
  for (auto [size, own] :
       llvm::zip(llvm::reverse(shape), llvm::reverse(self.shape())))
    size = size == -1 ? own : size;
  KB_TRY(checkShape("size", shape));
  if (!broadcastsTo(self.shape(), shape))
    return invalid("'size' is {0}, to which {1} does not broadcast",
                   toString(shape), toString(self.shape()));
  return broadcasted(self, shape, self.dtype());
}

static Expected<Tensors> atenCopy(const Call &call) {
  Tensor self = call.tensor("self"), src = call.tensor("src");
  if (!broadcastsTo(src.shape(), self.shape()))
    return invalid("'src' has the shape {0}, must broadcast to {1}",
                   toString(src.shape()), toString(self.shape()));
  return broadcasted(src, self.shape(), self.dtype());
}

/// Where `addsAxes`, further repeats add axes at the front.
static Body tile(StringRef input, bool addsAxes) {
  return [=](const Call &call) -> Expected<Tensors> {
    Tensor x = call.tensor(input);
    size_t rank = std::max(x.shape().size(),
                           addsAxes ? call.integers("repeats").size() : 0);
    KB_ASSIGN(Shape shape, call.sizes("repeats", rank, 0));
    for (auto [size, own] :
         llvm::zip(llvm::reverse(shape), llvm::reverse(x.shape())))
      size = product({size, own});
    KB_TRY(checkShape("repeats", shape));
    return Tensors{gather(x, shape, [&](Idxs i) {
      IdxList from(i.take_back(x.rank()));
      for (auto [index, size] : llvm::zip_equal(from, x.shape()))
        index = index % size;
      return from;
    })};
  };
}

static Expected<Tensors> atenFlip(const Call &call) {
  Tensor self = call.tensor("self");
  KB_ASSIGN(Shape axes, call.axes("dims", std::max<int64_t>(self.rank(), 1)));
  return Tensors{gather(self, self.shape(), [&](Idxs i) {
    IdxList from(i);
    for (int64_t axis : axes)
      if (axis < self.rank())
        from[axis] = Idx(self.size(axis) - 1) - i[axis];
    return from;
  })};
}

/// Moves squares of pixels into the channels, or back. In the mode CRD, the
/// pixels of a square are neighbours among the channels.
static Body moveBlocks(bool toDepth) {
  return [=](const Call &call) -> Expected<Tensors> {
    KB_ASSIGN(Tensor x, call.tensorOfRank("input", 4));
    KB_ASSIGN(StringRef mode, call.choice("mode", {"DCR", "CRD"}));
    KB_ASSIGN(Shape given, call.sizes("blocksize", 1, 1));
    int64_t b = given[0], n = x.size(0), c = x.size(1), h = x.size(2),
            w = x.size(3);
    if (toDepth ? h % b != 0 || w % b != 0 : c % (b * b) != 0)
      return invalid("'blocksize' is {0}, which does not divide 'input' of the "
                     "shape {1}",
                     b, toString(x.shape()));
    Shape shape = toDepth
                      ? Shape{n, product({c, b, b}), h / b, w / b}
                      : Shape{n, c / (b * b), product({h, b}), product({w, b})};
    KB_TRY(checkShape("blocksize", shape));
    int64_t depth = std::min(c, shape[1]);
    return Tensors{gather(x, shape, [&](Idxs i) -> IdxList {
      if (toDepth) {
        Idx channel = mode == "DCR" ? i[1] % depth : i[1] / (b * b);
        Idx pixel = mode == "DCR" ? i[1] / depth : i[1] % (b * b);
        return {i[0], channel, i[2] * b + pixel / b, i[3] * b + pixel % b};
      }
      Idx pixel = i[2] % b * b + i[3] % b;
      return {i[0],
              mode == "DCR" ? pixel * depth + i[1] : i[1] * (b * b) + pixel,
              i[2] / b, i[3] / b};
    })};
  };
}

static Expected<Tensors> onnxShape(const Call &call) {
  Tensor data = call.tensor("data");
  auto place = [&](StringRef name, int64_t otherwise) {
    int64_t given = call.integer(name, otherwise);
    return std::clamp<int64_t>(given < 0 ? given + data.rank() : given, 0,
                               data.rank());
  };
  int64_t start = place("start", 0);
  int64_t count = std::max<int64_t>(place("end", data.rank()) - start, 0);
  return Tensors{map(count, call.indexType(), [&](Idxs i) {
    Val size = constant(0, DType::I64);
    for (int64_t k = 0; k < count; ++k)
      size = select(i[0] == k, data.size(start + k), size);
    return size;
  })};
}

static void registerOnnx(Registry &registry) {
  registry.add("onnx.Reshape",
               "data, shape: const ints, allowzero: int? -> reshaped",
               onnxReshape);
  registry.add("onnx.Flatten", "input, axis: int? -> output", onnxFlatten);
  registry.add("onnx.Squeeze", "data, axes: const ints? -> squeezed",
               squeeze("data", "axes", /*refusesLong=*/true));
  registry.add("onnx.Unsqueeze", "data, axes: const ints -> expanded",
               unsqueeze("data", "axes"));
  registry.add("onnx.Transpose", "data, perm: ints? -> transposed",
               permute("data", "perm"));
  registry.add("onnx.Expand", "input, shape: const ints -> output", onnxExpand);
  registry.add("onnx.Tile", "input, repeats: const ints -> output",
               tile("input", /*addsAxes=*/false));
  StringRef blocks = "input, blocksize: int, mode: string? -> output";
  registry.add("onnx.DepthToSpace", blocks, moveBlocks(/*toDepth=*/false));
  registry.add("onnx.SpaceToDepth", blocks, moveBlocks(/*toDepth=*/true));
  registry.add("onnx.Shape", "data, end: int?, start: int? -> shape",
               onnxShape);
  registry.add("onnx.Size", "data -> size", [](const Call &call) {
    return Tensors{
        full({}, call.indexType(), call.tensor("data").numElements())};
  });
}

void ops::registerViews(Registry &registry) {
  registerOnnx(registry);
  auto view = [](StringRef name) {
    return [=](const Call &call) {
      return reshapeTo(call.tensor("self"), name, call.integers(name));
    };
  };
  registry.add("aten.view", "self, size: ints -> output", view("size"));
  registry.alias("aten._unsafe_view", "aten.view");
  registry.add("aten.reshape", "self, shape: ints -> output", view("shape"));
  registry.add("aten.squeeze", "self, dim: ints? -> output",
               squeeze("self", "dim", /*refusesLong=*/false));
  registry.add("aten.unsqueeze", "self, dim: int -> output",
               unsqueeze("self", "dim"));
  registry.alias("aten.unsqueeze_", "aten.unsqueeze");
  registry.add("aten.permute", "self, dims: ints -> output",
               permute("self", "dims"));
  registry.add("aten.t", "self -> output",
               [](const Call &call) -> Expected<Tensors> {
                 if (call.tensor("self").rank() > 2)
                   KB_TRY(call.tensorOfRank("self", 2).takeError());
                 return permute("self", "dims")(call);
               });
  registry.add("aten.transpose", "self, dim0: int, dim1: int -> output",
               atenTranspose);
  registry.add("aten.expand", "self, size: ints, implicit: ignored -> output",
               atenExpand);
  registry.add("aten.repeat", "self, repeats: ints -> output",
               tile("self", /*addsAxes=*/true));
  registry.add("aten.flip", "self, dims: ints -> output", atenFlip);
  registry.add("aten.clone", "self, memory_format: ignored -> output",
               [](const Call &call) { return Tensors{call.tensor("self")}; });
  registry.alias("aten.lift_fresh_copy", "aten.clone");
  registry.add("aten.copy", "self, src, non_blocking: ignored -> output",
               atenCopy);
  registry.addInPlace("aten.copy");
}
