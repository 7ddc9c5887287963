// Operators that join tensors along an axis, or cut pieces out of one.

#include "Movement.h"

#include "kb/Support/Limits.h"

#include "kb/Analysis/Overwrites.h"
#include "kb/Ops/Forms.h"

using namespace kb;
using namespace kb::ops;

/// Each result is a buffer and a launch.
static constexpr int64_t kMaxPieces = kMaxOperands;

/// Each part is read under its own guard, so only one of them touches memory.
static Val elementOfJoined(ArrayRef<Tensor> parts, Idxs i,
                           ArrayRef<int64_t> shape, int64_t axis, DType dtype) {
  Val element = constant(0, dtype);
  int64_t start = 0;
  for (const Tensor &part : parts) {
    Val isHere = inBand(i, shape, axis, start, part.size(axis));
    Val read =
        part.where(isHere, splice(i, axis, 1, i[axis] - start)).to(dtype);
    element = start == 0 ? read : select(isHere, read, element);
    start += part.size(axis);
  }
  return element;
}

/// Each group writes its own band of one buffer.
static Tensor joinInGroups(ArrayRef<Tensor> parts, size_t groups,
                           ArrayRef<int64_t> shape, int64_t axis, DType dtype) {
  Tensor whole;
  for (int64_t start = 0; groups > 0; --groups) {
    ArrayRef<Tensor> group = parts.take_front(parts.size() / groups);
    parts = parts.drop_front(group.size());
    Shape band = splice(shape, axis, 1, 0);
    for (const Tensor &part : group)
      band[axis] += part.size(axis);
    auto write = [&](Idxs i) {
      return Write{always(), elementOfJoined(group, i, band, axis, dtype),
                   splice(i, axis, 1, i[axis] + start)};
    };
    whole = whole ? scatter(whole, std::nullopt, band, write)
                  : scatter(shape, dtype, band, write);
    start += band[axis];
  }
  return whole;
}

static Expected<Tensors> concatenate(ArrayRef<Tensor> parts, StringRef name,
                                     int64_t axis) {
  Shape shape(parts[0].shape());
  DType dtype = parts[0].dtype();
  shape[axis] = 0;
  for (const Tensor &part : parts) {
    if (part.rank() != parts[0].rank() ||
        splice(part.shape(), axis, 1) != splice(shape, axis, 1))
      return invalid("'{0}' has the shapes {1} and {2}, which may differ only "
                     "along axis {3}",
                     name, toString(parts[0].shape()), toString(part.shape()),
                     axis);
    shape[axis] += part.size(axis);
    KB_TRY(checkShape(name, shape));
    dtype = promote(dtype, part.dtype());
  }
  Tensors filled(llvm::make_filter_range(
      parts, [](const Tensor &part) { return part.numElements() > 0; }));
  if (filled.empty())
    return Tensors{full(shape, dtype, 0)};
  size_t groups = FormChooser::current().launchesOfConcat(
      std::ssize(filled), product(shape) * byteWidth(dtype));
  if (groups > 1)
    return Tensors{joinInGroups(filled, groups, shape, axis, dtype)};
  return Tensors{map(shape, dtype, [&](Idxs i) {
    return elementOfJoined(filled, i, shape, axis, dtype);
  })};
}

static Expected<Tensors> partsOf(const Call &call, StringRef name) {
  Tensors parts = call.tensors(name);
  if (parts.empty() ||
      llvm::any_of(parts, [](const Tensor &part) { return !part; }))
    return invalid("'{0}' must hold one tensor or more, and nothing else",
                   name);
  return parts;
}

static Expected<Tensors> onnxConcat(const Call &call) {
  KB_ASSIGN(Tensors parts, partsOf(call, "inputs"));
  for (const Tensor &part : parts)
    if (part.dtype() != parts[0].dtype())
      return invalid("'inputs' has the types {0} and {1}, must have one",
                     toString(parts[0].dtype()), toString(part.dtype()));
  KB_ASSIGN(int64_t axis, call.axis("axis", parts[0].rank()));
  return concatenate(parts, "inputs", axis);
}

