// How the body of a primitive reads its tensors.

#ifndef KB_ANALYSIS_ACCESS_H
#define KB_ANALYSIS_ACCESS_H

#include "kb/Analysis/IndexAnalysis.h"

#include "llvm/ADT/SmallBitVector.h"

namespace kb {

/// A scatter does not load a row of at least this many bytes that it drops.
constexpr int64_t kSkippedRowBytes = 128;

SmallVector<ReadOp> readsOf(Operation *primitive);
/// The tensors that it reads or starts from, with repeats.
Values inputsOf(Operation *primitive);

/// The primitive that `use` is in, or its owner if it is outside any.
Operation *readerOf(mlir::OpOperand &use);

/// The arguments of its body that `value` depends on.
llvm::SmallBitVector axesUsedBy(Value value);

/// The operations of its body that `value` depends on, in order.
SmallVector<Operation *> sliceOf(Value value);

/// Whether where and when `read` reads follows from its body's arguments by
/// `kb.index` and comparisons alone.
bool isAffine(ReadOp read);

/// What an index is where its body's arguments are `point`. One that comes from
/// data counts as 0, so for a read that is not affine these are estimates.
Index indexAt(Value index, ArrayRef<Index> point);
/// An index for each axis of the tensor, even if `read` gives a position.
Indices elementAt(ReadOp read, ArrayRef<Index> point);
Index addressAt(ReadOp read, ArrayRef<Index> point);
/// As if the tensor had this `layout`.
Index addressAt(ReadOp read, ArrayRef<Index> point, const TensorSpec &layout);

/// How far the address moves with each step of a body's argument: 0 if it does
/// not, and the typical distance if it is not linear.
int64_t stepAlong(ReadOp read, unsigned axis, const TensorSpec &layout);
/// The size of that step, in the tensor's own layout.
int64_t strideAlong(ReadOp read, unsigned axis);

/// How many distinct elements of its tensor `read` touches, at most.
int64_t elementsTouched(ReadOp read);

/// How a primitive reads an anchor one-to-one, apart from its fan-out: the axes
/// that the read does not depend on. A cast has a fan-out of 1; the division of
/// a softmax has a whole row for each sum.
class Attachment {
public:
  /// Null unless all of `reader`'s reads of `anchor` are at one position, which
  /// takes each value once for each point of the fan-out.
  static std::optional<Attachment> match(Operation *reader, Operation *anchor);

  int64_t fanOut() const { return product(fanShape); }
  /// Whether it reads only the last position along a scan's axis.
  bool readsTotal() const { return totalAxis.has_value(); }
  /// Whether it leaves out a margin, as only the epilogue of a convolution may.
  /// `point` then lies outside the reader's domain there.
  bool crops() const { return covered != domain; }
  /// The point of the reader's domain that reads the anchor at `anchorPoint`.
  Indices point(ArrayRef<Index> anchorPoint, const Index &fan) const;

  bool operator==(const Attachment &) const = default;

private:
  static std::optional<Attachment> match(ReadOp read, Operation *anchor,
                                         std::optional<unsigned> totalAxis);

  bool findMargins(int64_t first);

  Shape anchorShape, domain, fanShape;
  /// The reader's domain with its margins, and the margin before each axis.
  Shape covered, margins;
  /// For each axis of the reader, the step in the anchor: 0 for the fan-out,
  /// and negative where it is mirrored.
  Shape steps;
  std::optional<unsigned> totalAxis;
};

} // namespace kb

#endif // KB_ANALYSIS_ACCESS_H
