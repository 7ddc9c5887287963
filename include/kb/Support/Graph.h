// A graph is a module of MLIR, which the rest of kb holds as a `GraphModule`.
// `Graph` builds one from operator calls, for code that does not see MLIR.

#ifndef KB_SUPPORT_GRAPH_H
#define KB_SUPPORT_GRAPH_H

#include "kb/Support/Sizes.h"

#include <map>
#include <variant>
#include <vector>

namespace kb {

/// A compile-time value. `std::monostate` says that a parameter is absent.
/// Booleans are the integers 0 and 1; a dtype is its name.
using AttrValue = std::variant<std::monostate, int64_t, double, std::string,
                               std::vector<int64_t>, std::vector<double>>;

/// Where a user made a call. Each part may be missing.
struct SourceLocation {
  /// Of the node, in an ONNX model or an FX graph.
  std::string name;
  std::string file;
  unsigned line = 0;
};

/// One `kb.op`. The operator's parameters are taken in order: one that is named
/// in `attrs` has that value, and any other tensor parameter takes the next
/// operand (a list takes all that remain).
struct Node {
  std::string op;
  /// Value numbers: the graph's inputs come first, then each node's results.
  std::vector<unsigned> operands;
  std::map<std::string, AttrValue> attrs;
  /// An entry for each result that is wanted. A type is a request that only
  /// index results follow, where int32 may stand for int64. Empty asks for all
  /// results, and is allowed only in the last node.
  std::vector<std::optional<DType>> results;
  SourceLocation location;
  /// For those of `attrs` that vary, which are at the upper bounds there.
  std::map<std::string, std::string> formulas;
};

/// `[low, high)`.
using Range = std::pair<double, double>;

struct GraphInput {
  std::string name;
  TensorSpec spec;
  /// Whether it keeps its values from run to run, as a weight does. What
  /// depends on constants alone is then computed once.
  bool constant = false;
  /// Where its random values lie, if the user says so.
  std::optional<Range> range;
  /// Formulas, if it varies; `spec` is then at the upper bounds. With a shape
  /// alone, it is row-major.
  std::string shape, strides;
};

/// Where a result lies in memory.
struct ResultPlace {
  /// Of a layout with no gaps. Empty stands for row-major.
  Shape strides;
  /// An input whose memory the caller may bind for this result too. It has the
  /// result's type and shape, no gaps and no offset, and gives the strides.
  std::optional<unsigned> replaces;
  /// Whether the caller gives it the storage of the upper bounds, if it varies
  /// and that saves a copy.
  bool padded = false;
};

struct Graph {
  std::vector<GraphInput> inputs;
  std::vector<Node> nodes;
  /// Value numbers. Empty stands for the results of the last node.
  std::vector<unsigned> results;
  /// One for each result, or none.
  std::vector<ResultPlace> places;
  /// Whether f32 contractions may round their operands to TF32.
  bool allowTf32 = false;
  /// What formulas may name.
  std::vector<SizeRange> sizes;
};

/// One function of `kb.op`, primitives and kernels, with its locations. It is
/// bytecode, since an MLIR context belongs to one thread.
struct GraphModule {
  std::string bytecode;

  bool empty() const { return bytecode.empty(); }
};

} // namespace kb

#endif // KB_SUPPORT_GRAPH_H
