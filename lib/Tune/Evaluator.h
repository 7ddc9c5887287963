// All that a search asks of a device.

#ifndef KB_LIB_TUNE_EVALUATOR_H
#define KB_LIB_TUNE_EVALUATOR_H

#include "Wait.h"

namespace kb::tune {

/// What was there before stays unless it loses by more than this factor.
constexpr double kTie = 1.01;

struct Outcome {
  /// Empty if it passed; else as in `TuneReport::FailedTrial`.
  std::string cause;
  std::string message;
  /// Microseconds, or the simulator's score.
  double value = 0;

  bool passed() const { return cause.empty(); }
};

/// Serves one problem. Every call gives up when its wait is over.
class Evaluator {
public:
  virtual ~Evaluator() = default;

  /// Call it before each of the others: it is free unless a candidate has taken
  /// the worker down. Gives the floor in microseconds, or 0.
  virtual Expected<double> getReady(const Wait &wait) = 0;
  /// Checks, then measures, the more carefully the nearer it comes to `best`,
  /// which is 0 at first. Gives nothing if the wait ended first.
  virtual std::optional<Outcome> evaluate(const Program &program, double best,
                                          const Wait &wait) = 0;
  /// Times Programs that have passed, in turns.
  virtual Expected<std::vector<double>> retime(ArrayRef<Program> programs,
                                               const Wait &wait) = 0;
  /// As `ControlKernel::drift`.
  virtual Expected<double> drift(const Wait &wait) = 0;
};

} // namespace kb::tune

#endif // KB_LIB_TUNE_EVALUATOR_H
