// How the kernels of one Plan share its budget.

#ifndef KB_LIB_TUNE_BUDGET_H
#define KB_LIB_TUNE_BUDGET_H

#include "kb/Support/Tensor.h"

#include <vector>

namespace kb::tune {

/// A kernel that waits for its search.
struct Prospect {
  size_t kernel = 0;
  /// What a search could save in one run of the Program.
  double gain = 0;
};

/// The floor is only an estimate, so a kernel at it keeps a little hope.
double possibleGain(int launches, double value, double floor);

/// The seconds for the first of `queue`, in which the gains fall. A search of
/// less than `leastSeconds` would learn nothing, so only as many kernels take
/// part as can have that; the rest of the time goes by their gains.
double shareOfFirst(ArrayRef<Prospect> queue, double secondsLeft,
                    double leastSeconds);

} // namespace kb::tune

#endif // KB_LIB_TUNE_BUDGET_H
