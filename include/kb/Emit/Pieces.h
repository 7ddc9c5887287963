// An f32 as three bf16, whose products the tensor cores can take:
//
//   x = p0 + p1 / 2^7 + p2 / 2^16
//
// The scales keep every bit of the smallest f32, which lie below bf16's, and
// are small enough that no product of pieces is much larger than x * y. An
// infinity or a NaN is its first piece, and the others then mean nothing. That
// piece is 0 only for 0, so the products of first pieces meet infinities as
// those of f32 do. The rest count only if that sum is finite.
//
// On a contraction of bf16, `kb.pieces = 16` says that each 48 terms are the
// first pieces of 16 elements, then their second and their third. It sums the
// products of those elements. Schedules leave out the three smallest of the
// nine products of pieces, which lie below an f32's last place.

#ifndef KB_EMIT_PIECES_H
#define KB_EMIT_PIECES_H

#include "kb/Emit/Emitter.h"

namespace kb {

constexpr int64_t kPieces = 3;
/// Piece i is scaled up by 2 to this power.
constexpr std::array<int, kPieces> kPieceShifts = {0, 7, 16};

Value isFinite(Emitter &out, Value x);

/// The piece `which` of `x`.
Value cutPiece(Emitter &out, Value x, const Index &which);

/// A factor at `term`, as the float `type`: its element at a first piece, and 0
/// at the others. `pieceAt` gives the body's value at a term, in that type.
Value joinPieces(Emitter &out, int64_t run, const Index &term, Type type,
                 function_ref<Value(const Index &)> pieceAt);

} // namespace kb

#endif // KB_EMIT_PIECES_H
