// The sizes of a convolution are tied by more than equality: channels are a
// multiple of the groups, and two images differ by the stride. Equal sizes,
// such as a 7x7 filter's and a 7x7 image's, have nothing to do with each other.
//
// So the free sizes are the batch, the groups, the channels of one group on
// either side, and the filter's positions along each axis. The filter stays.

#include "Sizes.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/MathExtras.h"

using namespace kb;
using namespace kb::reader;

namespace {
/// Places among the free sizes. One for each axis of the image follows.
enum Free : uint8_t { Batch, Groups, GroupInputs, GroupOutputs, Positions };

/// One call, in the words of either ONNX or aten.
struct Convolution {
  CallView call;
  size_t image, weight;
  bool transposed;

  const Shape &shapeOf(size_t input) const {
    return call.graph.inputs[input].spec.shape;
  }
  size_t numAxes() const { return shapeOf(weight).size() - 2; }
  /// aten calls it `name`, and lets one value stand for all axes. ONNX adds
  /// "s".
  int64_t setting(const std::string &name, size_t axis) const {
    Shape values = call.integers(name);
    llvm::append_range(values, call.integers(name + "s"));
    return values.empty() ? 1 : values[std::min(axis, values.size() - 1)];
  }
  std::vector<FreeSize> freeSizes(int64_t period) const;
  Graph resize(ArrayRef<FreeSize> from, ArrayRef<int64_t> to) const;
};
} // namespace

std::vector<FreeSize> Convolution::freeSizes(int64_t period) const {
  const Shape &x = shapeOf(image), &w = shapeOf(weight);
  int64_t groups = call.integer("groups", call.integer("group", 1));
  int64_t first = w[0] / std::max<int64_t>(groups, 1), second = w[1];
  // The batch is the outermost axis, so no alignment depends on it.
  std::vector<FreeSize> sizes = {{x.size() == w.size() ? x[0] : 1, 1},
                                 {groups, period},
                                 {transposed ? first : second, period},
                                 {transposed ? second : first, period}};
  for (auto [axis, size] : llvm::enumerate(ArrayRef(x).take_back(numAxes()))) {
    int64_t stride = std::max<int64_t>(setting("stride", axis), 1);
    int64_t reach = product({w[axis + 2] - 1, setting("dilation", axis)});
    sizes.push_back({transposed ? size : size / stride, period,
                     (std::min(reach, kMaxElements) / stride) + 2});
  }
  return sizes;
}

Graph Convolution::resize(ArrayRef<FreeSize> from, ArrayRef<int64_t> to) const {
  int64_t oldOutputs = from[Groups].value * from[GroupOutputs].value;
  int64_t inputs = to[Groups] * to[GroupInputs];
  int64_t outputs = to[Groups] * to[GroupOutputs];
  // The last `numAxes()` are the image's. Channels and batch may come before.
  auto resizeImage = [&](llvm::MutableArrayRef<int64_t> shape, int64_t channels,
                         bool isStrided) {
    if (shape.size() < numAxes())
      return;
    size_t leading = shape.size() - numAxes();
    for (size_t axis = 0; axis < numAxes(); ++axis)
      shape[leading + axis] -=
          product({from[Positions + axis].value - to[Positions + axis],
                   isStrided ? setting("stride", axis) : 1});
    if (leading >= 1)
      shape[leading - 1] = channels;
    if (leading == 2)
      shape[0] = to[Batch];
  };
  auto resizeBias = [&](llvm::MutableArrayRef<int64_t> shape) {
    if (shape.size() == 1 && shape[0] == oldOutputs)
      shape[0] = outputs;
  };

  Graph twin = call.graph;
  for (auto [place, input] : llvm::enumerate(twin.inputs)) {
    Shape &shape = input.spec.shape;
    if (place == weight) {
      shape[0] = transposed ? inputs : outputs;
      shape[1] = to[transposed ? GroupOutputs : GroupInputs];
    } else if (place == image) {
      resizeImage(shape, inputs, !transposed);
    } else if (shape.size() > 1) {
      resizeImage(shape, outputs, transposed);
    } else {
      resizeBias(shape);
    }
  }
  for (auto &[name, value] : twin.nodes[0].attrs) {
    auto *list = std::get_if<std::vector<int64_t>>(&value);
    if (isAmong(name, "group groups"))
      value = to[Groups];
    else if (list && name == "bias_sizes")
      resizeBias(*list);
    else if (list && name == "output_shape")
      resizeImage(*list, outputs, transposed);
  }
  return twin;
}

std::optional<SizeModel> reader::modelOfConvolution(const Graph &graph,
                                                    int64_t period) {
  if (graph.nodes.size() != 1)
    return std::nullopt;
  CallView call(graph);
  const Node &node = graph.nodes[0];
  // A graph file names its inputs as it likes, so these are operands' places.
  size_t image = 0, weight = 1;
  if (call.atenName() == "convolution_backward") {
    image = 1;
    weight = 2;
  } else if (node.op == "onnx.QLinearConv") {
    weight = 3;
  } else if (!isAmong(call.atenName(), kAtenConvolutions) &&
             !isAmong(node.op,
                      "onnx.Conv onnx.ConvInteger onnx.ConvTranspose")) {
    return std::nullopt;
  }
  if (weight >= node.operands.size())
    return std::nullopt;
  Convolution convolution{
      call, node.operands[image], node.operands[weight],
      call.integer("transposed") != 0 ||
          StringRef(node.op).contains_insensitive("transpose")};
  if (convolution.shapeOf(convolution.weight).size() < 3 ||
      convolution.shapeOf(convolution.image).size() <= convolution.numAxes())
    return std::nullopt;
  std::vector<FreeSize> sizes = convolution.freeSizes(period);
  return SizeModel{sizes, [convolution, sizes](ArrayRef<int64_t> values) {
                     return convolution.resize(sizes, values);
                   }};
}
