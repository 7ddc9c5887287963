// What the pipeline takes as a graph.

#ifndef KB_ANALYSIS_LOWERABLE_H
#define KB_ANALYSIS_LOWERABLE_H

#include "kb/Dialect/KB/KB.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace kb {

struct Refusal {
  Location location;
  Failure failure;
};

/// The first thing in `graph`, which is verified, that no pass would lower or
/// that could not run. It does not look into the definition of a kb.op.
std::optional<Refusal> whyNotLowerable(mlir::func::FuncOp graph);
/// The same without the places of its results, which a lone kernel lacks.
std::optional<Refusal> whyBodyNotLowerable(mlir::func::FuncOp graph);

} // namespace kb

#endif // KB_ANALYSIS_LOWERABLE_H
