// The contraction's cost model.

#ifndef KB_LIB_SCHEDULES_CONTRACTION_COSTMODEL_H
#define KB_LIB_SCHEDULES_CONTRACTION_COSTMODEL_H

#include "Tiling.h"

namespace kb::contraction {

/// Mostly clocks of a multiprocessor, for one of each thing.
struct CostWeights {
#define KB_WEIGHT(name, value) double name = value;
#include "Weights.def"
#undef KB_WEIGHT
};

/// Products that share their weights. `kb-fit --schedule` takes the name.
struct Family {
  llvm::StringLiteral name;
  CostWeights weights;
};
const Family &familyOf(const Gemm &gemm);
/// Whether it streams one large matrix past a few rows, as in decoding.
bool isThin(const Gemm &gemm);

double estimateUs(const Gemm &gemm, const Tiling &tiling, const Target &target,
                  const CostWeights &weights);

/// How often a step waits for fresh sums and then works on them, and an
/// estimate of how long a warp group of wgmma starts nothing each time.
inline double promotionsInStep(const Gemm &gemm, const Tiling &tiling) {
  return gemm.pieceRun > 0 ? 4
         : gemm.promotes()
             ? static_cast<double>(
                   ceilDiv(tiling.tileK,
                           tiling.run * (gemm.decodes() ? tiling.warpsK : 1)))
             : 0;
}
inline double promotionClocks(const Tiling &tiling) {
  return static_cast<double>(tiling.fragmentsM * (120 + 4 * tiling.fragmentsN));
}

/// How often a staged store waits for its epilogue's loads.
inline double lateTrips(const Tiling &tiling) {
  return static_cast<double>(tiling.numBatches() - tiling.earlyBatches) /
         static_cast<double>(tiling.earlyBatches + 1);
}

/// Whether a product is large enough for a model of its own.
bool isComputeBound(const Gemm &gemm);
/// The lines of 128 bytes that a tile asks for, for each panel of k. Rows that
/// run across k come in whole panels, and most of those take two requests
/// unless they start on half a line.
double linesOf(const Gemm &gemm, const Tiling &tiling, Side side);
/// Null for a config that this model has not been fitted to.
std::optional<double> estimateComputeBound(const Gemm &gemm,
                                           const Tiling &tiling,
                                           const Target &target,
                                           const CostWeights &weights);

} // namespace kb::contraction

#endif // KB_LIB_SCHEDULES_CONTRACTION_COSTMODEL_H
