// The two documents that say what was computed: the operation, which holds for
// any sizes, and the workload, which gives the sizes and the data. Neither
// depends on a file's or a case's name, so equal cases have equal digests.

#include "Documents.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSet.h"

#include <numeric>

using namespace kb;
using namespace kb::record;

static constexpr size_t kMaxExpression = 2000;
/// The schemas take the integers that JavaScript holds.
static constexpr int64_t kMaxInteger = (int64_t(1) << 53) - 1;

/// The inputs and then the outputs, under distinct names that the schemas take.
/// They take no rank 0, so such a tensor has the shape [1].
static std::vector<GraphInput> argumentsOf(const Workload &workload,
                                           ArrayRef<GraphInput> outputs) {
  std::vector<GraphInput> arguments = workload.graph.inputs;
  llvm::append_range(arguments, outputs);
  llvm::StringSet<> taken;
  for (auto [place, argument] : llvm::enumerate(arguments)) {
    argument.name = slug(argument.name, '_');
    while (!taken.insert(argument.name).second)
      argument.name += "_" + std::to_string(place);
    if (argument.spec.shape.empty())
      argument.spec.shape = argument.spec.strides = {1};
  }
  return arguments;
}

static std::string axisName(const GraphInput &argument, size_t axis) {
  return argument.name + "_d" + std::to_string(axis);
}

namespace {
struct AttrPrinter {
  std::string operator()(std::monostate) const { return "None"; }
  std::string operator()(int64_t value) const { return std::to_string(value); }
  std::string operator()(double value) const {
    return formatElement(DType::F64, &value);
  }
  std::string operator()(const std::string &text) const {
    return canonicalJson(clipped(text, std::string::npos));
  }
  template <typename T>
  std::string operator()(const std::vector<T> &list) const {
    return "[" + llvm::join(llvm::map_range(list, *this), ", ") + "]";
  }
};
} // namespace

/// Gives "onnx.Compress(input, condition, axis=0)"; "%3" is a value of the
/// graph that is no input.
static std::string expressionOf(const Graph &graph, const Run &run,
                                ArrayRef<GraphInput> arguments) {
  SmallVector<std::string> calls;
  for (const Node &node : graph.nodes) {
    SmallVector<std::string> parts;
    for (unsigned value : node.operands)
      parts.push_back(value < graph.inputs.size()
                          ? arguments[value].name
                          : "%" + std::to_string(value));
    for (const auto &[name, value] : node.attrs)
      parts.push_back(name + "=" + std::visit(AttrPrinter(), value));
    calls.push_back(node.op + "(" + llvm::join(parts, ", ") + ")");
  }
  // A name says nothing of what a user's operator computes.
  for (const auto &[name, text] : run.definitions)
    calls.push_back(name + " = " + digestOfBytes(text));
  if (graph.allowTf32)
    calls.push_back("tf32");
  std::string text = llvm::join(calls, "; ");
  if (text.size() <= kMaxExpression)
    return clipped(text, kMaxExpression);
  // What is cut off must still reach the document's digest.
  return clipped(text, kMaxExpression - 80) + " " + digestOfBytes(text);
}

Object record::operationDocument(const Workload &workload, const Run &run,
                                 ArrayRef<GraphInput> outputs) {
  std::vector<GraphInput> arguments = argumentsOf(workload, outputs);
  Object axes;
  Array inputList, outputList;
  for (auto [place, argument] : llvm::enumerate(arguments)) {
    Array shape;
    for (size_t axis = 0; axis < argument.spec.shape.size(); ++axis) {
      shape.push_back(axisName(argument, axis));
      axes[axisName(argument, axis)] =
          Object{{"role", "variable"}, {"type", "integer"}};
    }
    (place < workload.graph.inputs.size() ? inputList : outputList)
        .push_back(Object{
            {"name", argument.name},
            {"tensor", Object{{"shape", std::move(shape)},
                              {"dtype", toString(argument.spec.dtype)}}}});
  }
  Object semantics{{"expression", expressionOf(workload.graph, run, arguments)},
                   {"mutation", "none"},
                   {"determinism", "unspecified"}};
  return makeDocument(
      "OperationSpec", workload.op, workload.op,
      Object{{"family", slug(StringRef(workload.op).take_front(99), '-')},
             {"axes", std::move(axes)},
             {"inputs", std::move(inputList)},
             {"outputs", std::move(outputList)},
             {"semantics", std::move(semantics)}});
}

