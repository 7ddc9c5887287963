// A batch of which data says how many products are filled, as the slots of a
// mixture of experts are. The others have zeros for both operands, so their
// tiles need no loads and no multiplies:
//
//   kb.contract [s, m, n] over [k] { a[s, m, k] if s < count[] }
//                            times { b[e[s], n, k] if s < count[] }

#ifndef KB_LIB_SCHEDULES_CONTRACTION_FILLED_H
#define KB_LIB_SCHEDULES_CONTRACTION_FILLED_H

#include "kb/Tile/Matrix.h"

namespace kb::contraction {

/// The count in the body of `a`, or null if the operands have no such form.
AsIndexOp filledCountOf(const tile::Operand &a, const tile::Operand &b);

} // namespace kb::contraction

#endif // KB_LIB_SCHEDULES_CONTRACTION_FILLED_H
