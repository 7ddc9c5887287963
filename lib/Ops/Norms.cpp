// Operators that normalise rows by their own statistics, or by given ones.

#include "Norms.h"

using namespace kb;
using namespace kb::ops;

static constexpr double kEpsilon = 1e-5;

static Error requireFloats(const Call &call, ArrayRef<StringRef> names,
                           ArrayRef<int64_t> shape) {
  for (StringRef name : names) {
    KB_TRY(call.requireFloat(name));
    KB_TRY(call.requireShape(name, shape));
    // PyTorch mixes types only as autocast does.
    if (Tensor given = call.tensor(name);
        given && call.isAten() &&
        given.dtype() != computedIn(call.tensor("input").dtype()))
      KB_TRY(call.requireType(name, call.tensor("input").dtype()));
  }
  return Error::success();
}

Expected<RowView> ops::channelRows(const Call &call, StringRef input,
                                   ArrayRef<StringRef> perChannel) {
  KB_TRY(call.requireFloat(input));
  Tensor x = call.tensor(input);
  if (x.rank() < 2)
    return invalid("'{0}' has the shape {1}, must have rank 2 or more", input,
                   toString(x.shape()));
  KB_TRY(requireFloats(call, perChannel, x.size(1)));
  return RowView::except(x.shape(), 1);
}

Expected<RowView> ops::layerRows(const Call &call) {
  KB_TRY(call.requireFloat("input"));
  Tensor x = call.tensor("input");
  Shape tail = call.integers("normalized_shape");
  if (tail.empty() || x.shape().take_back(tail.size()) != ArrayRef(tail))
    return invalid("'normalized_shape' is {0}, must be the end of the shape "
                   "{1} of 'input'",
                   toString(tail), toString(x.shape()));
  KB_TRY(requireFloats(call, {"weight", "bias"}, tail));
  return RowView::from(x.shape(), x.rank() - std::ssize(tail));
}

Expected<RowView> ops::groupRows(const Call &call, StringRef input,
                                 ArrayRef<StringRef> perChannel,
                                 StringRef groupsName) {
  KB_TRY(channelRows(call, input, perChannel).takeError());
  Tensor x = call.tensor(input);
  KB_ASSIGN(Shape groups, call.sizes(groupsName, 1, 1));
  if (x.size(1) % groups[0] != 0)
    return invalid("'{0}' is {1}, must divide the {2} channels of '{3}'",
                   groupsName, groups[0], x.size(1), input);
  return RowView::from({x.size(0), groups[0], x.size(1) / groups[0],
                        product(x.shape().drop_front(2))},
                       2);
}

Expected<RowView> ops::atenGroupRows(const Call &call) {
  KB_ASSIGN(RowView rows,
            groupRows(call, "input", {"weight", "bias"}, "group"));
  Shape given = {call.integer("N"), call.integer("C"), call.integer("HxW")};
  Shape real = {rows.shape[0], rows.shape[1] * rows.shape[2], rows.shape[3]};
  if (given != real)
    return invalid("'N', 'C' and 'HxW' are {0}, must be the {1} of 'input'",
                   toString(given), toString(real));
  return rows;
}

namespace {
/// The scale and the shift that follow a normalisation. Either may be absent.
struct Affine {
  Tensor scale, shift;

  Val operator()(const Val &x, Idxs at) const {
    Val y = scale ? x * scale.broadcast(at) : x;
    return shift ? y + shift.broadcast(at) : y;
  }
};

/// Rows brought to a mean of 0 and a variance of 1.
struct Standardized : Moments {
  Standardized(const RowView &rows, const Tensor &x, double epsilon)
      : Moments(rows, x),
        inverseDeviation(rows.perRow(variance.dtype(), [&](Idxs row) {
          return rsqrt(variance(row) + epsilon);
        })) {}

  Val operator()(const Element &e) const {
    return centered(e) * inverseDeviation(e.row);
  }

  Tensor inverseDeviation;
};
} // namespace

/// The result, and each row's mean and inverse deviation as `statistics`.
static Tensors layerNorm(const RowView &rows, const Tensor &x,
                         const Affine &affine, double epsilon,
                         DType statistics) {
  Standardized z(rows, x, epsilon);
  return {rows.perElement(x.dtype(),
                          [&](const Element &e) { return affine(z(e), e.at); }),
          rows.result(z.mean, statistics, true),
          rows.result(z.inverseDeviation, statistics, true)};
}

