#include "Reading.h"

using namespace kb;
using namespace kb::test;

static Workload rowOf(const std::string &op, const std::string &args) {
  return parse("Operator: aten." + op + "\ncnt: 1, " + args).workloads.at(0);
}

static std::string usesOf(const Workload &workload) {
  std::string text;
  for (const ModelCalls &use : workload.models)
    text += use.model + ":" + std::to_string(use.calls) + " ";
  return text;
}

TEST(Trace, ArgumentsFollowTheSchema) {
  Workload addmm =
      rowOf("addmm.default",
            "((T([8], f16), T([4, 2], bf16, [0, 1]), "
            "T([2, 8], i64, stride=(1, 2))), {'alpha': 1e-05, 'beta': 0})");
  EXPECT_EQ(addmm.op, "aten.addmm");
  EXPECT_EQ(addmm.graph.inputs.at(1).name, "mat1");
  EXPECT_EQ(addmm.graph.inputs[1].spec,
            (TensorSpec{DType::BF16, {4, 2}, {0, 1}}));
  EXPECT_EQ(addmm.fills.at(1),
            (Fill{Fill::Kind::Uniform, streamSeed(0, 1), 0, 1}));
  EXPECT_EQ(addmm.fills.at(2).kind, Fill::Kind::Integer);
  EXPECT_EQ(attrOf<double>(addmm, "alpha"), 1e-5);
  EXPECT_EQ(attrOf<int64_t>(addmm, "beta"), 0);

  EXPECT_EQ(
      attrOf<double>(rowOf("add.Tensor", "((T([], f32), -inf), {})"), "other"),
      -std::numeric_limits<double>::infinity());
  EXPECT_EQ(attrOf<std::monostate>(
                rowOf("add.Tensor", "((T([], f32), None), {})"), "other"),
            std::monostate());
  EXPECT_EQ(
      rowOf("cat.default", "(([T([1], b8), T([2], b8)], -1), {})").fills.size(),
      2U);
  EXPECT_EQ(
      attrOf<std::string>(
          rowOf("sum.default", "((T([1], f16),), {'dtype': torch.uint8})"),
          "dtype"),
      "uint8");
  Workload sum = rowOf("sum.dim_IntList",
                       "((T([1], f16), [0, 9223372036854775807], True), {})");
  EXPECT_EQ(sum.op, "aten.sum.dim_IntList");
  EXPECT_EQ(attrOf<Ints>(sum, "dim"),
            (Ints{0, std::numeric_limits<int64_t>::max()}));
  EXPECT_EQ(attrOf<int64_t>(sum, "keepdim"), 1);
}

TEST(Trace, NamesFollowFromTheCall) {
  EXPECT_EQ(rowOf("bmm.default", "((T([2, 4, 3], f16, stride=(3, 9, 1)), T([2, "
                                 "3, 5], f16, stride=(15, 1, 3))), {})")
                .name,
            "bmm-f16-2x4x3s3_9_1-2x3x5t");
  EXPECT_EQ(rowOf("add.Tensor", "((T([], i64), 2.0), {'alpha': -1})").name,
            "add.Tensor-i64-scalar+2.0+alpha=-1");
  EXPECT_EQ(rowOf("sum.dim_IntList", "((T([7], bf16), [0]), {})").name,
            "sum.dim_IntList-bf16-7+0_");
  std::string star = rowOf("x.default", "((), {'k': 'a *'})").name;
  EXPECT_EQ(star.find_first_of(" *?["), std::string::npos);
  EXPECT_NE(star, rowOf("x.default", "((), {'k': 'a ?'})").name);
}

