// Where the results of a graph's function lie in memory.

#ifndef KB_ANALYSIS_PLACES_H
#define KB_ANALYSIS_PLACES_H

#include "kb/Dialect/KB/KB.h"
#include "kb/Support/Graph.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace kb {

/// One for each result, from its `kb.strides` and `kb.replaces`. A result that
/// replaces an input has that input's strides.
Expected<std::vector<ResultPlace>> placesOf(mlir::func::FuncOp graph);

/// The type of a result that has the elements of `tensor`, in `place`.
Type typeIn(const ResultPlace &place, Value tensor);

/// Makes the function's type that of the values that it returns now.
void updateResultTypes(mlir::func::FuncOp graph);

} // namespace kb

#endif // KB_ANALYSIS_PLACES_H
