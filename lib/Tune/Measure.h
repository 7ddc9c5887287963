// The objective of a search: a time on a GPU, a score on the simulator.

#ifndef KB_LIB_TUNE_MEASURE_H
#define KB_LIB_TUNE_MEASURE_H

#include "kb/Bench/Harness.h"

namespace kb::tune {

/// The benchmark's timer, with less warming up and fewer copies of the largest
/// problems. Candidates, finals and the floor all use it.
bench::TimerSettings tuningSettings();

/// How many samples a candidate deserves in all, once `taken` of them have
/// given `us`. `sampleUs` is what one costs, and `bestUs` may be 0.
int samplesDeserved(int taken, double us, double sampleUs, double bestUs);

/// Samples until the candidate has had what it deserves.
Expected<double> race(bench::Harness &harness, Instance &instance,
                      double bestUs);
/// Samples all of them in turns.
Expected<std::vector<double>> timeFinals(bench::Harness &harness,
                                         ArrayRef<Instance *> instances);

/// Ranks Programs by the simulator's counts and their launch shapes. It has no
/// unit.
double simulatorScore(const Program &program, ArrayRef<KernelCounts> counts,
                      const Target &target);

double launchScore(const Kernel &kernel, const KernelCounts &counts,
                   const Target &target);

/// About the least value that one launch of `kernel` could have, by nominal
/// rates. It steers the budget, and is never reported.
double nominalFloor(const KernelPlan &kernel, const Target &target);

} // namespace kb::tune

#endif // KB_LIB_TUNE_MEASURE_H
