#include "Surrogate.h"

#include "llvm/ADT/STLExtras.h"

#include <numbers>

using namespace kb;
using namespace kb::tune;

namespace {
enum Extra : uint8_t { EstimateWeight, Noise };
} // namespace

/// Fitting costs the cube of this. The best matter most, then the newest.
static constexpr size_t kMaxObservations = 144;
static constexpr size_t kBestKept = 96;
static constexpr int kWeightSteps = 4;

/// How much of the model's opinion is believed before any measurement.
static constexpr float kPriorSlope = 0.6F;
static constexpr float kSlopeVariance = 0.3F;
static constexpr float kOffsetVariance = 2;
static constexpr double kPriorVariance = 0.6;

/// Takes the logarithm of a time over the best. What matters is to tell 1% from
/// 5%, not 3x from 10x, which would otherwise dominate the fit.
static float warp(double logRatio) {
  constexpr double kKnee = 0.15;
  constexpr double kHopeless = 1.5;
  return static_cast<float>(std::log1p(std::min(logRatio, kHopeless) / kKnee));
}

Surrogate::Surrogate(const ConfigTable &table) : table(table) {
  float axes = static_cast<float>(std::max<size_t>(table.axes().size(), 4));
  prior.assign(table.axes().size(), std::log(1.0F / axes));
  prior.push_back(std::log(0.15F));
  prior.push_back(std::log(0.005F));
  weights = prior;
}

Surrogate::Points Surrogate::pointsOf(ArrayRef<size_t> configs) const {
  Points points(table.axes().size() + 1);
  for (auto [axis, row] : llvm::zip(table.axes(), points))
    for (size_t config : configs)
      row.push_back(axis.place[config]);
  for (size_t config : configs)
    points.back().push_back(warp(table.logEstimate(config)));
  return points;
}

// A rational function of the weighted distance, whose long tail lets a knob's
// effect carry over to configs that differ in much else; plus a straight line
// through the model's estimate.
void Surrogate::covariances(const Weights &with, size_t row,
                            const Points &others, size_t count,
                            float *out) const {
  std::fill_n(out, count, 1.0F);
  for (size_t axis = 0; axis < known.size(); ++axis) {
    float weight = std::exp(with[axis]);
    float reach = axis + 1 < known.size() ? table.axes()[axis].reach() : 1e9F;
    float from = known[axis][row];
    const float *places = others[axis].data();
    for (size_t i = 0; i < count; ++i)
      out[i] += weight * std::min(std::abs(places[i] - from), reach);
  }
  float slope = kSlopeVariance * known.back()[row];
  const float *estimates = others.back().data();
  for (size_t i = 0; i < count; ++i)
    out[i] = 1 / (out[i] * out[i]) + kOffsetVariance + slope * estimates[i];
}

double Surrogate::factorise(const Weights &with, size_t count) {
  double noise = 1e-4 + std::exp(with[table.axes().size() + Noise]);
  factor.resize(count);
  solved = residuals;
  std::vector<float> covariance(count);
  double squares = 0;
  double logDeterminant = 0;
  for (size_t j = 0; j < count; ++j) {
    covariances(with, j, known, count, covariance.data());
    factor[j].assign(covariance.begin(), covariance.end());
    double *column = factor[j].data();
    column[j] += noise;
    for (size_t k = 0; k < j; ++k) {
      const double *earlier = factor[k].data();
      double scale = earlier[j];
      for (size_t i = j; i < count; ++i)
        column[i] -= scale * earlier[i];
    }
    double pivot = std::sqrt(std::max(column[j], noise));
    for (size_t i = j + 1; i < count; ++i)
      column[i] /= pivot;
    column[j] = pivot;
    if (j >= solved.size())
      continue;
    solved[j] /= pivot;
    for (size_t i = j + 1; i < solved.size(); ++i)
      solved[i] -= solved[j] * column[i];
    squares += solved[j] * solved[j];
    logDeterminant += std::log(pivot);
  }
  // The prior counts as a few observations, so that two equal times do not make
  // the process certain of everything.
  constexpr double kPriorCount = 4;
  double observed = static_cast<double>(solved.size()) + kPriorCount;
  variance = (squares + kPriorCount * kPriorVariance) / observed;
  double logPosterior = -observed / 2 * std::log(variance) - logDeterminant;
  for (auto [weight, centre] : llvm::zip_equal(with, prior))
    logPosterior -= (weight - centre) * (weight - centre) / 2;
  return logPosterior;
}

