// Convolutions, plain and transposed, and their gradients.

#include "Convolver.h"
#include "Pool.h"
#include "RowView.h"

using namespace kb;
using namespace kb::ops;

namespace {
/// What an operator calls its tensors and its number of groups.
struct Names {
  StringRef input, weight, bias, groups;
};
} // namespace

static constexpr Names kOnnx = {"X", "W", "B", "group"};
static constexpr Names kAten = {"input", "weight", "bias", "groups"};
static constexpr int64_t kMostImageAxes = (kMaxRank - 3) / 2;

/// Sets the channels and the taps, and whichever of the pixels and the windows
/// the input has.
static Expected<Convolver> channelsOf(const Call &call, const Names &names,
                                      bool transposed) {
  Tensor x = call.tensor(names.input);
  if (x.rank() < 3 || x.rank() > 2 + kMostImageAxes)
    return invalid("'{0}' has the shape {1}, must have a rank from 3 to {2}",
                   names.input, toString(x.shape()), 2 + kMostImageAxes);
  if (x.dtype() == DType::Bool)
    return invalid("'{0}' is bool, must be a number", names.input);
  KB_ASSIGN(Tensor w, call.tensorOfRank(names.weight, x.rank()));
  KB_TRY(call.requireType(names.weight, x.dtype()));
  KB_TRY(call.requireType(names.bias, x.dtype()));
  KB_ASSIGN(Shape groups, call.sizes(names.groups, 1, 1, 1));
  Convolver conv{x.size(0), groups[0], w.size(1), w.size(0) / groups[0]};
  if (w.size(0) % conv.groups != 0)
    return invalid("'{0}' is {1}, must divide the {2} filters of '{3}'",
                   names.groups, conv.groups, w.size(0), names.weight);
  int64_t allInputs = product({conv.groups, conv.inputs});
  if (x.size(1) != (transposed ? w.size(0) : allInputs))
    return invalid("'{0}' has {1} channels, must have the {2} that '{3}' of "
                   "shape {4} takes when '{5}' is {6}",
                   names.input, x.size(1), transposed ? w.size(0) : allInputs,
                   names.weight, toString(w.shape()), names.groups,
                   conv.groups);
  KB_TRY(call.requireShape(names.bias, transposed ? allInputs : w.size(0)));
  for (int64_t d = 2; d < x.rank(); ++d) {
    if (w.size(d) < 1)
      return invalid("'{0}' has the shape {1}, must have a tap on each axis",
                     names.weight, toString(w.shape()));
    conv.pixels.push_back(x.size(d));
    conv.axes.push_back({w.size(d), 1, 1, 0, x.size(d)});
  }
  return conv;
}

static Error setSteps(Convolver &conv, ArrayRef<int64_t> strides,
                      ArrayRef<int64_t> dilations, StringRef stridesName,
                      StringRef dilationsName) {
  for (auto [axis, stride, dilation] :
       llvm::zip_equal(conv.axes, strides, dilations)) {
    KB_TRY(checkShape(stridesName, {axis.windows, stride}));
    KB_TRY(checkShape(dilationsName, {axis.taps, dilation}));
    axis.stride = stride;
    axis.dilation = dilation;
  }
  return Error::success();
}

/// Counts the windows on an image, which `after` lengthens.
static Error countWindows(Convolver &conv, ArrayRef<int64_t> after,
                          const Names &names) {
  for (auto [axis, size, pad] :
       llvm::zip_equal(conv.axes, conv.pixels, after)) {
    int64_t padded = size + axis.pad + pad;
    if (axis.extent() > padded)
      return invalid("'{0}' gives a window of {1} pixels, must fit in the {2} "
                     "of the padded image",
                     names.weight, axis.extent(), padded);
    axis.windows = (padded - axis.extent()) / axis.stride + 1;
  }
  return checkShape(names.weight, conv.responseShape());
}

/// The pixels that the windows reach, with the padding.
static int64_t reachOf(const WindowAxis &axis) {
  return (axis.windows - 1) * axis.stride + axis.extent();
}

