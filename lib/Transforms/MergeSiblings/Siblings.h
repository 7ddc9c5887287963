#ifndef KB_LIB_TRANSFORMS_MERGESIBLINGS_SIBLINGS_H
#define KB_LIB_TRANSFORMS_MERGESIBLINGS_SIBLINGS_H

#include "kb/Emit/Primitives.h"

namespace kb::siblings {

/// Whether a result of `kernel` takes the memory of an input that others read.
bool replacesSharedInput(KernelOp kernel, mlir::func::FuncOp graph);

/// Makes one kernel of several, where the first was.
void merge(ArrayRef<KernelOp> kernels);

/// Merges the matrix products that have one operand in common.
void mergeProducts(mlir::func::FuncOp graph);

} // namespace kb::siblings

#endif // KB_LIB_TRANSFORMS_MERGESIBLINGS_SIBLINGS_H
