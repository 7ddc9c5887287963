// A graph that grows a value at a time, with each value's type at hand.

#ifndef KB_LIB_CAPI_COMPILER_GRAPHBUILDER_H
#define KB_LIB_CAPI_COMPILER_GRAPHBUILDER_H

#include "kb/CAPI/Compiler.h"
#include "kb/Compiler/GraphTypes.h"

#include <deque>

struct kb_graph {
  struct Value {
    kb::ValueType type;
    bool isInput = false;
    /// Among the inputs, or among the results of all calls.
    unsigned place = 0;
  };

  /// With the builder's own numbers, in which inputs and results alternate.
  kb::Graph draft;
  /// A deque, since callers keep pointers to the shapes.
  std::deque<Value> values;
  /// Of the next calls.
  kb::SourceLocation location;
  /// A parsed graph of primitives or kernels, to which nothing can be added.
  kb::GraphModule parsed;
  /// For each input: its storage, if the executable is to hold it.
  std::vector<std::optional<std::string>> held;

  bool padsOutputs = false;

  kb::Expected<kb::GraphModule> finish() const;
};

#endif // KB_LIB_CAPI_COMPILER_GRAPHBUILDER_H
