// The order in which threads walk a reduction's rows and terms. It is row-major
// unless another axis lies side by side in memory, as the channels of a pooled
// image may. That axis then changes fastest.

#ifndef KB_LIB_SCHEDULES_REDUCTION_ORDER_H
#define KB_LIB_SCHEDULES_REDUCTION_ORDER_H

#include "kb/Analysis/Extents.h"

namespace kb::reduction {

class Order {
public:
  explicit Order(ReduceOp reduce);

  /// The point of the domain for the row that is walked as this one.
  Indices rowAt(const Index &position) const;
  /// Likewise a term's row-major position in its row.
  Index termAt(const Index &position) const;
  /// Those of the domain's `extents` that the walk's positions have too.
  SmallVector<Extent, 2> asWalked(ArrayRef<Extent> extents) const;
  bool movesTerms() const { return termStep != 1; }

private:
  Shape domain;
  int64_t terms;
  std::optional<unsigned> fastestRowAxis;
  /// The row-major distance of terms that are neighbours in memory.
  int64_t termStep = 1;
};

} // namespace kb::reduction

#endif // KB_LIB_SCHEDULES_REDUCTION_ORDER_H
