// A few definitions can say the same thing in several forms of primitives, and
// which is fastest depends on the sizes. A definition only offers the forms;
// kb-expand-ops chooses.

#ifndef KB_OPS_FORMS_H
#define KB_OPS_FORMS_H

#include <cstdint>

namespace kb {

/// A sum of updates at positions that come from data.
struct ScatterSum {
  enum class Form : uint8_t {
    /// Atomic additions to a copy of the tensor.
    InPlace,
    /// Each slot looks at every point: one launch, and no atomics.
    Search,
    /// Atomic additions to a row for each point, which the slots then gather.
    CompactRows,
  };

  /// Each of the `points` indices names one of the `slots`, which are rows of
  /// `rowLength` of the tensor's `elements`.
  int64_t points = 0, slots = 0, rowLength = 0, elements = 0;
  /// Whether the sums have a wider type than the tensor.
  bool widens = false;
};

/// By itself it picks the plainest forms, which serve to find a call's types.
class FormChooser {
public:
  virtual ~FormChooser() = default;

  virtual ScatterSum::Form formOf(const ScatterSum &) const {
    return ScatterSum::Form::InPlace;
  }
  /// How many launches share a concatenation: from 1 to `parts`.
  virtual int64_t launchesOfConcat(int64_t parts, int64_t bytes) const {
    return 1;
  }
  /// Whether a variance first takes a pass over each row for its mean.
  virtual bool takesMeanFirst(int64_t rowLength) const { return true; }
  /// For a definition's own choice by sizes, between forms that mean the same.
  /// Where sizes vary, the answer at their upper bounds holds for all.
  virtual bool prefers(bool choice) const { return choice; }

  /// That of the call which this thread is expanding.
  static const FormChooser &current();
};

} // namespace kb

#endif // KB_OPS_FORMS_H
