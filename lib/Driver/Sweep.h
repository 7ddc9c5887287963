// --all-configs: checks a case under every config of its knob spaces.

#ifndef KB_LIB_DRIVER_SWEEP_H
#define KB_LIB_DRIVER_SWEEP_H

#include "CaseRun.h"
#include "Console.h"
#include "Options.h"

namespace kb::driver {

/// Settles `run` unless it has passed. A case with `expectError` is always
/// settled.
void settleCheck(CaseRun &run, Expected<bench::Verdict> verdict);

using CheckFunction = llvm::function_ref<Expected<bench::Verdict>(Instance &)>;

/// Varies one kernel at a time, while the others keep their chosen configs. The
/// first failure settles `run`.
Error sweepConfigs(CaseRun &run, Device &device, const Options &options,
                   Console &console, CheckFunction check);

} // namespace kb::driver

#endif // KB_LIB_DRIVER_SWEEP_H