static Expected<RowView> onnxLayerRows(const Call &call,
                                       ArrayRef<StringRef> parameters) {
  KB_TRY(call.requireFloat("X"));
  Tensor x = call.tensor("X");
  for (StringRef name : parameters) {
    KB_TRY(call.requireFloat(name));
    Tensor given = call.tensor(name);
    if (given && broadcastShapes(x.shape(), given.shape()) != Shape(x.shape()))
      return invalid("'{0}' has the shape {1}, must broadcast to {2}", name,
                     toString(given.shape()), toString(x.shape()));
  }
  KB_ASSIGN(int64_t axis, call.axis("axis", x.rank(), -1));
  return RowView::from(x.shape(), axis);
}

static Expected<Tensors> onnxLayerNorm(const Call &call) {
  KB_ASSIGN(RowView rows, onnxLayerRows(call, {"Scale", "B"}));
  KB_ASSIGN(DType statistics, call.dtype("stash_type"));
  if (!isFloat(statistics))
    return invalid("'stash_type' is {0}, must be a float",
                   toString(statistics));
  return layerNorm(rows, call.tensor("X"),
                   {call.tensor("Scale"), call.tensor("B")},
                   call.real("epsilon", kEpsilon), statistics);
}

static Expected<Tensors> atenLayerNorm(const Call &call) {
  KB_ASSIGN(RowView rows, layerRows(call));
  Tensor x = call.tensor("input");
  return layerNorm(rows, x, {call.tensor("weight"), call.tensor("bias")},
                   call.real("eps"), computedIn(x.dtype()));
}

static Expected<Tensors> rmsNorm(const Call &call) {
  KB_ASSIGN(RowView rows, onnxLayerRows(call, {"scale"}));
  Tensor x = call.tensor("X"), scale = call.tensor("scale");
  DType wide = computedIn(x.dtype());
  Tensor squares = rows.reduce(
      Combiner::Add, wide, [&](const Element &e) { return x(e.at) * x(e.at); });
  Tensor factors = rows.perRow(wide, [&](Idxs row) {
    return rsqrt(squares(row) / rows.length + call.real("epsilon", kEpsilon));
  });
  return Tensors{rows.perElement(scale.dtype(), [&](const Element &e) {
    return x(e.at) * factors(e.row) * scale.broadcast(e.at);
  })};
}

static Tensors groupNorm(const RowView &rows, const Tensor &x,
                         const Affine &affine, double epsilon) {
  Standardized z(rows, reshape(x, rows.shape), epsilon);
  Tensor y = rows.perElement(x.dtype(), [&](const Element &e) {
    return affine(z(e), e.at[1] * rows.shape[2] + e.at[2]);
  });
  return {withShape(y, x.shape()), rows.result(z.mean, x.dtype(), false),
          rows.result(z.inverseDeviation, x.dtype(), false)};
}

static Expected<Tensors> onnxGroupNorm(const Call &call) {
  KB_ASSIGN(RowView rows,
            groupRows(call, "X", {"scale", "bias"}, "num_groups"));
  return Tensors{groupNorm(rows, call.tensor("X"),
                           {call.tensor("scale"), call.tensor("bias")},
                           call.real("epsilon", kEpsilon))[0]};
}

static Expected<Tensors> atenGroupNorm(const Call &call) {
  KB_ASSIGN(RowView rows, atenGroupRows(call));
  return groupNorm(rows, call.tensor("input"),
                   {call.tensor("weight"), call.tensor("bias")},
                   call.real("eps"));
}

static Expected<Tensors> instanceNorm(const Call &call) {
  KB_TRY(channelRows(call, "input", {"scale", "B"}).takeError());
  Tensor x = call.tensor("input");
  RowView rows = RowView::from(x.shape(), 2);
  Standardized z(rows, x, call.real("epsilon", kEpsilon));
  Affine affine{call.tensor("scale"), call.tensor("B")};
  return Tensors{rows.perElement(
      x.dtype(), [&](const Element &e) { return affine(z(e), e.at[1]); })};
}

namespace {
struct BatchNorm {
  RowView rows;
  Tensor x;
  Affine affine;
  Tensor runningMean, runningVariance;
  double epsilon;

  Tensor infer() const {
    DType wide = computedIn(x.dtype());
    Tensor factor = rows.perRow(wide, [&](Idxs row) {
      Val inverse = rsqrt(runningVariance(row).to(wide) + epsilon);
      return Affine{affine.scale, {}}(inverse, row);
    });
    return rows.perElement(x.dtype(), [&](const Element &e) {
      return Affine{{}, affine.shift}(
          (x(e.at) - runningMean(e.row)) * factor(e.row), e.row);
    });
  }

