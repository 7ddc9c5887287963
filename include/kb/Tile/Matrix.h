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

/// How an operand's rows are the windows of some images, as TMA's im2col mode
/// takes them. Its columns are then taps, each with whole panels of channels.
struct Windows {
  /// The tensor's axis that a window moves along, how far, and how often.
  struct Axis {
    unsigned axis;
    int64_t step, count;
    /// The first tap of the first window.
    int64_t lower;
  };
  /// From the one that changes fastest. Images follow each other along `batch`.
  SmallVector<Axis, 3> axes;
  std::optional<Axis> batch;
  /// The live number of images.
  Formula images = 1;
  /// The tensor's other axes span this many elements.
  int64_t channels = 0;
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
  /// How many of the operations are divisions or math functions.
  int64_t functions = 0;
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
  /// Whether its rows are overlapping windows over so few channels that
  /// neighbours share the lines of the cache.
  bool isNarrow = false;
  /// For an operand that is not strided, if it is such.
  std::optional<Windows> windows;
  /// The width of the swizzled panels that TMA can fill.
  int64_t panelBytes = 128;
  /// For a result in which so many columns are followed by the same ones of the
  /// next row, as the phases of a transposed convolution are. `vector` then
  /// counts along that order.
  int64_t interleave = 0;

  int64_t rows() const { return alongK ? extent : depth; }
  int64_t columns() const { return alongK ? depth : extent; }
  /// The elements in 16 bytes.
  int64_t chunk() const { return 16 / bytes; }
  /// The k of one multiply instruction: 32 bytes.
  int64_t slice() const { return 2 * chunk(); }
  /// The columns of a whole panel, which has 128 bytes.
  int64_t panel() const { return 8 * chunk(); }
  bool isAligned() const { return alignment == chunk(); }
  /// Whether `cp.async` can take its vectors one by one.
  bool isMappable() const { return vector * bytes >= 4; }
  /// Whether a tensor map can describe it.
  bool fitsTma() const;
};

/// With `allowsIndirect`, rows whose place is read from data count as vectors.
Matrix describeOperand(const Operand &operand, bool allowsIndirect = false);

/// Fills in `windows`, if TMA can load the operand so.
void findWindows(Matrix &matrix, const Operand &operand);
/// Where `element` lies among the `channels` of the windows' tensor.
Index channelOf(const Windows &windows, const TensorSpec &tensor,
                Indices element);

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

/// Adds the reads and the arithmetic of `body`, but for `main`, to `matrix`,
/// which has so many `elements`.
void countWork(Matrix &matrix, Block &body, Operation *main, int64_t elements);

/// It is strided only if it is the epilogue's one result, with rows along n.
Matrix describeResult(const Epilogue &epilogue);

} // namespace kb::tile

#endif // KB_TILE_MATRIX_H
