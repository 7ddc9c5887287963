// Cuts a Program into segments that run one after another. A caller can then
// free an input after the last segment that has it, and allocate an output
// before the first.

#ifndef KB_PROGRAM_SEGMENTS_H
#define KB_PROGRAM_SEGMENTS_H

#include "kb/Program/Program.h"

#include "llvm/ADT/BitVector.h"

namespace kb {

/// Each cut costs a GPU some microseconds.
constexpr size_t kMostSegments = 8;

struct Segment {
  Program program;
  /// For each buffer that it binds: which of the whole Program's that is. A
  /// temporary that outlasts a segment is bound as bytes. What an earlier
  /// segment wrote comes twice, as an input and as the output that replaces it.
  std::vector<unsigned> origins;
};

/// The fewest segments that need about as little memory at once as single
/// launches would, if the caller frees the inputs that are set in `freed`.
/// Gives none if that would save less than `leastSavedBytes`, or if the
/// Program's sizes vary, or if it replaces an input.
std::vector<Segment> cutIntoSegments(const Program &whole,
                                     const llvm::BitVector &freed,
                                     int64_t leastSavedBytes);

} // namespace kb

#endif // KB_PROGRAM_SEGMENTS_H