static Expected<Tensors> atenCat(const Call &call) {
  KB_ASSIGN(Tensors parts, partsOf(call, "tensors"));
  // PyTorch lets the shape [0] stand beside any other.
  auto isBlank = [](const Tensor &x) {
    return x.shape() == ArrayRef<int64_t>{0};
  };
  Tensor model = *std::find_if_not(parts.begin(), parts.end() - 1, isBlank);
  KB_ASSIGN(int64_t axis, isBlank(model) ? Expected<int64_t>(0)
                                         : call.axis("dim", model.rank()));
  for (Tensor &part : parts)
    if (isBlank(part))
      part = full(splice(model.shape(), axis, 1, 0), part.dtype(), 0);
  return concatenate(parts, "tensors", axis);
}

static Expected<Tensors> atenStack(const Call &call) {
  KB_ASSIGN(Tensors parts, partsOf(call, "tensors"));
  Shape shape(parts[0].shape());
  KB_ASSIGN(int64_t axis, call.axis("dim", parts[0].rank() + 1));
  KB_TRY(checkShape("tensors", splice(shape, axis, 0, 1)));
  for (Tensor &part : parts) {
    if (part.shape() != ArrayRef(shape))
      return invalid("'tensors' has the shapes {0} and {1}, must have one",
                     toString(shape), toString(part.shape()));
    part = gather(part, splice(shape, axis, 0, 1),
                  [&](Idxs i) { return splice(i, axis, 1); });
  }
  return concatenate(parts, "tensors", axis);
}

namespace {
/// The positions `start + k * step` along an axis, for `k` below `count`.
struct Cut {
  int64_t axis, start, count, step = 1;
};
} // namespace

/// Negative ends count from the back, and ends beyond the axis stop at it.
static Cut cutBetween(ArrayRef<int64_t> shape, int64_t axis, int64_t start,
                      int64_t end, int64_t step) {
  int64_t size = shape[axis], last = step > 0 ? size : size - 1;
  if (size == 0)
    return {axis, 0, 0};
  start = std::clamp<int64_t>(start < 0 ? start + size : start, 0, last);
  end =
      std::clamp<int64_t>(end < 0 ? end + size : end, step > 0 ? 0 : -1, last);
  step = std::clamp(step, -size, size);
  return {axis, start,
          std::max<int64_t>(llvm::divideCeilSigned(end - start, step), 0),
          step};
}

static Tensor slice(const Tensor &x, ArrayRef<Cut> cuts) {
  Shape shape(x.shape());
  for (const Cut &cut : cuts)
    shape[cut.axis] = cut.count;
  return gather(x, shape, [&](Idxs i) {
    IdxList from(i);
    for (const Cut &cut : cuts)
      from[cut.axis] = i[cut.axis] * cut.step + cut.start;
    return from;
  });
}

static Expected<Tensors> onnxSlice(const Call &call) {
  Tensor data = call.tensor("data");
  Shape starts = call.integers("starts"), ends = call.integers("ends");
  Shape steps = call.integers("steps", Shape(starts.size(), 1));
  KB_ASSIGN(Shape axes, axesOrAll(call, "axes", data.rank()));
  if (!call.has("axes") && starts.size() < axes.size())
    axes.resize(starts.size());
  if (!llvm::all_equal({starts.size(), ends.size(), axes.size(), steps.size()}))
    return invalid(
        "'starts', 'ends', 'axes' and 'steps' have {0}, {1}, {2} and "
        "{3} entries, must have as many",
        starts.size(), ends.size(), axes.size(), steps.size());
  if (llvm::is_contained(steps, 0))
    return invalid("'steps' is {0}, must have no 0", toString(steps));
  SmallVector<Cut> cuts;
  for (auto [axis, start, end, step] :
       llvm::zip_equal(axes, starts, ends, steps))
    cuts.push_back(cutBetween(data.shape(), axis, start, end, step));
  return Tensors{slice(data, cuts)};
}

static Expected<Cut> atenCut(const Call &call, ArrayRef<int64_t> shape) {
  KB_ASSIGN(int64_t axis, call.axis("dim", std::ssize(shape)));
  int64_t step = call.integer("step", 1);
  if (step < 1)
    return invalid("'step' is {0}, must be positive", step);
  return cutBetween(shape, axis, call.integer("start"),
                    call.integer("end", INT64_MAX), step);
}

static Expected<Tensors> atenSlice(const Call &call) {
  KB_ASSIGN(Cut cut, atenCut(call, call.tensor("self").shape()));
  return Tensors{slice(call.tensor("self"), cut)};
}

/// Whether `cut` has the element `i` of `shape`.
static Val isIn(const Cut &cut, Idxs i, ArrayRef<int64_t> shape) {
  return (i[cut.axis] - cut.start) % cut.step == 0 &&
         inBand(i, shape, cut.axis, cut.start, cut.count * cut.step);
}

