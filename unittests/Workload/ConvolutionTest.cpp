// Convolutions get inputs whose sums stay finite, and shrink to legal twins.

#include "Reading.h"

#include "llvm/Support/FormatVariadic.h"

#include <cmath>
#include <random>

using namespace kb;
using namespace kb::test;

static Workload workloadOf(const std::string &text) {
  using enum Parameter::Kind;
  auto withSettings = [](std::vector<Parameter> parameters) {
    for (const char *name : {"stride", "padding", "dilation", "transposed",
                             "output_padding", "groups"})
      parameters.push_back({name, Attribute});
    return parameters;
  };
  static const std::vector<Signature> operators = {
      {"aten.convolution",
       withSettings({{"input"}, {"weight"}, {"bias", Tensor, true}})},
      {"aten.convolution_backward", withSettings({{"grad_output"},
                                                  {"input"},
                                                  {"weight"},
                                                  {"bias_sizes", Attribute}})},
      {"onnx.ConvTranspose", {{"X"}, {"W"}, {"B", Tensor, true}}, {"Y"}},
  };
  return llvm::cantFail(parseWorkloads(text, "file", operators))
      .workloads.at(0);
}

static Workload rowOf(const std::string &op, const std::string &args) {
  return workloadOf("Operator: aten." + op + "\ncnt: 1, ((" + args + "), {})");
}

static const Shape &shapeOf(const Workload &row, size_t input) {
  return row.graph.inputs.at(input).spec.shape;
}

static Expected<double> elementsOfInputs(const Graph &graph) {
  double count = 0;
  for (const GraphInput &input : graph.inputs)
    count += static_cast<double>(input.spec.numElements());
  return count;
}

TEST(Convolution, LongSumsOfHalvesAreCentred) {
  std::string rest = ", [1, 1], [0, 0], [1, 1], False, [0, 0], 1";
  auto isCentred = [](const Fill &fill) {
    return fill.offset == -fill.scale / 2;
  };
  EXPECT_FALSE(isCentred(
      rowOf("convolution",
            "T([128, 64, 56, 56], f16), T([64, 64, 3, 3], f16), None" + rest)
          .fills.at(1)));
  EXPECT_TRUE(isCentred(
      rowOf("convolution",
            "T([1, 8192, 7, 7], f16), T([2, 8192, 7, 7], f16), None" + rest)
          .fills.at(1)));
  EXPECT_TRUE(isCentred(rowOf("convolution_backward",
                              "T([128, 8, 56, 56], f16), T([128, 8, 56, 56], "
                              "f16), T([8, 8, 1, 1], f16), [0]" +
                                  rest)
                            .fills.at(0)));
}

TEST(Convolution, ShrunkGradientsKeepTheirRelations) {
  std::mt19937 random(1);
  auto pick = [&](const Ints &values) {
    return values[random() % values.size()];
  };
  for (int trial = 0; trial < 200; ++trial) {
    int64_t groups = pick({1, 2, 32, 100}), in = pick({1, 3, 28, 64}),
            out = pick({1, 7, 28, 96}), taps = pick({1, 3, 7}),
            stride = pick({1, 2, 3}), pad = pick({0, 1, 3}),
            dilation = pick({1, 2}), size = pick({28, 57, 224});
    bool transposed = trial % 2 != 0;
    auto outputSize = [&](int64_t n) {
      int64_t reach = (dilation * (taps - 1)) + 1 - (2 * pad);
      return transposed ? ((n - 1) * stride) + reach
                        : ((n - reach) / stride) + 1;
    };
    auto weightShape = [&](int64_t g, int64_t inputs, int64_t outputs) {
      return transposed ? Shape{g * inputs, outputs, taps}
                        : Shape{g * outputs, inputs, taps};
    };
    std::string args = llvm::formatv(
        "T({0}, f16), T({1}, f16), T({2}, f16), [{3}], [{4}], [{5}], [{6}], "
        "{7}, [0], {8}",
        toString({128, groups * out, outputSize(size)}),
        toString({128, groups * in, size}),
        toString(weightShape(groups, in, out)), groups * out, stride, pad,
        dilation, transposed ? "True" : "False", groups);
    SCOPED_TRACE(args);
    Workload large = rowOf("convolution_backward", args);
    double limit = llvm::cantFail(elementsOfInputs(large.graph)) / 20;
    Workload twin =
        llvm::cantFail(shrink(large, std::min(limit, 2e4), elementsOfInputs));

    auto g = attrOf<int64_t>(twin, "groups");
    const Shape &y = shapeOf(twin, 0), &x = shapeOf(twin, 1);
    EXPECT_EQ(y, (Shape{x[0], y[1] / g * g, outputSize(x[2])}));
    EXPECT_GT(y[2], 0);
    EXPECT_EQ(x[1] % g, 0);
    EXPECT_EQ(shapeOf(twin, 2), weightShape(g, x[1] / g, y[1] / g));
    EXPECT_EQ(attrOf<Ints>(twin, "bias_sizes"), Ints{y[1]});
    EXPECT_EQ(x[1] == g, in == 1);
    for (size_t input : {0, 1})
      for (size_t axis : {1, 2})
        EXPECT_EQ(shapeOf(twin, input)[axis] % 8,
                  shapeOf(large, input)[axis] % 8);
  }
}

TEST(Convolution, OnnxAttributesFollowTheTensors) {
  Workload twin = llvm::cantFail(
      shrink(workloadOf(R"({"op": "ConvTranspose", "cases": [{"name": "a",
        "attrs": {"group": 64, "strides": [2], "kernel_shape": [64],
                  "output_shape": [2110]},
        "inputs": {"X": {"dtype": "f32", "shape": [64, 64, 1024]},
                   "W": {"dtype": "f32", "shape": [64, 2, 64]},
                   "B": {"dtype": "f32", "shape": [128]}}, "outputs": {}}]})"),
             3000, elementsOfInputs));
  auto groups = attrOf<int64_t>(twin, "group");
  EXPECT_LT(groups, 64);
  EXPECT_EQ(shapeOf(twin, 0)[1], groups);
  EXPECT_EQ(shapeOf(twin, 1), (Shape{groups, 2, 64}));
  EXPECT_EQ(shapeOf(twin, 2), Shape{2 * groups});
  EXPECT_EQ(attrOf<Ints>(twin, "kernel_shape"), Ints{64});
  EXPECT_EQ(attrOf<Ints>(twin, "output_shape"),
            Ints{(2 * (shapeOf(twin, 0)[2] - 1)) + 64});
}
