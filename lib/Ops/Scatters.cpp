// Operators that write at positions which come from data. Where plain writes
// meet, the last in row-major order stays, so the result never depends on the
// order of threads. Sums of 16-bit floats are taken in f32. With the parameter
// `deterministic`, sums and products of floats do not depend on it either.

#include "OrderedScatter.h"

#include "kb/Analysis/Overwrites.h"
#include "kb/Ops/Forms.h"

using namespace kb;
using namespace kb::ops;

namespace {
/// `base`, with new values for the selected elements.
struct Update {
  Tensor base;
  Selection selection;
  /// Empty if the new value replaces the old.
  std::optional<Combiner> combiner;
  /// From an index of the selected elements.
  function_ref<Val(Idxs)> value;
  bool deterministic;
  /// If set, only points that differ along this axis alone can meet.
  std::optional<int64_t> meetAlong;

  Tensor build() const;

private:
  Tensor lastPointOfEachSlot() const;
  Tensor replaceByGathering() const;
  Tensor isOverridden(ArrayRef<int64_t> rivals) const;
  Tensor replaceInPlace() const;
  Tensor addBySearching() const;
  Tensor addInCompactRows() const;
  Tensor combineInPlace() const;

  Idx latest(const Val &point) const {
    return trustedIndex(max(point, 0), product(selection.points));
  }
};
} // namespace

/// As a row-major position, or -1 for a slot that no point names.
Tensor Update::lastPointOfEachSlot() const {
  ArrayRef<int64_t> points = selection.points;
  DType counter = product(points) <= INT32_MAX ? DType::I32 : DType::I64;
  return scatter(full(selection.slots(), counter, -1), Combiner::Max, points,
                 [&](Idxs point) {
                   return Write{always(), flatten(point, points).to(counter),
                                selection.slotOf(point)};
                 });
}

Tensor Update::replaceByGathering() const {
  Tensor last = lastPointOfEachSlot();
  return map(base.shape(), base.dtype(), [&](Idxs i) {
    Val point = last(selection.onAxes(i, true));
    IdxList own = splice(selection.onAxes(i, false), selection.at, 0,
                         unflatten(latest(point), selection.points));
    return base.where(point < 0, i, value(own));
  });
}

/// For each point, whether a later one names its slot.
Tensor Update::isOverridden(ArrayRef<int64_t> rivals) const {
  ArrayRef<int64_t> points = selection.points;
  return reduce(
      Combiner::Max, points, rivals, DType::Bool, [&](Idxs point, Idxs rival) {
        IdxList other =
            meetAlong ? splice(point, *meetAlong, 1, rival) : IdxList(rival);
        Val wins = flatten(other, points) > flatten(point, points);
        for (auto [own, its] :
             llvm::zip_equal(selection.slotOf(point), selection.slotOf(other)))
          wins = wins && own == its;
        return wins;
      });
}

Tensor Update::replaceInPlace() const {
  // Among more, a table of the slots finds the last sooner than a search.
  constexpr int64_t kMostRivals = 2048;
  Shape rivals =
      meetAlong ? Shape{selection.points[*meetAlong]} : selection.points;
  Tensor overridden, last;
  if (FormChooser::current().prefers(product(rivals) > kMostRivals))
    last = lastPointOfEachSlot();
  else if (product(rivals) > 1)
    overridden = isOverridden(rivals);
  return scatter(base, std::nullopt, selection.shape(), [&](Idxs i) {
    Idxs point = selection.pointIn(i);
    Val stays = overridden ? !overridden(point)
                : last ? last(selection.slotOf(point)) ==
                             flatten(point, selection.points).to(last.dtype())
                       : always();
    return Write{stays, value(i), selection.placeOf(i)};
  });
}

Tensor Update::addBySearching() const {
  Tensor sums = sum(
      base.shape(), selection.points, base.dtype(), [&](Idxs i, Idxs point) {
        Val isHere = always();
        for (auto [axis, index] :
             llvm::zip_equal(selection.axes, selection.slotOf(point)))
          isHere = isHere && index == i[axis];
        IdxList own =
            splice(selection.onAxes(i, false), selection.at, 0, point);
        return select(isHere, value(own), 0);
      });
  return map(base.shape(), base.dtype(),
             [&](Idxs i) { return base(i) + sums(i); });
}

