// One launch of one kernel on the simulator, and the two ways to run it.

#ifndef KB_RUNTIME_SIM_GRID_H
#define KB_RUNTIME_SIM_GRID_H

#include "Fiber.h"
#include "Loader.h"

namespace kb::sim {

/// The memory behind a kernel parameter. The word of a tensor map is the
/// address of its Binding.
struct Binding {
  Span span;
  StringRef name;
  bool isInput = false;
  std::optional<TensorMapSpec> map;
};

struct Grid {
  const Kernel &kernel;
  KernelEntry entry;
  const SimOptions &options;
  /// One of each for every parameter.
  std::vector<Binding> bindings;
  std::vector<uint64_t> params;

  int64_t numClusters() const { return kernel.blocks / kernel.clusterBlocks; }
  /// Whether a block may be unable to end until another has run.
  bool blocksWait() const;
};

/// Runs every block, on as many host cores as there are `stacks`.
Error runGrid(const Grid &grid, llvm::MutableArrayRef<Stacks> stacks);

/// Counts a few clusters, and runs the others only if `runAll` or if blocks
/// wait for each other.
Expected<KernelCounts> countGrid(const Grid &grid, Stacks &stacks, bool runAll);

} // namespace kb::sim

#endif // KB_RUNTIME_SIM_GRID_H
