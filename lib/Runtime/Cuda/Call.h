// One launch in the form that the driver takes. Its arguments are kept from run
// to run, and only those of bound buffers change.

#ifndef KB_LIB_RUNTIME_CUDA_CALL_H
#define KB_LIB_RUNTIME_CUDA_CALL_H

#include "Modules.h"

namespace kb::cuda {

class Call {
public:
  /// Where a parameter points.
  struct Place {
    /// A bound buffer, or -1 if `offset` is the whole address.
    int buffer = -1;
    uint64_t offset = 0;
  };

  /// With `overlaps`, the launch may start before the one before it has ended.
  Call(const Modules &modules, unsigned kernelIndex, ArrayRef<Place> places,
       bool overlaps);
  Call(Call &&) = default;
  Call(const Call &) = delete;

  /// Whether its arguments differ between two bindings.
  bool differs(ArrayRef<Span> a, ArrayRef<Span> b) const;

  Error launch(const Current &cuda, ArrayRef<Span> bound, Stream stream);
  /// Adds it after `previous`, which may be null.
  Expected<GraphNode> addTo(const Current &cuda, ArrayRef<Span> bound,
                            GraphHandle graph, GraphNode previous);
  Error update(const Current &cuda, ArrayRef<Span> bound, GraphExec graph,
               GraphNode node);

private:
  struct Argument {
    DevicePointer address = 0;
    Place place;
    /// For a tensor map: the address and the sizes that it was last encoded
    /// for.
    std::optional<DevicePointer> encodedFor;
    Shape encodedSteps;
  };

  Error bind(const Current &cuda, ArrayRef<Span> bound);
  LaunchAttribute clusterSize() const;

  /// The steps of the sizes in a binding, if a tensor map depends on them.
  Shape stepsOf(ArrayRef<Span> bound) const;

  const Kernel &kernel;
  /// Empty unless a tensor map depends on them.
  SizeRanges sizes;
  size_t firstSize = 0;
  bool overlaps;
  KernelNode shape;
  std::vector<Argument> arguments;
  /// Not a SmallVector, which would not align them.
  std::vector<TensorMap> maps;
  /// For each parameter, its address in `arguments` or its place in `maps`.
  std::vector<void *> values;
};

} // namespace kb::cuda

#endif // KB_LIB_RUNTIME_CUDA_CALL_H
