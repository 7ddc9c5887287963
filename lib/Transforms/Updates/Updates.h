// An update is a map whose result replaces an input of the graph. An optimiser
// has several for each of hundreds of tensors.

#ifndef KB_LIB_TRANSFORMS_UPDATES_UPDATES_H
#define KB_LIB_TRANSFORMS_UPDATES_UPDATES_H

#include "kb/Emit/Primitives.h"

namespace kb {

/// Makes one kernel of the updates that read each other's tensors element by
/// element, with the maps between them. Then it moves an update that comes
/// before other readers of its input to the end, where it needs no copy.
void bundleUpdates(mlir::func::FuncOp graph);

/// After kb-place-results: merges the updates, and the numbers that only they
/// read, into a few launches at the end, except for the kernels that
/// `staysApart` picks.
void mergeUpdates(mlir::func::FuncOp graph,
                  function_ref<bool(KernelOp)> staysApart);

} // namespace kb

#endif // KB_LIB_TRANSFORMS_UPDATES_UPDATES_H
