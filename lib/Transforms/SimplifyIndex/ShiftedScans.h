// An exclusive sum is written as a scan whose result is moved along its axis.
// Moving the terms instead lets the scan's own kernel store that result.
//
// Before:  %s = kb.scan [7] { x[i] }                 kb.map [8] { s[i - 1] }
// After:   %s = kb.scan [8] { x[i - 1] if i > 0 }    kb.map [8] { s[i] }

#ifndef KB_LIB_TRANSFORMS_SIMPLIFYINDEX_SHIFTEDSCANS_H
#define KB_LIB_TRANSFORMS_SIMPLIFYINDEX_SHIFTEDSCANS_H

#include "kb/Dialect/KB/KB.h"

namespace kb {

/// Leaves the primitives that it replaces dead.
void alignShiftedScans(Block &graph);

} // namespace kb

#endif // KB_LIB_TRANSFORMS_SIMPLIFYINDEX_SHIFTEDSCANS_H
