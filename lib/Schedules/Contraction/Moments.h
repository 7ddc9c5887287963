// A norm of f32 sums its terms and their squares in f64, so that a large mean
// does not drown the variance. But conversions to f64 are slow, and its
// arithmetic waits for the tensor cores. So a tile's terms are first summed in
// f32, as distances from one of them, and only those short runs are widened.
// As in any sum of f32, squares of distances past 10^18 may overflow.

#ifndef KB_LIB_SCHEDULES_CONTRACTION_MOMENTS_H
#define KB_LIB_SCHEDULES_CONTRACTION_MOMENTS_H

#include "kb/Emit/KernelEmitter.h"

namespace kb::contraction {

/// The term of f32, if `statistics` only give its mean and variance as f32.
Value termOfMoments(const Statistics &statistics);

/// A few terms of one row of statistics.
class MomentRun {
public:
  /// A null `exists` is true. Terms that exist come first.
  void add(Emitter &out, Value term, Value exists);
  /// The sum of the terms and that of their squares, in f64.
  Values widen(Emitter &out) const;

  /// The eight lanes that share a fragment's columns each give eight runs. Lane
  /// `l` gets all that they have of run `l / 4`.
  static MomentRun scatterOverLanes(BlockEmitter &out,
                                    SmallVector<MomentRun, 8> runs,
                                    bool isRagged);

private:
  void merge(Emitter &out, const MomentRun &other, bool isRagged);

  Value count, pivot, sum, squares;
};

} // namespace kb::contraction

#endif // KB_LIB_SCHEDULES_CONTRACTION_MOMENTS_H
