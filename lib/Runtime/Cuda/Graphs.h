// The launches of a run as one CUDA graph.
//
// A graph holds its pointers, and callers bind others from run to run. Their
// allocators soon repeat, so a few instances of the graph are kept, each with
// its own binding. For one more binding, the instance that has been idle
// longest gets new arguments, in just those nodes whose pointers changed.

#ifndef KB_LIB_RUNTIME_CUDA_GRAPHS_H
#define KB_LIB_RUNTIME_CUDA_GRAPHS_H

#include "Call.h"

namespace kb::cuda {

class Graphs {
public:
  /// It must not outlive its arguments.
  Graphs(const Context &context, llvm::MutableArrayRef<Call> calls)
      : context(context), calls(calls) {}
  Graphs(const Graphs &) = delete;
  Graphs &operator=(const Graphs &) = delete;
  ~Graphs();

  Error run(const Current &cuda, ArrayRef<Span> bound, Stream stream);

private:
  struct Executable {
    GraphExec handle = nullptr;
    std::vector<Span> bound;
  };

  Error build(const Current &cuda, ArrayRef<Span> bound);
  Error instantiate(const Current &cuda, ArrayRef<Span> bound);
  Error rebindOldest(const Current &cuda, ArrayRef<Span> bound);

  const Context &context;
  llvm::MutableArrayRef<Call> calls;
  /// What every instance starts from: a node for each call, and their binding.
  GraphHandle graph = nullptr;
  std::vector<GraphNode> nodes;
  std::vector<Span> builtWith;
  /// The one that ran last comes first.
  std::vector<Executable> executables;
};

} // namespace kb::cuda

#endif // KB_LIB_RUNTIME_CUDA_GRAPHS_H
