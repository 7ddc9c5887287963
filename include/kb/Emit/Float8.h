// Converts floats of 8 bits with integer instructions, which every target has.

#ifndef KB_EMIT_FLOAT8_H
#define KB_EMIT_FLOAT8_H

#include "kb/Emit/Emitter.h"

namespace kb {

/// Whether `type`, or its element, is such a float.
bool isFloat8(Type type);

/// `word` is an i32 with a value of `from` in the top byte of each lane. Gives
/// those exactly, as `to`: f32, or a vector of two f16 or bf16.
Value widenFloat8(Emitter &out, Value word, Type from, Type to);

/// The bits, as i8, of an f32 or f64 that is rounded as `arith.truncf` does.
Value roundToFloat8(Emitter &out, Value wide, Type to);

/// An i32 of these four of the eight bytes of `low` and `high`. It is one
/// `prmt`.
Value pickBytes(Emitter &out, Value low, Value high, ArrayRef<int64_t> which);

/// The 32 bits of `value` as another type. Either may be a vector.
Value reinterpret(Emitter &out, Value value, Type type);

} // namespace kb

#endif // KB_EMIT_FLOAT8_H
