#include "Reading.h"

#include <set>

using namespace kb;
using namespace kb::test;

static Workload rowOf(const std::string &op, const std::string &args) {
  using enum Parameter::Kind;
  static const std::vector<Signature> operators = {
      {"aten.embedding", {{"weight"}, {"indices"}}},
      {"aten.gather", {{"self"}, {"dim", Attribute}, {"index"}}},
      {"aten.index_put_", {{"self"}, {"indices", TensorList}, {"values"}}},
      {"aten.max_pool2d_with_indices_backward",
       {{"grad_output"},
        {"self"},
        {"kernel_size", Attribute},
        {"stride", Attribute},
        {"padding", Attribute},
        {"indices"}}},
      {"aten.native_batch_norm", {{"input"}, {"running_var"}}},
      {"aten.slice_backward",
       {{"grad_output"},
        {"input_sizes", Attribute},
        {"dim", Attribute},
        {"start", Attribute},
        {"end", Attribute}}},
      {"aten.sum", {{"self"}}},
      {"aten.view", {{"self"}, {"size", Attribute}}},
  };
  std::string text = "Operator: aten." + op + "\ncnt: 1, ((" + args + ",), {})";
  return llvm::cantFail(parseWorkloads(text, "file", operators))
      .workloads.at(0);
}

static Workload shrunk(const Workload &row, double elements) {
  return llvm::cantFail(shrink(row, elements, [](const Graph &graph) {
    return static_cast<double>(graph.inputs[0].spec.numElements());
  }));
}

TEST(Domains, IndicesStayBelowTheirAxis) {
  EXPECT_EQ(
      rowOf("gather", "T([4, 7], f16), -1, T([4, 2], i64)").fills.at(1).range,
      7U);
  Workload row = rowOf("embedding", "T([512, 8], f16), T([4], i64)");
  EXPECT_EQ(row.fills.at(1).range, 512U);
  EXPECT_EQ(shrunk(row, 256).fills.at(1).range, 32U);
}

TEST(Domains, NoneInAListSkipsAnAxis) {
  Workload row =
      rowOf("index_put_", "T([3, 5, 7, 9], f32), [None, T([2], i64), "
                          "None, T([2], i64)], T([], f32)");
  EXPECT_EQ(attrOf<Ints>(row, "indices"), (Ints{0, 1, 0, 1}));
  EXPECT_EQ(row.fills.at(1).range, 5U);
  EXPECT_EQ(row.fills.at(2).range, 9U);
  EXPECT_EQ(row.graph.inputs.at(3).name, "values");
}

TEST(Domains, VariancesArePositiveAndLongSumsCentred) {
  EXPECT_GT(rowOf("native_batch_norm", "T([2, 3], f16), T([3], f16)")
                .fills.at(1)
                .offset,
            0);
  EXPECT_EQ(rowOf("sum", "T([1000], f16)").fills.at(0).offset, 0);
  Fill dense = rowOf("sum", "T([1000000], f16)").fills.at(0);
  EXPECT_EQ(dense.offset, -dense.scale / 2);
  Fill repeated = rowOf("sum", "T([1000000], f16, stride=(0,))").fills.at(0);
  EXPECT_LT(repeated.scale * 1e6, 65504);
}

TEST(Domains, PoolIndicesLieInTheirWindowsAlsoWhenShrunk) {
  Workload row = shrunk(
      rowOf("max_pool2d_with_indices_backward",
            "T([1, 1, 3, 64], f32), T([1, 1, 5, 128], f32), [3, 3], [2, 2], "
            "[1, 1], T([1, 1, 3, 64], i64)"),
      96);
  const TensorSpec &spec = row.graph.inputs.at(2).spec;
  int64_t width = row.graph.inputs[1].spec.shape[3], windows = spec.shape[3];
  ASSERT_EQ(windows, (width + 1) / 2);
  std::vector<int64_t> indices(spec.numElements());
  generateFill(row.fills.at(2), spec, 0, spec.numElements(), indices.data());
  std::set<int64_t> taps;
  for (int64_t i = 0; i < spec.numElements(); ++i) {
    EXPECT_TRUE(indices[i] >= 0 && indices[i] < 5 * width);
    EXPECT_LE(std::abs((indices[i] / width) - (2 * (i / windows))), 1);
    taps.insert((indices[i] % width) - (2 * (i % windows)));
  }
  EXPECT_EQ(taps, (std::set<int64_t>{-1, 0, 1}));
}

TEST(Shrink, ArgumentsFollowTheTensors) {
  Workload view =
      shrunk(rowOf("view", "T([8192, 24], f16), [64, 128, 24]"), 2000);
  EXPECT_EQ(product(attrOf<Ints>(view, "size")),
            view.graph.inputs[0].spec.numElements());

  Workload slice = shrunk(
      rowOf("slice_backward", "T([2, 256], f16), [2, 300], 1, 4, 260"), 64);
  EXPECT_EQ(slice.graph.inputs[0].spec.shape, (Shape{2, 32}));
  EXPECT_EQ(attrOf<Ints>(slice, "input_sizes"), (Ints{2, 76}));
  EXPECT_EQ(attrOf<int64_t>(slice, "end"), 36);
}