  /// All that is the same for a channel is put together first, so that the rest
  /// is cheap enough to do wherever an element is read.
  Tensor train(const Standardized &z) const {
    DType wide = z.mean.dtype();
    Tensor factor = rows.perRow(wide, [&](Idxs row) {
      return Affine{affine.scale, {}}(z.inverseDeviation(row), row);
    });
    Tensor shift = rows.perRow(wide, [&](Idxs row) {
      Val given = affine.shift ? affine.shift(row) : constant(0, wide);
      return z.meanError ? given - z.meanError(row) * factor(row) : given;
    });
    return rows.perElement(x.dtype(), [&](const Element &e) {
      return (x(e.at) - z.mean(e.row)) * factor(e.row) + shift(e.row);
    });
  }

  /// `kept * running + added * batch`, in which a variance may be unbiased.
  Tensor update(const Tensor &running, double kept, const Tensor &batch,
                double added, bool isUnbiased = false) const {
    return rows.perRow(running.dtype(), [&](Idxs row) {
      Val old = running(row).wide() * kept, own = batch(row);
      if (!isUnbiased)
        return old + own * added;
      Val length = constant(rows.length, own.dtype);
      return old + own * (length / (length - 1) * added);
    });
  }
};
} // namespace

static Expected<BatchNorm> batchNormOf(const Call &call, StringRef input,
                                       ArrayRef<StringRef> names,
                                       StringRef epsilon) {
  KB_ASSIGN(RowView rows, channelRows(call, input, names));
  return BatchNorm{rows,
                   call.tensor(input),
                   {call.tensor(names[0]), call.tensor(names[1])},
                   call.tensor(names[2]),
                   call.tensor(names[3]),
                   call.real(epsilon, kEpsilon)};
}

static Expected<Tensors> onnxBatchNorm(const Call &call) {
  if (!call.flag("spatial", true))
    return unsupported("'spatial' is 0: statistics are kept only by channel");
  KB_ASSIGN(BatchNorm norm,
            batchNormOf(call, "X", {"scale", "B", "input_mean", "input_var"},
                        "epsilon"));
  if (!call.flag("training_mode"))
    return Tensors{norm.infer()};
  Standardized z(norm.rows, norm.x, norm.epsilon);
  double kept = call.real("momentum", 0.9);
  return Tensors{norm.train(z),
                 norm.update(norm.runningMean, kept, z.mean, 1 - kept),
                 norm.update(norm.runningVariance, kept, z.variance, 1 - kept)};
}

/// The running statistics, which aten changes in place, are further results.
static Expected<Tensors> atenBatchNorm(const Call &call) {
  KB_ASSIGN(BatchNorm norm,
            batchNormOf(call, "input",
                        {"weight", "bias", "running_mean", "running_var"},
                        "eps"));
  bool trains = call.flag("training");
  if (!trains || norm.runningMean || norm.runningVariance)
    for (StringRef name : {"running_mean", "running_var"})
      if (!call.has(name))
        return invalid("'{0}' is missing", name);
  DType wide = computedIn(norm.x.dtype());
  if (!trains)
    return Tensors{norm.infer(), noResult(wide), noResult(wide)};
  Standardized z(norm.rows, norm.x, norm.epsilon);
  Tensors results = {norm.train(z), norm.rows.result(z.mean, wide, false),
                     norm.rows.result(z.inverseDeviation, wide, false)};
  if (!norm.runningMean)
    return results;
  double added = call.real("momentum");
  results.push_back(norm.update(norm.runningMean, 1 - added, z.mean, added));
  results.push_back(norm.update(norm.runningVariance, 1 - added, z.variance,
                                added, /*isUnbiased=*/true));
  return results;
}

static Expected<Tensors> meanVarianceNorm(const Call &call) {
  KB_TRY(call.requireFloat("X"));
  Tensor x = call.tensor("X");
  if (!call.has("axes") && x.rank() < 4)
    return invalid("'X' has the shape {0}, must have the axes 0, 2 and 3 if "
                   "'axes' is not given",
                   toString(x.shape()));
  KB_ASSIGN(RowView rows, call.has("axes") ? rowsAlong(call, "axes", x)
                                           : RowView(x.shape(), {0, 2, 3}));
  Moments moments(rows, x);
  Tensor factors = rows.perRow(computedIn(x.dtype()), [&](Idxs row) {
    return 1 / (sqrt(moments.variance(row)) + call.real("epsilon", 1e-9));
  });
  return Tensors{rows.perElement(x.dtype(), [&](const Element &e) {
    return moments.centered(e) * factors(e.row);
  })};
}

