#ifndef KB_LIB_TRANSFORMS_MERGESIBLINGS_SIBLINGS_H
#define KB_LIB_TRANSFORMS_MERGESIBLINGS_SIBLINGS_H

#include "kb/Analysis/Weights.h"
#include "kb/Emit/Primitives.h"

namespace kb::siblings {

/// Each adds its code to the kernel, and makes its results early.
constexpr size_t kMostProducts = 4;

/// What siblings have in common: an operand, if any, and sizes and strides.
struct Kinship {
  Value tensor;
  Shape numbers;

  bool operator==(const Kinship &) const = default;
};

/// Whether `kernel` depends on more than constants, and so is part of each run.
bool variesByRun(KernelOp kernel);
/// Whether `kernel` scatters into the memory of one of the graph's inputs.
bool updatesInPlace(KernelOp kernel);
/// Whether a result of `kernel` takes the memory of a tensor that others read.
bool clobbersSharedTensor(KernelOp kernel);
/// Whether `kernel` could run in one launch with the earlier kernel `to`,
/// there.
bool canHoist(KernelOp kernel, Operation *to);
/// Whether the inputs of `kernel` are still whole after the later kernel `to`.
bool canSink(KernelOp kernel, KernelOp to);

/// Makes one kernel of several, where the first was.
void merge(ArrayRef<KernelOp> kernels);

/// Merges up to `most` kernels of one kinship at a time. `pair` may first make
/// one kernel of two in its own way, and says whether it did.
void mergeFamilies(mlir::func::FuncOp graph, size_t most,
                   function_ref<std::optional<Kinship>(KernelOp)> kinshipOf,
                   function_ref<bool(KernelOp, KernelOp)> pair = {});

void joinEpilogues(mlir::func::FuncOp graph);
void mergeProducts(mlir::func::FuncOp graph);
void mergeReductions(mlir::func::FuncOp graph);
void mergeCacheWrites(mlir::func::FuncOp graph);

} // namespace kb::siblings

#endif // KB_LIB_TRANSFORMS_MERGESIBLINGS_SIBLINGS_H
