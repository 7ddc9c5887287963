// --reduce: from a case that fails to a small lit test that fails alike.

#ifndef KB_LIB_DRIVER_REDUCER_H
#define KB_LIB_DRIVER_REDUCER_H

#include "Runner.h"

namespace kb::driver {

/// If `run` has failed or broken the compiler, writes its test and notes where.
Error reduce(CaseRun &run, const Options &options, const DeviceInfo &device,
             const Builder &builder, Runner &runner);

} // namespace kb::driver

#endif // KB_LIB_DRIVER_REDUCER_H
