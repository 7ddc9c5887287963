// Fits the weights of a schedule's cost model to measured times.

#ifndef KB_TOOLS_KB_FIT_FIT_H
#define KB_TOOLS_KB_FIT_FIT_H

#include "kb/Support/Knobs.h"

#include <memory>

namespace kb::fit {

/// The timed configs of one kernel.
struct Sample {
  std::shared_ptr<const KnobSpace> space;
  std::vector<Config> configs;
  std::vector<double> timesUs;
  std::string label;
};

/// The time of the config that the model would pick over that of the best, in
/// geometric mean over the samples.
double regret(ArrayRef<Sample> samples, ArrayRef<double> weights);

struct Goal {
  /// The weights to start from, and the places of those that may move.
  ArrayRef<double> start;
  ArrayRef<size_t> places;
  /// How much a slow pick counts beside the errors of the estimates.
  double ofPicks = 0;
};

/// Levenberg and Marquardt's method on the logarithms of times and weights. It
/// attends most to the order of the configs that are, or look, near the best.
std::vector<double> fitWeights(ArrayRef<Sample> samples, const Goal &goal,
                               int rounds);

} // namespace kb::fit

#endif // KB_TOOLS_KB_FIT_FIT_H
