// Softmax and its logarithm, and their gradients.

#include "RowView.h"

using namespace kb;
using namespace kb::ops;

using Scale = Softmax::Scale;

static Body onnxSoftmax(Scale scale) {
  return [=](const Call &call) -> Expected<Tensors> {
    KB_TRY(call.requireFloat("input"));
    Tensor x = call.tensor("input");
    KB_ASSIGN(int64_t axis, call.axis("axis", x.rank(), -1));
    RowView rows(x.shape(), axis);
    return Tensors{rows.perElement(x.dtype(), Softmax(rows, x, scale))};
  };
}

static Body atenSoftmax(Scale scale) {
  return [=](const Call &call) -> Expected<Tensors> {
    KB_TRY(call.requireFloat("self"));
    Tensor x = call.tensor("self");
    KB_ASSIGN(RowView rows, rowsAlong(call, "dim", x));
    DType dtype =
        call.flag("half_to_float") ? computedIn(x.dtype()) : x.dtype();
    return Tensors{rows.perElement(dtype, Softmax(rows, x, scale))};
  };
}

static Body softmaxGradient(Scale scale) {
  return [=](const Call &call) -> Expected<Tensors> {
    Tensor gradient = call.tensor("grad_output"), y = call.tensor("output");
    KB_TRY(call.requireFloat("output"));
    KB_TRY(call.requireType("grad_output", y.dtype()));
    KB_TRY(call.requireShape("grad_output", y.shape()));
    KB_ASSIGN(DType dtype, call.dtype("input_dtype", y.dtype()));
    KB_ASSIGN(RowView rows, rowsAlong(call, "dim", y));
    bool takesLog = scale == Scale::Log;
    Tensor sums = rows.reduce(
        Combiner::Add, computedIn(y.dtype()), [&](const Element &e) {
          return takesLog ? gradient(e.at) : gradient(e.at) * y(e.at);
        });
    return Tensors{rows.perElement(dtype, [&](const Element &e) {
      return takesLog ? gradient(e.at) - exp(y(e.at)) * sums(e.row)
                      : (gradient(e.at) - sums(e.row)) * y(e.at);
    })};
  };
}

void ops::registerSoftmax(Registry &registry) {
  constexpr StringRef kOnnx = "input, axis: int? -> output";
  registry.add("onnx.Softmax", kOnnx, onnxSoftmax(Scale::Linear));
  registry.add("onnx.LogSoftmax", kOnnx, onnxSoftmax(Scale::Log));
  constexpr StringRef kAten = "self, dim: int, half_to_float: int? -> output";
  registry.add("aten._softmax", kAten, atenSoftmax(Scale::Linear));
  registry.add("aten._log_softmax", kAten, atenSoftmax(Scale::Log));
  constexpr StringRef kGradient =
      "grad_output, output, dim: int, input_dtype: dtype? -> grad_input";
  registry.add("aten._softmax_backward_data", kGradient,
               softmaxGradient(Scale::Linear));
  registry.add("aten._log_softmax_backward_data", kGradient,
               softmaxGradient(Scale::Log));
}
