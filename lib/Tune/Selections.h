// A config and a binary for each kernel of a Plan.

#ifndef KB_LIB_TUNE_SELECTIONS_H
#define KB_LIB_TUNE_SELECTIONS_H

#include "Library.h"

namespace kb::tune {

/// Its arguments must outlive it. It compiles on `threads` threads, or on all
/// cores.
class Selections {
public:
  Selections(const Plan &plan, ArrayRef<KnobLimits> limits,
             const KnobLimits &pins, Library &library, int threads)
      : plan(&plan), limits(limits), pins(&pins), library(&library),
        threads(threads), items(plan.kernels.size()) {}

  std::optional<Selection> &operator[](size_t kernel) { return items[kernel]; }

  /// Selects for each kernel that has nothing yet, but for `except`.
  Error complete(const Decision &decision = {},
                 std::optional<size_t> except = {});
  /// The same configs, compiled for dependent launch.
  Error makeDependent();

  /// With `candidate` in the place of kernel `index`, if it is given.
  Program link(size_t index = 0, const Kernel *candidate = nullptr) const;
  Chosen chosen() const;

private:
  const Plan *plan;
  ArrayRef<KnobLimits> limits;
  const KnobLimits *pins;
  Library *library;
  int threads;
  std::vector<std::optional<Selection>> items;
};

} // namespace kb::tune

#endif // KB_LIB_TUNE_SELECTIONS_H
