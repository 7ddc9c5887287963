#include "Graphs.h"

#include "llvm/ADT/STLExtras.h"

using namespace kb;
using namespace kb::cuda;

static constexpr size_t kMostExecutables = 4;

Graphs::~Graphs() {
  if (!graph)
    return;
  Current cuda(context);
  RelaxedCapture relaxed(context.driver);
  for (const Executable &executable : executables)
    cuda->graphExecDestroy(executable.handle);
  cuda->graphDestroy(graph);
}

Error Graphs::build(const Current &cuda, ArrayRef<Span> bound) {
  // An earlier attempt may have stopped midway.
  if (graph)
    cuda->graphDestroy(std::exchange(graph, nullptr));
  nodes.clear();
  KB_TRY(cuda->check(cuda->graphCreate(&graph, 0), "creating a graph"));
  for (Call &call : calls) {
    KB_ASSIGN(
        GraphNode node,
        call.addTo(cuda, bound, graph, nodes.empty() ? nullptr : nodes.back()));
    nodes.push_back(node);
  }
  builtWith = bound;
  return Error::success();
}

Error Graphs::instantiate(const Current &cuda, ArrayRef<Span> bound) {
  RelaxedCapture relaxed(context.driver);
  if (nodes.size() != calls.size())
    KB_TRY(build(cuda, bound));
  GraphExec handle = nullptr;
  KB_TRY(cuda->check(cuda->graphInstantiate(&handle, graph, 0),
                     "instantiating a graph"));
  executables.push_back({handle, builtWith});
  return Error::success();
}

/// Runs that are enqueued keep the arguments that they had.
Error Graphs::rebindOldest(const Current &cuda, ArrayRef<Span> bound) {
  Executable &oldest = executables.back();
  for (auto [call, node] : llvm::zip_equal(calls, nodes)) {
    if (!call.differs(oldest.bound, bound))
      continue;
    if (Error error = call.update(cuda, bound, oldest.handle, node)) {
      // It now has parts of two bindings.
      cuda->graphExecDestroy(oldest.handle);
      executables.pop_back();
      return error;
    }
  }
  llvm::copy(bound, oldest.bound.begin());
  return Error::success();
}

Error Graphs::run(const Current &cuda, ArrayRef<Span> bound, Stream stream) {
  auto found = llvm::find_if(executables, [&](const Executable &executable) {
    return std::ranges::equal(executable.bound, bound, {}, &Span::address,
                              &Span::address);
  });
  if (found == executables.end()) {
    if (executables.size() < kMostExecutables)
      KB_TRY(instantiate(cuda, bound));
    KB_TRY(rebindOldest(cuda, bound));
    found = executables.end() - 1;
  }
  std::rotate(executables.begin(), found, found + 1);
  return cuda->check(cuda->graphLaunch(executables.front().handle, stream),
                     "launching a graph");
}
