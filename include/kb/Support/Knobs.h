// The choices that a schedule leaves open, as the tuner sees them.

#ifndef KB_SUPPORT_KNOBS_H
#define KB_SUPPORT_KNOBS_H

#include "kb/Support/Tensor.h"

#include "llvm/ADT/STLFunctionalExtras.h"

#include <map>
#include <vector>

namespace kb {

struct Knob {
  enum class Kind : uint8_t {
    Size,   ///< A number: values that are close behave alike.
    Choice, ///< An index into `labels`, with no order among them.
  };
  std::string name;
  Kind kind = Kind::Size;
  /// The values worth trying for this kernel, ascending. Others may be legal.
  std::vector<int> values;
  std::vector<std::string> labels;
  std::string help;
  /// The value in a config that does not name the knob, if it may not.
  std::optional<int> implied;

  std::string format(int value) const;
  Expected<int> parse(StringRef text) const;
};

/// A value for each knob of a space, in the space's order.
using Config = SmallVector<int, 16>;

/// Knob name to the values, as text, that it may take. One value pins a knob.
using KnobLimits = std::map<std::string, std::vector<std::string>>;

/// Parses "threads=256,items=4".
Expected<KnobLimits> parseKnobLimits(StringRef text);

/// One kernel's knobs. It is immutable, so threads may share it.
class KnobSpace {
public:
  virtual ~KnobSpace() = default;

  /// The schedule's name, such as "pointwise" or "contraction".
  virtual StringRef schedule() const = 0;
  /// Rises when a stored config of this schedule would change its meaning.
  virtual int version() const = 0;
  /// Why `config` is illegal (shared memory, registers, threads), or null.
  virtual const char *whyIllegal(const Config &config) const = 0;
  /// The cost model's time for a legal config. It ranks, and is never reported.
  virtual double estimateUs(const Config &config) const = 0;
  /// The kernels with one such name share their weights.
  virtual StringRef costModel() const { return schedule(); }
  /// The model's fitted constants by name, if it has any, and its time with
  /// other values for them.
  virtual std::vector<std::pair<StringRef, double>> weights() const {
    return {};
  }
  virtual double estimateUsWith(const Config &config,
                                ArrayRef<double> weights) const {
    return estimateUs(config);
  }
  /// The problem as numbers, for finding tuned neighbours: kernels of one
  /// schedule with near features (Euclidean) like near configs.
  virtual std::vector<double> features() const = 0;

  ArrayRef<Knob> knobs() const { return knobList; }

  /// Every legal config within `limits`, the cheapest by the model first: the
  /// first is the default. An unknown knob or value is an error, and so is an
  /// empty result. It may take tens of milliseconds.
  Expected<std::vector<Config>> enumerate(const KnobLimits &limits = {}) const;
  Expected<Config> defaultConfig(const KnobLimits &limits = {}) const;

  /// Gives "threads=256,items=4", with every knob.
  std::string format(const Config &config) const;
  /// The inverse of `format`: needs a legal config, with no gaps.
  Expected<Config> parse(StringRef text) const;

protected:
  using Values = std::vector<std::vector<int>>;
  using Visitor = llvm::function_ref<void(const Config &)>;

  /// Visits the combinations of `values` that are worth trying; illegal ones
  /// may be among them. By default that is all of them.
  virtual void forEachCandidate(const Values &values, Visitor visit) const;

  std::vector<Knob> knobList;

private:
  Error forEachLegal(const KnobLimits &limits, Visitor visit) const;
};

} // namespace kb

#endif // KB_SUPPORT_KNOBS_H
