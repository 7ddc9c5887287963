#include "Fit.h"

#include "llvm/ADT/STLExtras.h"

#include <cmath>
#include <numeric>

using namespace kb;
using namespace kb::fit;
using Vector = std::vector<double>;

static Vector estimates(const Sample &sample, ArrayRef<double> weights) {
  Vector times;
  for (const Config &config : sample.configs)
    times.push_back(sample.space->estimateUsWith(config, weights));
  return times;
}

double fit::regret(ArrayRef<Sample> samples, ArrayRef<double> weights) {
  double sum = 0;
  for (const Sample &sample : samples) {
    Vector times = estimates(sample, weights);
    sum += std::log(sample.timesUs[llvm::min_element(times) - times.begin()] /
                    *llvm::min_element(sample.timesUs));
  }
  return std::exp(sum / static_cast<double>(samples.size()));
}

/// Each sample's shares add up to 1.
static std::vector<Vector> sharesOfAttention(ArrayRef<Sample> samples,
                                             ArrayRef<double> weights) {
  std::vector<Vector> all;
  for (const Sample &sample : samples) {
    Vector times = estimates(sample, weights), &shares = all.emplace_back();
    double best = *llvm::min_element(sample.timesUs),
           favourite = *llvm::min_element(times);
    for (auto [measured, estimated] : llvm::zip_equal(sample.timesUs, times)) {
      double loss =
          std::min(std::log(measured / best), std::log(estimated / favourite));
      shares.push_back(1 / (0.04 + loss));
    }
    double total = std::accumulate(shares.begin(), shares.end(), 0.0);
    for (double &share : shares)
      share /= total;
  }
  return all;
}

/// The logarithm of the pick's time over the best, where near favourites share
/// the pick. So it has a slope.
static double softRegret(const Sample &sample, ArrayRef<double> estimates) {
  constexpr double kSharpness = 40;
  double best = *llvm::min_element(sample.timesUs),
         favourite = *llvm::min_element(estimates), sum = 0, total = 0;
  for (auto [measured, estimated] :
       llvm::zip_equal(sample.timesUs, estimates)) {
    double share = std::pow(favourite / estimated, kSharpness);
    sum += share * std::log(measured / best);
    total += share;
  }
  return sum / total;
}

static Vector residuals(ArrayRef<Sample> samples, ArrayRef<Vector> attention,
                        ArrayRef<double> weights, const Goal &goal) {
  // An error that all of a kernel's configs share hardly matters, and a weight
  // that the times say little of stays where it was.
  constexpr double kSharedErrorForgiven = 0.8, kPullToStart = 0.012;
  Vector all;
  for (auto [sample, shares] : llvm::zip_equal(samples, attention)) {
    Vector errors = estimates(sample, weights);
    all.push_back(goal.ofPicks * softRegret(sample, errors));
    for (auto [error, measured] : llvm::zip_equal(errors, sample.timesUs))
      error = std::log(error / measured);
    double mean =
        std::inner_product(errors.begin(), errors.end(), shares.begin(), 0.0);
    for (auto [error, share] : llvm::zip_equal(errors, shares))
      all.push_back((error - kSharedErrorForgiven * mean) * std::sqrt(share));
  }
  // A weight of 0 stays so: its term is not of this family.
  for (auto [weight, first] : llvm::zip_equal(weights, goal.start))
    if (first > 0)
      all.push_back(kPullToStart * std::log(weight / first));
  return all;
}

static double dot(const Vector &a, const Vector &b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

/// The damped step, by elimination on the normal equations.
static Vector solve(ArrayRef<Vector> slopes, const Vector &errors,
                    double damping) {
  size_t size = slopes.size();
  std::vector<Vector> rows(size);
  for (size_t i = 0; i < size; ++i) {
    for (size_t j = 0; j < size; ++j)
      rows[i].push_back(dot(slopes[i], slopes[j]) + (i == j ? damping : 0));
    rows[i].push_back(-dot(slopes[i], errors));
  }
  for (size_t pivot = 0; pivot < size; ++pivot) {
    for (size_t i = 0; i < size; ++i) {
      double factor = i == pivot ? 0 : rows[i][pivot] / rows[pivot][pivot];
      for (size_t j = pivot; j <= size; ++j)
        rows[i][j] -= factor * rows[pivot][j];
    }
  }
  Vector step;
  for (size_t i = 0; i < size; ++i)
    step.push_back(rows[i][size] / rows[i][i]);
  return step;
}

Vector fit::fitWeights(ArrayRef<Sample> samples, const Goal &goal, int rounds) {
  constexpr double kNudge = 0.02;
  Vector weights = goal.start;
  double damping = 0.01;
  for (int round = 0; round < rounds; ++round) {
    std::vector<Vector> attention = sharesOfAttention(samples, weights), slopes;
    Vector errors = residuals(samples, attention, weights, goal);
    for (size_t place : goal.places) {
      Vector nudged = weights;
      nudged[place] *= std::exp(kNudge);
      slopes.push_back(residuals(samples, attention, nudged, goal));
      for (auto [slope, error] : llvm::zip_equal(slopes.back(), errors))
        slope = (slope - error) / kNudge;
    }
    for (int attempt = 0; attempt < 8; ++attempt, damping *= 4) {
      Vector next = weights;
      for (auto [place, step] :
           llvm::zip_equal(goal.places, solve(slopes, errors, damping)))
        next[place] *= std::exp(step);
      if (Vector after = residuals(samples, attention, next, goal);
          dot(after, after) < dot(errors, errors)) {
        weights = next;
        damping /= 3;
        break;
      }
    }
  }
  return weights;
}
