// A device that all executables of the process share.

#ifndef KB_LIB_CAPI_COMPILER_SITE_H
#define KB_LIB_CAPI_COMPILER_SITE_H

#include "Forks.h"

#include "kb/Runtime/Cuda/Driver.h"
#include "kb/Runtime/Device.h"

#include <map>
#include <mutex>
#include <thread>

namespace kb::capi {

/// What a caller means by a stream's handle.
struct StreamKey {
  explicit StreamKey(cuda::Stream handle);
  auto operator<=>(const StreamKey &) const = default;

  cuda::Stream handle;
  /// Set for the default stream that differs from thread to thread.
  std::thread::id thread;
};

struct Site {
  /// `name` is as in kb-run's `--device`. Sites last until the process ends.
  static Expected<Site *> open(StringRef name);

  /// Gives the device to this thread. On a GPU it may then allocate and wait,
  /// although some stream of the caller's is capturing.
  class Turn {
  public:
    explicit Turn(Site &site);

  private:
    std::scoped_lock<std::mutex> lock;
    std::optional<cuda::RelaxedCapture> relaxed;
  };

  /// A copy on the device, which equal bytes share: a model is compiled again
  /// for each shape of its inputs. Let go of it in a `Turn`.
  Expected<std::shared_ptr<Allocation>> hold(StringRef bytes);

  /// Call it before `stream` uses memory that is kept by its handle. The driver
  /// gives a destroyed stream's handle to the next one while the old work goes
  /// on, and this then waits for that work. `stream` must not be capturing.
  Error noteStream(StreamKey stream);

  /// Refuses a GPU that was opened before a fork.
  Error checkOwned() const;

  std::unique_ptr<Device> device;
  /// -1 for the simulator.
  int ordinal = -1;
  /// Null on the simulator.
  std::shared_ptr<const cuda::Context> context;
  /// For setting up and reading error words; it is never captured.
  cuda::Stream stream = nullptr;

private:
  const unsigned generation = forkGeneration();
  std::mutex mutex, streamsMutex;
  /// The driver's number of the stream that had each handle last.
  std::map<StreamKey, unsigned long long> streamIds;
  /// By size and a hash of 128 bits.
  std::map<std::array<uint64_t, 3>, std::weak_ptr<Allocation>> held;
};

} // namespace kb::capi

#endif // KB_LIB_CAPI_COMPILER_SITE_H
