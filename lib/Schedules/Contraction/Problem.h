// A contraction as batch x m x n x k, with the layouts of its three matrices.

#ifndef KB_LIB_SCHEDULES_CONTRACTION_PROBLEM_H
#define KB_LIB_SCHEDULES_CONTRACTION_PROBLEM_H

#include "../Common.h"

#include "kb/Analysis/Factor.h"

namespace kb::contraction {

/// A factor or the result. Its rows are runs in memory.
struct Matrix {
  /// Whether it is rows of neighbouring elements, `pitch` apart, and for a
  /// factor whether it is those elements as they are.
  bool strided = false;
  /// For a factor: whether its rows run along k, rather than along m or n.
  bool alongK = true;
  int64_t bytes = 0, pitch = 0, offset = 0;
  /// Every row starts at a multiple of this many elements, up to 16 bytes.
  int64_t alignment = 1;
  /// Null unless the batches are evenly spaced.
  std::optional<int64_t> batchStride;
  /// Strided or not, its rows are whole aligned vectors of this many elements.
  /// It is 0 if neighbours in a row are not side by side.
  int64_t vector = 0;
  /// The arithmetic on each element, and the further tensors that it reads: a
  /// few elements of each `small` one, and as many as it has of each `large`.
  int64_t operations = 0, smallReads = 0, largeReads = 0;
  /// The bytes of registers that the large reads take for each element.
  int64_t largeBytes = 0;
  /// For a factor: whether its elements are more than a copy of its read.
  bool computed = false;

  /// The elements in 16 bytes.
  int64_t chunk() const { return 16 / bytes; }
  bool isAligned() const { return alignment == chunk(); }
  /// Whether asynchronous copies can take its vectors one by one.
  bool isMappable() const { return vector * bytes >= 4; }
};

enum class Role : uint8_t { Batch, M, N };
enum Side : uint8_t { A, B };

struct Problem {
  explicit Problem(const KernelParts &parts);

  int64_t batch = 1, m = 1, n = 1, k = 1;
  /// A is m x k and B is n x k.
  std::array<Matrix, 2> factors;
  /// Strided only if it is the tiles' one result, with rows along n.
  Matrix result;
  /// False where nothing is kept of the sums but their statistics.
  bool storesTiles = true;
  /// Null where there is no tensor core for the type.
  std::optional<kbt::FactorKind> kind;
  int64_t sumBytes = 4;
  double trafficBytes = 0;
  /// Whether A is the second body, so that the result's rows run along n.
  bool swapped = false;
  /// With statistics: the side whose positions each have their own, and the
  /// bytes of one position's.
  std::optional<Side> keptSide;
  int64_t statisticsBytes = 0;

  int64_t extent(Side side) const { return side == A ? m : n; }
  /// The k of one multiply instruction: 32 bytes.
  int64_t slice() const { return 2 * factors[A].chunk(); }
  /// The columns of a panel of the 128-byte swizzle.
  int64_t panel() const { return 8 * factors[A].chunk(); }
  /// Whether the tensor copy engine can describe a factor.
  bool fitsTensorCopies(Side side) const;
  /// Whether both factors can reach the swizzled panels that wgmma reads.
  bool fitsPanels() const;

  /// A point of the contraction's domain.
  Indices pointAt(const Index &inBatch, const Index &row,
                  const Index &column) const;
  /// The arguments of a factor's body.
  Indices factorPoint(Side side, const Index &inBatch, const Index &x,
                      const Index &term) const;
  Factor factorOf(ContractOp op, Side side) const {
    return {op, (side == B) != swapped};
  }
  /// The kernel's results that have an element for each sum.
  static Values tileResults(const KernelParts &parts);
  /// Where the first of them has a point of the domain.
  static Index resultAddress(const KernelParts &parts, ArrayRef<Index> point);

private:
  void describe(const KernelParts &parts, bool swap,
                ArrayRef<unsigned> batchAxes);
  void orient(const KernelParts &parts, ArrayRef<unsigned> batchAxes);
  bool gainsFromBatches(const Problem &flat, Side side) const;
  bool suitsWgmma(Side side) const;
  Matrix describeFactor(ContractOp op, Side side) const;
  Matrix describeResult(const KernelParts &parts) const;

  Shape domain, inner;
  SmallVector<Role, 6> roles;
};

} // namespace kb::contraction

#endif // KB_LIB_SCHEDULES_CONTRACTION_PROBLEM_H
