// What a builder of graphs asks of the compiler. This header is free of MLIR.

#ifndef KB_COMPILER_GRAPHTYPES_H
#define KB_COMPILER_GRAPHTYPES_H

#include "kb/Ops/Signature.h"
#include "kb/Support/Graph.h"

namespace kb {

struct ValueType {
  /// Along `dynamicAxis`, an upper bound.
  TensorSpec spec;
  /// The axis whose size depends on data, or -1.
  int dynamicAxis = -1;
  /// Empty unless it varies with the graph's sizes; `spec` is then at the upper
  /// bounds.
  Formulas shape;

  Formulas formulas() const {
    return shape.empty() ? Formulas(spec.shape.begin(), spec.shape.end())
                         : shape;
  }
};

/// Null for an operator that kb lacks.
const Signature *signatureOf(StringRef op);

/// The results of `node`, whose operands are numbers of `operands`. It refuses
/// a call as `planGraph` does.
Expected<std::vector<ValueType>>
inferResults(const Node &node, ArrayRef<ValueType> operands, SizeRanges sizes);

/// The text of a graph file, whose only locations are the names of nodes.
Expected<std::string> printModule(const GraphModule &module);

} // namespace kb

#endif // KB_COMPILER_GRAPHTYPES_H