TEST(Trace, AMalformedRowGivesItsCause) {
  using enum ErrorKind;
  std::vector<std::tuple<std::string, ErrorKind, std::string>> table = {
      {"((T([2, 3], f16), T([3", Invalid, "is cut off"},
      {"((T([2 3], f16),), {})", Invalid,
       "at character 8, expected ',' or ']'"},
      {"((T([2, x], f16),), {})", Invalid, "expected a value"},
      {"((T([2.5], f16),), {})", Invalid, "list of integers as the shape"},
      {"((T([2], f16, stride=(1, 1)),), {})", Invalid, "'strides' is [1, 1]"},
      {"((T([99999999999999999999], f16),), {})", Invalid, "fits 64 bits"},
      {"((T([2], f16),), {})", Invalid, "'mat2' of aten.mm is missing"},
      {"((1, 2, 3), {})", Invalid, "takes at most 2"},
      {"((1, 2), {'self': 1})", Invalid, "both by position and by name"},
      {"((), {'a': 1, 'a': 2})", Invalid, "twice"},
      {"((), {}) more", Invalid, "expected the end"},
      {std::string(100000, '('), Invalid, "deep"},
      {"((T([2], c32),), {})", Unsupported, "complex"}};
  for (const auto &[args, kind, part] : table) {
    Workload row = rowOf("mm.default", args);
    ASSERT_TRUE(row.failure) << args;
    EXPECT_EQ(row.failure->kind, kind) << args;
    EXPECT_HAS(row.describe(*row.failure), "file: line 2: ");
    EXPECT_HAS(causeOf(row), part);
  }
  EXPECT_EQ(rowOf("sum.IntList", "((1, 2, 3), {})").failure.value().kind,
            Unsupported);
  Workload unknown = rowOf("bnm.default", "((), {})");
  EXPECT_EQ(unknown.failure.value().kind, Unsupported);
  EXPECT_HAS(causeOf(unknown), "did you mean 'aten.bmm'");
}

TEST(Trace, RowsBelowABrokenOperatorLineAreNotTheLastOperators) {
  WorkloadFile file =
      parse("Operator: aten.relu.default\ncnt: x, ((T([1], f16),), {})\n"
            "cnt: 1, ((T([2], f16),), {})\nOperater: aten.sum.default\n"
            "cnt: 1, ((T([3], f16),), {})\n");
  ASSERT_EQ(namesOf(file), (std::vector<std::string>{"line-2", "relu-f16-2",
                                                     "line-4", "line-5"}));
  EXPECT_HAS(causeOf(file.workloads[0]), "count of calls is 'x'");
}

TEST(Trace, EqualRowsMergeWithinAndAcrossFiles) {
  std::string text =
      "Operator: aten.relu.default\ncnt: 3, ((T([2], f16),), {})\n"
      "cnt: 5, ((T([2], f32),), {})\ncnt: 4, ((T([2], f16, stride=(1,)),), "
      "{})\n";
  std::vector<Workload> all = parse(text, "dir/bert_training.txt").workloads;
  ASSERT_EQ(all.size(), 2U);
  EXPECT_EQ(usesOf(all[0]), "bert:7 ");
  llvm::append_range(all, parse(text, "gpt.txt").workloads);
  all.insert(all.end(), 2, Workload{.name = "a case of a case file"});
  mergeEqualRows(all);
  ASSERT_EQ(all.size(), 4U);
  EXPECT_EQ(usesOf(all[0]), "bert:7 gpt:7 ");
  EXPECT_EQ(all[1].totalCalls(), 10);
  EXPECT_EQ(all[3].totalCalls(), 1);
}

TEST(Trace, TheOperatorFlagSelectsRows) {
  std::string text = "op,args\naten.sum.default,((1,), "
                     "{})\naten.sum.dim_IntList,((1, 2), {})\n"
                     "aten.mm.default,((1, 2), {})\n";
  for (auto [op, count] : {std::pair("SUM", 2U),
                           {"aten.sum.default", 1U},
                           {"sum.dim_intlist", 1U},
                           {"aten.mm", 1U},
                           {"bmm", 0U},
                           {"onnx.Sum", 0U}})
    EXPECT_EQ(parse(text, "file", op).workloads.size(), count) << op;
}

TEST(Trace, EveryLayoutGivesTheSameRow) {
  std::string op = "aten.mm.default",
              args = "((T([2, 3], f16), T([3, 4], f16)), {})";
  std::string quoted = '"' + args + '"';
  for (const std::string &text : std::vector<std::string>{
           "operator name,used in model,args\n" + op + ",net," + quoted,
           "Calls of March\r\n\r\n Args ;Note;Used_In_Model;OPERATOR "
           "NAME\r\n;;;\r\n" +
               args + ";\"two\r\nlines, \"\"x\"\"\";net;" + op + "\r\n",
           "args,model,op,extra\n" + args + ",net," + op +
               ",1\nargs,model,op,extra\n",
           op + "\tnet\t" + args,
           "| op | model | args |\n|:--|---|---|\n| " + op + " | net | `" +
               args + "` |",
           "Datasets:\nargs\n5.24k\n" + op + "\nnet\n\n" + args +
               "\nPrevious\nNext",
           "```\nOperator: " + op + "\n\ncnt: 1, " + args + "\n```",
           "| Operator: " + op + " |\n| cnt: 1, " + args + " |"}) {
    WorkloadFile file = parse(text, "net.txt");
    ASSERT_EQ(namesOf(file), std::vector<std::string>{"mm-f16-2x3-3x4"})
        << text;
    EXPECT_EQ(usesOf(file.workloads[0]), "net:1 ") << text;
  }
}

