// Choosing among GPUs by their load.

#ifndef KB_LIB_TUNE_IDLEGPU_H
#define KB_LIB_TUNE_IDLEGPU_H

#include "kb/Support/Tensor.h"

namespace kb::tune {

struct GpuLoad {
  unsigned busyPercent = 0;
  uint64_t usedBytes = 0;
};

/// `loads` has an entry for each CUDA ordinal, empty where it is unknown.
int leastLoaded(ArrayRef<std::optional<GpuLoad>> loads, unsigned preference);

} // namespace kb::tune

#endif // KB_LIB_TUNE_IDLEGPU_H
