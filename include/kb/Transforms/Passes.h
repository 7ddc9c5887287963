// Declares every pass. The lowerings are defined in lib/Conversion.

#ifndef KB_TRANSFORMS_PASSES_H
#define KB_TRANSFORMS_PASSES_H

#include "kb/Dialect/KBT/KBT.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/Pass/Pass.h"

namespace kb {

#define GEN_PASS_DECL
#include "kb/Transforms/Passes.h.inc"

} // namespace kb

#endif // KB_TRANSFORMS_PASSES_H
