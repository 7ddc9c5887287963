// Looks at a graph of one call by the names of its operator's parameters.

#ifndef KB_LIB_WORKLOAD_CALLVIEW_H
#define KB_LIB_WORKLOAD_CALLVIEW_H

#include "kb/Support/Graph.h"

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

/// As `CallView::atenName` gives them.
constexpr StringRef kAtenConvolutions =
    "convolution _convolution conv1d conv2d conv3d conv_transpose1d "
    "conv_transpose2d conv_transpose3d";

/// Whether `word` is one of `words`, which have spaces between them.
bool isAmong(StringRef word, StringRef words);

} // namespace kb::reader

#endif // KB_LIB_WORKLOAD_CALLVIEW_H
