// Operators that give one value for each row: sums, extremes, norms, variances.

#include "RowView.h"

#include <cmath>

using namespace kb;
using namespace kb::ops;

/// Gives each row's value, in a type that may be wider than that of `x`.
using Reducer = std::function<Tensor(const RowView &rows, const Tensor &x)>;

/// The float in which a root or a logarithm of `x` is taken.
static DType realFor(const Tensor &x) {
  return isFloat(x.dtype()) ? computedIn(x.dtype()) : DType::F64;
}

static Reducer folding(Combiner combiner) {
  return [=](const RowView &rows, const Tensor &x) {
    bool grows = combiner == Combiner::Add || combiner == Combiner::Mul;
    return rows.reduce(
        combiner, grows ? accumulatorFor(x.dtype()) : computedIn(x.dtype()),
        [&](const Element &e) { return x(e.at); });
  };
}

static Reducer sumOfPowers(double p) {
  return [=](const RowView &rows, const Tensor &x) {
    DType wide = accumulatorFor(x.dtype());
    return rows.reduce(Combiner::Add, wide, [&](const Element &e) {
      return magnitudeToThe(x(e.at).to(wide), p);
    });
  };
}

static Reducer norm(double p) {
  return [=](const RowView &rows, const Tensor &x) {
    DType real = realFor(x);
    if (std::isinf(p))
      return rows.reduce(p > 0 ? Combiner::Max : Combiner::Min, real,
                         [&](const Element &e) { return abs(x(e.at)); });
    if (p == 0)
      return rows.reduce(Combiner::Add, DType::I64,
                         [&](const Element &e) { return x(e.at) != 0; });
    Tensor sums = sumOfPowers(p)(rows, convert(x, real));
    return rows.perRow(real, [&](Idxs row) { return root(sums(row), p); });
  };
}

static Tensor mean(const RowView &rows, const Tensor &x) {
  DType wide = x.dtype() == DType::U64 || isFloat(x.dtype())
                   ? computedIn(x.dtype())
                   : DType::I64;
  Tensor sums = folding(Combiner::Add)(rows, convert(x, wide));
  return rows.perRow(wide, [&](Idxs row) { return sums(row) / rows.length; });
}

static Tensor logSum(const RowView &rows, const Tensor &x) {
  Tensor sums = folding(Combiner::Add)(rows, convert(x, realFor(x)));
  return rows.perRow(realFor(x), [&](Idxs row) { return log(sums(row)); });
}

static Tensor logSumExp(const RowView &rows, const Tensor &x) {
  DType real = realFor(x);
  Tensor greatest = folding(Combiner::Max)(rows, convert(x, real));
  Tensor shift = rows.perRow(real, [&](Idxs row) {
    return select(isInf(greatest(row)), 0, greatest(row));
  });
  Tensor sums = rows.reduce(Combiner::Add, real, [&](const Element &e) {
    return exp(x(e.at) - shift(e.row));
  });
  return rows.perRow(real,
                     [&](Idxs row) { return log(sums(row)) + shift(row); });
}

static Body onnxReduce(const Reducer &reducer, bool takesBool) {
  return [=](const Call &call) -> Expected<Tensors> {
    Tensor x = call.tensor("data");
    if (x.dtype() == DType::Bool && !takesBool)
      return invalid("'data' is bool, must be a number");
    KB_ASSIGN(Shape axes, call.axes("axes", x.rank()));
    RowView rows = axes.empty() && !call.flag("noop_with_empty_axes")
                       ? RowView::from(x.shape(), 0)
                       : RowView(x.shape(), axes);
    return Tensors{
        rows.result(reducer(rows, x), x.dtype(), call.flag("keepdims", true))};
  };
}

static Expected<Tensors> globalPool(const Call &call, const Reducer &reducer) {
  KB_TRY(call.requireFloat("X"));
  Tensor x = call.tensor("X");
  if (x.rank() < 2)
    return invalid("'X' has the shape {0}, must have rank 2 or more",
                   toString(x.shape()));
  RowView rows = RowView::from(x.shape(), 2);
  return Tensors{rows.result(reducer(rows, x), x.dtype(), true)};
}

static Expected<Tensors> globalLpPool(const Call &call) {
  if (call.real("p", 2) <= 0)
    return invalid("'p' is {0}, must be positive", call.integer("p"));
  return globalPool(call, norm(call.real("p", 2)));
}

namespace {
/// What an aten reduction asks of `self`, and which type it gives.
enum class Rule : uint8_t {
  Total,   ///< Integers give i64.
  Real,    ///< Only floats.
  Extreme, ///< A row must not be empty.
  Truth,   ///< Anything but zero is true.
};
} // namespace

static Expected<Tensors> atenReduce(const Call &call, Rule rule,
                                    const Reducer &reducer) {
  Tensor x = call.tensor("self");
  KB_ASSIGN(RowView rows, rowsAlong(call, "dim", x));
  bool widens = rule == Rule::Total && !isFloat(x.dtype());
  KB_ASSIGN(DType dtype, call.dtype("dtype", widens ? DType::I64 : x.dtype()));
  if (rule == Rule::Real && !isFloat(dtype))
    return invalid("'{0}' is {1}, must be a float",
                   call.has("dtype") ? "dtype" : "self", toString(dtype));
  if (rule == Rule::Extreme && rows.length == 0)
    return invalid("'self' has the shape {0}, must not be empty along 'dim'",
                   toString(x.shape()));
  Tensor values =
      reducer(rows, convert(x, rule == Rule::Truth ? DType::Bool : dtype));
  if (rule == Rule::Truth && dtype != DType::U8)
    dtype = DType::Bool;
  return Tensors{rows.result(values, dtype, call.flag("keepdim"))};
}