static std::vector<Observation> mostTelling(ArrayRef<Observation> all) {
  if (all.size() <= kMaxObservations)
    return all;
  std::vector<Observation> kept = all.drop_back(kMaxObservations - kBestKept);
  llvm::sort(kept, [](auto &a, auto &b) { return a.value < b.value; });
  kept.resize(kBestKept);
  llvm::append_range(kept, all.take_back(kMaxObservations - kBestKept));
  return kept;
}

void Surrogate::fit(ArrayRef<Observation> observations,
                    ArrayRef<size_t> pending, std::mt19937_64 &random) {
  std::vector<Observation> kept = mostTelling(observations);
  double best = std::numeric_limits<double>::max();
  for (const Observation &observation : kept)
    best = std::min(best, observation.value);
  std::vector<size_t> configs;
  residuals.clear();
  for (auto [index, value] : kept) {
    configs.push_back(index);
    residuals.push_back(warp(std::log(value / best)) -
                        kPriorSlope * warp(table.logEstimate(index)));
  }
  llvm::append_range(configs, pending);
  known = pointsOf(configs);

  double current = factorise(weights, kept.size());
  std::normal_distribution<float> step(0, 0.7F);
  for (int i = 0; i < kWeightSteps; ++i) {
    Weights tried = weights;
    tried[random() % tried.size()] += step(random);
    if (double posterior = factorise(tried, kept.size()); posterior > current) {
      current = posterior;
      weights = tried;
    }
  }
  factorise(weights, configs.size());
}

/// Of a normal variable, below the best, which is 0.
static float expectedImprovement(double mean, double deviation) {
  double z = -mean / deviation;
  double density = std::exp(-z * z / 2) / std::sqrt(2 * std::numbers::pi);
  double below = std::erfc(-z / std::numbers::sqrt2) / 2;
  return static_cast<float>(deviation * (z * below + density));
}

std::vector<float> Surrogate::promise(ArrayRef<size_t> configs) const {
  size_t count = configs.size();
  Points points = pointsOf(configs);
  std::vector<float> means;
  std::vector<float> variances;
  for (float estimate : points.back()) {
    means.push_back(kPriorSlope * estimate);
    variances.push_back(1 + kOffsetVariance +
                        kSlopeVariance * estimate * estimate);
  }
  // Forward substitution for all configs at once, so that each loop vectorises.
  std::vector<float> rows(factor.size() * count);
  for (size_t j = 0; j < factor.size(); ++j) {
    float *row = rows.data() + j * count;
    covariances(weights, j, points, count, row);
    for (size_t k = 0; k < j; ++k) {
      const float *earlier = rows.data() + k * count;
      auto scale = static_cast<float>(factor[k][j]);
      for (size_t i = 0; i < count; ++i)
        row[i] -= scale * earlier[i];
    }
    auto inverse = static_cast<float>(1 / factor[j][j]);
    auto residual = static_cast<float>(j < solved.size() ? solved[j] : 0);
    for (size_t i = 0; i < count; ++i) {
      row[i] *= inverse;
      means[i] += residual * row[i];
      variances[i] -= row[i] * row[i];
    }
  }
  for (auto [mean, left] : llvm::zip_equal(means, variances))
    mean =
        expectedImprovement(mean, std::sqrt(variance * std::max(left, 1e-4F)));
  return means;
}
