// A Problem as bytes, for a worker process of the same build.

#include "kb/Bench/Problem.h"

#include <cstring>

using namespace kb;
using namespace kb::bench;

static constexpr llvm::StringLiteral kHeader = "kb problem 1\n";

namespace {

/// Reads or writes, so that one list of fields serves both directions.
class Archive {
public:
  Archive() = default;
  explicit Archive(StringRef bytes) : input(bytes), reading(true) {}

  template <typename... Fields> void operator()(Fields &...fields) {
    (field(fields), ...);
  }
  bool isComplete() const { return !damaged && input.empty(); }
  const std::string &bytes() const { return output; }

private:
  void raw(void *data, size_t size) {
    if (!reading) {
      output.append(static_cast<const char *>(data), size);
      return;
    }
    damaged |= size > input.size();
    if (damaged)
      return;
    std::memcpy(data, input.data(), size);
    input = input.drop_front(size);
  }

  template <typename List> void length(List &list) {
    size_t size = list.size();
    field(size);
    damaged |= reading && size > input.size();
    list.resize(damaged ? 0 : size);
  }

  template <typename T>
    requires std::is_arithmetic_v<T> || std::is_enum_v<T>
  void field(T &value) {
    raw(&value, sizeof value);
  }
  void field(std::string &text) {
    length(text);
    raw(text.data(), text.size());
  }
  template <typename List>
    requires requires(List list) { list.emplace_back(); }
  void field(List &list) {
    length(list);
    for (auto &item : list)
      field(item);
  }
  template <typename T> void field(std::optional<T> &value) {
    uint8_t present = value.has_value();
    field(present);
    if (present)
      field(value ? *value : value.emplace());
  }

  /// For types that have a serialised form of their own.
  template <typename T>
  void nested(T &value, Expected<T> (*deserialize)(StringRef)) {
    std::string bytes = reading ? "" : kb::serialize(value);
    field(bytes);
    if (!reading || damaged)
      return;
    damaged = llvm::errorToBool(deserialize(bytes).moveInto(value));
  }
  void field(Fill &fill) { nested(fill, deserializeFill); }
  void field(ProgramRef &program) {
    uint8_t present = program != nullptr;
    field(present);
    if (!present)
      return;
    Program value = program ? *program : Program();
    nested(value, deserializeProgram);
    program = std::make_shared<const Program>(std::move(value));
  }

  void field(ProgramBuffer &buffer) {
    TensorSpec &spec = buffer.spec;
    (*this)(buffer.role, buffer.name, spec.dtype, spec.shape, spec.strides,
            spec.offset, buffer.countBuffer, buffer.countAxis, buffer.constant,
            buffer.replaces);
  }
  void field(DeclaredOutput &declared) {
    (*this)(declared.name, declared.dtype, declared.shape, declared.expected,
            declared.absoluteTolerance, declared.relativeTolerance);
  }
  void field(Traffic &traffic) {
    (*this)(traffic.buffer, traffic.bytes, traffic.scalesWithOutput);
  }

  StringRef input;
  std::string output;
  bool reading = false;
  bool damaged = false;
};

} // namespace

static void transfer(Archive &archive, Problem &problem) {
  archive(problem.buffers, problem.fills, problem.outputs, problem.reference,
          problem.magnitudes, problem.traffic, problem.arithmetic.flops,
          problem.arithmetic.dtype, problem.arithmetic.tf32, problem.work,
          problem.longestSum, problem.exactOnIntegers, problem.movesOnly);
  Numerics &numerics = problem.numerics;
  archive(numerics.functions, numerics.narrowError, numerics.linearInSums,
          numerics.exactBound, numerics.narrowEpsilon, numerics.depth,
          numerics.reproducible, numerics.isComposite, problem.isPartOfGraph);
}

std::string bench::serialize(const Problem &problem) {
  Archive archive;
  Problem copy = problem;
  transfer(archive, copy);
  return kHeader.str() + archive.bytes();
}

Expected<Problem> bench::deserializeProblem(StringRef bytes) {
  if (!bytes.consume_front(kHeader))
    return invalid("the bytes are no problem of this version of kb");
  Archive archive(bytes);
  Problem problem;
  transfer(archive, problem);
  if (!archive.isComplete())
    return invalid("the bytes of a problem are damaged");
  return problem;
}