static Body atenNorm(StringRef order) {
  return [=](const Call &call) -> Expected<Tensors> {
    KB_TRY(call.requireFloat("self"));
    Tensor x = call.tensor("self");
    KB_ASSIGN(DType dtype, call.dtype("dtype", x.dtype()));
    if (promote(dtype, x.dtype()) != dtype)
      return invalid("'dtype' is {0}, must hold the {1} of 'self'",
                     toString(dtype), toString(x.dtype()));
    double p = call.real(order, 2);
    KB_ASSIGN(RowView rows, rowsAlong(call, "dim", x));
    if (rows.length == 0 && (p < 0 || std::isinf(p)))
      return invalid("'self' has the shape {0}, must not be empty along 'dim' "
                     "if '{1}' is negative or infinite",
                     toString(x.shape()), order);
    return atenReduce(call, Rule::Real, norm(p));
  };
}

static Body atenVariance(bool takesRoot, bool givesMean) {
  return [=](const Call &call) -> Expected<Tensors> {
    KB_TRY(call.requireFloat("self"));
    Tensor x = call.tensor("self");
    KB_ASSIGN(RowView rows, rowsAlong(call, "dim", x));
    Moments moments(rows, x);
    DType wide = computedIn(x.dtype());
    Tensor spread = rows.perRow(wide, [&](Idxs row) {
      // As operations, so that the length may vary.
      Val length = constant(rows.length, wide);
      Val freedom = max(length - call.real("correction", 1), 0);
      Val variance = moments.variance(row) * (length / freedom);
      return takesRoot ? sqrt(variance) : variance;
    });
    bool keepDims = call.flag("keepdim");
    Tensors results = {rows.result(spread, x.dtype(), keepDims)};
    if (givesMean)
      results.push_back(rows.result(moments.mean, x.dtype(), keepDims));
    return results;
  };
}

static void registerOnnx(Registry &registry) {
  auto add = [&](StringRef name, const Reducer &reducer,
                 bool takesBool = false) {
    registry.add(name,
                 "data, axes: const ints?, keepdims: int?, "
                 "noop_with_empty_axes: int? -> reduced",
                 onnxReduce(reducer, takesBool));
  };
  add("onnx.ReduceSum", folding(Combiner::Add));
  add("onnx.ReduceProd", folding(Combiner::Mul));
  add("onnx.ReduceMax", folding(Combiner::Max), true);
  add("onnx.ReduceMin", folding(Combiner::Min), true);
  add("onnx.ReduceMean", mean);
  add("onnx.ReduceL1", sumOfPowers(1));
  add("onnx.ReduceL2", norm(2));
  add("onnx.ReduceSumSquare", sumOfPowers(2));
  add("onnx.ReduceLogSum", logSum);
  add("onnx.ReduceLogSumExp", logSumExp);
  registry.add("onnx.GlobalAveragePool", "X -> Y",
               [](const Call &call) { return globalPool(call, mean); });
  registry.add("onnx.GlobalMaxPool", "X -> Y", [](const Call &call) {
    return globalPool(call, folding(Combiner::Max));
  });
  registry.add("onnx.GlobalLpPool", "X, p: int? -> Y", globalLpPool);
}

static void registerAten(Registry &registry) {
  constexpr StringRef kPlain = "self, dim: ints?, keepdim: int? -> output";
  constexpr StringRef kTyped =
      "self, dim: ints?, keepdim: int?, dtype: dtype? -> output";
  auto add = [&](StringRef name, StringRef declaration, Rule rule,
                 const Reducer &reducer) {
    registry.add(name, declaration, [=](const Call &call) {
      return atenReduce(call, rule, reducer);
    });
  };
  add("aten.sum", kTyped, Rule::Total, folding(Combiner::Add));
  add("aten.prod", kTyped, Rule::Total, folding(Combiner::Mul));
  add("aten.mean", kTyped, Rule::Real, mean);
  add("aten.logsumexp", kPlain, Rule::Real, logSumExp);
  add("aten.amax", kPlain, Rule::Extreme, folding(Combiner::Max));
  add("aten.amin", kPlain, Rule::Extreme, folding(Combiner::Min));
  add("aten.max", "self -> output", Rule::Extreme, folding(Combiner::Max));
  add("aten.min", "self -> output", Rule::Extreme, folding(Combiner::Min));
  constexpr StringRef kOneAxis = "self, dim: int?, keepdim: int? -> output";
  add("aten.any", kOneAxis, Rule::Truth, folding(Combiner::Max));
  add("aten.all", kOneAxis, Rule::Truth, folding(Combiner::Min));
  registry.add(
      "aten.norm",
      "self, p: float?, dim: ints?, keepdim: int?, dtype: dtype? -> output",
      atenNorm("p"));
  registry.add(
      "aten.linalg_vector_norm",
      "self, ord: float?, dim: ints?, keepdim: int?, dtype: dtype? -> output",
      atenNorm("ord"));

  // The other overloads have `unbiased` in these places.
  std::string spread =
      "self, dim: ints?, correction: float?, keepdim: int? -> output";
  registry.add("aten.var.correction", spread, atenVariance(false, false));
  registry.add("aten.std.correction", spread, atenVariance(true, false));
  registry.add("aten.var_mean.correction", spread + ", mean",
               atenVariance(false, true));
  registry.add("aten.std_mean.correction", spread + ", mean",
               atenVariance(true, true));
}

void ops::registerReductions(Registry &registry) {
  registerOnnx(registry);
  registerAten(registry);
}
