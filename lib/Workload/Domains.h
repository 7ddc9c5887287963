// What a trace leaves unsaid: which values an operator's inputs may hold, and
// which of its sizes follow from others.

#ifndef KB_LIB_WORKLOAD_DOMAINS_H
#define KB_LIB_WORKLOAD_DOMAINS_H

#include "kb/Workload/Workload.h"

namespace kb::reader {

/// The one call of a graph, with its arguments by name. The call may be
/// illegal, so an argument that is absent or of another kind gives a default.
class CallView {
public:
  explicit CallView(const Graph &graph) : graph(graph) {}

  /// "aten.sum.SymInt" and "aten.sum_" give "sum"; an ONNX operator, nothing.
  StringRef atenName() const;
  /// The place among the graph's inputs.
  std::optional<size_t> find(StringRef input) const;
  Shape shape(StringRef input) const;
  /// A negative axis counts from the end. 0 if there is no such axis.
  int64_t size(StringRef input, int64_t axis) const;
  /// A lone integer is a list of one.
  Shape integers(const std::string &name) const;
  int64_t integer(const std::string &name, int64_t otherwise = 0) const;

  const Graph &graph;
};

/// Whether `word` is one of `words`, which have spaces between them.
bool isAmong(StringRef word, StringRef words);

/// A fill for each input of a traced call, inside the operator's domain.
std::vector<Fill> fillsForTrace(const Graph &graph);

/// In `twin`, equal sizes of `original` were changed alike. This mends those
/// that follow from others by more than equality. It leaves strides alone.
void mendSizes(const Graph &original, Graph &twin);

} // namespace kb::reader

#endif // KB_LIB_WORKLOAD_DOMAINS_H
