// Operators that say where the greatest or least elements are.

#include "RowView.h"

using namespace kb;
using namespace kb::ops;

static Error requireElements(StringRef name, const RowView &rows) {
  if (rows.length == 0)
    return invalid("'{0}' has the shape {1}, must not be empty along the axis",
                   name, toString(rows.shape));
  return Error::success();
}

static Extremes extremesOf(const RowView &rows, Combiner combiner,
                           const Tensor &x) {
  return extremesOf(rows, combiner, x.dtype(),
                    [&](const Element &e) { return x(e.at); });
}

/// The last place that has each row's extreme. Among ties `arg` keeps the least
/// integer, so the places are negated.
static Tensor lastPlacesOf(const RowView &rows, Combiner combiner,
                           const Tensor &x) {
  Tensor negated = rows.reduce(
      {{combiner, computedIn(x.dtype())}, {Combiner::Arg, DType::I64}},
      [&](const Element &e) {
        return Vals{x(e.at), -e.place.to(DType::I64)};
      })[1];
  return rows.perRow(DType::I64, [&](Idxs row) { return -negated(row); });
}

static Body onnxArg(Combiner combiner) {
  return [=](const Call &call) -> Expected<Tensors> {
    Tensor x = call.tensor("data");
    KB_ASSIGN(int64_t axis, call.axis("axis", x.rank()));
    RowView rows(x.shape(), axis);
    KB_TRY(requireElements("data", rows));
    Tensor places = call.flag("select_last_index")
                        ? lastPlacesOf(rows, combiner, x)
                        : extremesOf(rows, combiner, x).places;
    return Tensors{
        rows.result(places, call.indexType(), call.flag("keepdims", true))};
  };
}

static Body atenArg(Combiner combiner, bool givesValues) {
  return [=](const Call &call) -> Expected<Tensors> {
    Tensor x = call.tensor("self");
    KB_ASSIGN(RowView rows, rowsAlong(call, "dim", x));
    KB_TRY(requireElements("self", rows));
    if (!givesValues && x.dtype() == DType::Bool)
      return invalid("'self' is bool, must be a number");
    auto [values, places] = extremesOf(rows, combiner, x);
    bool keepDims = call.flag("keepdim");
    Tensors results;
    if (givesValues)
      results.push_back(rows.result(values, x.dtype(), keepDims));
    results.push_back(
        rows.result(places, call.indexType(results.size()), keepDims));
    return results;
  };
}

static Expected<Tensors> hardmax(const Call &call) {
  KB_TRY(call.requireFloat("input"));
  Tensor x = call.tensor("input");
  KB_ASSIGN(int64_t axis, call.axis("axis", x.rank(), -1));
  RowView rows(x.shape(), axis);
  Tensor places = extremesOf(rows, Combiner::Max, x).places;
  return Tensors{rows.perElement(x.dtype(), [&](const Element &e) {
    return places(e.row) == e.place.to(places.dtype());
  })};
}

/// The first `count` elements in sorted order, and their places.
static Tensors firstInOrder(const Call &call, const Tensor &x, int64_t axis,
                            int64_t count, bool descending) {
  if (x.rank() == 0)
    return {x, full({}, call.indexType(1), 0)};
  int64_t length = x.size(axis);
  Tensor order = sort(x.shape(), axis, descending,
                      length <= INT32_MAX ? DType::I32 : DType::I64, x);
  Shape shape(x.shape());
  shape[axis] = count;
  Tensor values = map(shape, x.dtype(), [&](Idxs i) {
    IdxList from(i);
    from[axis] = trustedIndex(order(i), length);
    return x(from);
  });
  return {values, map(shape, call.indexType(1), order)};
}

static Body topK(StringRef input, StringRef countName, StringRef axisName) {
  return [=](const Call &call) -> Expected<Tensors> {
    Tensor x = call.tensor(input);
    KB_ASSIGN(int64_t axis,
              call.axis(axisName, std::max<int64_t>(x.rank(), 1), -1));
    KB_ASSIGN(Shape count, call.sizes(countName, 1, 0));
    int64_t length = x.rank() == 0 ? 1 : x.size(axis);
    if (count[0] > length)
      return invalid("'{0}' is {1}, must be at most the {2} elements along the "
                     "axis",
                     countName, count[0], length);
    if (count[0] == 0 && x.rank() == 0)
      return invalid("'{0}' is 0, must be 1 for a scalar", countName);
    return firstInOrder(call, x, axis, count[0], call.flag("largest", true));
  };
}

void ops::registerRanking(Registry &registry) {
  constexpr StringRef kOnnx =
      "data, axis: int?, keepdims: int?, select_last_index: int? -> reduced";
  registry.add("onnx.ArgMax", kOnnx, onnxArg(Combiner::Max));
  registry.add("onnx.ArgMin", kOnnx, onnxArg(Combiner::Min));
  registry.add("onnx.Hardmax", "input, axis: int? -> output", hardmax);
  registry.add("onnx.TopK",
               "X, K: const ints, axis: int?, largest: int?, sorted: int? -> "
               "Values, Indices",
               topK("X", "K", "axis"));

  constexpr StringRef kPlaces = "self, dim: int?, keepdim: int? -> output";
  registry.add("aten.argmax", kPlaces, atenArg(Combiner::Max, false));
  registry.add("aten.argmin", kPlaces, atenArg(Combiner::Min, false));
  constexpr StringRef kBoth =
      "self, dim: int, keepdim: int? -> values, indices";
  registry.add("aten.max.dim", kBoth, atenArg(Combiner::Max, true));
  registry.add("aten.min.dim", kBoth, atenArg(Combiner::Min, true));
  registry.add("aten.topk",
               "self, k: int, dim: int?, largest: int?, sorted: int? -> "
               "values, indices",
               topK("self", "k", "dim"));
}
