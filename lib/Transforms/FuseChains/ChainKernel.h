// Replaces a traced chain by a kernel in the form of kb/Analysis/Chain.h.

#ifndef KB_LIB_TRANSFORMS_FUSECHAINS_CHAINKERNEL_H
#define KB_LIB_TRANSFORMS_FUSECHAINS_CHAINKERNEL_H

#include "Masks.h"

namespace kb::chains {

/// The primitives that read `op`'s results, or whatever else uses them.
OpSet readersOf(Operation *op);

/// An operation that the chain repeats, and that something it reads depends on;
/// or null.
Operation *findCycle(Tracer &chain);

/// `replaced` has the graph's operations that chains make needless, and gains
/// the epilogues. False, with the graph's values as they were, if the chain
/// cannot be a kernel.
bool buildKernel(Tracer &chain, OpSet &replaced, MaskSummaries &summaries);

/// Whether `buildKernel` would find its results, if just `replaced` were gone.
bool hasRoundedResults(Tracer &chain, OpSet replaced);

} // namespace kb::chains

#endif // KB_LIB_TRANSFORMS_FUSECHAINS_CHAINKERNEL_H
