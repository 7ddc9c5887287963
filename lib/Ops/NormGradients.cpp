// The gradients of batch, layer and group normalisation. With z the
// standardised input and g the gradient that reaches it, the input's is
// (g - mean(g) - z * mean(g * z)) / deviation, with both means over the row.

#include "Norms.h"

using namespace kb;
using namespace kb::ops;

/// `x` times an element of `factors`, if those are given.
static Val scaled(const Val &x, const Tensor &factors, Idxs at) {
  return factors ? x * factors(at) : x;
}

/// The sums of `g` and of `g * z`, from one pass.
static Tensors gradientSums(const RowView &rows, DType dtype, RowView::Term g,
                            RowView::Term z) {
  Fold total{Combiner::Add, computedIn(dtype)};
  return rows.reduce({total, total}, [&](const Element &e) {
    Val gradient = g(e);
    return Vals{gradient, gradient * z(e)};
  });
}

static Tensor inputGradient(const RowView &rows, DType dtype,
                            const Tensors &sums, RowView::Term g,
                            RowView::Term z, RowView::Term factor) {
  double share = 1 / static_cast<double>(rows.length);
  return rows.perElement(dtype, [&](const Element &e) {
    return (g(e) - sums[0](e.row) * share - z(e) * (sums[1](e.row) * share)) *
           factor(e);
  });
}

/// The gradients of the input, the weight and the bias, where `output_mask`
/// asks for them. `sums` are over all that one weight scales.
static Expected<Tensors> gradients(const Call &call, const Tensor &ofInput,
                                   const Tensors &sums,
                                   ArrayRef<int64_t> weightShape) {
  KB_ASSIGN(Shape mask, call.sizes("output_mask", 3, 0));
  Tensor weight = call.tensor("weight");
  DType dtype = weight ? weight.dtype() : ofInput.dtype();
  Tensors results = {ofInput};
  for (const Tensor &sum : llvm::reverse(sums))
    results.push_back(withShape(map(sum.shape(), dtype, sum), weightShape));
  for (auto [result, isWanted] : llvm::zip_equal(results, mask))
    if (!isWanted)
      result = noResult(result.dtype());
  return results;
}

/// The gradient must be like the input, and `statistics` have a float for each
/// row.
static Error checkInputs(const Call &call, const RowView &rows,
                         ArrayRef<StringRef> statistics) {
  Tensor x = call.tensor("input");
  KB_TRY(call.requireType("grad_out", x.dtype()));
  KB_TRY(call.requireShape("grad_out", x.shape()));
  for (StringRef name : statistics) {
    if (!call.has(name))
      return invalid("'{0}' is missing", name);
    KB_TRY(call.requireFloat(name));
    if (call.tensor(name).numElements() != product(rows.outer))
      return invalid("'{0}' has the shape {1}, must have {2} elements", name,
                     toString(call.tensor(name).shape()), product(rows.outer));
  }
  return Error::success();
}

static Expected<Tensors> batchNormGradient(const Call &call) {
  KB_ASSIGN(RowView rows, channelRows(call, "input", {"weight"}));
  bool trains = call.flag("train");
  StringRef meanName = trains ? "save_mean" : "running_mean";
  StringRef spreadName = trains ? "save_invstd" : "running_var";
  KB_TRY(checkInputs(call, rows, {meanName, spreadName}));
  Tensor x = call.tensor("input"), gradient = call.tensor("grad_out");
  Tensor mean = call.tensor(meanName), spread = call.tensor(spreadName);
  auto inverseDeviation = [&](const Element &e) {
    Val given = spread(e.row).to(computedIn(x.dtype()));
    return trains ? given : rsqrt(given + call.real("eps"));
  };
  auto g = [&](const Element &e) { return gradient(e.at); };
  auto z = [&](const Element &e) {
    return (x(e.at) - mean(e.row)) * inverseDeviation(e);
  };
  auto factor = [&](const Element &e) {
    return scaled(inverseDeviation(e), call.tensor("weight"), e.row);
  };
  Tensors sums = gradientSums(rows, x.dtype(), g, z);
  // Running statistics do not depend on the input.
  Tensor ofInput = trains ? inputGradient(rows, x.dtype(), sums, g, z, factor)
                          : rows.perElement(x.dtype(), [&](const Element &e) {
                              return g(e) * factor(e);
                            });
  return gradients(call, ofInput, sums, rows.outer);
}

/// For a norm whose rows are the trailing axes, and whose weights differ within
/// a row. `byWeight` has a row for each weight.
static Expected<Tensors> rowNormGradient(const Call &call, const RowView &rows,
                                         const RowView &byWeight,
                                         ArrayRef<int64_t> weightShape) {
  KB_TRY(checkInputs(call, rows, {"mean", "rstd"}));
  auto view = [&](StringRef name, ArrayRef<int64_t> shape) {
    Tensor given = call.tensor(name);
    return given ? reshape(given, shape) : given;
  };
  Tensor x = view("input", rows.shape), gradient = view("grad_out", rows.shape);
  Tensor mean = view("mean", rows.outer), rstd = view("rstd", rows.outer);
  Tensor weight = view("weight", byWeight.outer);
  auto rowOf = [&](const Element &e) {
    return Idxs(e.at).take_front(rows.outer.size());
  };
  auto factor = [&](const Element &e) { return rstd(rowOf(e)); };
  auto z = [&](const Element &e) {
    return (x(e.at) - mean(rowOf(e))) * factor(e);
  };
  auto plain = [&](const Element &e) { return gradient(e.at); };
  auto g = [&](const Element &e) {
    return scaled(plain(e), weight, byWeight.rowOf(e.at));
  };
  Tensor ofInput = inputGradient(
      rows, x.dtype(), gradientSums(rows, x.dtype(), g, z), g, z, factor);
  return gradients(call, withShape(ofInput, call.tensor("input").shape()),
                   gradientSums(byWeight, x.dtype(), plain, z), weightShape);
}

static Expected<Tensors> layerNormGradient(const Call &call) {
  KB_ASSIGN(RowView rows, layerRows(call));
  RowView byWeight(rows.shape,
                   llvm::to_vector(llvm::seq(std::ssize(rows.outer))));
  return rowNormGradient(call, rows, byWeight, rows.inner);
}

static Expected<Tensors> groupNormGradient(const Call &call) {
  KB_ASSIGN(RowView rows, atenGroupRows(call));
  return rowNormGradient(call, rows, RowView(rows.shape, {0, 3}),
                         call.integer("C"));
}

void ops::registerNormGradients(Registry &registry) {
  std::string results = ", output_mask: ints -> grad_input, grad_weight, "
                        "grad_bias";
  registry.add("aten.native_batch_norm_backward",
               "grad_out, input, weight?, running_mean?, running_var?, "
               "save_mean?, save_invstd?, train: int, eps: float" +
                   results,
               batchNormGradient);
  registry.add("aten.native_layer_norm_backward",
               "grad_out, input, normalized_shape: ints, mean, rstd, weight?, "
               "bias?" +
                   results,
               layerNormGradient);
  registry.add("aten.native_group_norm_backward",
               "grad_out, input, mean, rstd, weight?, N: int, C: int, HxW: "
               "int, group: int" +
                   results,
               groupNormGradient);
}
