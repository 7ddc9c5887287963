// Part of a tile in registers, as the tensor cores lay it out. A warp holds
// fragments of 16 x 8. Of each, lane `l` has columns `2 * (l % 4)` and the
// next, in rows `l / 4` and `l / 4 + 8`. This takes each row's maximum, and
// subtracts it:
//
//   Values maxima = scores.reduceRows(out, Combiner::Max);
//   for (Value &each : maxima)
//     each = reduceAcrossLanes(out, Combiner::Max, each);
//   scores.combineRows(maxima, [&](Value x, Value max) {
//     return out.make<arith::SubFOp>(x, max);
//   });

#ifndef KB_TILE_FRAGMENTS_H
#define KB_TILE_FRAGMENTS_H

#include "kb/Emit/KernelEmitter.h"

namespace kb::tile {

/// One value, at a row and column of the tile.
struct Cell {
  Index row, column;
  Value value, guard;
};
using Cells = SmallVector<Cell, 4>;

/// The lane's four cells of the fragment that starts at `row` and `column`.
Cells cellsOfFragment(const Index &lane, const Index &row, const Index &column,
                      ValueRange values);
Values valuesOf(ArrayRef<Cell> cells);

/// Which fragments of a tile a warp holds.
struct FragmentLayout {
  int64_t down = 1, across = 1;
  Index lane, firstRow, firstColumn;
  /// Four warps share each 64 rows of a wgmma.
  int64_t rowStep = 16;

  /// For the warp at this place in a grid of warps.
  static FragmentLayout ofWarp(const Index &lane, const Index &warpM,
                               const Index &warpN, int64_t down, int64_t across,
                               bool isWgmma);

  Index rowOf(int64_t fragment) const { return firstRow + fragment * rowStep; }
  Index columnOf(int64_t fragment) const { return firstColumn + fragment * 8; }
  /// The thread has two rows for each fragment down, and two columns for each
  /// across.
  Index ownRow(int64_t i) const { return rowOf(i / 2) + lane / 4 + i % 2 * 8; }
  Index ownColumn(int64_t j) const {
    return columnOf(j / 2) + lane % 4 * 2 + j % 2;
  }
  /// Which of those a value is in.
  size_t ownRowOf(size_t value) const {
    return value / 4 / across * 2 + value % 4 / 2;
  }
  size_t ownColumnOf(size_t value) const {
    return value / 4 % across * 2 + value % 2;
  }
  size_t size() const { return 4 * down * across; }
};

struct Fragments {
  FragmentLayout layout;
  /// Four for each fragment, row by row.
  Values values;

  static Fragments filled(const FragmentLayout &layout, Value value) {
    return {layout, Values(layout.size(), value)};
  }

  llvm::MutableArrayRef<Value> fragment(int64_t i, int64_t j) {
    return llvm::MutableArrayRef(values).slice(4 * (i * layout.across + j), 4);
  }
  Cells cells(int64_t i, int64_t j) const;

  /// For each of the thread's rows, the combination of its own values.
  Values reduceRows(Emitter &out, Combiner combiner) const;
  /// Replaces each value by `combine` of it and its row's.
  void combineRows(ValueRange rows, function_ref<Value(Value, Value)> combine);
  /// The values, rounded to a `type` of 16 bits, as the registers of operand A:
  /// four for each 16 columns of each 16 rows.
  Values asOperand(BlockEmitter &out, Type type) const;
};

/// The `value`, of 32 bits, of the lane whose number differs by these bits.
Value exchanged(BlockEmitter &out, Value value, int64_t distance);
/// Combines over the four lanes that share a row.
Value reduceAcrossLanes(BlockEmitter &out, Combiner combiner, Value value);

/// Two values of 16 bits as one register.
Value packPair(BlockEmitter &out, Value low, Value high);

} // namespace kb::tile

#endif // KB_TILE_FRAGMENTS_H
