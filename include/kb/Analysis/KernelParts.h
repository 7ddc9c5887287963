// The groups of primitives that one launch can compute. kb-fuse forms such
// groups, and the schedules take them apart.

#ifndef KB_ANALYSIS_KERNELPARTS_H
#define KB_ANALYSIS_KERNELPARTS_H

#include "kb/Analysis/Chain.h"
#include "kb/Analysis/Partition.h"

namespace kb {

/// On a reduction that a contraction is to take within one block.
constexpr llvm::StringLiteral kShortAttr = "kb.short";

/// A reduction whose terms are taken from a contraction's accumulators. It runs
/// over axes that are one factor's own.
struct Statistics {
  enum class Kind : uint8_t {
    Long,    ///< Blocks merge their totals, as for a batch norm.
    Rows,    ///< A tile has whole rows, as for a softmax over channels.
    Windows, ///< The contraction has the reduction's points, as for a pool.
  };
  Kind kind = Kind::Long;
  ReduceOp reduce;
  Partition partition;
  /// The body of the contraction whose own axes are all kept.
  unsigned keptRegion = 0;
  /// Those of the other body's own that must count as the batch: a window's, or
  /// else the kept ones.
  SmallVector<unsigned> batchAxes;
  /// Further passes over `Rows`. The contraction's epilogue may read all.
  SmallVector<ReduceOp, 2> later;
  /// Maps with an element for each row.
  SmallVector<Consumer, 2> consumers;

  SmallVector<ReduceOp> passes() const {
    SmallVector<ReduceOp> all = {reduce};
    all.append(later);
    return all;
  }
};

/// A map that a reduction computes and stores as it goes, whether or not it
/// reads it.
struct Producer {
  MapOp map;
  Partition partition;
};

/// One lone map or scatter; several unrelated maps; a chain; several unrelated
/// contractions; or anchors, and what is attached to them.
struct KernelParts {
  Operation *lone = nullptr;
  SmallVector<MapOp> siblings;
  /// One contraction, or two with one epilogue; one scan; or reductions over
  /// the same rows, in order.
  SmallVector<Operation *, 2> anchors;
  SmallVector<Consumer, 2> consumers;
  std::optional<Producer> producer;
  std::optional<Statistics> statistics;
  std::optional<Chain> chain;
  /// Each is a contraction with its epilogue.
  std::vector<KernelParts> products;

  /// Null if no schedule can run `ops`, which are in order, as one launch.
  static std::optional<KernelParts> match(ArrayRef<Operation *> ops);
  /// Only a kernel can be a chain or have several contractions, since passes
  /// form those whole.
  static std::optional<KernelParts> match(KernelOp kernel);
};

/// Whether `op` is in a kernel that is a chain.
bool isInChain(Operation *op);

} // namespace kb

#endif // KB_ANALYSIS_KERNELPARTS_H