/// `whole` with `part`, which has the shape of the cut, in the place of that.
static Tensor replaceCut(const Tensor &whole, const Cut &cut,
                         const Tensor &part) {
  if (part.numElements() == 0)
    return whole;
  // A part that was itself updated in place has few new elements.
  Value source = part.value;
  while (ReadOp read = readOfView(source))
    source = read.getSource();
  if (isFromReplacedInput(whole.value) &&
      (isSmallPart(part.shape(), whole) || overwrittenBy(source)))
    return scatter(whole, std::nullopt, part.shape(), [&](Idxs i) {
      return Write{always(), part(i),
                   splice(i, cut.axis, 1, i[cut.axis] * cut.step + cut.start)};
    });
  return map(whole.shape(), whole.dtype(), [&](Idxs i) {
    Val isNew = isIn(cut, i, whole.shape());
    Idx own = (i[cut.axis] - cut.start) / cut.step;
    return select(
        isNew, part.where(isNew, splice(i, cut.axis, 1, own)).to(whole.dtype()),
        whole(i));
  });
}

static Expected<Tensors> sliceScatter(const Call &call) {
  Tensor self = call.tensor("self");
  KB_ASSIGN(Cut cut, atenCut(call, self.shape()));
  KB_TRY(
      call.requireShape("src", splice(self.shape(), cut.axis, 1, cut.count)));
  return Tensors{replaceCut(self, cut, call.tensor("src"))};
}

static Expected<Tensors> selectScatter(const Call &call) {
  Tensor self = call.tensor("self");
  KB_ASSIGN(int64_t axis, call.axis("dim", self.rank()));
  KB_ASSIGN(int64_t position, call.axis("index", self.size(axis)));
  KB_TRY(call.requireShape("src", splice(self.shape(), axis, 1)));
  Tensor part = gather(call.tensor("src"), splice(self.shape(), axis, 1, 1),
                       [&](Idxs i) { return splice(i, axis, 1); });
  return Tensors{replaceCut(self, {axis, position, 1}, part)};
}

static Expected<Tensors> sliceBackward(const Call &call) {
  Tensor grad = call.tensor("grad_output");
  Shape shape = call.integers("input_sizes");
  KB_TRY(checkShape("input_sizes", shape));
  KB_ASSIGN(Cut cut, atenCut(call, shape));
  KB_TRY(
      call.requireShape("grad_output", splice(shape, cut.axis, 1, cut.count)));
  return Tensors{map(shape, grad.dtype(), [&](Idxs i) {
    Idx own = (i[cut.axis] - cut.start) / cut.step;
    return grad.where(isIn(cut, i, shape), splice(i, cut.axis, 1, own));
  })};
}

static Tensor pick(const Tensor &x, int64_t axis, int64_t position) {
  return gather(x, splice(x.shape(), axis, 1),
                [&](Idxs i) { return splice(i, axis, 0, Idx(position)); });
}

static Expected<Tensors> atenSelect(const Call &call) {
  Tensor self = call.tensor("self");
  KB_ASSIGN(int64_t axis, call.axis("dim", self.rank()));
  KB_ASSIGN(int64_t position, call.axis("index", self.size(axis)));
  return Tensors{pick(self, axis, position)};
}

static Expected<Tensors> selectBackward(const Call &call) {
  Tensor grad = call.tensor("grad_output");
  Shape shape = call.integers("input_sizes");
  KB_TRY(checkShape("input_sizes", shape));
  KB_ASSIGN(int64_t axis, call.axis("dim", std::ssize(shape)));
  KB_ASSIGN(int64_t position, call.axis("index", shape[axis]));
  KB_TRY(call.requireShape("grad_output", splice(shape, axis, 1)));
  return Tensors{map(shape, grad.dtype(), [&](Idxs i) {
    return grad.where(inBand(i, shape, axis, position, 1), splice(i, axis, 1));
  })};
}

static Error checkPieces(StringRef name, int64_t count) {
  if (count >= 1 && count <= kMaxPieces)
    return Error::success();
  return unsupported("'{0}' gives {1} outputs, must give from 1 to {2}", name,
                     count, kMaxPieces);
}

