#include "Reading.h"

#include "kb/Support/Limits.h"

using namespace kb;
using namespace kb::test;

/// Takes ' for ", and @ for a small tensor.
static std::string json(StringRef text) {
  std::string out;
  for (char c : text) {
    if (c == '@')
      out += R"({"dtype": "float32", "shape": [2, 3]})";
    else
      out += c == '\'' ? '"' : c;
  }
  return out;
}

static WorkloadFile fileWith(const std::string &members, StringRef op = "Relu",
                             const std::string &top = "") {
  return parse(json("{" + top + "'cases': [{'name': 'one', " + members + "}]}"),
               "file", op);
}

static Workload caseWith(const std::string &members, StringRef op = "Relu") {
  return fileWith(members, op).workloads.at(0);
}

static Workload withInput(const std::string &tensor) {
  return caseWith("'inputs': {'x': {" + tensor + "}}, 'outputs': {'y': @}");
}

static std::string elements(const std::string &tensor) {
  Workload workload = withInput(tensor);
  return workload.failure
             ? causeOf(workload)
             : elementsOf(workload.fills[0], workload.graph.inputs[0].spec);
}

static std::vector<std::string> inputNames(const Workload &workload) {
  std::vector<std::string> names;
  names.reserve(workload.graph.inputs.size());
  for (const GraphInput &input : workload.graph.inputs)
    names.push_back(input.name);
  return names;
}

TEST(CaseFill, EachKindGivesItsElements) {
  std::string f32 = "'dtype': 'float32', 'shape': [5], ";
  std::string i32 = "'dtype': 'int32', 'shape': [5], ";
  EXPECT_EQ(elements(f32 + "'data': {'kind': 'values', 'values': [-0, 'NaN', "
                           "'-Infinity', Infinity, 0.1]}"),
            "-0 nan -inf inf 0.1");
  EXPECT_EQ(
      elements(i32 + "'data': {'kind': 'cycle', 'values': [7, '-8', 9.0]}"),
      "7 -8 9 7 -8");
  EXPECT_EQ(elements(i32 + "'data': {'kind': 'constant', 'value': 3}"),
            "3 3 3 3 3");
  EXPECT_EQ(elements(f32 + "'dist': 'constant', 'value': 2, 'offset': 0.5"),
            "2.5 2.5 2.5 2.5 2.5");
  EXPECT_EQ(elements(f32 + "'dist': 'empty'"), "0 0 0 0 0");
  EXPECT_EQ(
      elements(i32 + "'data': {'kind': 'linspace', 'start': -3, 'end': 3}"),
      "-3 -1 0 1 3");
  EXPECT_EQ(
      elements(i32 + "'dist': 'linearMod', 'mod': 7, 'step': 3, 'seed': 2"),
      "2 5 1 4 0");
  EXPECT_EQ(
      elements(f32 +
               "'dist': 'linearMod', 'mod': 3, 'scale': 0.5, 'offset': -1"),
      "-1 -0.5 0 -1 -0.5");
  EXPECT_EQ(
      elements("'dtype': 'bool', 'shape': [4], 'dist': 'linearMod', 'mod': 3"),
      "0 1 1 0");
  EXPECT_EQ(
      elements("'dtype': 'half', 'shape': [], 'data': {'kind': 'fillFloat32', "
               "'sinStep': 1, 'cosStep': 2, 'scale': 3, 'offset': 1}"),
      "2.5");
  EXPECT_EQ(
      elements("'dtype': 'int64', 'shape': [2], 'data': {'kind': 'values', "
               "'values': [9007199254740993, -9223372036854775808]}"),
      "9007199254740993 -9223372036854775808");
}

