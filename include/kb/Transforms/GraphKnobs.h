// Where a pass is in doubt about the graph, its decision is a knob that the
// tuner may turn. A knob is named after the kind of decision and the number of
// the operator, and a module carries those that are set:
//
//   module attributes {kb.knobs = {fuse.3 = false, pack.7 = true}}
//
// With `kb.list_knobs` on the module, each knob that is not set gives a remark
// with its other value, such as "fuse.3=off".

#ifndef KB_TRANSFORMS_GRAPHKNOBS_H
#define KB_TRANSFORMS_GRAPHKNOBS_H

#include "kb/Dialect/KB/KB.h"

namespace kb {

constexpr llvm::StringLiteral kKnobsAttr = "kb.knobs",
                              kListKnobsAttr = "kb.list_knobs";

/// If not, `decide` gives the default for all in the module of `op`.
bool hasGraphKnobs(Operation *op);

/// The knob `kind` of the last operator in `op`. One that is off also holds for
/// whatever its operator becomes part of. Both values must give a right graph.
bool decide(Operation *op, StringRef kind, bool byDefault);

} // namespace kb

#endif // KB_TRANSFORMS_GRAPHKNOBS_H
