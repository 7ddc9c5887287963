// The epilogue of a product or a reduction may read two results: its own, and
// its neighbour's, whose position differs in the last bit. A rotary embedding
// needs that. One thread holds both, so this map costs nothing:
//
//   %sums = kb.contract [16, 512] ...
//   %neighbours = kb.map [16, 512] { yield sums[i, j + 1 - j mod 2 * 2] }
//   %y = kb.map { reads sums and neighbours at the same position }

#ifndef KB_ANALYSIS_NEIGHBOURS_H
#define KB_ANALYSIS_NEIGHBOURS_H

#include "kb/Analysis/Access.h"

namespace kb {

/// `point`, with the last bit of its last index flipped.
Indices neighbourOf(Indices point);

/// The map that exchanges the results of `anchor` with their neighbours, if
/// only other primitives read it.
MapOp neighboursOf(Operation *anchor);

} // namespace kb

#endif // KB_ANALYSIS_NEIGHBOURS_H