TEST(CaseFill, RandomOnesAreDescribed) {
  using enum Fill::Kind;
  auto fill = [](const std::string &dtype, const std::string &rest) {
    return withInput("'shape': [9], 'dtype': '" + dtype + "'" + rest)
        .fills.at(0);
  };
  uint64_t zero = streamSeed(0, 0);
  EXPECT_EQ(fill("f32", ", 'dist': 'normal', 'seed': 4, 'scale': 0.2"),
            (Fill{Normal, streamSeed(4, 0), 0, 0.2}));
  EXPECT_EQ(fill("f32", ", 'dist': 'uniform', 'offset': 1, 'scale': 2"),
            (Fill{Uniform, zero, 1, 2}));
  EXPECT_EQ(fill("f16", ", 'min': -2, 'max': 6"), (Fill{Uniform, zero, -2, 8}));
  EXPECT_EQ(fill("f32", ""), (Fill{Uniform, zero, -1, 2}));
  EXPECT_EQ(fill("int8", ", 'dist': 'randint', 'min': -128, 'max': 128"),
            (Fill{Integer, zero, 0, 1, -128, 256}));
  EXPECT_EQ(fill("int32", ""), (Fill{Integer, zero, 0, 1, 0, 100}));
  EXPECT_EQ(fill("bool", ", 'dist': 'uniform'"),
            (Fill{Integer, zero, 0, 1, 0, 2}));
}

TEST(CaseFill, OffsetShiftsTheAddressOnlyBesideData) {
  std::string head =
      "'dtype': 'f32', 'shape': [2, 2.0], 'strides': [0, 3], 'offset': 5, ";
  EXPECT_EQ(withInput(head + "'data': {'kind': 'constant', 'value': 1}")
                .graph.inputs.at(0)
                .spec,
            (TensorSpec{DType::F32, {2, 2}, {0, 3}, 5}));
  EXPECT_EQ(withInput(head + "'dist': 'normal'").graph.inputs.at(0).spec.offset,
            0);
}

TEST(CaseFill, ValuesMayBeAFixture) {
  auto with = [](const std::string &name) {
    return fileWith("'outputs': {}, 'inputs': {'x': {'dtype': 'u8', 'shape': "
                    "[2], 'data': {'kind': "
                    "'values', 'values': {'$ref': '#/fixtureArrays/" +
                        name + "'}}}}",
                    "Relu", "'fixtureArrays': {'pair': [4, 2]}, ")
        .workloads.at(0);
  };
  EXPECT_EQ(with("pair").fills.at(0).values, "\x04\x02");
  EXPECT_HAS(causeOf(with("other")), "'inputs.x.data.values.$ref'");
}

TEST(CaseFill, AWrongTensorNamesItsField) {
  using enum ErrorKind;
  std::string i8 = "'dtype': 'int8', 'shape': [2], ";
  std::vector<std::tuple<std::string, ErrorKind, std::string>> table = {
      {"'dtype': 'flaot32', 'shape': []", Unsupported,
       "did you mean 'float32'"},
      {i8 + "'dist': 'zipf'", Unsupported, "'inputs.x.dist' is 'zipf'"},
      {i8 + "'data': {'kind': 'ramp'}", Unsupported, "'inputs.x.data.kind'"},
      {"'dtype': 'int8', 'shpae': [2]", Invalid, "is 'shpae' a misspelling"},
      {"'dtype': 'int8', 'shape': [2.5]", Invalid, "'inputs.x.shape' is [2.5]"},
      {"'dtype': 'int8', 'shape': [-1]", Invalid, "'inputs.x.shape' is [-1]"},
      {"'dtype': 'int8', 'shape': [4294967296, 4294967296]", Invalid,
       "too large"},
      {"'dtype': 'int8', 'shape': [99999999999999999999]", Invalid, "64 bits"},
      {i8 + "'strides': [1, 1]", Invalid, "'inputs.x.strides'"},
      {i8 + "'data': {'kind': 'values', 'values': [1]}", Invalid,
       "has 1 values"},
      {i8 + "'data': {'kind': 'cycle', 'values': []}", Invalid, "has 0 values"},
      {i8 + "'data': {'kind': 'values', 'values': [1, 128]}", Invalid,
       "values[1]' is 128"},
      {i8 + "'dist': 'linearMod', 'mod': 0", Invalid, "'inputs.x.mod' is 0"},
      {i8 + "'min': 3, 'max': 3", Invalid, "'inputs.x.max' is 3"},
      {i8 + "'min': 0, 'max': 129", Invalid, "'inputs.x.max' is 129"},
      {i8 + "'dist': 'normal', 'data': {}", Invalid, "give one of them"}};
  for (const auto &[tensor, kind, part] : table) {
    Workload workload = withInput(tensor);
    ASSERT_TRUE(workload.failure) << tensor;
    EXPECT_EQ(workload.failure->kind, kind) << tensor;
    EXPECT_HAS(causeOf(workload), part);
  }
}

