#include "ConfigTable.h"

#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/STLExtras.h"

#include <numeric>

using namespace kb;
using namespace kb::tune;

/// A size of 0 turns a feature off, and stands one step below 1.
static float placeOf(bool isChoice, int value) {
  if (isChoice)
    return static_cast<float>(value);
  return value > 0 ? std::log2(static_cast<float>(value)) : -1;
}

ConfigTable::ConfigTable(const KnobSpace &space, std::vector<Config> all)
    : space(space), configs(std::move(all)) {
  auto logUs = [&](const Config &config) {
    double us = space.estimateUs(config);
    return std::log(std::isfinite(us) ? std::max(us, 1e-9) : 1e9);
  };
  double first = logUs(configs.front());
  for (const Config &config : configs)
    logEstimates.push_back(
        static_cast<float>(std::max(0.0, logUs(config) - first)));

  for (auto [at, knob] : llvm::enumerate(space.knobs())) {
    Axis axis = {at, knob.kind == Knob::Kind::Choice};
    llvm::SmallDenseMap<int, uint16_t, 32> levelOf;
    SmallVector<float, 32> places;
    for (const Config &config : configs) {
      auto [level, isNew] = levelOf.try_emplace(config[at], places.size());
      if (isNew)
        places.push_back(placeOf(axis.isChoice, config[at]));
      axis.level.push_back(level->second);
      axis.place.push_back(places[level->second]);
    }
    axis.levels = places.size();
    if (axis.levels > 1)
      axisList.push_back(std::move(axis));
  }
}

std::vector<float> ConfigTable::distancesFrom(const Config &config) const {
  std::vector<float> distances(size(), 0);
  for (const Axis &axis : axisList) {
    float from = placeOf(axis.isChoice, config[axis.knob]);
    float reach = axis.reach();
    for (size_t i = 0; i < distances.size(); ++i) {
      float gap = std::min(std::abs(axis.place[i] - from), reach);
      // Any change costs something, or many small ones would crowd out the
      // change of one choice.
      distances[i] += 0.6F * gap + (gap > 0 ? 0.4F : 0.0F);
    }
  }
  return distances;
}

std::optional<size_t> ConfigTable::find(const Config &config) const {
  auto found = llvm::find(configs, config);
  if (found == configs.end())
    return std::nullopt;
  return found - configs.begin();
}

size_t ConfigTable::nearestTo(StringRef text) const {
  Config wish = configs.front();
  KnobLimits values =
      llvm::expectedToOptional(parseKnobLimits(text)).value_or(KnobLimits());
  for (auto [knob, value] : llvm::zip_equal(space.knobs(), wish))
    if (auto given = values.find(knob.name); given != values.end())
      value = llvm::expectedToOptional(knob.parse(given->second.front()))
                  .value_or(value);
  std::vector<float> distances = distancesFrom(wish);
  return llvm::min_element(distances) - distances.begin();
}

std::vector<size_t> ConfigTable::neighboursOf(size_t index) const {
  constexpr size_t kNearest = 96;
  constexpr size_t kConsidered = 4096;
  constexpr int kPerValue = 2;
  std::vector<float> distances = distancesFrom(configs[index]);
  auto nearer = [&](size_t a, size_t b) {
    return std::pair(distances[a], a) < std::pair(distances[b], b);
  };
  std::vector<size_t> order(size());
  std::iota(order.begin(), order.end(), 0);
  if (order.size() > kConsidered) {
    std::nth_element(order.begin(), order.begin() + kConsidered, order.end(),
                     nearer);
    order.resize(kConsidered);
  }
  llvm::sort(order, nearer);

  std::vector<std::vector<int>> seen;
  seen.reserve(axisList.size());
  for (const Axis &axis : axisList)
    seen.emplace_back(axis.levels, 0);
  std::vector<size_t> neighbours;
  for (size_t other : order) {
    bool wanted = neighbours.size() < kNearest;
    for (auto [axis, counts] : llvm::zip_equal(axisList, seen))
      wanted |= counts[axis.level[other]]++ < kPerValue;
    if (wanted && other != index)
      neighbours.push_back(other);
  }
  return neighbours;
}