static Error checkImage(const Convolver &conv, StringRef blamed) {
  if (*llvm::min_element(conv.pixels) < 1)
    return invalid("'{0}' gives an image of {1}, must leave a pixel on each "
                   "axis",
                   blamed, toString(conv.pixels));
  return checkShape(blamed, conv.imageShape());
}

/// Applies what both ONNX operators have, and gives `auto_pad`. `after` gets
/// the pads at the ends of the axes.
static Expected<StringRef> onnxWindows(const Call &call, Convolver &conv,
                                       Shape &after) {
  size_t rank = conv.axes.size();
  ArrayRef<int64_t> taps = call.tensor("W").shape().drop_front(2);
  if (call.integers("kernel_shape", taps) != Shape(taps))
    return invalid("'kernel_shape' is {0}, must be the {1} of 'W'",
                   toString(call.integers("kernel_shape")), toString(taps));
  KB_ASSIGN(Shape strides, call.sizes("strides", rank, 1, 1));
  KB_ASSIGN(Shape dilations, call.sizes("dilations", rank, 1, 1));
  KB_TRY(setSteps(conv, strides, dilations, "strides", "dilations"));
  KB_ASSIGN(OnnxPadding padding, OnnxPadding::of(call, rank));
  for (auto [axis, pad] : llvm::zip(conv.axes, padding.pads))
    axis.pad = pad;
  after = Shape(ArrayRef(padding.pads).take_back(rank));
  return padding.mode;
}

static Expected<Tensors> onnxConv(const Call &call) {
  KB_ASSIGN(Convolver conv, channelsOf(call, kOnnx, /*transposed=*/false));
  Shape after;
  KB_ASSIGN(StringRef mode, onnxWindows(call, conv, after));
  if (mode.starts_with("SAME"))
    for (auto [axis, size, pad] :
         llvm::zip_equal(conv.axes, conv.pixels, after))
      pad = axis.padToCover(size, /*oddOneFirst=*/mode == "SAME_LOWER");
  KB_TRY(countWindows(conv, after, kOnnx));
  return Tensors{
      conv.response(call.tensor("X"), call.tensor("W"), call.tensor("B"))};
}

static Expected<Tensors> onnxConvTranspose(const Call &call) {
  KB_ASSIGN(Convolver conv, channelsOf(call, kOnnx, /*transposed=*/true));
  size_t rank = conv.axes.size();
  Shape after;
  KB_ASSIGN(StringRef mode, onnxWindows(call, conv, after));
  KB_ASSIGN(Shape extra, call.sizes("output_padding", rank, 0));
  // Some exporters write the batch and the channels too.
  size_t given = call.integers("output_shape").size();
  KB_ASSIGN(Shape wanted,
            call.sizes("output_shape", given == rank + 2 ? given : rank, 0));
  for (auto [d, axis] : llvm::enumerate(conv.axes)) {
    int64_t &size = conv.pixels[d];
    size = reachOf(axis) + extra[d];
    if (given == 0 && !mode.starts_with("SAME")) {
      size -= axis.pad + after[d];
      continue;
    }
    int64_t target =
        given ? wanted[wanted.size() - rank + d] : axis.windows * axis.stride;
    int64_t total = std::max<int64_t>(size - target, 0);
    axis.pad = mode == "SAME_UPPER" ? total / 2 : total - total / 2;
    size = target;
  }
  KB_TRY(checkImage(conv, given ? "output_shape" : "pads"));
  return Tensors{
      conv.image(call.tensor("X"), call.tensor("W"), call.tensor("B"))};
}