TEST(CaseCall, NamesMatchLooselyAndTheRestGoInOrder) {
  Workload gemm =
      caseWith("'attrs': {'trans_a': 1.0, 'odd': 'word'}, 'outputs': {'out': "
               "@}, 'inputs': "
               "{'bias': {'dtype': 'f16', 'shape': [7]}, 'b': @, 'a': @}",
               "gemm");
  EXPECT_EQ(inputNames(gemm), (std::vector<std::string>{"A", "B", "C"}));
  EXPECT_EQ(gemm.graph.inputs.at(2).spec.shape, Shape{7});
  EXPECT_EQ(gemm.fills.at(2).seed, streamSeed(0, 0));
  EXPECT_EQ(attrOf<int64_t>(gemm, "transA"), 1);
  EXPECT_EQ(attrOf<std::string>(gemm, "odd"), "word");
}

TEST(CaseCall, AListTakesAllAndASkippedTensorIsMarked) {
  EXPECT_EQ(
      inputNames(caseWith(
          "'inputs': {'a': @, 'b': @, 'd': @}, 'outputs': {'c': @}", "Concat")),
      (std::vector<std::string>{"inputs_0", "inputs_1", "inputs_2"}));
  Workload clip =
      caseWith("'inputs': {'x': @, 'max': @}, 'outputs': {}", "Clip");
  EXPECT_EQ(attrOf<std::monostate>(clip, "min"), std::monostate());
  EXPECT_EQ(clip.graph.nodes[0].operands, (std::vector<unsigned>{0, 1}));
}

TEST(CaseCall, ConstantsComeFromInputsAttrsOrArgs) {
  auto pad = [](const std::string &inputs, const std::string &rest) {
    return caseWith("'outputs': {}, 'inputs': {'x': @" + inputs + "}" + rest,
                    "Pad");
  };
  std::string pads =
      ", 'pads': {'dtype': 'uint32', 'dist': 'constant', 'value': 2, 'shape': ";
  EXPECT_EQ(attrOf<Ints>(pad(pads + "[2]}", ""), "pads"), (Ints{2, 2}));
  EXPECT_EQ(attrOf<int64_t>(pad(pads + "[]}", ""), "pads"), 2);
  EXPECT_EQ(attrOf<Ints>(pad("", ", 'args': {'pads': [1, 0]}"), "pads"),
            (Ints{1, 0}));
  EXPECT_EQ(inputNames(pad(", 'value': @", ", 'attrs': {'pads': [1]}")).at(1),
            "constant_value");
  EXPECT_EQ(
      attrOf<double>(pad(pads + "[2]}", ", 'args': {'constantValue': 2.0}"),
                     "constant_value"),
      2);
  EXPECT_HAS(causeOf(pad("", ", 'vars': {'pads': [1]}")),
             "'pads' of onnx.Pad is missing");
  EXPECT_HAS(causeOf(pad(", 'pads': @", "")), "must not be random");
  EXPECT_HAS(causeOf(pad(pads + "[2]}", ", 'attrs': {'pads': [1]}")),
             "also given");
}

TEST(CaseCall, AmbiguousOrExtraInputsAreRefused) {
  EXPECT_HAS(causeOf(caseWith("'inputs': {'x': @, 'X': @}, 'outputs': {}")),
             "both name 'X'");
  EXPECT_HAS(causeOf(caseWith("'inputs': {'x': @, 'z': @}, 'outputs': {}")),
             "'inputs.z' is one more");
}

