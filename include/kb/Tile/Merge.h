// Merges the partial results of several blocks through scratch memory. The last
// block to arrive combines all of them in a fixed order, so the bits do not
// depend on which that is. Four blocks add up a value for each thread:
//
//   Merge merge(out, sum.getType(), 4 * threads);
//   auto at = [&](Index part) { return Place{part * threads + out.thread}; };
//   merge.publish(0, sum, at(out.block));
//   merge.arrive(0, 1);
//   out.when(merge.isLastOf(4), [&] {
//     Values total = foldParts(
//         out, {.end = 4}, zero,
//         [&](const Index &part) { return Values{merge.fetch(0, at(part))}; },
//         [&](ValueRange a, ValueRange b) { return out.combine(add, a, b); });
//   });

#ifndef KB_TILE_MERGE_H
#define KB_TILE_MERGE_H

#include "kb/Emit/KernelEmitter.h"

namespace kb::tile {

class Merge {
public:
  /// Makes a buffer of `size` elements for each type.
  Merge(KernelEmitter &out, mlir::TypeRange types, int64_t size);

  void publish(size_t buffer, ArrayRef<Value> values, ArrayRef<Place> places);
  /// Every thread of the block must come here, at most once a launch. The block
  /// belongs to `group`, of `groups` that merge apart.
  void arrive(const Index &group, int64_t groups);
  /// Whether all of the group's `count` blocks have now arrived.
  Value isLastOf(int64_t count);
  Value fetch(size_t buffer, const Place &place);
  /// Neighbours move as vectors.
  Values fetchAll(size_t buffer, ArrayRef<Place> places);

private:
  Value fromStorage(size_t buffer, Value stored);

  KernelEmitter &out;
  SmallVector<Type> types;
  Values buffers;
  Value arrivals;
};

/// The parts from `first` to `end`, `step` apart. `unroll` of them, which must
/// divide their number, are fetched at once.
struct PartRange {
  Index first;
  int64_t end = 0, step = 1, unroll = 1;
};

/// Combines the parts in order. If one trip takes them all, `identity` may be
/// empty.
Values foldParts(Emitter &out, const PartRange &range, ValueRange identity,
                 function_ref<Values(const Index &part)> fetch,
                 function_ref<Values(ValueRange, ValueRange)> combine);

} // namespace kb::tile

#endif // KB_TILE_MERGE_H
