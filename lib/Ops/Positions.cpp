// Operators whose elements depend on their position along an axis: running
// totals, triangles and one-hot codes.

#include "Movement.h"

using namespace kb;
using namespace kb::ops;

/// A scan runs forwards and includes its own term, so the terms are mirrored
/// and shifted as needed, and the result is mirrored back.
static Tensor runningTotal(const Tensor &x, Combiner combiner, int64_t axis,
                           bool exclusive, bool reverse) {
  int64_t length = x.size(axis);
  auto placeOf = [&](Idxs i, const Idx &step) {
    return splice(i, axis, 1, reverse ? Idx(length - 1) - step : step);
  };
  Tensor totals =
      scan(combiner, x.shape(), axis, accumulatorFor(x.dtype()), [&](Idxs i) {
        if (!exclusive)
          return x(placeOf(i, i[axis]));
        Idx step = i[axis] - 1;
        return x.where(inside(step, length), placeOf(i, step),
                       combiner == Combiner::Mul ? 1 : 0);
      });
  if (!reverse)
    return convert(totals, x.dtype());
  return map(x.shape(), x.dtype(),
             [&](Idxs i) { return totals(placeOf(i, i[axis])); });
}

static Body onnxRunning(Combiner combiner) {
  return [=](const Call &call) -> Expected<Tensors> {
    Tensor x = call.tensor("x");
    // Exporters write the axis with rank 0 or 1.
    KB_ASSIGN(Shape axes, call.axes("axis", x.rank()));
    if (axes.size() != 1)
      return invalid("'axis' has {0} entries, must have one", axes.size());
    return Tensors{runningTotal(x, combiner, axes[0], call.flag("exclusive"),
                                call.flag("reverse"))};
  };
}

static Body atenRunning(Combiner combiner) {
  return [=](const Call &call) -> Expected<Tensors> {
    Tensor self = call.tensor("self");
    KB_ASSIGN(int64_t axis,
              call.axis("dim", std::max<int64_t>(self.rank(), 1)));
    KB_ASSIGN(
        DType dtype,
        call.dtype("dtype", isFloat(self.dtype()) ? self.dtype() : DType::I64));
    Tensor x = convert(self, dtype);
    if (x.rank() == 0)
      return Tensors{x};
    return Tensors{runningTotal(x, combiner, axis, /*exclusive=*/false,
                                /*reverse=*/false)};
  };
}

/// `upper` is the default of the attribute of that name.
static Body triangle(StringRef input, StringRef diagonal, bool upper) {
  return [=](const Call &call) -> Expected<Tensors> {
    KB_TRY(requireRankFrom(call, input, 2));
    KB_TRY(call.requireSingle(diagonal));
    KB_TRY(call.requireInteger(diagonal));
    Tensor x = call.tensor(input);
    return Tensors{map(x.shape(), x.dtype(), [&](Idxs i) {
      Val above = (i.back() - i[i.size() - 2]).to(DType::I64);
      Val k = call.element(diagonal, DType::I64);
      // The read has no guard, so that it stays a vector's.
      return select(call.flag("upper", upper) ? above >= k : above <= k, x(i),
                    0);
    })};
  };
}

/// An index outside [-depth, depth) turns nothing on.
static Expected<Tensors> oneHot(const Call &call) {
  Tensor indices = call.tensor("indices"), values = call.tensor("values");
  KB_TRY(call.requireShape("values", 2));
  KB_ASSIGN(int64_t axis, call.axis("axis", indices.rank() + 1, -1));
  SmallVector<double> given = call.reals("depth");
  if (given.size() != 1 || std::isnan(given[0]) || given[0] < 1 ||
      given[0] > kMaxElements)
    return invalid("'depth' must be one number in [1, 2^46]");
  auto depth = static_cast<int64_t>(given[0]);
  Shape shape = splice(indices.shape(), axis, 0, depth);
  KB_TRY(checkShape("depth", shape));
  return Tensors{map(shape, values.dtype(), [&](Idxs i) {
    Val index = indices(splice(i, axis, 1)).to(DType::I64);
    return select(select(index < 0, index + depth, index) ==
                      i[axis].to(DType::I64),
                  values(Idx(1)), values(Idx(0)));
  })};
}

void ops::registerPositions(Registry &registry) {
  StringRef onnx = "x, axis: const ints, exclusive: int?, reverse: int? -> y";
  registry.add("onnx.CumSum", onnx, onnxRunning(Combiner::Add));
  registry.add("onnx.CumProd", onnx, onnxRunning(Combiner::Mul));
  StringRef aten = "self, dim: int, dtype: dtype? -> output";
  registry.add("aten.cumsum", aten, atenRunning(Combiner::Add));
  registry.add("aten.cumprod", aten, atenRunning(Combiner::Mul));
  registry.add("onnx.Trilu", "input, k: any?, upper: int? -> output",
               triangle("input", "k", /*upper=*/true));
  registry.add("aten.triu", "self, diagonal: int? -> output",
               triangle("self", "diagonal", /*upper=*/true));
  registry.add("aten.tril", "self, diagonal: int? -> output",
               triangle("self", "diagonal", /*upper=*/false));
  registry.add("onnx.OneHot",
               "indices, depth: const floats, values, axis: int? -> output",
               oneHot);
}
