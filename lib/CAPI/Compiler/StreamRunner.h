// Runs an executable on the caller's streams.

#ifndef KB_LIB_CAPI_COMPILER_STREAMRUNNER_H
#define KB_LIB_CAPI_COMPILER_STREAMRUNNER_H

#include "ErrorWords.h"
#include "Executable.h"

#include "kb/Runtime/Cuda/LoadedProgram.h"

namespace kb::capi {

/// Work on two streams may overlap, and a CUDA graph may be launched on any. So
/// each stream, and each stream of each capture, has a workspace of its own.
/// Where the caller lends memory for a run, that holds only what must last.
/// Destroy it in a `Site::Turn`.
class StreamRunner {
public:
  explicit StreamRunner(const kb_executable &executable);
  ~StreamRunner();

  /// `lent` is 0, or the memory for the transient temporaries.
  Error run(const uint64_t *addresses, cuda::Stream stream, uint64_t lent);
  Error finish();

private:
  struct Owner {
    StreamKey stream;
    bool lends = false;
    std::optional<uint64_t> capture;
    bool operator==(const Owner &) const = default;
  };
  struct Workspace {
    Owner owner;
    std::shared_ptr<ErrorWords> errorWords;
    std::vector<std::shared_ptr<Allocation>> held;
    std::unique_ptr<cuda::LoadedProgram> loaded;
    std::optional<ConstantsKey> prepared;
    /// Cleared by the driver, when the last graph that uses it is gone.
    std::atomic<bool> inGraph = false;
  };

  ArrayRef<Span> bindingOf(const Owner &owner) const {
    return ArrayRef(spans).drop_back(!owner.lends);
  }
  Expected<Workspace *> addWorkspace(const Owner &owner);
  Expected<Workspace *> forStream(const Owner &owner,
                                  const ConstantsKey &constants);
  Expected<Workspace *> forCapture(const Owner &owner, cuda::GraphHandle graph,
                                   const ConstantsKey &constants);

  const kb_executable &executable;
  const cuda::Context &context;
  const bool hasSetUp, hasMemory;
  std::mutex mutex;
  /// Null before the first run.
  std::shared_ptr<ErrorWords> errorWords;
  std::vector<std::unique_ptr<Workspace>> workspaces;
  /// Those of the run in progress, and then the memory that is lent for it.
  std::vector<Span> spans;
  /// For each buffer that callers bind: from its base to element 0.
  std::vector<uint64_t> offsetBytes;
};

} // namespace kb::capi

#endif // KB_LIB_CAPI_COMPILER_STREAMRUNNER_H
