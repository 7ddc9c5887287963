// A Program on a GPU, ready to run on any stream. Both the CUDA Device and the
// C interface are built on it.

#ifndef KB_RUNTIME_CUDA_LOADEDPROGRAM_H
#define KB_RUNTIME_CUDA_LOADEDPROGRAM_H

#include "kb/Runtime/Cuda/Driver.h"
#include "kb/Runtime/InstanceLayout.h"

namespace kb::cuda {

class LoadedProgram {
public:
  /// Enqueues the zeroing of its memory on `stream`, and does not wait.
  static Expected<std::unique_ptr<LoadedProgram>>
  load(const std::shared_ptr<const Context> &context,
       std::shared_ptr<const Program> program, Stream stream);

  LoadedProgram(const LoadedProgram &) = delete;
  LoadedProgram &operator=(const LoadedProgram &) = delete;
  ~LoadedProgram();

  const Program &program() const { return *source; }
  /// Does nothing but launch kernels, so `stream` may be capturing.
  Error run(ArrayRef<Span> bound, Stream stream);
  /// Waits for `stream`, then reports and clears a failed check.
  Error finish(Stream stream);
  std::vector<KernelResources> resources() const;

private:
  LoadedProgram(std::shared_ptr<const Context> context,
                std::shared_ptr<const Program> program);

  Error loadKernel(const Current &cuda, const Kernel &kernel);
  Error launch(const Current &cuda, size_t index, ArrayRef<Span> bound,
               Stream stream);

  std::shared_ptr<const Context> context;
  std::shared_ptr<const Program> source;
  InstanceLayout layout;
  std::vector<Module> modules;
  /// One for each kernel; null where the grid is empty.
  std::vector<Function> functions;
  DevicePointer memory = 0;
};

} // namespace kb::cuda

#endif // KB_RUNTIME_CUDA_LOADEDPROGRAM_H
