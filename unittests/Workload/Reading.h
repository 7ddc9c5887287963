// Operators and short ways to read, for the tests of the readers.

#ifndef KB_UNITTESTS_WORKLOAD_READING_H
#define KB_UNITTESTS_WORKLOAD_READING_H

#include "kb/Workload/Reader.h"

#include "gtest/gtest.h"

#define EXPECT_HAS(text, part)                                                 \
  EXPECT_PRED_FORMAT2(testing::IsSubstring, part, text)

namespace kb::test {

using Ints = std::vector<int64_t>;

inline ArrayRef<Signature> operators() {
  using enum Parameter::Kind;
  static const std::vector<Signature> list = {
      {"aten.add",
       {{"self"}, {"other"}, {"alpha", Attribute, true}},
       {"output"}},
      {"aten.addmm",
       {{"self"},
        {"mat1"},
        {"mat2"},
        {"beta", Attribute, true},
        {"alpha", Attribute, true}},
       {"output"}},
      {"aten.bmm", {{"self"}, {"mat2"}}, {"output"}},
      {"aten.cat",
       {{"tensors", TensorList}, {"dim", Attribute, true}},
       {"output"}},
      {"aten.mm", {{"self"}, {"mat2"}}, {"output"}},
      {"aten.relu", {{"self"}}, {"output"}},
      {"aten.sum", {{"self"}, {"dtype", Attribute, true}}, {"output"}},
      {"aten.sum.SymInt",
       {{"self"}, {"dim", Attribute}, {"keepdim", Attribute, true}},
       {"output"}},
      {"aten.sum.dim_IntList",
       {{"self"}, {"dim", Attribute}, {"keepdim", Attribute, true}},
       {"output"}},
      {"onnx.Clip",
       {{"input"}, {"min", Tensor, true}, {"max", Tensor, true}},
       {"output"}},
      {"onnx.Col2Im",
       {{"input"},
        {"image_shape", Constant},
        {"block_shape", Constant},
        {"pads", Attribute, true}},
       {"output"}},
      {"onnx.Compress",
       {{"input"}, {"condition"}, {"axis", Attribute, true}},
       {"output"}},
      {"onnx.Concat",
       {{"inputs", TensorList}, {"axis", Attribute}},
       {"concat_result"}},
      {"onnx.Gemm",
       {{"A"}, {"B"}, {"C", Tensor, true}, {"transA", Attribute, true}},
       {"Y"}},
      {"onnx.LayerNormalization",
       {{"X"}, {"Scale"}},
       {"Y", "Mean", "InvStdDev"}},
      {"onnx.MatMul", {{"A"}, {"B"}}, {"Y"}},
      {"onnx.Pad",
       {{"data"}, {"pads", Constant}, {"constant_value", Tensor, true}},
       {"output"}},
      {"onnx.Relu", {{"X"}}, {"Y"}},
  };
  return list;
}

/// A file that is refused fails the test.
inline WorkloadFile parse(StringRef text, StringRef path = "file",
                          StringRef op = "") {
  Expected<WorkloadFile> file =
      parseWorkloads(text, path, operators(), {op.str()});
  if (file)
    return std::move(*file);
  throw std::runtime_error(takeFailure(file.takeError()).message);
}

/// Why the whole file is refused.
inline std::string refusal(StringRef text, StringRef path = "file") {
  Expected<WorkloadFile> file = parseWorkloads(text, path, operators());
  return file ? "accepted" : takeFailure(file.takeError()).message;
}

inline std::string causeOf(const Workload &workload) {
  return workload.failure ? workload.failure->message : "";
}

template <typename T>
T attrOf(const Workload &workload, const std::string &name) {
  return std::get<T>(workload.graph.nodes.at(0).attrs.at(name));
}

inline std::vector<std::string> namesOf(const WorkloadFile &file) {
  std::vector<std::string> names;
  names.reserve(file.workloads.size());
  for (const Workload &workload : file.workloads)
    names.push_back(workload.name);
  return names;
}

/// The elements of a fill that is not random, with spaces between them.
inline std::string elementsOf(const Fill &fill, const TensorSpec &spec) {
  std::string bytes(spec.numElements() * byteWidth(spec.dtype), '\0');
  generateFill(fill, spec, 0, spec.numElements(), bytes.data());
  std::string text;
  for (size_t at = 0; at < bytes.size(); at += byteWidth(spec.dtype))
    text += (at == 0 ? "" : " ") + formatElement(spec.dtype, &bytes[at]);
  return text;
}

} // namespace kb::test

#endif // KB_UNITTESTS_WORKLOAD_READING_H
