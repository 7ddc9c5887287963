// Why a primitive that reads a kernel's results stays out of that kernel.

#ifndef KB_LIB_TRANSFORMS_FUSE_REASONS_H
#define KB_LIB_TRANSFORMS_FUSE_REASONS_H

#include "kb/Analysis/KernelParts.h"

namespace kb {

/// A shorter row stays in a block's registers for all passes over it, which
/// beats taking only the first pass where the row is made.
bool hasLongRows(ReduceOp reduce);

/// Whether the last of `parts` reads no result of the others.
bool isUnrelated(const KernelParts &parts);

/// Whether `last` may well slow `parts` down by more than a launch and a trip
/// to memory would: it takes the registers or the configs that a product needs.
bool isBurden(Operation *last, const KernelParts &parts);

/// Why `parts` run faster as two kernels, or null.
const char *whyApart(const KernelParts &parts);

/// For a primitive that no schedule runs in one launch with what it reads.
const char *whyNoSchedule(Operation *op);

} // namespace kb

#endif // KB_LIB_TRANSFORMS_FUSE_REASONS_H
