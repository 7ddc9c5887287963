// The legal configs of one kernel, as points with distances between them.

#ifndef KB_LIB_TUNE_CONFIGTABLE_H
#define KB_LIB_TUNE_CONFIGTABLE_H

#include "kb/Support/Knobs.h"

#include <algorithm>
#include <cmath>

namespace kb::tune {

/// Configs are known by their index, the cost model's order: 0 is the default.
class ConfigTable {
public:
  /// A knob that takes more than one value.
  struct Axis {
    size_t knob = 0;
    bool isChoice = false;
    /// For each config: log2 of a size, or the number of a choice.
    std::vector<float> place;
    /// For each config, which of the `levels` distinct values it has.
    std::vector<uint16_t> level;
    size_t levels = 0;

    /// How far apart two places are at most, so that all choices are 1 apart.
    float reach() const { return isChoice ? 1 : 1e9F; }
  };

  /// `configs` is what `space.enumerate` gave.
  ConfigTable(const KnobSpace &space, std::vector<Config> configs);

  size_t size() const { return configs.size(); }
  const Config &operator[](size_t index) const { return configs[index]; }
  ArrayRef<Axis> axes() const { return axisList; }
  /// The logarithm of the model's time over the default's.
  float logEstimate(size_t index) const { return logEstimates[index]; }

  /// From `config`, which need not be legal, to each config. A doubled size
  /// and another choice are each 1 away.
  std::vector<float> distancesFrom(const Config &config) const;
  std::optional<size_t> find(const Config &config) const;
  /// The config that is most like `text`, which may be another kernel's.
  size_t nearestTo(StringRef text) const;
  /// The nearest configs, and for each value of each knob the nearest that have
  /// it. Knobs depend on each other, so a neighbour may differ in several.
  std::vector<size_t> neighboursOf(size_t index) const;

private:
  const KnobSpace &space;
  std::vector<Config> configs;
  std::vector<float> logEstimates;
  std::vector<Axis> axisList;
};

} // namespace kb::tune

#endif // KB_LIB_TUNE_CONFIGTABLE_H
