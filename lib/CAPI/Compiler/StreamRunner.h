// Runs an executable on the caller's streams.

#ifndef KB_LIB_CAPI_COMPILER_STREAMRUNNER_H
#define KB_LIB_CAPI_COMPILER_STREAMRUNNER_H

#include "Executable.h"

#include "kb/Runtime/Cuda/LoadedProgram.h"

#include <thread>

namespace kb::capi {

/// Work on two streams may overlap, and a CUDA graph may be launched on any. So
/// each stream, and each stream of each capture, has a workspace of its own.
/// Destroy it in a `Site::Turn`.
class StreamRunner {
public:
  explicit StreamRunner(const kb_executable &executable);
  ~StreamRunner();

  Error run(const uint64_t *addresses, cuda::Stream stream);
  Error finish();

private:
  struct Owner {
    cuda::Stream stream = nullptr;
    /// Set for the default stream that differs from thread to thread.
    std::thread::id thread;
    std::optional<uint64_t> capture;
    bool operator==(const Owner &) const = default;
  };
  struct Workspace {
    std::unique_ptr<cuda::LoadedProgram> loaded;
    std::vector<std::shared_ptr<Allocation>> held;
    Owner owner;
    std::optional<ConstantsKey> prepared;
    /// Cleared by the driver, when the last graph that uses it is gone.
    std::atomic<bool> inGraph = false;
  };

  Expected<Workspace *> addWorkspace(const Owner &owner);
  Expected<Workspace *> forStream(const Owner &owner,
                                  const ConstantsKey &constants);
  Expected<Workspace *> forCapture(const Owner &owner, cuda::GraphHandle graph,
                                   const ConstantsKey &constants);

  const kb_executable &executable;
  const cuda::Context &context;
  const bool hasSetUp;
  std::mutex mutex;
  std::vector<std::unique_ptr<Workspace>> workspaces;
  /// Those of the run in progress.
  std::vector<Span> spans;
  /// For each buffer that callers bind: from its base to element 0.
  std::vector<uint64_t> offsetBytes;
};

} // namespace kb::capi

#endif // KB_LIB_CAPI_COMPILER_STREAMRUNNER_H
