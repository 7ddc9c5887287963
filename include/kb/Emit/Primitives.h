// Builds new primitives, for the passes that rewrite one as several.

#ifndef KB_EMIT_PRIMITIVES_H
#define KB_EMIT_PRIMITIVES_H

#include "kb/Emit/Evaluation.h"

namespace kb {

/// Gives `primitive` a body that yields what `build` makes of its indices.
void fillBody(Operation *primitive,
              function_ref<Values(Emitter &, Indices)> build);

MapOp buildMap(OpBuilder &builder, Location loc, Type type,
               ArrayRef<int64_t> domain,
               function_ref<Value(Emitter &, Indices)> element);

/// A row-major copy.
MapOp buildCopy(OpBuilder &builder, Location loc, Value tensor);

/// Moves `primitives`, which are in order, into a kernel where the last one
/// was. It gives the results that are used outside.
KernelOp outlineKernel(ArrayRef<Operation *> primitives);
/// Replaces `kernel` by its primitives, before `next`.
SmallVector<Operation *> dissolve(KernelOp kernel, Operation *next);

/// Also erases those that only dead ones read.
void eraseDeadPrimitives(Block &block);

/// Changes the type of a kernel's `result`, there and in the kernels that use
/// it.
void setResultType(Value result, Type type);

/// One `kb.read`, which gives zero where `guard` fails.
Value readAt(Emitter &emitter, Value tensor, const Indices &indices,
             Value guard = {});

/// An unsigned integer that rises in the order in which `sort` puts its keys.
Value orderedBits(Emitter &emitter, SortOp sort, Value key);

/// A domain as rows that lie along one of its axes.
struct Rows {
  Rows(ArrayRef<int64_t> domain, size_t axis);

  Indices point(const Index &row, const Index &position) const;
  Index rowOf(Indices point) const;

  size_t axis;
  /// The domain, with 1 for the axis.
  Shape others;
  int64_t count, length;
};

} // namespace kb

#endif // KB_EMIT_PRIMITIVES_H
