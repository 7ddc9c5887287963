// A contraction as batch x m x n x k, with the layouts of its three matrices.

#ifndef KB_LIB_SCHEDULES_CONTRACTION_PROBLEM_H
#define KB_LIB_SCHEDULES_CONTRACTION_PROBLEM_H

#include "../Common.h"

namespace kb::contraction {

/// A factor or the result. Its rows are runs in memory.
struct Matrix {
  /// Whether it is rows of neighbouring elements, `pitch` apart. A factor that
  /// is not, or that is computed, is gathered element by element.
  bool strided = false;
  /// For a factor: whether its rows run along k, rather than along m or n.
  bool alongK = true;
  int64_t bytes = 0, pitch = 0, offset = 0;
  /// Every row starts at a multiple of this many elements, up to 16 bytes.
  int64_t alignment = 1;
  /// Null unless the batches are evenly spaced.
  std::optional<int64_t> batchStride;

  /// The elements in 16 bytes.
  int64_t chunk() const { return 16 / bytes; }
  bool isAligned() const { return alignment == chunk(); }
};

enum class Role : uint8_t { Batch, M, N };
enum Side : uint8_t { A, B };

struct Problem {
  explicit Problem(const KernelParts &parts);

  int64_t batch = 1, m = 1, n = 1, k = 1;
  /// A is m x k and B is n x k.
  std::array<Matrix, 2> factors;
  /// Strided only if it is the kernel's one result, with rows along n.
  Matrix result;
  /// Null where there is no tensor core for the type.
  std::optional<kbt::FactorKind> kind;
  int64_t sumBytes = 4;
  double trafficBytes = 0;
  /// Whether A is the second body, so that the result's rows run along n.
  bool swapped = false;

  int64_t extent(Side side) const { return side == A ? m : n; }
  /// The k of one multiply instruction: 32 bytes.
  int64_t slice() const { return 2 * factors[A].chunk(); }
  /// Whether the tensor copy engine can describe both factors.
  bool fitsTensorCopies() const;

  /// A point of the contraction's domain.
  Indices pointAt(const Index &inBatch, const Index &row,
                  const Index &column) const;
  /// The arguments of a factor's body.
  Indices factorPoint(Side side, const Index &inBatch, const Index &x,
                      const Index &term) const;
  Block &bodyOf(ContractOp op, Side side) const;
  /// The kernel's one result, or null if it has several.
  static Value soleResult(const KernelParts &parts);
  Index resultAddress(const KernelParts &parts, ArrayRef<Index> point) const;

private:
  Matrix describeFactor(ContractOp op, Side side) const;
  Matrix describeResult(const KernelParts &parts) const;

  Shape domain, inner;
  SmallVector<Role, 6> roles;
};

} // namespace kb::contraction

#endif // KB_LIB_SCHEDULES_CONTRACTION_PROBLEM_H
