// A Program on a GPU, ready to run on any stream. Both the CUDA Device and the
// C interface are built on it.

#ifndef KB_RUNTIME_CUDA_LOADEDPROGRAM_H
#define KB_RUNTIME_CUDA_LOADEDPROGRAM_H

#include "kb/Runtime/Cuda/Driver.h"
#include "kb/Runtime/InstanceLayout.h"

namespace kb::cuda {

class Call;
class Graphs;
class Modules;

/// The memory that a LoadedProgram takes from its user, in place of its own.
struct Borrowed {
  /// Whether each binding has one more span, for the transient temporaries.
  bool workspace = false;
  /// Empty, or an error word for each kernel, which the user then reads.
  ArrayRef<DevicePointer> errorWords;
  /// Whether each has one more before that, for the results of set-up launches.
  bool prepared = false;
};

/// It may be made and destroyed while a stream is being captured. Its runs must
/// have ended before it is destroyed.
class LoadedProgram {
public:
  static Expected<std::unique_ptr<LoadedProgram>>
  load(const std::shared_ptr<const Context> &context,
       std::shared_ptr<const Program> program, Borrowed borrowed = {});
  /// One for another stream. It shares the code, and has memory of its own, so
  /// it is not prepared.
  Expected<std::unique_ptr<LoadedProgram>>
  another(Borrowed borrowed = {}) const;

  LoadedProgram(const LoadedProgram &) = delete;
  LoadedProgram &operator=(const LoadedProgram &) = delete;
  ~LoadedProgram();

  const Program &program() const;
  /// These two never wait, and `stream` may be capturing. A run prepares first
  /// if nobody has. One of many launches is one CUDA graph from the second time
  /// on, unless `KB_CUDA_GRAPHS` is 0.
  Error prepare(ArrayRef<Span> bound, Stream stream);
  Error run(ArrayRef<Span> bound, Stream stream);
  /// Waits for `stream`, then reports and clears a failed check.
  Error finish(Stream stream);
  std::vector<KernelResources> resources() const;

private:
  explicit LoadedProgram(std::shared_ptr<const Modules> modules);
  static Expected<std::unique_ptr<LoadedProgram>>
  create(std::shared_ptr<const Modules> modules, Borrowed borrowed);
  Error allocate();
  void addCalls(ArrayRef<DevicePointer> errorWords);
  Error checkBound(ArrayRef<Span> bound) const;

  std::shared_ptr<const Modules> modules;
  const Context &context;
  InstanceLayout layout;
  DevicePointer memory = 0;
  std::vector<Call> setUpCalls, runCalls;
  /// Null where plain launches serve.
  std::unique_ptr<Graphs> graphs;
  bool borrowsWorkspace = false, borrowsPrepared = false;
  bool prepared = false;
  bool hasRun = false;
};

} // namespace kb::cuda

#endif // KB_RUNTIME_CUDA_LOADEDPROGRAM_H