TEST(Trace, ABrokenRowOfATableLeavesTheNext) {
  std::string good = "aten.relu.default,m,\"((T([2], f16),), {})\"\n";
  WorkloadFile file =
      parse("operator name,used in model,args\naten.relu.default,m,\"((T([1\n" +
            good + "aten.relu.default,m\n");
  ASSERT_EQ(namesOf(file),
            (std::vector<std::string>{"line-2", "relu-f16-2", "line-4"}));
  EXPECT_HAS(causeOf(file.workloads[0]), "does not end");
  EXPECT_HAS(causeOf(file.workloads[2]), "'args' is empty or missing");
  EXPECT_HAS(refusal("op,args,arguments\n"), "two columns");
  EXPECT_HAS(refusal("op,args\n"), "has no rows");
  EXPECT_HAS(causeOf(parse("aten.relu.default\nmodel").workloads.at(0)),
             "no arguments follow");
}

static Expected<double> workOfBmm(const Graph &graph) {
  const Shape &a = graph.inputs[0].spec.shape, &b = graph.inputs[1].spec.shape;
  if (a[0] != b[0] || a[2] != b[1])
    return invalid("the shapes disagree");
  return static_cast<double>(product(a) * b[2]);
}

TEST(Shrink, KeepsStrideOrderBroadcastAndAlignment) {
  for (const char *args :
       {"((T([12, 512, 64], f16, stride=(64, 2304, 1)), T([12, 64, 512], f16, "
        "stride=(64, 1, 2305))), {})",
        "((T([1, 256, 4771], f16, stride=(1221376, 1, 256)), T([1, 4771, 30], "
        "f16, stride=(4771, 1, 4771))), {})",
        "((T([1025, 49, 32], f32, stride=(0, 96, 3)), T([1025, 32, 49], f32)), "
        "{})"}) {
    Workload large = rowOf("bmm.default", args);
    Workload small = llvm::cantFail(shrink(large, 50000, workOfBmm));
    EXPECT_LE(llvm::cantFail(workOfBmm(small.graph)), 50000);
    EXPECT_HAS(small.notes.at(0), "shrunk: self [");
    for (size_t input = 0; input < 2; ++input) {
      const TensorSpec &from = large.graph.inputs[input].spec,
                       &to = small.graph.inputs[input].spec;
      int64_t period = 16 / byteWidth(from.dtype);
      EXPECT_EQ(to.isContiguous(), from.isContiguous());
      EXPECT_LT(to.storageElements(), 4 * to.numElements());
      for (size_t i = 0; i < 3; ++i) {
        EXPECT_EQ(to.shape[i] % period, from.shape[i] % period);
        EXPECT_EQ(to.shape[i] == 1, from.shape[i] == 1);
        EXPECT_EQ(to.strides[i] % period, from.strides[i] % period);
        EXPECT_EQ(to.strides[i] == 0, from.strides[i] == 0);
        for (size_t j = 0; j < 3; ++j)
          EXPECT_EQ(to.strides[i] < to.strides[j],
                    from.strides[i] < from.strides[j]);
      }
    }
  }
}

TEST(Shrink, LeavesWhatFitsAndSaysWhatCannot) {
  Workload row =
      rowOf("bmm.default", "((T([4, 64, 96], f16), T([4, 96, 64], f16)), {})");
  EXPECT_TRUE(llvm::cantFail(shrink(row, 1e9, workOfBmm)).notes.empty());
  EXPECT_EQ(takeFailure(shrink(row, 10, workOfBmm).takeError()).kind,
            ErrorKind::Unsupported);
  auto needs96 = [](const Graph &graph) -> Expected<double> {
    if (graph.inputs[0].spec.shape[2] != 96)
      return invalid("an attribute fixes this size");
    return workOfBmm(graph);
  };
  EXPECT_EQ(llvm::cantFail(shrink(row, 4 * 16 * 96 * 16, needs96))
                .graph.inputs[0]
                .spec.shape,
            (Shape{4, 16, 96}));
}
