// A product with few rows spends its time waiting for its weights. As a
// dependent launch it asks for them while the launch before still runs.

#ifndef KB_ANALYSIS_WEIGHTS_H
#define KB_ANALYSIS_WEIGHTS_H

#include "kb/Analysis/Access.h"

namespace kb {

/// Up to this many rows, a product is bound by reading its weights.
constexpr int64_t kFewRows = 64;

/// On a kbt kernel: the arguments that it prefetches as a dependent.
constexpr llvm::StringLiteral kPrefetchAttr = "kbt.prefetch";

/// The numbers of the large inputs that such products of `kernel` read whole.
Shape weightsOf(KernelOp kernel);

} // namespace kb

#endif // KB_ANALYSIS_WEIGHTS_H
