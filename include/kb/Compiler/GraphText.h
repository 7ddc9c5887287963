// Reads graphs of kb.op from MLIR text. This header is free of MLIR.

#ifndef KB_COMPILER_GRAPHTEXT_H
#define KB_COMPILER_GRAPHTEXT_H

#include "kb/Support/Graph.h"

namespace kb {

/// On an argument: the values that it is filled with.
constexpr llvm::StringLiteral kRangeAttr = "kb.range";

struct GraphFunction {
  std::string name;
  Graph graph;
  /// For each input, the `[low, high)` of its `kb.range`, if it has one.
  std::vector<std::optional<std::pair<double, double>>> ranges;
  /// One for each result; none if a result's size depends on data.
  std::vector<GraphInput> results;
  /// The module's `kb.weights`: the file with the constant inputs' values.
  std::optional<std::string> weights;
  /// Why the function is no legal graph. Only `name` then counts.
  std::optional<Failure> failure;
};

/// The public functions, in order. An error says that none can be used.
Expected<std::vector<GraphFunction>> parseGraphs(StringRef bytes,
                                                 StringRef fileName);

} // namespace kb

#endif // KB_COMPILER_GRAPHTEXT_H
