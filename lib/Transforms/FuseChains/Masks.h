// Finds what hides points of a traced chain, so that the schedule can skip
// whole tiles of them.

#ifndef KB_LIB_TRANSFORMS_FUSECHAINS_MASKS_H
#define KB_LIB_TRANSFORMS_FUSECHAINS_MASKS_H

#include "Tracer.h"

namespace kb::chains {

/// Summaries of masks that are in the graph already. Layers share their masks.
using MaskSummaries = SmallVector<ReduceOp>;

/// Takes the conditions that make every term an identity out of the terms, and
/// gives their conjunction, or null.
///
/// One that is no bound on the streamed axis gets a summary before `next`: each
/// row's first and last visible point, which are bounds, and whether all
/// between them are visible.
Value extractMask(Tracer &chain, Operation *next, MaskSummaries &summaries);

/// Fills `region` with a body that yields `values`, where
/// the traced body's arguments are `pointOf` the new one's.
void extractBody(Tracer &chain, mlir::Region &region, ValueRange values,
                 function_ref<Indices(Indices)> pointOf = {});

} // namespace kb::chains

#endif // KB_LIB_TRANSFORMS_FUSECHAINS_MASKS_H
