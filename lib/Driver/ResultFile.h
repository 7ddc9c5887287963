// What `kb report` shows of a case, beyond what a record can hold.

#ifndef KB_LIB_DRIVER_RESULTFILE_H
#define KB_LIB_DRIVER_RESULTFILE_H

#include "CaseRun.h"

namespace kb::driver {

/// Writes the case's `jsonl` line, with each kernel's config and PTX, beside
/// its record. A case with no record gets one too.
Error writeResult(const CaseRun &run, StringRef directory,
                  const DeviceInfo &device);

} // namespace kb::driver

#endif // KB_LIB_DRIVER_RESULTFILE_H
