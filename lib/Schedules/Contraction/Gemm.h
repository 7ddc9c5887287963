// A contraction as batch x m x n x k, with the layouts of its three matrices.

#ifndef KB_LIB_SCHEDULES_CONTRACTION_GEMM_H
#define KB_LIB_SCHEDULES_CONTRACTION_GEMM_H

#include "../Common.h"

#include "kb/Tile/Matrix.h"

namespace kb::contraction {

using namespace tile;

enum Side : uint8_t { A, B };

/// Plain data, which may outlive the IR.
struct Gemm {
  explicit Gemm(const KernelParts &parts);

  int64_t batch = 1, m = 1, n = 1, k = 1;
  /// A is m x k and B is n x k.
  std::array<Matrix, 2> operands;
  Matrix result;
  /// False where nothing is kept of the accumulators but their statistics.
  bool storesTiles = true;
  /// Null where there is no tensor core for the type.
  std::optional<kbt::MmaType> mma;
  /// The values of `kb.pieces` and of `kb.scaled`, or 0.
  int64_t pieceRun = 0, scaleBlock = 0;
  /// With scales of B: how many neighbouring columns share one.
  int64_t scaleSharers = 0;
  int64_t accumulatorBytes = 4;
  double trafficBytes = 0;
  /// Whether A is the second body, so that the result's rows run along n.
  bool swapped = false;
  /// For a pair of products: the side whose tiles are half of one operand and
  /// half of its twin. That is A for codes, and otherwise B. `m` or `n` counts
  /// both, and the epilogue gives one result for an accumulator of each.
  std::optional<Side> pairedSide;
  /// Whether data says how many of the batch are filled; see Filled.h.
  bool isPartlyFilled = false;
  /// With statistics: the side whose positions each have their own, and the
  /// bytes of one position's.
  std::optional<Side> keptSide;
  int64_t statisticsBytes = 0;
  /// Whether they are summed in short runs of f32; see Moments.h.
  bool takesMoments = false;
  /// For a pool: so many neighbours in the batch give one matrix of results.
  int64_t window = 1;
  /// The pool's reads for each column, such as a bias, which stay in registers.
  int64_t pooledColumnReads = 0;
  /// Whether the epilogue reduces rows, so that a warp must have all columns.
  bool reducesRows = false;

  int64_t extent(Side side) const { return side == A ? m : n; }
  /// How many tensors a side has.
  int64_t tensors(Side side) const { return pairedSide == side ? 2 : 1; }
  /// Those of the result.
  int64_t rows() const { return m / tensors(A); }
  int64_t columns() const { return n / tensors(B); }
  /// Whether data picks each product's matrices, as in a mixture of experts.
  bool isGrouped() const {
    return operands[A].lookups + operands[B].lookups > 0;
  }
  /// Whether the matrices of the result lie side by side, as the groups of a
  /// convolution do with channels last, and all of B stays in the L2.
  bool hasBatchInRows() const {
    constexpr int64_t kFewElements = 1 << 20;
    return batch > 1 && window == 1 && result.strided && result.batchStrides &&
           result.batchStrides->front() < result.pitch &&
           product({batch, n, k}) <= kFewElements;
  }
  /// Whether A's tile holds codes. B's never does.
  bool decodes() const { return operands[A].pack > 0; }
  /// Whether runs of terms are summed apart, and then added to the totals.
  bool promotes() const {
    return pieceRun > 0 || scaleBlock > 0 ||
           (mma && isFloat8(kbt::infoOf(*mma).a));
  }
  /// The terms that a warp takes at once: of an instruction, or in 16 bytes of
  /// codes.
  int64_t slice() const {
    return decodes() && pieceRun == 0 ? operands[A].chunk() * operands[A].pack
                                      : operands[B].slice();
  }
  int64_t panel() const { return operands[B].panel(); }
  /// What a step's terms must be a multiple of.
  int64_t stepUnit(bool wgmma) const;
  /// Whether TMA can bring an operand to wgmma.
  bool fitsTma(Side side) const {
    return suitsWgmma(side) && operands[side].fitsTma() &&
           operands[side].pack == 0;
  }
  /// Whether both operands can reach wgmma: in swizzled panels, or decoded.
  bool fitsPanels() const;

  /// A point of the contraction's domain.
  Indices pointAt(const Index &inBatch, const Index &row,
                  const Index &column) const;
  /// These refer to this object. `which` is 1 for the twin.
  Operand operandOf(const KernelParts &parts, Side side,
                    size_t which = 0) const;
  Epilogue epilogueOf(const KernelParts &parts) const;

private:
  enum class Role : uint8_t { Batch, M, N };

  void describe(const KernelParts &parts, bool swap,
                ArrayRef<unsigned> batchAxes);
  void orient(const KernelParts &parts, ArrayRef<unsigned> batchAxes);
  bool orientCodes(const KernelParts &parts);
  void describePairedSums(const KernelParts &parts);
  bool gainsFromBatches(const Gemm &flat, Side side) const;
  bool suitsWgmma(Side side) const;
  void orderAxes(const KernelParts &parts);
  void noteStatistics(const KernelParts &parts);

  Shape domain, inner;
  SmallVector<Role, 6> roles;
  /// The axes of the domain, from the one that changes slowest in its role.
  SmallVector<unsigned, 6> order;
};

} // namespace kb::contraction

#endif // KB_LIB_SCHEDULES_CONTRACTION_GEMM_H
