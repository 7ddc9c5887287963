// Reads files of graphs. This header is free of MLIR.

#ifndef KB_COMPILER_GRAPHTEXT_H
#define KB_COMPILER_GRAPHTEXT_H

#include "kb/Support/Graph.h"

namespace kb {

/// On an argument: `GraphInput::range`.
constexpr llvm::StringLiteral kRangeAttr = "kb.range";

struct GraphFunction {
  std::string name;
  GraphModule module;
  /// A builder that would give the same module. If that holds primitives or
  /// kernels, which no builder makes, this has only the inputs.
  Graph graph;
  /// One for each result; none if a result's size depends on data.
  std::vector<GraphInput> results;
  /// For each input: its bytes, if the file has them.
  std::vector<std::optional<std::string>> values;
  /// The module's `kb.weights`: the file with the constant inputs' values.
  std::optional<std::string> weights;
  /// Why the function is no legal graph. Only `name` then counts.
  std::optional<Failure> failure;
};

/// The public functions of MLIR text or bytecode, in order. `allowTf32` does
/// what `kb.tf32` on the module would. An error says that none can be used.
Expected<std::vector<GraphFunction>>
parseGraphs(StringRef bytes, StringRef fileName, bool allowTf32 = false);

} // namespace kb

#endif // KB_COMPILER_GRAPHTEXT_H
