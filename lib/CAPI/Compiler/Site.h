// A device that all executables of the process share.

#ifndef KB_LIB_CAPI_COMPILER_SITE_H
#define KB_LIB_CAPI_COMPILER_SITE_H

#include "kb/Runtime/Cuda/Driver.h"
#include "kb/Runtime/Device.h"

#include <map>
#include <mutex>

namespace kb::capi {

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

  std::unique_ptr<Device> device;
  /// -1 for the simulator.
  int ordinal = -1;
  /// Null on the simulator.
  std::shared_ptr<const cuda::Context> context;
  /// For setting up and reading error words; it is never captured.
  cuda::Stream stream = nullptr;

private:
  std::mutex mutex;
  /// By size and a hash of 128 bits.
  std::map<std::array<uint64_t, 3>, std::weak_ptr<Allocation>> held;
};

} // namespace kb::capi

#endif // KB_LIB_CAPI_COMPILER_SITE_H
