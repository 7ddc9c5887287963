// Finds the 16-bit tensors behind the operands of a product, through views,
// casts and constant factors.

#ifndef KB_LIB_TRANSFORMS_FUSECHAINS_OPERANDS_H
#define KB_LIB_TRANSFORMS_FUSECHAINS_OPERANDS_H

#include "kb/Emit/Primitives.h"

namespace kb::chains {

/// A product as a definition writes it: a sum of one value times another.
struct Product {
  /// Null if `reduce` is none.
  static std::optional<Product> match(ReduceOp reduce);

  ReduceOp reduce;
  /// If the terms are a map of their own, the read of it.
  ReadOp ofTerms;
  /// Where the summed axis varies: which terms are live, in `reduce`'s body.
  Value mask;

  /// Null with no mask.
  Value maskAt(Emitter &out, const Indices &point) const;
  /// In the body of `reduce`, or of that map.
  std::array<Value, 2> operands;

  /// Starts on the operands' body, at a point of the reduction's.
  Evaluation evaluate(Emitter &out, const Indices &point,
                      const Reader &reader) const;
};

/// An operand that is `scale` times the elements of a tensor of 16 bits.
struct StoredOperand {
  static std::optional<StoredOperand> match(Value operand);

  /// The read in the operand's body, and that of each map on the way.
  SmallVector<ReadOp, 4> reads;
  double scale = 1;

  Type type() const { return ReadOp(reads.back()).getType(); }
  /// Emits the read of the stored element, with the checks of its indices.
  Value emit(Emitter &out, const Product &product, const Indices &point) const;
};

/// Whether `map` is worth computing wherever a chain reads it.
bool isCheap(MapOp map);

} // namespace kb::chains

#endif // KB_LIB_TRANSFORMS_FUSECHAINS_OPERANDS_H
