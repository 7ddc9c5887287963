// Keeps a forked child from waiting for a lock that it inherited. The child has
// none of its parent's other threads, so what they held is never released.

#ifndef KB_LIB_CAPI_COMPILER_FORKS_H
#define KB_LIB_CAPI_COMPILER_FORKS_H

#include "kb/CAPI/Runtime.h"

namespace kb::capi {

/// How many forks lie between this process and the one that loaded the library.
unsigned forkGeneration();

/// Marks a call that may take locks of the compiler, the database or a device.
class Visit {
public:
  Visit();
  Visit(const Visit &) = delete;
  Visit &operator=(const Visit &) = delete;
  ~Visit();
};

/// Whether some thread was in a `Visit` when this process was forked.
bool wasForkedInVisit();
kb_status reportFork();

} // namespace kb::capi

/// Opens each function of the C interface that needs a `Visit`.
#define KB_ENTER()                                                             \
  if (kb::capi::wasForkedInVisit())                                            \
    return kb::capi::reportFork();                                             \
  kb::capi::Visit visit

#endif // KB_LIB_CAPI_COMPILER_FORKS_H
