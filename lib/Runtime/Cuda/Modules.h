// A Program's kernels, loaded into a CUDA context.

#ifndef KB_LIB_RUNTIME_CUDA_MODULES_H
#define KB_LIB_RUNTIME_CUDA_MODULES_H

#include "kb/Runtime/Cuda/Driver.h"
#include "kb/Runtime/Device.h"

namespace kb::cuda {

class Modules {
public:
  /// Refuses kernels that this GPU cannot run.
  static Expected<std::shared_ptr<const Modules>>
  load(std::shared_ptr<const Context> context,
       std::shared_ptr<const Program> program);

  Modules(std::shared_ptr<const Context> context,
          std::shared_ptr<const Program> program)
      : context(std::move(context)), program(std::move(program)) {}
  Modules(const Modules &) = delete;
  Modules &operator=(const Modules &) = delete;
  ~Modules();

  /// Null where the grid is empty.
  Function function(unsigned kernel) const { return functions[kernel]; }
  std::vector<KernelResources> resources() const;

  const std::shared_ptr<const Context> context;
  const std::shared_ptr<const Program> program;

private:
  Error loadKernel(const Current &cuda, const Kernel &kernel,
                   const Target &gpu);

  std::vector<Module> modules;
  std::vector<Function> functions;
};

} // namespace kb::cuda

#endif // KB_LIB_RUNTIME_CUDA_MODULES_H
