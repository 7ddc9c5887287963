// Operators that read at positions which come from data, or from strides.

#include "Selection.h"

using namespace kb;
using namespace kb::ops;

static Expected<Tensors> read(const Tensor &x, Expected<Selection> selection) {
  if (!selection)
    return selection.takeError();
  return Tensors{gather(x, selection->shape(),
                        [&](Idxs i) { return selection->placeOf(i); })};
}

using AlongAxis = decltype(&selectSlices);

static Body onnxGather(AlongAxis selector) {
  return [=](const Call &call) -> Expected<Tensors> {
    Tensor data = call.tensor("data");
    KB_ASSIGN(int64_t axis, call.axis("axis", data.rank()));
    return read(data,
                selector(call, "indices", data.shape(), axis, Negatives::Wrap));
  };
}

static Expected<Tensors> gatherNd(const Call &call) {
  Tensor data = call.tensor("data");
  int64_t batchRank = call.integer("batch_dims");
  if (batchRank < 0 || batchRank >= data.rank())
    return invalid("'batch_dims' is {0}, must be in [0, {1})", batchRank,
                   data.rank());
  return read(data, selectTuples(call, "indices", data.shape(), batchRank));
}

static Expected<Tensors> atenGather(const Call &call) {
  Tensor self = call.tensor("self");
  KB_ASSIGN(int64_t axis, call.axis("dim", self.rank()));
  return read(self, selectElements(call, "index", self.shape(), axis,
                                   Negatives::Refuse));
}

static Expected<Tensors> indexSelect(const Call &call) {
  Tensor self = call.tensor("self");
  KB_ASSIGN(int64_t axis, call.axis("dim", self.rank()));
  KB_TRY(call.tensorOfRank("index", 1).takeError());
  return read(
      self, selectSlices(call, "index", self.shape(), axis, Negatives::Refuse));
}

static Expected<Tensors> embedding(const Call &call) {
  KB_ASSIGN(Tensor weight, call.tensorOfRank("weight", 2));
  return read(weight, selectSlices(call, "indices", weight.shape(), 0,
                                   Negatives::Refuse));
}

static Expected<Tensors> atenIndex(const Call &call) {
  Tensor self = call.tensor("self");
  return read(self, selectByList(call, "indices", self.shape()));
}

/// Positions count from the first element of `self`, not of its storage.
static Expected<Tensors> asStrided(const Call &call) {
  Tensor self = call.tensor("self");
  if (!specOf(self.value.getType()).isContiguous())
    return unsupported("'self' is not row-major");
  Shape shape = call.integers("size");
  KB_TRY(checkShape("size", shape));
  KB_ASSIGN(Shape strides, call.sizes("stride", shape.size(), 0));
  int64_t first = call.integer("storage_offset");
  llvm::APInt last(128, first, /*isSigned=*/true);
  for (auto [size, stride] : llvm::zip_equal(shape, strides))
    last += llvm::APInt(128, size - 1) * stride;
  if (product(shape) > 0 && (first < 0 || last.sge(self.numElements())))
    return invalid("'size', 'stride' and 'storage_offset' reach outside the "
                   "{0} elements of 'self'",
                   self.numElements());
  return Tensors{gather(self, shape, [&](Idxs i) {
    Idx position = first;
    for (auto [index, stride] : llvm::zip_equal(i, strides))
      position = position + index * stride;
    return self.rank() == 0 ? IdxList() : IdxList{position};
  })};
}

static Expected<Tensors> reverseSequence(const Call &call) {
  KB_TRY(requireRankFrom(call, "input", 2));
  Tensor input = call.tensor("input"), lengths = call.tensor("sequence_lens");
  KB_ASSIGN(int64_t batch, call.axis("batch_axis", input.rank(), 1));
  KB_ASSIGN(int64_t time, call.axis("time_axis", input.rank(), 0));
  if (batch == time)
    return invalid("'batch_axis' and 'time_axis' are both {0}, must differ",
                   time);
  KB_TRY(call.requireInteger("sequence_lens"));
  KB_TRY(call.requireShape("sequence_lens", input.size(batch)));
  int64_t steps = input.size(time);
  return Tensors{gather(input, input.shape(), [&](Idxs i) {
    Idx length = checkedIndex(
        lengths(i[batch]), steps + 1,
        llvm::formatv("'sequence_lens' has an entry outside [0, {0}]", steps),
        Negatives::Refuse);
    return splice(i, time, 1,
                  select(i[time] < length, length - 1 - i[time], i[time]));
  })};
}

void ops::registerGathers(Registry &registry) {
  StringRef alongAxis = "data, indices, axis: int? -> output";
  registry.add("onnx.Gather", alongAxis, onnxGather(selectSlices));
  registry.add("onnx.GatherElements", alongAxis, onnxGather(selectElements));
  registry.add("onnx.GatherND", "data, indices, batch_dims: int? -> output",
               gatherNd);
  registry.add("onnx.ReverseSequence",
               "input, sequence_lens, batch_axis: int?, time_axis: int? -> Y",
               reverseSequence);
  registry.add("aten.gather",
               "self, dim: int, index, sparse_grad: ignored -> output",
               atenGather);
  registry.add("aten.index_select", "self, dim: int, index -> output",
               indexSelect);
  registry.add("aten.embedding",
               "weight, indices, padding_idx: ignored, "
               "scale_grad_by_freq: ignored, sparse: ignored -> output",
               embedding);
  registry.add("aten.as_strided",
               "self, size: ints, stride: ints, storage_offset: int? -> output",
               asStrided);
  registry.add("aten.index", "self, indices: tensors -> output", atenIndex);
}
