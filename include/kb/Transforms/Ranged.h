// Expands a graph whose sizes vary. Its kb.op are written at the upper bounds,
// with formulas beside them.

#ifndef KB_TRANSFORMS_RANGED_H
#define KB_TRANSFORMS_RANGED_H

#include "kb/Analysis/Extents.h"
#include "kb/Ops/Forms.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace kb {

/// The shapes of a call's results, from those of its operands. It looks at few
/// sizes, so `expandRanged` may still refuse the call.
Expected<std::vector<Formulas>>
inferRangedShapes(CallOp call, ArrayRef<Formulas> operands, SizeRanges sizes);

/// `graph` holds only kb.op. Replaces each by primitives over the upper bounds,
/// whose live points give the operator's result at every size. Arguments and
/// results that vary become flat buffers, of which only the live elements are
/// touched.
LogicalResult expandRanged(mlir::func::FuncOp graph, SizeRanges sizes,
                           const FormChooser &forms);

} // namespace kb

#endif // KB_TRANSFORMS_RANGED_H