TEST(CaseCall, OutputsFollowTheResultsAndInheritTolerances) {
  Workload norm =
      caseWith("'tolerance': 0.5, 'inputs': {'x': @, 'scale': @}, 'outputs': "
               "{'invStdDev': {'dtype': 'f16', "
               "'shape': [1], 'tolerance': 0, 'relTolerance': 0.25, 'data': "
               "{'kind': 'values', 'values': [3]}}, 'y': @}",
               "LayerNormalization");
  EXPECT_EQ(norm.graph.results, (std::vector<unsigned>{2, 4}));
  EXPECT_EQ(norm.graph.nodes.at(0).results,
            (std::vector<std::optional<DType>>{DType::F32, std::nullopt,
                                               DType::F16}));
  EXPECT_EQ(norm.outputs.at(0).absoluteTolerance, 0.5);
  EXPECT_FALSE(norm.outputs[0].relativeTolerance || norm.outputs[0].expected);
  EXPECT_EQ(norm.outputs.at(1).absoluteTolerance, 0.0);
  EXPECT_EQ(norm.outputs[1].relativeTolerance, 0.25);
  EXPECT_EQ(
      elementsOf(norm.outputs[1].expected.value(), norm.outputs[1].spec()),
      "3");
}

TEST(CaseCall, ExpectErrorLooksAtTheCauseAlone) {
  Workload shape = caseWith("'expectError': 'shape', 'inputs': {'x': {'dtype': "
                            "'f32', 'shape': [-1]}}");
  EXPECT_TRUE(shape.expects(shape.failure.value()));
  EXPECT_FALSE(shape.expects({ErrorKind::Internal, "shape"}));
  shape.expectError = "one";
  EXPECT_HAS(shape.describe(*shape.failure),
             "file: case 'one': field 'inputs.x.shape'");
  EXPECT_FALSE(shape.expects(*shape.failure));
}

static std::string operatorOf(StringRef path, const std::string &inputs,
                              StringRef op = "", const std::string &top = "") {
  Workload workload =
      parse(json("{" + top +
                 "'cases': [{'name': 'n', 'outputs': {'out': @}, 'inputs': {" +
                 inputs + "}}]}"),
            path, op)
          .workloads.at(0);
  return workload.failure ? causeOf(workload) : workload.op;
}

TEST(CaseOperator, ComesFromTheFlagTheKeyThePathOrTheInputs) {
  std::string two = "'input': @, 'condition': @";
  EXPECT_EQ(operatorOf("/Gemm.json", two, "MATMUL", "'op': 'aten.mm', "),
            "onnx.MatMul");
  EXPECT_EQ(operatorOf("/Gemm.json", two, "", "'op': 'aten.mm', "), "aten.mm");
  EXPECT_EQ(operatorOf("/gEMM.test.json", two), "onnx.Gemm");
  EXPECT_EQ(operatorOf("/ai.onnx.MatMul/build/webgpu/bench.json", two),
            "onnx.MatMul");
  EXPECT_EQ(operatorOf("/relu.json", "'x': @"), "onnx.Relu");
  EXPECT_EQ(operatorOf("-", "'x': @", "relu"), "aten.relu");
  EXPECT_EQ(operatorOf("/gemm/bench.json", "'a': @, 'b': @"), "onnx.Gemm");
  EXPECT_EQ(operatorOf("/gemm/pasted.txt", two), "onnx.Compress");
}

TEST(CaseOperator, IsNotGuessedWhereThatIsUnsafe) {
  EXPECT_EQ(operatorOf("/f", "'x': @", "Compres"),
            "unknown operator 'Compres'; did you mean 'onnx.Compress'?");
  EXPECT_HAS(operatorOf("/Sqrt.json", "'x': @"), "unknown operator 'Sqrt'");
  EXPECT_HAS(operatorOf("/ai.onnx.Sqrt/bench.json", "'x': @"),
             "unknown operator 'onnx.Sqrt'");
  EXPECT_HAS(operatorOf("-", "'p': @"), "give --op");
  EXPECT_HAS(refusal(json("{'cases': [{'inputs': {'a': @, 'b': @}}]}"), "-"),
             "standard input: the names of the inputs fit several operators "
             "(onnx.Gemm, onnx.MatMul)");
}

