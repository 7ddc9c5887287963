// How a reduction reads each element of a tensor exactly once.

#ifndef KB_ANALYSIS_PARTITION_H
#define KB_ANALYSIS_PARTITION_H

#include "kb/Analysis/Access.h"

namespace kb {

/// Some of the tensor's axes pick the row, and the others the term. A sum over
/// all but the channels of [N, C, H, W] keeps axis 1.
class Partition {
public:
  /// Null unless all of `reduce`'s reads of `tensor` are that one read.
  static std::optional<Partition> match(ReduceOp reduce, Value tensor);

  bool keeps(unsigned axis) const { return kept[axis] > 1; }
  /// The arguments of the reduction's body that read this element.
  Indices termOf(ArrayRef<Index> element) const;
  /// The inverse.
  Indices elementOf(ArrayRef<Index> term) const;

private:
  /// The tensor's shape, with 1 for the axes of the other kind.
  Shape kept, reduced;
  Shape outer, inner;
};

} // namespace kb

#endif // KB_ANALYSIS_PARTITION_H
