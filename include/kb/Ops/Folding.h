// Folds batch norms into weights.

#ifndef KB_OPS_FOLDING_H
#define KB_OPS_FOLDING_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace kb {

/// The work of kb-fold-norms. A call that its definition refuses is left for
/// kb-expand-ops to report.
///
/// Weights of 16 bits are left alone: rounding them again can double a
/// network's error, and a factor for each channel costs next to nothing in an
/// epilogue.
void foldNorms(mlir::func::FuncOp graph);

} // namespace kb

#endif // KB_OPS_FOLDING_H
