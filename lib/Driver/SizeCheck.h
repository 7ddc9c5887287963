// Checks and times a Program whose sizes vary at several of them, each time
// against the reference of the fixed graph.

#ifndef KB_LIB_DRIVER_SIZECHECK_H
#define KB_LIB_DRIVER_SIZECHECK_H

#include "CaseRun.h"
#include "Options.h"

namespace kb::driver {

/// The first size that fails settles `run`.
Error checkSizes(CaseRun &run, bench::DeviceHarness &deviceHarness,
                 const Options &options);

/// Draws integer inputs anew, since indices must stay below their axes.
void refillIntegers(std::vector<Fill> &fills, const Graph &graph,
                    const GraphModule &module);

} // namespace kb::driver

#endif // KB_LIB_DRIVER_SIZECHECK_H
