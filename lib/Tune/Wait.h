// How long the tuner waits for its worker, and what it does meanwhile.

#ifndef KB_LIB_TUNE_WAIT_H
#define KB_LIB_TUNE_WAIT_H

#include "kb/Tune/Machine.h"

#include <chrono>
#include <functional>
#include <limits>

namespace kb::tune {

/// Seconds on a clock that never goes back.
inline double now() {
  return std::chrono::duration<double>(
             std::chrono::steady_clock::now().time_since_epoch())
      .count();
}

struct Wait {
  double until = std::numeric_limits<double>::infinity();
  /// Called every few milliseconds, if it is set.
  std::function<void()> meanwhile;

  bool isOver() const { return interrupted() || now() >= until; }
};

} // namespace kb::tune

#endif // KB_LIB_TUNE_WAIT_H
