// How an operand or a result of a product lies in global memory. For
// `a[b, i, k]` of 8 x 100 x 64 halves, with i as x:
//
//   Operand a{Factor(contract, 0), {{8}, 100, 64, [](auto batch, auto x, auto
//   k) {
//     return Indices{batch[0], x, 0, k};
//   }}};
//   Matrix matrix = describeOperand(a);
//
// It is strided along k with a pitch of 64 and a batch stride of 6400, and so
// it fits TMA.

#ifndef KB_TILE_MATRIX_H
#define KB_TILE_MATRIX_H

#include "kb/Analysis/Factor.h"
#include "kb/Emit/KernelEmitter.h"
#include "kb/Support/Sizes.h"

namespace kb::tile {

/// A batch of matrices of x by k. For an operand x is m or n. For a result x is
/// m and k is n.
struct MatrixAxes {
  Shape batch;
  int64_t extent = 1, depth = 1;
  /// The arguments of the body that gives an element.
  std::function<Indices(ArrayRef<Index> batch, const Index &x, const Index &k)>
      pointAt;
};

struct Operand {
  Factor factor;
  MatrixAxes axes;
};

/// Plain data, for cost models. A matrix's rows are its runs in memory.
struct Matrix {
  int64_t extent = 1, depth = 1;
  /// Whether it is rows of neighbouring elements, `pitch` apart, and for an
  /// operand whether it is those elements as they are.
  bool strided = false;
  /// Whether its rows run along k, rather than along x.
  bool alongK = true;
  int64_t bytes = 0, pitch = 0, offset = 0;
  /// Every row starts at a multiple of this many elements, up to 16 bytes.
  int64_t alignment = 1;
  /// The strides are null unless each axis of the batch is evenly spaced.
  Shape batch;
  std::optional<Shape> batchStrides;
  /// How many of the last axes of `batch` are indices that come from data.
  size_t lookups = 0;
  /// Strided or not, its rows are whole aligned vectors of this many elements.
  /// It is 0 if neighbours in a row are not side by side.
  int64_t vector = 0;
  /// The arithmetic on each element, and the further tensors that it reads: a
  /// few elements of each `small` one, and as many as it has of each `large`.
  int64_t operations = 0, smallReads = 0, largeReads = 0;
  /// The bytes of registers that the large reads take for each element.
  int64_t largeBytes = 0;
  /// For an operand: whether its elements are more than a copy of its read.
  bool computed = false;
  /// For a matrix of codes, the terms in each element. It is 0 for any other.
  int64_t pack = 0;
  /// For an operand that would be strided, but is 0 past sizes that vary: the
  /// live columns, the live rows, and the live size of each axis of the batch.
  /// Of the copies for strided rows, only TMA can leave the rest out.
  Formulas live;

  int64_t rows() const { return alongK ? extent : depth; }
  int64_t columns() const { return alongK ? depth : extent; }
  /// The elements in 16 bytes.
  int64_t chunk() const { return 16 / bytes; }
  /// The k of one multiply instruction: 32 bytes.
  int64_t slice() const { return 2 * chunk(); }
  /// The columns of a panel of the 128-byte swizzle.
  int64_t panel() const { return 8 * chunk(); }
  bool isAligned() const { return alignment == chunk(); }
  /// Whether `cp.async` can take its vectors one by one.
  bool isMappable() const { return vector * bytes >= 4; }
  /// Whether a tensor map can describe it.
  bool fitsTma() const;
};

/// With `allowsIndirect`, rows whose place is read from data count as vectors.
Matrix describeOperand(const Operand &operand, bool allowsIndirect = false);

/// The indices from data that `read` uses, in order.
SmallVector<AsIndexOp> lookupsOf(ReadOp read);
/// For an operand that is aligned rows, but for indices that are looked up once
/// for each matrix of the batch, such as an expert's number. Its guard, if it
/// has one, is left to the caller.
std::optional<Matrix> describeLookedUp(const Operand &operand);

/// The codes that an operand of 16 bits is decoded from, as an operand of their
/// own. Null unless they are narrower, and strided rows or vectors along k.
std::optional<std::pair<Operand, Matrix>> codesOf(const Operand &operand);

/// What a kernel does with the accumulators of a product: maps that read them
/// one-to-one, and the stores of those or of the product itself.
struct Epilogue {
  Value product;
  SmallVector<Consumer, 2> consumers;
  /// They give a point of the product's domain.
  MatrixAxes axes;

  /// The kernel's results that have an element for each accumulator.
  Values results() const;
  /// Where the first of them has an element.
  Index addressAt(ArrayRef<Index> batch, const Index &row,
                  const Index &column) const;
};

/// It is strided only if it is the epilogue's one result, with rows along n.
Matrix describeResult(const Epilogue &epilogue);

} // namespace kb::tile

#endif // KB_TILE_MATRIX_H
