// Runs an executable on the caller's streams.

#ifndef KB_LIB_CAPI_COMPILER_STREAMRUNNER_H
#define KB_LIB_CAPI_COMPILER_STREAMRUNNER_H

#include "ErrorWords.h"
#include "Executable.h"
#include "PreparedWeights.h"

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
    /// Null if `loaded` has those itself.
    std::shared_ptr<PreparedWeights> weights;
    /// Cleared by the driver, when the last graph that uses it is gone.
    std::atomic<bool> inGraph = false;

    std::unique_lock<std::mutex> lockWeights() const {
      return weights ? std::unique_lock(weights->mutex)
                     : std::unique_lock<std::mutex>();
    }
  };

  bool sharesWeights(const Owner &owner) const {
    return preparedBytes > 0 && !owner.capture;
  }
  /// It ends `spans` with what the workspace borrows.
  ArrayRef<Span> bindingOf(const Workspace &workspace);
  PreparedWeights::Key keyOfWeights(const Owner &owner) const;
  Expected<Workspace *> addWorkspace(const Owner &owner);
  Expected<Workspace *> forStream(const Owner &owner,
                                  const ConstantsKey &constants);
  Expected<Workspace *> forCapture(const Owner &owner, cuda::GraphHandle graph,
                                   const ConstantsKey &constants);

  const kb_executable &executable;
  const cuda::Context &context;
  const bool hasSetUp, hasMemory;
  const int64_t preparedBytes;
  const std::array<uint64_t, 2> digestOfSetUp;
  std::mutex mutex;
  /// Null before the first run.
  std::shared_ptr<ErrorWords> errorWords;
  std::vector<std::unique_ptr<Workspace>> workspaces;
  /// Those of the run in progress, and the memory that is lent for it.
  std::vector<Span> spans;
  uint64_t lentMemory = 0;
  /// For each buffer that callers bind: from its base to element 0.
  std::vector<uint64_t> offsetBytes;
};

} // namespace kb::capi

#endif // KB_LIB_CAPI_COMPILER_STREAMRUNNER_H
