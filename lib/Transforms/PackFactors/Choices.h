// The parts of kb-pack-factors that concern the types of the factors.

#ifndef KB_LIB_TRANSFORMS_PACKFACTORS_CHOICES_H
#define KB_LIB_TRANSFORMS_PACKFACTORS_CHOICES_H

#include "kb/Analysis/Factor.h"

namespace kb::packing {

struct Cutting {
  /// How many elements have their pieces together.
  int64_t run;
  /// The factor that is cut in registers, if any. The others are copied.
  std::optional<size_t> inPlace;
};

/// Null unless the factors are f32, and clearly faster as pieces. `size` is
/// that of their last axis.
std::optional<Cutting> chooseCutting(ArrayRef<Factor> factors, int64_t size);

/// Gives a matrix product's bytes or codes rows along k, where that pays.
void turnNarrowFactor(const Factor &factor);

/// Replaces `copy` by an earlier kernel that gives the same, if there is one.
void shareCopy(KernelOp copy);

} // namespace kb::packing

#endif // KB_LIB_TRANSFORMS_PACKFACTORS_CHOICES_H
