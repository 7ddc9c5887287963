// Formulas of sizes, and which points are live, as emitted code.

#ifndef KB_EMIT_SIZES_H
#define KB_EMIT_SIZES_H

#include "kb/Analysis/Extents.h"
#include "kb/Emit/Evaluation.h"

namespace kb {

/// `Index` itself multiplies and divides only by constants. A dividend must not
/// be negative, and a divisor of 0 counts as 1.
Index multiplyAtRunTime(Emitter &out, const Index &a, const Index &b);
std::pair<Index, Index> divideAtRunTime(Emitter &out, const Index &dividend,
                                        const Index &divisor);

Index emitFormula(Emitter &out, const Formula &formula, SizeRanges sizes);
/// With the sizes of the module that `out` emits into.
Index emitFormula(Emitter &out, const Formula &formula);

/// Whether the point at a row-major `position` of a domain is live. It is null
/// with no extents.
Value isLive(Emitter &out, ArrayRef<Extent> extents, const Index &position);

/// Whether any of the `count` points from `first` on may be live.
Value mayBeLive(Emitter &out, ArrayRef<Extent> extents, const Index &first,
                int64_t count);

/// For each condition, whether any of its run of `length` holds. The elements
/// of a vector can then share a guard.
Values anyInEachRun(Emitter &out, ArrayRef<Value> conditions, int64_t length);

/// Guards `points` of the primitive that gives `result` against whole vectors
/// of `width` that are dead. Gives whether any is live, or null if all are.
Value skipDead(Emitter &out, Value result, llvm::MutableArrayRef<Point> points,
               int64_t width);

/// `element`, or zero where `condition` fails. A read takes that as its guard.
Value zeroUnless(Emitter &out, Value condition, Value element);

} // namespace kb

#endif // KB_EMIT_SIZES_H
