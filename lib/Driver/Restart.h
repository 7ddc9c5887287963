// After a kernel faults, CUDA refuses all further work in that process. So
// kb-run executes itself again, and hands over how far it came.

#ifndef KB_LIB_DRIVER_RESTART_H
#define KB_LIB_DRIVER_RESTART_H

#include "Report.h"

namespace kb::driver {

struct Progress {
  Tally tally;
  bool sawError = false;
  Streams streams;
};

/// What the process before this one handed over, if there was one.
std::optional<Progress> takeOverProgress();

/// Returns only if it fails.
Error restart(char **argv, const Progress &progress);

} // namespace kb::driver

#endif // KB_LIB_DRIVER_RESTART_H
