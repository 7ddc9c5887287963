// Corrects the cost model from measurements: a Gaussian process whose prior
// mean is the model, and which learns how much each knob matters.

#ifndef KB_LIB_TUNE_SURROGATE_H
#define KB_LIB_TUNE_SURROGATE_H

#include "ConfigTable.h"

#include <random>

namespace kb::tune {

struct Observation {
  size_t index = 0;
  /// Infinite for a candidate that failed.
  double value = 0;
};

class Surrogate {
public:
  explicit Surrogate(const ConfigTable &table);

  /// `pending` are being compiled. They have no value yet, but they lower the
  /// promise of configs like them, so that parallel picks spread out. Each call
  /// also improves the knobs' weights a little.
  void fit(ArrayRef<Observation> observations, ArrayRef<size_t> pending,
           std::mt19937_64 &random);
  /// The improvement on the best that each config is expected to bring.
  std::vector<float> promise(ArrayRef<size_t> configs) const;

private:
  /// Logarithms of a weight for each axis, then of those in `Extra`.
  using Weights = std::vector<float>;
  /// The coordinates of some configs, with a row for each axis and a last one
  /// for the model's estimate.
  using Points = std::vector<std::vector<float>>;

  Points pointsOf(ArrayRef<size_t> configs) const;
  /// Writes the covariance of `known`'s point `row` with the first `count` of
  /// `others`.
  void covariances(const Weights &weights, size_t row, const Points &others,
                   size_t count, float *out) const;
  /// Factorises the covariance of the first `count` known points. Gives the
  /// logarithm of the weights' posterior.
  double factorise(const Weights &weights, size_t count);

  const ConfigTable &table;
  Weights prior;
  Weights weights;

  Points known;
  /// Of the observed points, which come first among the known.
  std::vector<double> residuals;
  /// The Cholesky factor by columns, and the residuals solved against it.
  std::vector<std::vector<double>> factor;
  std::vector<double> solved;
  double variance = 1;
};

} // namespace kb::tune

#endif // KB_LIB_TUNE_SURROGATE_H
