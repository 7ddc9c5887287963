// A primitive's body, as differentiation needs it: what each value depends on,
// its values at other points, and the chain rule through it.

#ifndef KB_LIB_OPS_GRADIENT_BODY_H
#define KB_LIB_OPS_GRADIENT_BODY_H

#include "../Builder.h"

#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/DenseSet.h"

namespace kb::gradient {

/// A bit for each of a body's indices.
using Axes = uint64_t;
/// A condition; none always holds.
using Mask = std::optional<ops::Val>;

inline Mask both(const Mask &a, const Mask &b) {
  return a && b ? *a && *b : a ? a : b;
}

/// The gradient of a value. Where `mask` fails it is exactly 0, so the infinite
/// slope of a branch that is not taken gives no NaN.
struct Adjoint {
  ops::Val value;
  Mask mask;

  ops::Val masked() const {
    return mask ? ops::select(*mask, value, 0) : value;
  }
};

class PrimitiveBody {
public:
  /// A value is active if it is a float that varies with an `active` tensor.
  PrimitiveBody(Operation *primitive, const llvm::DenseSet<Value> &active);

  ValueRange yielded() const { return yieldedBy(*block); }
  Axes all() const { return llvm::maskTrailingOnes<Axes>(sizes.size()); }
  Shape shapeOf(Axes axes) const;
  Axes axesOf(Value value) const { return axes.lookup(value); }
  bool isActive(Value value) const { return actives.contains(value); }
  /// The active operations that `root` is computed from, in order.
  SmallVector<Operation *> activeSliceOf(Value root) const;

  Block *block;
  Shape sizes;

private:
  llvm::DenseMap<Value, Axes> axes;
  llvm::DenseSet<Value> actives;
};

/// One point of a body's domain, inside another body. Values are copied as they
/// are asked for. An index may lie outside its axis, and nothing is read then.
class Point {
public:
  explicit Point(const PrimitiveBody &body)
      : body(body), isInside(body.sizes.size()) {}
  /// Has an index for each of `axes`.
  Point(const PrimitiveBody &body, Axes axes, ops::Idxs indices);

  void set(unsigned axis, const ops::Idx &index, const Mask &inside);
  Value copy(Value value);
  /// For a float or a bool.
  ops::Val operator()(Value value);
  ops::IdxList indices(Axes axes);
  /// Reads a tensor that has these axes; 0 where `mask` fails.
  ops::Val read(const ops::Tensor &tensor, Axes axes, const Mask &mask = {});

  Mask insideOf(Axes axes) const;

  const PrimitiveBody &body;

private:
  SmallVector<Mask> isInside;
  mlir::IRMapping copies;
};

/// Whether the chain rule knows `op`, which has an active operand.
bool hasDerivative(Operation *op);

/// The gradient that `reads` get together, given that of `root`. `slice` is the
/// active one of `root`.
ops::Val pullBack(Point &at, ArrayRef<Operation *> slice, Value root,
                  const Adjoint &seed, ArrayRef<ReadOp> reads,
                  const Mask &exists);

} // namespace kb::gradient

#endif // KB_LIB_OPS_GRADIENT_BODY_H
