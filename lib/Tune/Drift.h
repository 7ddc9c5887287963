// Tells a lasting slowdown of the control kernel from noise.

#ifndef KB_LIB_TUNE_DRIFT_H
#define KB_LIB_TUNE_DRIFT_H

#include "kb/Support/Error.h"

#include "llvm/ADT/STLFunctionalExtras.h"

namespace kb::tune {

class DriftDetector {
public:
  /// Keeps the GPU busy for a few milliseconds, and gives the time.
  using Read = llvm::function_ref<Expected<double>()>;

  Error calibrate(Read read);
  /// As `ControlKernel::drift`.
  Expected<double> drift(Read read);

private:
  double baseline = 0;
  /// The last readings that were in order.
  double recent[2] = {0, 0};
};

} // namespace kb::tune

#endif // KB_LIB_TUNE_DRIFT_H