/// Few rows of a large table change, as in an embedding's gradient, and most of
/// those once. So only a slot that several points name gets a row of wide sums:
/// that of its last point, which starts with that point's values.
Tensor Update::addInCompactRows() const {
  ArrayRef<int64_t> points = selection.points;
  int64_t count = product(points);
  DType counter = count <= INT32_MAX ? DType::I32 : DType::I64;
  DType wide = accumulatorFor(base.dtype());
  // Each slot's last point, and its first one negated.
  Tensor ends = scatter(
      map(splice(selection.slots(), 0, 0, int64_t(2)), counter,
          [&](Idxs) { return lowest(counter); }),
      Combiner::Max, splice(points, 0, 0, int64_t(2)), [&](Idxs i) {
        Val place = flatten(i.drop_front(), points).to(counter);
        return Write{always(), select(i[0] == 0, place, -place),
                     splice(selection.slotOf(i.drop_front()), 0, 0, i[0])};
      });
  auto endOf = [&](const IdxList &slot, int64_t which) {
    return ends(splice(slot, 0, 0, Idx(which)));
  };
  auto isShared = [&](const IdxList &slot) {
    return endOf(slot, 0) >= 0 && endOf(slot, 0) != -endOf(slot, 1);
  };
  auto writeOf = [&](Idxs i, bool isLast) {
    Idxs point = selection.pointIn(i);
    IdxList slot = selection.slotOf(point);
    Idx row = latest(endOf(slot, 0));
    Val isOwn = row == flatten(point, points);
    return Write{isLast ? isOwn && isShared(slot) : !isOwn, value(i),
                 splice(selection.restIn(i), 0, 0, row)};
  };
  Tensor own =
      scatter(splice(selection.rest(), 0, 0, count), wide, selection.shape(),
              [&](Idxs i) { return writeOf(i, /*isLast=*/true); });
  Tensor sums = scatter(own, Combiner::Add, selection.shape(),
                        [&](Idxs i) { return writeOf(i, /*isLast=*/false); });
  Tensor values = map(selection.shape(), wide, value);
  return map(base.shape(), base.dtype(), [&](Idxs i) {
    IdxList slot = selection.onAxes(i, true), rest = selection.onAxes(i, false);
    Val point = endOf(slot, 0), shared = isShared(slot);
    Val only = values.where(
        point >= 0 && !shared,
        splice(rest, selection.at, 0, unflatten(latest(point), points)));
    return base(i) +
           sums.where(shared, splice(rest, 0, 0, latest(point)), only);
  });
}

Tensor Update::combineInPlace() const {
  Tensor wide = convert(base, accumulatorFor(base.dtype()));
  return convert(scatter(wide, combiner, selection.shape(),
                         [&](Idxs i) {
                           return Write{always(), value(i),
                                        selection.placeOf(i)};
                         }),
                 base.dtype());
}

Tensor Update::build() const {
  if (product(selection.shape()) == 0)
    return base;
  bool isInPlace = isFromReplacedInput(base.value);
  if (!combiner)
    return isInPlace ? replaceInPlace() : replaceByGathering();
  if (isInPlace && isSmallPart(selection.shape(), base) &&
      accumulatorFor(base.dtype()) == base.dtype() && !deterministic)
    return combineInPlace();
  bool adds = combiner == Combiner::Add;
  ScatterSum::Form form = ScatterSum::Form::InPlace;
  if (adds)
    form = FormChooser::current().formOf(
        {product(selection.points), product(selection.slots()),
         product(selection.rest()), base.numElements(),
         accumulatorFor(base.dtype()) != base.dtype()});
  if (form == ScatterSum::Form::Search)
    return addBySearching();
  if (deterministic && isFloat(base.dtype()) &&
      (adds || combiner == Combiner::Mul))
    return scatterInOrder(base, selection, *combiner, value);
  if (form == ScatterSum::Form::CompactRows)
    return addInCompactRows();
  return combineInPlace();
}

/// What `call` makes of `base`.
static Tensor updated(const Call &call, const Tensor &base,
                      const Selection &selection,
                      std::optional<Combiner> combiner,
                      function_ref<Val(Idxs)> value,
                      std::optional<int64_t> meetAlong = std::nullopt) {
  return Update{
      base, selection, combiner, value, call.flag("deterministic"), meetAlong}
      .build();
}

/// The old value counts as one more term. Integers round down.
static Tensor meanOfUpdates(const Call &call, const Tensor &data,
                            const Selection &selection, const Tensor &updates) {
  DType dtype = data.dtype();
  DType wide =
      isFloat(dtype) || byteWidth(dtype) == 8 ? computedIn(dtype) : DType::I64;
  auto term = [&](Idxs i) { return updates(i).to(wide); };
  Tensor sums =
      updated(call, convert(data, wide), selection, Combiner::Add, term);
  Tensor counts =
      scatter(full(selection.slots(), DType::I64, 1), Combiner::Add,
              selection.points, [&](Idxs point) {
                return Write{always(), always(), selection.slotOf(point)};
              });
  return map(data.shape(), dtype, [&](Idxs i) {
    Val count = counts(selection.onAxes(i, true)).to(wide);
    return isFloat(dtype) ? sums(i) / count : floorDiv(sums(i), count);
  });
}

