// The groups of primitives that one launch can compute. kb-fuse forms such
// groups, and the schedules take them apart.

#ifndef KB_ANALYSIS_KERNELPARTS_H
#define KB_ANALYSIS_KERNELPARTS_H

#include "kb/Analysis/Access.h"

namespace kb {

struct Consumer {
  /// A map or a scatter.
  Operation *op;
  Attachment attachment;
};

/// One lone map or scatter; or anchors, and what is attached to them.
struct KernelParts {
  Operation *lone = nullptr;
  /// One contraction, one scan, or reductions over the same rows, in order.
  SmallVector<Operation *, 2> anchors;
  SmallVector<Consumer, 2> consumers;

  /// Null if no schedule can run `ops`, which are in order, as one launch.
  static std::optional<KernelParts> match(ArrayRef<Operation *> ops);
  static std::optional<KernelParts> match(KernelOp kernel);
};

} // namespace kb

#endif // KB_ANALYSIS_KERNELPARTS_H
