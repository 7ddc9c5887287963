// Emits a primitive's body at several points at once, with symbolic indices.
// Inlining, unrolling and vectorising are all this, with different points.

#ifndef KB_EMIT_EVALUATION_H
#define KB_EMIT_EVALUATION_H

#include "kb/Emit/Emitter.h"

#include <functional>

namespace kb {

/// Values for a body's arguments. Where `guard` fails they may be out of range:
/// nothing is read or checked there, and the results mean nothing.
struct Point {
  Indices indices;
  Value guard;
};

/// Gives the elements of `tensor` at the points, and zero where a guard fails.
using Reader = std::function<Values(Value tensor, ArrayRef<Point> points)>;

/// Each value of the body is emitted when it is first asked for.
class Evaluation {
public:
  Evaluation(Emitter &emitter, Block &body, ArrayRef<Point> points,
             Reader reader);

  ArrayRef<Point> points() const { return pointList; }
  /// One for each point.
  Values values(Value value);
  Indices indices(Value value);
  /// Emits the body's checks, once.
  void check();
  /// The body's `which`-th result, after its checks.
  Values yielded(unsigned which = 0);

  /// Says that each point reads `tensor` only where these elements are.
  void bind(Value tensor, Values elements);
  /// Says what `value`, which is no index, is at each point.
  void define(Value value, Values each) { valuesOf[value] = std::move(each); }
  /// Narrows the points' guards, for what has not been emitted yet.
  void narrow(ArrayRef<Value> guards);
  /// Whether `value` needs no tensor that a primitive beside this one gives.
  bool isIndependent(Value value);
  /// Emits the independent reads, so that they are all in flight together.
  /// Those of one tensor are asked for at once, and so may share vectors.
  void prefetch();

private:
  void emit(Operation *op);
  void emitSlice(Value value);
  bool needsNoGuardOfPoint(ReadOp read, const Point &at) const;
  SmallVector<Point> placesOf(ReadOp read);
  Values finishRead(ReadOp read, Values elements, bool isZeroed);
  Values emitRead(ReadOp read);
  Values emitComparison(arith::CmpIOp compare);
  Values emitClone(Operation *op);

  Emitter &emitter;
  Block &body;
  SmallVector<Point> pointList;
  Reader reader;
  llvm::DenseMap<Value, Values> valuesOf;
  llvm::DenseMap<Value, Indices> indicesOf;
  llvm::DenseMap<Value, Values> bound;
  llvm::DenseSet<Value> dependent;
  bool checked = false;
  /// How many calls of `emit` are under way.
  unsigned nesting = 0;
};

/// The same element's indices in another shape. Axes that the shapes share
/// pass through, so a guarded index that is out of range needs no division.
Indices regroup(ArrayRef<Index> indices, ArrayRef<int64_t> from,
                ArrayRef<int64_t> to);

/// Emits reads as `kb.read`, for passes that stay in the kb dialect. It inlines
/// the maps that `inlines` picks.
Reader tensorReader(Emitter &emitter, std::function<bool(MapOp)> inlines = {});

/// A copy of `primitive`, just before it, whose bodies are emitted anew.
Operation *rebuild(Operation *primitive,
                   const std::function<bool(MapOp)> &inlines = {});

} // namespace kb

#endif // KB_EMIT_EVALUATION_H
