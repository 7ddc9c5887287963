#include "Budget.h"

#include <algorithm>

using namespace kb;

double tune::possibleGain(int launches, double value, double floor) {
  return launches * std::max(value - floor, value / 20);
}

double tune::shareOfFirst(ArrayRef<Prospect> queue, double secondsLeft,
                          double leastSeconds) {
  double spare = secondsLeft - leastSeconds, total = queue.front().gain;
  for (const Prospect &prospect : queue.drop_front()) {
    // Its least share must not come out of a kernel that promises far more.
    double fair = secondsLeft * prospect.gain / (total + prospect.gain);
    if (spare < leastSeconds || fair < leastSeconds / 8)
      break;
    spare -= leastSeconds;
    total += prospect.gain;
  }
  return total > 0 ? leastSeconds + spare * queue.front().gain / total
                   : secondsLeft;
}