/// The arguments of Scatter and its kin, once the selection is known.
static Expected<Tensors>
onnxScatter(const Call &call, const Selection &selection,
            std::optional<int64_t> meetAlong = std::nullopt) {
  Tensor data = call.tensor("data"), updates = call.tensor("updates");
  KB_TRY(call.requireShape("updates", selection.shape()));
  KB_TRY(call.requireType("updates", data.dtype()));
  KB_ASSIGN(
      StringRef reduction,
      call.choice("reduction", {"none", "add", "mul", "max", "min", "mean"}));
  if (reduction == "mean" && updates.numElements() > 0)
    return Tensors{meanOfUpdates(call, data, selection, updates)};
  std::optional<Combiner> combiner = symbolizeCombiner(reduction);
  return Tensors{updated(call, data, selection, combiner, updates, meetAlong)};
}

static Expected<Tensors> scatterElements(const Call &call) {
  Tensor data = call.tensor("data");
  KB_ASSIGN(int64_t axis, call.axis("axis", data.rank()));
  KB_ASSIGN(Selection selection, selectElements(call, "indices", data.shape(),
                                                axis, Negatives::Wrap));
  return onnxScatter(call, selection, axis);
}

static Expected<Tensors> scatterNd(const Call &call) {
  KB_ASSIGN(Selection selection,
            selectTuples(call, "indices", call.tensor("data").shape(), 0));
  return onnxScatter(call, selection);
}

/// Each sample of the batch writes a run of positions, from its own start.
static Expected<Tensors> tensorScatter(const Call &call) {
  Tensor past = call.tensor("past_cache"), update = call.tensor("update");
  KB_TRY(requireRankFrom(call, "past_cache", 2));
  int64_t axis = past.rank() - 2;
  if (call.has("axis")) {
    KB_ASSIGN(axis, call.axis("axis", past.rank()));
  }
  if (axis == 0)
    return invalid("'axis' is that of the batch, must be a later one");
  KB_TRY(call.tensorOfRank("update", past.rank()).takeError());
  int64_t size = past.size(axis), count = update.size(axis);
  KB_TRY(call.requireShape(
      "update", splice(past.shape(), axis, 1, std::min(count, size))));
  KB_TRY(call.requireType("update", past.dtype()));
  KB_ASSIGN(StringRef mode, call.choice("mode", {"linear", "circular"}));
  Tensor starts;
  if (call.has("write_indices")) {
    KB_TRY(call.requireType("write_indices", DType::I64));
    KB_TRY(call.requireShape("write_indices", Shape{past.size(0)}));
    starts = call.tensor("write_indices");
  }
  if (update.numElements() == 0)
    return Tensors{past};
  return Tensors{scatter(past, std::nullopt, update.shape(), [&](Idxs i) {
    Idx at = i[axis];
    if (starts && mode == "circular")
      at = (trustedIndex(floorMod(starts(i[0]), size), size) + at) % size;
    else if (starts)
      at = at + checkedIndex(starts(i[0]), size - count + 1,
                             "'write_indices' has an entry outside [0, " +
                                 llvm::Twine(size - count) + "]",
                             Negatives::Refuse);
    return Write{always(), update(i), splice(i, axis, 1, at)};
  })};
}

static Body atenScatter(std::optional<Combiner> combiner) {
  return [=](const Call &call) -> Expected<Tensors> {
    Tensor self = call.tensor("self");
    KB_ASSIGN(int64_t axis, call.axis("dim", self.rank()));
    KB_ASSIGN(Selection selection, selectElements(call, "index", self.shape(),
                                                  axis, Negatives::Refuse));
    KB_TRY(call.requireType("src", self.dtype()));
    KB_TRY(call.requireFits("src", self.dtype()));
    Tensor src = call.isNumber("src")
                     ? full(selection.points, self.dtype(), call.scalar("src"))
                     : call.tensor("src");
    if (src.rank() != self.rank() ||
        !llvm::all_of_zip(selection.points, src.shape(), std::less_equal()))
      return invalid("'src' has the shape {0}, must cover that of 'index', {1}",
                     toString(src.shape()), toString(selection.points));
    if (selection.points != splice(self.shape(), axis, 1, 1) ||
        (!combiner && isFromReplacedInput(self.value)))
      return Tensors{updated(call, self, selection, combiner, src, axis)};
    // Each line along the axis has one write, so its elements can ask for it.
    return Tensors{map(self.shape(), self.dtype(), [&](Idxs i) {
      IdxList point = splice(i, axis, 1, Idx(0));
      Val old = self(i), given = src(point);
      return select(selection.slotOf(point)[axis] == i[axis],
                    combiner ? (old + given).to(self.dtype()) : given, old);
    })};
  };
}

