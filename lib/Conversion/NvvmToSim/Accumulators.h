// Finds where the results of each wgmma are used.

#ifndef KB_LIB_CONVERSION_NVVMTOSIM_ACCUMULATORS_H
#define KB_LIB_CONVERSION_NVVMTOSIM_ACCUMULATORS_H

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

namespace kb {

struct AccumulatorUse {
  mlir::Operation *wgmma;
  /// The wgmma must be over before this operation runs.
  mlir::Operation *before;
};

/// Branches and further wgmma instructions only hand accumulators on, and are
/// no uses. Those that pass through a wait are used just after it.
llvm::SmallVector<AccumulatorUse>
findAccumulatorUses(mlir::LLVM::LLVMFuncOp function);

} // namespace kb

#endif // KB_LIB_CONVERSION_NVVMTOSIM_ACCUMULATORS_H
