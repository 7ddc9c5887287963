// --check-passes: finds the first pass after which a case's values are wrong.

#ifndef KB_LIB_DRIVER_PASSCHECK_H
#define KB_LIB_DRIVER_PASSCHECK_H

#include "CaseRun.h"

#include "kb/Bench/Harness.h"

namespace kb::driver {

/// Checks each of `run.passResults` as the case's own Program would be. The
/// first that fails settles `run`.
Error checkPasses(CaseRun &run, bench::Harness &harness, Device &device);

} // namespace kb::driver

#endif // KB_LIB_DRIVER_PASSCHECK_H
