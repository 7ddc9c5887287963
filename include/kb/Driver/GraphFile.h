// A .mlir file of graphs as cases.

#ifndef KB_DRIVER_GRAPHFILE_H
#define KB_DRIVER_GRAPHFILE_H

#include "kb/Workload/Reader.h"

namespace kb::driver {

/// As `parseWorkloads` with every operator, but the file may be MLIR too. Each
/// public function is then a case, with seeded random inputs. Constant ones
/// come from the file of weights, if the module names one. `allowTf32` applies
/// to every case.
Expected<WorkloadFile> parseCases(StringRef bytes, StringRef path,
                                  const ReadOptions &options = {},
                                  bool allowTf32 = false);

} // namespace kb::driver

#endif // KB_DRIVER_GRAPHFILE_H
