// Reads and writes the tensors of a kernel, for every schedule.

#ifndef KB_EMIT_KERNELEMITTER_H
#define KB_EMIT_KERNELEMITTER_H

#include "kb/Analysis/KernelParts.h"
#include "kb/Emit/BlockEmitter.h"
#include "kb/Emit/Evaluation.h"

namespace kb {

inline int64_t ceilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }
inline int64_t roundUp(int64_t a, int64_t b) { return ceilDiv(a, b) * b; }

/// Emits primitives against the buffers of the kernel that holds them.
class KernelEmitter : public BlockEmitter {
public:
  KernelEmitter(KernelOp kernel, mlir::func::FuncOp function);

  /// Null for a tensor that stays in registers.
  Value bufferOf(Value tensor) const { return buffers.lookup(tensor); }
  /// Starts on a body; a scatter's reads happen only under its guard.
  Evaluation evaluate(Block &body, ArrayRef<Point> points);
  /// Stores elements of a primitive's result, at points of its domain, if the
  /// kernel gives that result.
  void write(Value result, ArrayRef<Point> points, ArrayRef<Value> elements);
  /// Finishes the evaluation of a map or a scatter, and stores what it gives.
  void write(Operation *op, Evaluation &evaluation);
  /// Where the element at a point of the domain goes.
  static Index addressIn(Value result, ArrayRef<Index> point);
  /// An element as memory holds it.
  Value toStorage(Value element);

  /// The `turn`-th of `count` parts of the work, in the kernel's direction.
  Index inDirection(const Index &turn, int64_t count);
  /// Numbers `block` so. A block keeps its place in its cluster.
  void directBlocks();

  KernelParts parts;

private:
  Values read(Value tensor, ArrayRef<Point> points);

  llvm::DenseMap<Value, Value> buffers;
  bool isBackward;
};

} // namespace kb

#endif // KB_EMIT_KERNELEMITTER_H
