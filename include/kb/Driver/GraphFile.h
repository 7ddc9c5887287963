// A .mlir file of graphs as cases.

#ifndef KB_DRIVER_GRAPHFILE_H
#define KB_DRIVER_GRAPHFILE_H

#include "kb/Workload/Reader.h"

namespace kb::driver {

/// Each public function is a case, with seeded random inputs. Constant
/// ones come from the file of weights, if the module names one.
Expected<WorkloadFile> parseGraphFile(StringRef text, StringRef path);

} // namespace kb::driver

#endif // KB_DRIVER_GRAPHFILE_H
