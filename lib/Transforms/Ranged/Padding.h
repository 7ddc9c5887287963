// Builds a generalized call over the upper bounds. Dead points run too, so they
// are made harmless: their terms are identities, their writes and checks are
// off, and their reads stay inside the tensors.

#ifndef KB_LIB_TRANSFORMS_RANGED_PADDING_H
#define KB_LIB_TRANSFORMS_RANGED_PADDING_H

#include "Digits.h"
#include "Generalize.h"

namespace kb::ranged {

struct PaddedTensor {
  /// With the axes of `shape`, each of one digit.
  static PaddedTensor of(Value value, ArrayRef<Formula> shape);

  Formulas shape() const;
  /// Those of its row-major position.
  Digits digits() const;

  Value value;
  std::vector<Digits> axes;
  /// Whether its values at the upper bounds serve all sizes, and every run.
  bool isFixed = false;
};

/// Gives `type` the note of which elements are live.
Type noted(Type type, const Digits &digits, SizeRanges sizes);

/// Null if it would have to multiply or divide what has no known range.
std::optional<std::vector<PaddedTensor>>
buildPadded(OpBuilder &builder, Location loc, const Generalized &general,
            ArrayRef<PaddedTensor> operands, SizeRanges sizes);

} // namespace kb::ranged

#endif // KB_LIB_TRANSFORMS_RANGED_PADDING_H
