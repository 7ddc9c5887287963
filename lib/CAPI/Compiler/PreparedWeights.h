// The results of a Program's set-up launches on one stream. Programs that would
// compute the same bytes there share them, as those of one model for several
// sizes do. Each still runs its own set-up, which then changes nothing.

#ifndef KB_LIB_CAPI_COMPILER_PREPAREDWEIGHTS_H
#define KB_LIB_CAPI_COMPILER_PREPAREDWEIGHTS_H

#include "Site.h"

namespace kb::capi {

class PreparedWeights {
public:
  /// What decides the bytes.
  struct Key {
    /// Of the set-up launches, with their code and the places of their results.
    std::array<uint64_t, 2> digest = {};
    /// Of the constants that they read, in order.
    std::vector<uint64_t> addresses;
    const cuda::Context *context = nullptr;
    StreamKey stream{nullptr};
    /// For constants that callers bind: their name, or else who they are for.
    uint64_t name = 0;
    const void *owner = nullptr;
    bool operator==(const Key &) const = default;
  };

  static std::array<uint64_t, 2> digestOf(const Program &program);
  /// Makes `held`, which may be null, memory for `key`. It frees nothing, since
  /// earlier runs may still read what `held` was.
  static Error take(std::shared_ptr<PreparedWeights> &held, Key key,
                    int64_t bytes);

  PreparedWeights() = default;
  PreparedWeights(const PreparedWeights &) = delete;
  PreparedWeights &operator=(const PreparedWeights &) = delete;
  ~PreparedWeights();

  cuda::DevicePointer memory = 0;
  /// Held while a run is enqueued, so that no other's set-up comes between.
  std::mutex mutex;

private:
  Key key;
};

} // namespace kb::capi

#endif // KB_LIB_CAPI_COMPILER_PREPAREDWEIGHTS_H
