#ifndef KB_LIB_TRANSFORMS_MERGESIBLINGS_DRAFT_H
#define KB_LIB_TRANSFORMS_MERGESIBLINGS_DRAFT_H

#include "kb/Analysis/KernelParts.h"
#include "kb/Emit/Primitives.h"

namespace kb::siblings {

/// An attempt to make one kernel of two, where the second alone reads the first
/// and has one result. It works on copies of their primitives, and leaves
/// nothing behind unless it is committed.
class Draft {
public:
  static bool canStart(KernelOp first, KernelOp second);

  Draft(KernelOp first, KernelOp second);
  Draft(const Draft &) = delete;
  Draft &operator=(const Draft &) = delete;
  ~Draft();

  /// Takes note of a primitive that was added before `result`.
  template <typename Op> Op add(Op op) {
    made.push_back(op);
    return op;
  }
  /// Replaces both kernels by one of `ops`, the last of which gives the result,
  /// if a schedule can run that.
  KernelOp commit(ArrayRef<Operation *> ops);

  /// The primitives of both that are neither maps nor scatters.
  SmallVector<Operation *> anchors;
  /// What gives the second's result. It reads no map of the first.
  Operation *result = nullptr;

private:
  void eraseAllBut(ArrayRef<Operation *> kept);

  KernelOp first, second;
  SmallVector<Operation *> made;
};

} // namespace kb::siblings

#endif // KB_LIB_TRANSFORMS_MERGESIBLINGS_DRAFT_H
