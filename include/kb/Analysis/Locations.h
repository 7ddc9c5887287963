// Locations lead from a kernel back to its operators, and to the user's source.
// kb-expand-ops wraps the location of each kb.op in a name, and a pass that
// joins primitives fuses their locations:
//
//   %y = kb.op "an_operator"(%x) ... loc("model.py":12:0)
//   %y = kb.map ... loc("an_operator#3"("model.py":12:0))
//   %z = kb.kernel ... loc(fused["an_operator#3"(...), "the_next#4"(...)])
//
// No key holds a location, so equal kernels share their winner and their code.

#ifndef KB_ANALYSIS_LOCATIONS_H
#define KB_ANALYSIS_LOCATIONS_H

#include "kb/Dialect/KB/KB.h"

namespace kb {

/// For the primitives of `call`, which is kb.op `number` of its function.
Location operatorLocation(CallOp call, size_t number);

/// For what replaces all of `ops`.
Location fuseLocations(ArrayRef<Operation *> ops);

struct OperatorUse {
  size_t number = 0;
  StringRef callee;
  /// Named "callee#number".
  mlir::NameLoc location;
};

/// Nothing unless `operatorLocation` gave it.
std::optional<OperatorUse> asOperator(Location location);

/// In the order of their numbers.
SmallVector<OperatorUse> operatorsIn(Location location);

/// Each distinct place: "model.py:12", or a node's name where it has no line.
std::vector<std::string> sourcesIn(Location location);

/// A line, or the name of a node that has none.
std::optional<Location> firstPlaceIn(Location location);

/// The first place, as a message opens with it: "graph.mlir:12:8",
/// "model.py:12" or "node 'conv1'". Empty if there is none.
std::string describeLocation(Location location);

/// What a kernel computes, and over which sizes: "kb_addmm_relu_64x256x128".
/// `otherwise`, if no operator gave it.
std::string kernelNameOf(KernelOp kernel, StringRef otherwise);

} // namespace kb

#endif // KB_ANALYSIS_LOCATIONS_H