static Expected<Tensors> lpNorm(const Call &call) {
  KB_TRY(call.requireFloat("input"));
  Tensor x = call.tensor("input");
  KB_ASSIGN(int64_t axis, call.axis("axis", x.rank(), -1));
  double p = call.real("p", 2);
  if (p != 1 && p != 2)
    return invalid("'p' is {0}, must be 1 or 2", call.integer("p"));
  RowView rows(x.shape(), axis);
  // The result is small however large or small the squares are.
  DType wide = x.dtype() == DType::F16 ? DType::F32 : DType::F64;
  Tensor sums = rows.reduce(Combiner::Add, wide, [&](const Element &e) {
    return magnitudeToThe(x(e.at).to(wide), p);
  });
  Tensor factors = rows.perRow(wide, [&](Idxs row) {
    return select(sums(row) == 0, 0, 1 / root(sums(row), p));
  });
  return Tensors{rows.perElement(
      x.dtype(), [&](const Element &e) { return x(e.at) * factors(e.row); })};
}

static Expected<Tensors> localResponseNorm(const Call &call) {
  KB_TRY(channelRows(call, "X", {}).takeError());
  KB_ASSIGN(Shape size, call.sizes("size", 1, 1));
  Tensor x = call.tensor("X");
  int64_t before = std::min((size[0] - 1) / 2, x.size(1));
  int64_t taps = before + 1 + std::min(size[0] / 2, x.size(1));
  Tensor squares = sum(x.shape(), taps, x.dtype(), [&](Idxs i, Idxs k) {
    IdxList at(i);
    at[1] = i[1] + k[0] - before;
    Val neighbour = x.where(inside(at[1], x.size(1)), at);
    return neighbour * neighbour;
  });
  double alpha = call.real("alpha", 1e-4) / static_cast<double>(size[0]);
  return Tensors{map(x.shape(), x.dtype(), [&](Idxs i) {
    return x(i) * pow(squares(i) * alpha + call.real("bias", 1),
                      -call.real("beta", 0.75));
  })};
}

void ops::registerNorms(Registry &registry) {
  registry.add("onnx.LayerNormalization",
               "X, Scale, B?, axis: int?, epsilon: float?, stash_type: dtype? "
               "-> Y, Mean, InvStdDev",
               onnxLayerNorm);
  registry.add("onnx.RMSNormalization",
               "X, scale, axis: int?, epsilon: float?, stash_type: dtype? -> Y",
               rmsNorm);
  registry.add("onnx.GroupNormalization",
               "X, scale, bias, epsilon: float?, num_groups: int, stash_type: "
               "dtype? -> Y",
               onnxGroupNorm);
  registry.add("onnx.InstanceNormalization",
               "input, scale, B, epsilon: float? -> output", instanceNorm);
  registry.add("onnx.BatchNormalization",
               "X, scale, B, input_mean, input_var, epsilon: float?, momentum: "
               "float?, training_mode: int?, spatial: int? -> Y, running_mean, "
               "running_var",
               onnxBatchNorm);
  registry.add("onnx.MeanVarianceNormalization",
               "X, axes: ints?, epsilon: float? -> Y", meanVarianceNorm);
  registry.add("onnx.LpNormalization", "input, axis: int?, p: int? -> output",
               lpNorm);
  registry.add("onnx.LRN",
               "X, alpha: float?, beta: float?, bias: float?, size: int -> Y",
               localResponseNorm);
  registry.add("aten.native_layer_norm",
               "input, normalized_shape: ints, weight?, bias?, eps: float -> "
               "output, mean, rstd",
               atenLayerNorm);
  registry.add("aten.native_group_norm",
               "input, weight?, bias?, N: int, C: int, HxW: int, group: int, "
               "eps: float -> output, mean, rstd",
               atenGroupNorm);
  registry.add("aten.native_batch_norm",
               "input, weight?, bias?, running_mean?, running_var?, training: "
               "int, momentum: float, eps: float -> output, save_mean, "
               "save_invstd, running_mean, running_var",
               atenBatchNorm);
}
