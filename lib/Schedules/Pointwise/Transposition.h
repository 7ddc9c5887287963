// The reads of a map that are contiguous along another axis than its result,
// and the tile of shared memory that turns them.

#ifndef KB_LIB_SCHEDULES_TRANSPOSITION_H
#define KB_LIB_SCHEDULES_TRANSPOSITION_H

#include "../Common.h"

namespace kb {

struct Transposition {
  /// A block's part of the domain, and how its threads take it.
  struct Tile {
    int64_t threads, vector, items;
    /// Its size along `readAxis`.
    int64_t across;

    int64_t size() const { return threads * vector * items; }
    /// Its size along `writeAxis`.
    int64_t along() const { return size() / across; }
  };

  /// Null if `op` has no such read.
  static std::optional<Transposition> find(Operation *op, unsigned writeAxis);

  int64_t blocks(const Tile &tile) const;
  int64_t sharedBytes(const Tile &tile) const;
  StreamCost cost(const Tile &tile, double bytes) const;
  void emit(KernelEmitter &out, const Tile &tile) const;

  Shape domain;
  unsigned readAxis = 0, writeAxis = 0;
  /// Places in `readsOf`.
  SmallVector<size_t> reads;
  /// Before the tile, and after it.
  BodyCost loads, rest;
};

} // namespace kb

#endif // KB_LIB_SCHEDULES_TRANSPOSITION_H
