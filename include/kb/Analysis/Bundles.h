// A bundle is several maps of one shape that the same threads compute, such as
// Adam's two moments and its parameter. A thread loads what they share once,
// and loads for all of them before it stores for any.

#ifndef KB_ANALYSIS_BUNDLES_H
#define KB_ANALYSIS_BUNDLES_H

#include "kb/Analysis/Access.h"

namespace kb {

/// On a kernel of maps. Two of them are then in one bundle if they have the
/// same shape, of several elements, and both read some tensor of that shape.
constexpr llvm::StringLiteral kBundledAttr = "kb.bundled";

using Bundle = SmallVector<MapOp, 1>;

/// `maps` are all of a kernel's. Without the attribute, each is alone.
SmallVector<Bundle> bundlesOf(ArrayRef<MapOp> maps);

/// Whether `read` takes the element that its map is computing, of a tensor of
/// the map's shape.
bool readsOwnElement(ReadOp read);

} // namespace kb

#endif // KB_ANALYSIS_BUNDLES_H
