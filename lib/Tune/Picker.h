// Decides which config to try next.

#ifndef KB_LIB_TUNE_PICKER_H
#define KB_LIB_TUNE_PICKER_H

#include "ConfigTable.h"

#include "kb/Tune/Tuner.h"

#include <deque>

namespace kb::tune {

/// Several picks may be under way at once. It never offers a config twice.
class Picker {
public:
  /// It offers the default first, then `openers`. `table` must outlive it.
  static std::unique_ptr<Picker> create(Strategy strategy,
                                        const ConfigTable &table,
                                        ArrayRef<size_t> openers,
                                        uint64_t seed);
  virtual ~Picker() = default;

  /// Gives nothing once all are taken.
  std::optional<size_t> next();
  /// `value` is infinite for a failure. The config need not have been offered.
  void observe(size_t index, double value);
  bool isExhausted() const { return numTaken == taken.size(); }

protected:
  explicit Picker(size_t size) : taken(size, false) {}

  /// Some config that is not taken; there is one.
  virtual size_t pick() = 0;
  virtual void learn(size_t index, double value) {}

  std::vector<bool> taken;
  /// Offered, and not yet observed.
  std::vector<size_t> pending;

private:
  std::deque<size_t> openers;
  size_t numTaken = 0;
};

std::unique_ptr<Picker> createGuidedPicker(const ConfigTable &table,
                                           uint64_t seed);

} // namespace kb::tune

#endif // KB_LIB_TUNE_PICKER_H