static Expected<Tensors> indexAdd(const Call &call) {
  Tensor self = call.tensor("self"), source = call.tensor("source");
  KB_ASSIGN(int64_t axis, call.axis("dim", self.rank()));
  KB_TRY(call.tensorOfRank("index", 1).takeError());
  KB_ASSIGN(Selection selection,
            selectSlices(call, "index", self.shape(), axis, Negatives::Refuse));
  KB_TRY(call.requireShape("source", selection.shape()));
  KB_TRY(call.requireType("source", self.dtype()));
  auto value = [&](Idxs i) {
    return source(i) *
           constant(call.scalar("alpha", 1), computedIn(self.dtype()));
  };
  return Tensors{updated(call, self, selection, Combiner::Add, value)};
}

static Expected<Tensors> indexPut(const Call &call) {
  Tensor self = call.tensor("self"), values = call.tensor("values");
  KB_ASSIGN(Selection selection, selectByList(call, "indices", self.shape()));
  KB_TRY(call.requireType("values", self.dtype()));
  if (!broadcastsTo(values.shape(), selection.shape()))
    return invalid("'values' has the shape {0}, must broadcast to {1}",
                   toString(values.shape()), toString(selection.shape()));
  std::optional<Combiner> combiner;
  if (call.flag("accumulate"))
    combiner = Combiner::Add;
  auto value = [&](Idxs i) { return values.broadcast(i); };
  return Tensors{updated(call, self, selection, combiner, value)};
}

static Expected<Tensors> embeddingBackward(const Call &call) {
  KB_TRY(requireRankFrom(call, "grad_output", 1));
  KB_TRY(call.requireFloat("grad_output"));
  if (call.flag("scale_grad_by_freq"))
    return unsupported("'scale_grad_by_freq' is true, must be false");
  Tensor grad = call.tensor("grad_output"), indices = call.tensor("indices");
  Shape shape = {call.integer("num_weights"), grad.size(-1)};
  KB_TRY(checkShape("num_weights", shape));
  KB_ASSIGN(Selection selection,
            selectSlices(call, "indices", shape, 0, Negatives::Refuse));
  KB_TRY(call.requireShape("grad_output", selection.shape()));
  auto value = [&](Idxs i) {
    return grad.where(indices(i.drop_back()).to(DType::I64) !=
                          call.integer("padding_idx"),
                      i);
  };
  Tensor zeros = full(shape, grad.dtype(), 0);
  return Tensors{updated(call, zeros, selection, Combiner::Add, value)};
}

void ops::registerScatters(Registry &registry) {
  registry.add("onnx.ScatterElements",
               "data, indices, updates, axis: int?, reduction: string?, "
               "deterministic: int? -> output",
               scatterElements);
  registry.add("onnx.Scatter", "data, indices, updates, axis: int? -> output",
               scatterElements);
  registry.add("onnx.ScatterND",
               "data, indices, updates, reduction: string?, "
               "deterministic: int? -> output",
               scatterNd);
  registry.add("onnx.TensorScatter",
               "past_cache, update, write_indices?, axis: int?, mode: string? "
               "-> present_cache",
               tensorScatter);
  registry.add("aten.scatter", "self, dim: int, index, src: any -> output",
               atenScatter(std::nullopt));
  registry.add("aten.scatter_add",
               "self, dim: int, index, src, deterministic: int? -> output",
               atenScatter(Combiner::Add));
  registry.add("aten.index_add",
               "self, dim: int, index, source, alpha: float?, "
               "deterministic: int? -> output",
               indexAdd);
  registry.add("aten.index_put",
               "self, indices: tensors, values, accumulate: int?, "
               "unsafe: ignored, deterministic: int? -> output",
               indexPut);
  registry.alias("aten._index_put_impl_", "aten.index_put");
  for (StringRef name :
       {"aten.scatter", "aten.scatter_add", "aten.index_add", "aten.index_put"})
    registry.addInPlace(name);
  registry.add("aten.embedding_dense_backward",
               "grad_output, indices, num_weights: int, padding_idx: int, "
               "scale_grad_by_freq: int, deterministic: int? -> output",
               embeddingBackward);
}