static Expected<Convolver> atenConvolver(const Call &call) {
  bool transposed = call.flag("transposed");
  KB_ASSIGN(Convolver conv, channelsOf(call, kAten, transposed));
  if (call.tensor("weight").size(0) == 0)
    return invalid("'weight' must have a filter");
  if (product(conv.pixels) == 0 &&
      conv.batch * call.tensor("input").size(1) > 0)
    return invalid("'input' has the shape {0}, must have a pixel on each axis",
                   toString(call.tensor("input").shape()));
  conv.allowsTf32 = call.flag("allow_tf32");
  KB_TRY(requireEntries(call,
                        {"stride", "padding", "dilation", "output_padding"}));
  Shape zeros(conv.axes.size(), 0), ones(conv.axes.size(), 1);
  KB_ASSIGN(Shape strides, call.perAxis("stride", 1, ones));
  KB_ASSIGN(Shape dilations, call.perAxis("dilation", 1, ones));
  KB_TRY(setSteps(conv, strides, dilations, "stride", "dilation"));
  KB_ASSIGN(Shape pads, call.perAxis("padding", 0, zeros));
  KB_ASSIGN(Shape extra, call.perAxis("output_padding", 0, zeros));
  for (auto [axis, pad] : llvm::zip_equal(conv.axes, pads))
    axis.pad = pad;
  if (!transposed) {
    KB_TRY(countWindows(conv, pads, kAten));
    return conv;
  }
  for (auto [axis, size, more] :
       llvm::zip_equal(conv.axes, conv.pixels, extra)) {
    if (more >= std::max(axis.stride, axis.dilation))
      return invalid("'output_padding' is {0}, must be less than 'stride' or "
                     "'dilation'",
                     toString(extra));
    size = reachOf(axis) - 2 * axis.pad + more;
  }
  KB_TRY(checkImage(conv, "padding"));
  return conv;
}

static Expected<Tensors> atenConvolution(const Call &call) {
  KB_ASSIGN(Convolver conv, atenConvolver(call));
  Tensor x = call.tensor("input"), w = call.tensor("weight"),
         bias = call.tensor("bias");
  return Tensors{call.flag("transposed") ? conv.image(x, w, bias)
                                         : conv.response(x, w, bias)};
}

static Expected<Tensors> atenConvolutionGradients(const Call &call) {
  KB_ASSIGN(Convolver conv, atenConvolver(call));
  KB_ASSIGN(Shape mask, call.sizes("output_mask", 3, 0, 1));
  bool transposed = call.flag("transposed");
  Tensor x = call.tensor("input"), w = call.tensor("weight"),
         gradient = call.tensor("grad_output");
  KB_TRY(call.requireFloat("input"));
  KB_TRY(call.requireType("grad_output", x.dtype()));
  KB_TRY(call.requireShape("grad_output", transposed ? conv.imageShape()
                                                     : conv.responseShape()));
  auto ofInput = [&] {
    return transposed ? conv.response(gradient, w) : conv.image(gradient, w);
  };
  auto ofWeight = [&] {
    return transposed ? conv.filter(gradient, x) : conv.filter(x, gradient);
  };
  auto ofBias = [&] {
    return convert(
        RowView::except(gradient.shape(), 1)
            .reduce(Combiner::Add, computedIn(x.dtype()),
                    [&](const Element &e) { return gradient(e.at); }),
        x.dtype());
  };
  return Tensors{mask[0] ? ofInput() : noResult(x.dtype()),
                 mask[1] ? ofWeight() : noResult(x.dtype()),
                 mask[2] ? ofBias() : noResult(x.dtype())};
}

void ops::registerConvolutions(Registry &registry) {
  std::string onnx = "X, W, B?, auto_pad: string?, dilations: ints?, group: "
                     "int?, kernel_shape: ints?, pads: ints?, strides: ints?";
  registry.add("onnx.Conv", onnx + " -> Y", onnxConv);
  registry.add("onnx.ConvTranspose",
               onnx + ", output_padding: ints?, output_shape: ints? -> Y",
               onnxConvTranspose);
  std::string aten = "stride: ints?, padding: ints?, dilation: ints?, "
                     "transposed: int?, output_padding: ints?, groups: int?, ";
  registry.add("aten.convolution",
               "input, weight, bias?, " + aten + "allow_tf32: int? -> output",
               atenConvolution);
  registry.add("aten.convolution_backward",
               "grad_output, input, weight, bias_sizes: ignored, " + aten +
                   "output_mask: ints?, allow_tf32: int? -> grad_input, "
                   "grad_weight, grad_bias",
               atenConvolutionGradients);
}