/// Parameters are numbers, so listed values show as 48 bits of their digest.
static int64_t checksum(StringRef bytes) {
  std::string digest = digestOfBytes(bytes);
  return std::stoll(digest.substr(digest.size() - 12), nullptr, 16);
}

static std::pair<StringRef, Object> generatorOf(const Fill &fill, DType dtype) {
  Object affine{{"offset", fill.offset}, {"scale", fill.scale}};
  switch (fill.kind) {
  case Fill::Kind::Uniform:
    return {"uniform", affine};
  case Fill::Kind::Normal:
    return {"normal", affine};
  case Fill::Kind::Integer:
    return {"randint", Object{{"min", fill.min}, {"range", fill.range}}};
  case Fill::Kind::Values:
    return {"values", Object{{"count", fill.values.size() / byteWidth(dtype)},
                             {"checksum", checksum(fill.values)}}};
  case Fill::Kind::LinearMod:
    affine["mod"] = fill.modulus;
    affine["step"] = fill.step;
    affine["phase"] = fill.phase;
    return {"linear_mod", affine};
  case Fill::Kind::Linspace:
    return {"linspace", Object{{"start", fill.start}, {"end", fill.end}}};
  case Fill::Kind::Wave:
    affine["sin_step"] = fill.sinStep;
    affine["cos_step"] = fill.cosStep;
    return {"wave", affine};
  }
  llvm_unreachable("unknown kind of fill");
}

static Object tensorOf(const TensorSpec &spec, const Fill &fill) {
  auto [generator, parameters] = generatorOf(fill, spec.dtype);
  Object data{{"generator", generator}, {"parameters", std::move(parameters)}};
  if (fill.isRandom())
    data["seed"] = fill.seed & kMaxInteger;
  // Only an axis of size 1 can have so large a stride, and never uses it.
  Array strides;
  for (int64_t stride : spec.strides)
    strides.push_back(std::min(stride, kMaxInteger));
  return Object{
      {"shape", Array(spec.shape)},
      {"dtype", toString(spec.dtype)},
      {"strides", std::move(strides)},
      {"alignmentBytes", std::gcd(spec.offset * byteWidth(spec.dtype), 16)},
      {"data", std::move(data)}};
}

static bool hasTolerance(const DeclaredOutput &output) {
  return output.absoluteTolerance || output.relativeTolerance;
}

StringRef record::comparatorOf(const Workload &workload) {
  bool stated =
      !workload.outputs.empty() && llvm::all_of(workload.outputs, hasTolerance);
  return stated ? "elementwise_close" : "kb_default_tolerance";
}

static Object correctnessOf(const Workload &workload) {
  Object correctness{{"comparator", comparatorOf(workload)},
                     {"nanPolicy", "exact_match"},
                     {"infinityPolicy", "exact_match"}};
  if (comparatorOf(workload) != "elementwise_close")
    return correctness;
  // The schema has one pair of bounds for all outputs.
  double absolute = 0, relative = 0;
  for (const DeclaredOutput &output : workload.outputs) {
    absolute = std::max(absolute, output.absoluteTolerance.value_or(0));
    relative = std::max(relative, output.relativeTolerance.value_or(0));
  }
  correctness["maxAbsoluteError"] = absolute;
  correctness["maxRelativeError"] = relative;
  return correctness;
}

Object record::workloadDocument(const Workload &workload,
                                ArrayRef<GraphInput> outputs,
                                const Object &operation) {
  std::vector<GraphInput> arguments = argumentsOf(workload, outputs);
  Object axes, tensors;
  for (const GraphInput &argument : arguments)
    for (auto [axis, size] : llvm::enumerate(argument.spec.shape))
      axes[axisName(argument, axis)] = size;
  for (auto [fill, argument] : llvm::zip_first(workload.fills, arguments))
    tensors[argument.name] = tensorOf(argument.spec, fill);
  return makeDocument(
      "WorkloadCase", workload.op + "-" + workload.name, workload.name,
      Object{{"operationSpecDigest", digestOfDocument(operation)},
             {"axes", std::move(axes)},
             {"tensors", std::move(tensors)},
             {"correctness", correctnessOf(workload)}});
}
