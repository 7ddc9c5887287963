// --all-configs: checks a case under every config of its knob spaces.

#ifndef KB_LIB_DRIVER_SWEEP_H
#define KB_LIB_DRIVER_SWEEP_H

#include "CaseRun.h"
#include "Console.h"
#include "Options.h"

namespace kb::driver {

/// Checks one Program, and settles `run` unless it passes. A case with
/// `expectError` is always settled.
void checkProgram(CaseRun &run, bench::Harness &harness, Instance &instance);

/// Varies one kernel at a time, while the others keep their chosen configs. The
/// first failure settles `run`.
Error sweepConfigs(CaseRun &run, bench::Harness &harness, Device &device,
                   const Options &options, Console &console);

} // namespace kb::driver

#endif // KB_LIB_DRIVER_SWEEP_H
