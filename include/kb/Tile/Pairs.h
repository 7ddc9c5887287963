// Computes two neighbouring elements of 16 bits in one register. Element by
// element, a decoder of weights spends most of its time on conversions, which
// have an eighth of the rate of arithmetic. This gives the same bits without
// them. For (code - 8) * scale in bf16, and a code of 4 bits:
//
//   bits = both codes, each in its half | 0x43004300    // 128 + code
//   pair = (bits - 136) * scale                         // bf16x2

#ifndef KB_TILE_PAIRS_H
#define KB_TILE_PAIRS_H

#include "kb/Emit/BlockEmitter.h"

namespace kb::tile {

/// As `packPair`, for any two values of f16 or bf16 that have been emitted.
Value computePair(BlockEmitter &out, Value low, Value high);

} // namespace kb::tile

#endif // KB_TILE_PAIRS_H