static Expected<Tensors> atenUnbind(const Call &call) {
  Tensor self = call.tensor("self");
  KB_ASSIGN(int64_t axis, call.axis("dim", self.rank()));
  KB_TRY(checkPieces("dim", self.size(axis)));
  Tensors pieces;
  for (int64_t k = 0; k < self.size(axis); ++k)
    pieces.push_back(pick(self, axis, k));
  return pieces;
}

static Expected<Tensors> splitInto(const Tensor &x, int64_t axis,
                                   StringRef name, ArrayRef<int64_t> sizes) {
  KB_TRY(checkPieces(name, std::ssize(sizes)));
  Tensors pieces;
  int64_t start = 0;
  for (int64_t size : sizes) {
    if (size < 0 || size > x.size(axis) - start)
      break;
    pieces.push_back(slice(x, Cut{axis, start, size}));
    start += size;
  }
  if (pieces.size() != sizes.size() || start != x.size(axis))
    return invalid("'{0}' gives the sizes {1}, must give sizes that add up to "
                   "{2}",
                   name, toString(sizes), x.size(axis));
  return pieces;
}

/// The last of `count` pieces takes what the others leave.
static Expected<Tensors> splitEvenly(const Tensor &x, int64_t axis,
                                     StringRef name, int64_t count,
                                     int64_t size) {
  KB_TRY(checkPieces(name, count));
  Shape sizes(count, size);
  sizes.back() = x.size(axis) - (count - 1) * size;
  return splitInto(x, axis, name, sizes);
}

static Expected<Tensors> onnxSplit(const Call &call) {
  Tensor input = call.tensor("input");
  KB_ASSIGN(int64_t axis, call.axis("axis", input.rank()));
  if (call.has("split") && call.has("num_outputs"))
    return invalid("'split' and 'num_outputs' must not both be given");
  if (call.has("split"))
    return splitInto(input, axis, "split", call.integers("split"));
  int64_t count = call.integer("num_outputs", std::ssize(call.wanted));
  if (count < 1)
    return invalid("'num_outputs' must be positive, or 'split' must be given");
  return splitEvenly(input, axis, "num_outputs", count,
                     llvm::divideCeilSigned(input.size(axis), count));
}

static Expected<Tensors> atenSplit(const Call &call) {
  Tensor self = call.tensor("self");
  KB_ASSIGN(int64_t axis, call.axis("dim", self.rank()));
  if (call.has("split_sizes"))
    return splitInto(self, axis, "split_sizes", call.integers("split_sizes"));
  int64_t size = call.integer("split_size"), length = self.size(axis);
  if (size < (length == 0 ? 0 : 1))
    return invalid("'split_size' is {0}, must be positive", size);
  return splitEvenly(self, axis, "split_size",
                     length == 0 ? 1 : llvm::divideCeilSigned(length, size),
                     size);
}

void ops::registerSlices(Registry &registry) {
  registry.add("onnx.Concat", "inputs: tensors, axis: int -> concat_result",
               onnxConcat);
  registry.add("onnx.Slice",
               "data, starts: const ints, ends: const ints, "
               "axes: const ints?, steps: const ints? -> output",
               onnxSlice);
  registry.add("onnx.Split",
               "input, split: const ints?, axis: int?, num_outputs: int? "
               "-> outputs...",
               onnxSplit);
  registry.add("aten.cat", "tensors: tensors, dim: int? -> output", atenCat);
  registry.add("aten.stack", "tensors: tensors, dim: int? -> output",
               atenStack);
  registry.add("aten.slice",
               "self, dim: int?, start: int?, end: int?, step: int? -> output",
               atenSlice);
  registry.add("aten.slice_backward",
               "grad_output, input_sizes: ints, dim: int, start: int, "
               "end: int, step: int -> output",
               sliceBackward);
  registry.add("aten.select", "self, dim: int, index: int -> output",
               atenSelect);
  registry.add("aten.select_backward",
               "grad_output, input_sizes: ints, dim: int, index: int -> output",
               selectBackward);
  registry.add(
      "aten.slice_scatter",
      "self, src, dim: int?, start: int?, end: int?, step: int? -> output",
      sliceScatter);
  registry.add("aten.select_scatter",
               "self, src, dim: int, index: int -> output", selectScatter);
  registry.add("aten.unbind", "self, dim: int? -> outputs...", atenUnbind);
  registry.add("aten.split", "self, split_size: int, dim: int? -> outputs...",
               atenSplit);
  registry.add("aten.split_with_sizes",
               "self, split_sizes: ints, dim: int? -> outputs...", atenSplit);
}
