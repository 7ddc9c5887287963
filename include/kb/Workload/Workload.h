// One case to run: a graph, how to fill its inputs and what should come out.
// Every reader gives these, and nothing else.

#ifndef KB_WORKLOAD_WORKLOAD_H
#define KB_WORKLOAD_WORKLOAD_H

#include "kb/Support/Graph.h"
#include "kb/Support/Knobs.h"
#include "kb/Workload/Fill.h"

#include "llvm/ADT/STLFunctionalExtras.h"

namespace kb {

struct DeclaredOutput {
  /// As the file spells it.
  std::string name;
  DType dtype = DType::F32;
  /// Exact, also where the size depends on data.
  Shape shape;
  /// Never random. Without it, check against the reference.
  std::optional<Fill> expected;
  /// `abs(got - want) <= absolute + relative * abs(want)`. Where neither is
  /// given, use the default; where one is, the other is 0.
  std::optional<double> absoluteTolerance;
  std::optional<double> relativeTolerance;

  TensorSpec spec() const { return TensorSpec::rowMajor(dtype, shape); }
};

/// The file's own figure for one run. The floor never comes from it.
struct Metric {
  enum class Kind : uint8_t { Bytes, Flops };
  Kind kind = Kind::Bytes;
  /// Often empty.
  std::string name;
  double value = 0;
};

/// How often a model made a traced call.
struct ModelCalls {
  std::string model;
  int64_t calls = 1;
};

struct Workload {
  /// As the user gave it; "-" is standard input.
  std::string file;
  /// Unique within the file.
  std::string name;
  /// Of a trace row, from 1; 0 for a case of a case file.
  int64_t line = 0;
  /// The signature's name; for an unknown operator, the file's own word.
  std::string op;
  std::string preset;
  bool primary = false;

  /// Why this case cannot run: `Invalid` or `Unsupported`. The message is the
  /// cause alone, which names the field; `describe` adds file and case. Only
  /// the fields above, `expectError`, `models` and `warnings` then count.
  std::optional<Failure> failure;
  /// If not empty, the case passes only if it is refused; see `expects`.
  std::string expectError;

  /// What is compiled. A graph file gives it. For any other case it is built
  /// from `graph` once the case is to run, since that expands the definitions.
  GraphModule module;
  /// The inputs and the calls as plain data, to shrink and to report. The
  /// inputs of a single call have the names of its parameters. It has no nodes
  /// if the module holds primitives or kernels.
  Graph graph;
  /// One for each of the graph's inputs.
  std::vector<Fill> fills;
  /// One for each of the graph's results, in order; or none, if the file
  /// declares none.
  std::vector<DeclaredOutput> outputs;

  std::vector<Metric> metrics;
  /// From `tunableSpace`. They narrow a search, and a kernel that lacks the
  /// knob or has no legal config among the values should ignore them.
  KnobLimits knobLimits;
  /// For a trace row; empty for a case of a case file.
  std::vector<ModelCalls> models;

  /// What belongs beside the result, such as how the case was shrunk.
  std::vector<std::string> notes;
  /// For standard error. They name file and case already.
  std::vector<std::string> warnings;

  /// Gives "file: case 'name'", with the line of a trace row.
  std::string where() const;
  /// Gives "`where()`: cause".
  std::string describe(const Failure &cause) const;
  /// Whether `cause`, which must not name file or case, is the refusal that
  /// `expectError` asks for.
  bool expects(const Failure &cause) const;
  /// Over all models; 1 for a case of a case file.
  int64_t totalCalls() const;
  std::vector<FilledTensor> filledInputs() const;
};

/// Whether `name` is `pattern`, or fits it with `*`, `?` and `[a-z]`.
bool matchesGlob(StringRef pattern, StringRef name);
/// An empty `preset`, or "all", selects every case; and a case whose own preset
/// is "all" belongs to each.
bool matchesPreset(const Workload &workload, StringRef preset);

/// Folds each trace row into the first that makes the same call, which gains
/// its models and calls. Cases of case files and the order stay as they are.
void mergeEqualRows(std::vector<Workload> &workloads);

/// The work of a graph, or the reason why it is not a legal one.
using WorkOf = llvm::function_ref<Expected<double>(const Graph &)>;

/// A smaller twin whose work is at most `maxWork`, with a note that says what
/// changed. It keeps the order of strides, strides of 0, and sizes, strides and
/// offsets modulo 16 bytes; equal sizes stay equal. It has no module yet, and
/// declares no outputs or metrics. A workload that fits comes back as it is.
/// The error is the cause alone, and `Unsupported` where no small enough twin
/// was found.
Expected<Workload> shrink(const Workload &workload, double maxWork,
                          WorkOf workOf);

} // namespace kb

#endif // KB_WORKLOAD_WORKLOAD_H