static Workload withMetric(const std::string &value) {
  return caseWith("'inputs': {'x': @}, 'outputs': {'y': @}, 'vars': {'n': 5, "
                  "'dtype': 'float16'}, "
                  "'bench': {'metrics': [{'type': 'gflops', 'value': '" +
                  value + "'}]}");
}

TEST(CaseMetric, ExpressionsAreEvaluated) {
  for (auto [text, want] :
       {std::pair("2 + 3 * (4 - 1) / 2 - -1", 7.5),
        {"10 - 3 - 2", 5},
        {"numel(shapes.x) * dtypeBytes(args.dtype)", 12},
        {"dim(shapes.y, -1) * 10 + dim(shapes.y, 0)", 32},
        {"ceilDiv(args.n, 2) + pow2ceil(args.n) + pow2ceil(16)", 27},
        {"min(1e3, 4) * max(1, dtypeBytes(int64))", 32}}) {
    Workload workload = withMetric(text);
    ASSERT_EQ(workload.metrics.size(), 1U) << text;
    EXPECT_EQ(workload.metrics[0].value, want) << text;
    EXPECT_EQ(workload.metrics[0].kind, Metric::Kind::Flops);
  }
}

TEST(CaseMetric, OneThatCannotBeEvaluatedIsAWarning) {
  for (const auto &[text, part] :
       std::vector<std::pair<std::string, std::string>>{
           {"args.m", "unknown name 'args.m'"},
           {"nmuel(shapes.x)", "did you mean 'numel'"},
           {"dim(shapes.x, 2)", "no axis"},
           {"shapes.x + 1", "needs a number"},
           {"1 / 0", "finite"},
           {"(1", "expected ')'"},
           {"min(1)", "must have 2"},
           {std::string(100000, '('), "nesting"}}) {
    Workload workload = withMetric(text);
    EXPECT_TRUE(!workload.failure && workload.metrics.empty());
    EXPECT_HAS(workload.warnings.at(0), part);
  }
}

TEST(CaseFile, KnobsOfACaseReplaceThoseOfTheFile) {
  std::string body = "'inputs': {'x': @}, 'outputs': {}";
  std::string top =
      "'tunableSpace': {'WORKGROUP_SIZE': [64, 128], 'TILE': [4]}, ";
  WorkloadFile file = fileWith(body, "Relu", top);
  EXPECT_EQ(file.workloads.at(0).knobLimits,
            (KnobLimits{{"threads", {"64", "128"}}}));
  EXPECT_HAS(file.warnings.at(0), "'TILE'");
  EXPECT_EQ(
      fileWith(body + ", 'tunableSpace': {'WORKGROUP_SIZE': [32]}", "Relu", top)
          .workloads.at(0)
          .knobLimits,
      (KnobLimits{{"threads", {"32"}}}));
}

TEST(CaseFile, OneBadCaseLeavesTheOthers) {
  std::string rest = "'presett': 'smoke', 'inputs': {'x': @}, 'outputs': {}}";
  WorkloadFile file =
      parse(json("{'cases': [{'name': 'a', " + rest + ", 7, {'name': 'a', " +
                 rest + ",\n{'name': 'b', 'attrs': {'k': 1, 'k': 2}, " + rest +
                 ", {'name': 'c', " + rest + "]}"),
            "Relu.json");
  ASSERT_EQ(namesOf(file),
            (std::vector<std::string>{"a", "#2", "a#3", "b", "c"}));
  EXPECT_FALSE(file.workloads[0].failure || file.workloads[4].failure);
  EXPECT_HAS(causeOf(file.workloads[1]), "must be an object");
  EXPECT_HAS(causeOf(file.workloads[2]), "so is that of case number 1");
  EXPECT_EQ(causeOf(file.workloads[3]),
            "line 2, column 35: the key 'k' is given twice");
  EXPECT_EQ(file.warnings, std::vector<std::string>{
                               "Relu.json: case 'a': unknown key 'presett' is "
                               "ignored; did you mean 'preset'?"});
}

