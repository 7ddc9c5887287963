// What one body of a contraction reads, and how well that moves as vectors.

#ifndef KB_ANALYSIS_FACTOR_H
#define KB_ANALYSIS_FACTOR_H

#include "kb/Analysis/Access.h"

namespace kb {

/// On a contraction that another kernel has computed already, so that the floor
/// counts it once.
constexpr llvm::StringLiteral kRepeatAttr = "kb.repeat";

/// On a contraction whose bodies yield `extf(element)`, or that times a scale
/// which is the same over blocks of this many terms. Schedules may multiply the
/// elements on the tensor cores, and scale each block's sum.
constexpr llvm::StringLiteral kScaledAttr = "kb.scaled";
/// See kb/Emit/Pieces.h.
constexpr llvm::StringLiteral kPiecesAttr = "kb.pieces";

/// The value of one of those, or 0.
int64_t numberOn(Operation *contract, StringRef attribute);

/// The most that one access moves.
constexpr int64_t kVectorBytes = 16;

/// Whether `read` hardly repeats itself over a matrix of so many elements.
bool isLarge(ReadOp read, int64_t elements);

/// Whether `value` is sure to be the same at two points of its body.
bool isSameAt(Value value, ArrayRef<Index> a, ArrayRef<Index> b);

/// The widest vector, aligned and under one guard, that `read` has at each
/// multiple of it among `extent` positions, if its tensor has this `layout`.
/// `pointAt` gives the body's arguments, whose variables are of `pool`.
int64_t vectorWidthOf(ReadOp read, const TensorSpec &layout, IndexPool &pool,
                      int64_t extent,
                      function_ref<Indices(const Index &)> pointAt);

struct Factor {
  Factor(ContractOp contract, unsigned region);

  Block &body;
  /// What the body yields; or with `kb.scaled`, its two parts.
  Value element, scale;
  /// The body's arguments that it depends on.
  llvm::SmallBitVector uses;
  /// Its distinct elements, and how many results each is a term of.
  int64_t elements = 1, reuse = 1;
  /// The read that most of its bytes come from, if any.
  ReadOp read;

  /// Whether `read` can be copied as it is, and any arithmetic done afterwards.
  bool isCopyable() const;
  /// Whether it is `read` and nothing else, with zero where a guard fails.
  bool isPlain() const;
  /// Whether windows overlap, so that it has more elements than its tensor.
  bool repeatsElements() const;
  /// The bytes of `read`'s vectors along whatever lies side by side in
  /// `layout`, or 0 if nothing does.
  int64_t vectorBytesIn(const TensorSpec &layout) const;
  /// The axis of `read`'s tensor that the body's `argument` walks through, from
  /// a multiple of its size, while it moves nothing else.
  std::optional<unsigned> axisWalkedBy(unsigned argument) const;
};

} // namespace kb

#endif // KB_ANALYSIS_FACTOR_H
