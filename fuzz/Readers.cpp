#include "Targets.h"

#include "../lib/Workload/Expression.h"
#include "kb/Workload/Reader.h"

#include "llvm/ADT/StringSet.h"
#include "llvm/Support/ErrorHandling.h"

#include <array>

using namespace kb;
using fuzz::require;

void fuzz::require(bool holds, const char *promise) {
  if (!holds)
    llvm::reportFatalInternalError(llvm::Twine("broken promise: ") + promise);
}

static void checkFailure(const Failure &failure) {
  require(failure.kind == ErrorKind::Invalid ||
              failure.kind == ErrorKind::Unsupported,
          "bad input is refused");
  require(!failure.message.empty() && failure.message.size() < 2000,
          "a refusal has a short message");
  require(
      llvm::none_of(failure.message, [](unsigned char c) { return c < ' '; }),
      "a message has no control characters");
}

/// The last elements are where a fill's arithmetic would overflow.
static void generateEnd(const Fill &fill, const TensorSpec &spec) {
  std::array<int64_t, 4> elements{};
  int64_t count = std::min<int64_t>(spec.numElements(), elements.size());
  if (!fill.isRandom() && count > 0)
    generateFill(fill, spec, spec.numElements() - count, count,
                 elements.data());
}

static void checkWorkload(const Workload &workload) {
  if (workload.failure)
    return checkFailure(*workload.failure);
  require(workload.fills.size() == workload.graph.inputs.size(),
          "each input has a fill");
  for (const auto &[spec, fill] : workload.filledInputs()) {
    require(!llvm::errorToBool(spec.validate()), "tensors are within limits");
    generateEnd(fill, spec);
  }
  for (const DeclaredOutput &output : workload.outputs)
    if (output.expected)
      generateEnd(*output.expected, output.spec());
  size_t values = workload.graph.inputs.size();
  for (const Node &node : workload.graph.nodes) {
    for (unsigned operand : node.operands)
      require(operand < values, "a value is made before it is used");
    values += node.results.size();
  }
}

/// Each kind of parameter and of domain. All of them would make a run several
/// times slower.
static std::vector<Signature> someOperators() {
  std::vector<Signature> operators;
  for (const Signature &signature : allSignatures())
    for (StringRef part : {"Compress", "Concat", "Reshape", "onnx.Split", "bmm",
                           "aten.add", "aten.sum", "aten.gather", "index_put_",
                           "_embedding_bag", "convolution", "pool2d_with"})
      if (StringRef(signature.name).contains(part))
        operators.push_back(signature);
  return operators;
}

void fuzz::readWorkloadFile(StringRef bytes) {
  static const std::vector<Signature> operators = someOperators();
  Expected<WorkloadFile> file = parseWorkloads(bytes, "-", operators);
  if (!file)
    return checkFailure(takeFailure(file.takeError()));
  require(!file->workloads.empty(), "a file has a case, or is refused");
  llvm::StringSet<> names;
  for (const Workload &workload : file->workloads) {
    require(names.insert(workload.name).second, "names are unique");
    checkWorkload(workload);
  }
}

void fuzz::evaluateMetric(StringRef bytes) {
  static const llvm::StringMap<reader::Term> names = {
      {"args.n", 3.0},
      {"args.dtype", std::string("float16")},
      {"shapes.x", Shape{2, 0, kMaxElements}},
      {"shapes.scalar", Shape{}}};
  if (Error error = reader::evaluate(bytes, names).takeError())
    checkFailure(takeFailure(std::move(error)));
}