static std::string utf16(StringRef ascii, bool bigEndian) {
  std::string bytes;
  for (char c : ascii)
    bytes += bigEndian ? std::string{'\0', c} : std::string{c, '\0'};
  return bytes;
}

TEST(CaseFile, ComesAsPeopleSaveIt) {
  std::string head = json("{'op': 'Relu', 'cases': [");
  std::string row =
      json("{'name': 'a_b//c', 'inputs': {'x': @}, 'outputs': {}}");
  std::string clean = head + "\n" + row + "\n]}";
  for (const std::string &text : std::vector<std::string>{
           "\xef\xbb\xbf" + clean, "\xff\xfe" + utf16(clean, false),
           "\xfe\xff" + utf16(clean, true),
           head + "\r\n\u00a0" + row + "\r]}\r\n",
           "Try {this}:\n```json\n" + clean + "\n```\nor [that].",
           "[draft] caf\u00e9\n" + clean + "\nFooter",
           "/* a\n{ */ " + head + "// first\n" + row + ", /* last */],}",
           "| " + head + " |\n| --- |\n| " + row + " |\n| ]} |\n|\n",
           "| 1 | " + head + " |\n| 2 | " + row + " |\n| 3 | ]} |"}) {
    WorkloadFile file = parse(text);
    ASSERT_EQ(namesOf(file), std::vector<std::string>{"a_b//c"}) << text;
    EXPECT_EQ(file.workloads[0].graph.inputs.at(0).spec.shape, (Shape{2, 3}));
  }
}

TEST(CaseFile, AnUnusableOneGivesCauseAndPlace) {
  EXPECT_EQ(refusal(json("{'cases': [\n  {'name': 'a")),
            "file: line 2, column 14: the file is cut off inside its JSON");
  EXPECT_HAS(refusal(json("{'cases':\n [1 2]}")),
             "line 2, column 5: not valid JSON");
  EXPECT_HAS(refusal(json("{'cases': [,]}")), "not valid JSON");
  EXPECT_HAS(refusal(json("{'cases': [1]}, {'name': 2}]}")),
             "column 17: more JSON follows");
  EXPECT_HAS(refusal(json("{'cases': [1], 'cases': [2]}")),
             "'cases' is given twice");
  EXPECT_HAS(refusal(json("{'case': []}")), "is 'case' a misspelling");
  EXPECT_HAS(refusal(json("{'cases': []}")), "'cases' is []");
  EXPECT_HAS(refusal(json("{'cases': ") + std::string(100000, '[')), "nesting");
  EXPECT_HAS(refusal(" \n"), "is empty");
  EXPECT_HAS(refusal("hello"), "is neither a case file");
  EXPECT_HAS(refusal(StringRef("\x7f"
                               "ELF\0",
                               5)),
             "is not text");
  EXPECT_HAS(refusal(std::string(kMaxFileBytes + 1, ' ')), "at most 64 MiB");
}

TEST(CaseFile, ControlCharactersDoNotReachMessages) {
  EXPECT_EQ((Workload{.file = "f", .name = "a\x1b[2J\n"}.where()),
            "f: case 'a\\x1b[2J\\x0a'");
}

TEST(Selection, GlobsAndPresets) {
  EXPECT_TRUE(matchesGlob("bmm-*x4?", "bmm-f16-12x49"));
  EXPECT_TRUE(matchesGlob("odd[name", "odd[name"));
  EXPECT_FALSE(matchesGlob("bmm", "bmm-f16"));
  EXPECT_TRUE(matchesPreset({.preset = "smoke"}, "smoke"));
  EXPECT_TRUE(matchesPreset({.preset = "all"}, "smoke"));
  EXPECT_TRUE(matchesPreset({}, "all"));
  EXPECT_FALSE(matchesPreset({}, "smoke"));
}
