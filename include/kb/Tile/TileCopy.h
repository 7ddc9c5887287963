// Moves tiles of one operand into shared memory. This starts the copies of the
// tile at x = 128 and k = 64, in the way that `to.tile.copy` names:
//
//   TileCopy copy(out, warps, operand, matrix);
//   copy.start({{}, 128, 64}, to, barriers, slot);
//
// Schedules leave that to a `Pipeline`. Chunks may overhang a tile, and only
// TMA, mapped copies and gathers put zeros past the matrix's edges.

#ifndef KB_TILE_TILECOPY_H
#define KB_TILE_TILECOPY_H

#include "kb/Tile/SharedPlan.h"
#include "kb/Tile/SharedTile.h"
#include "kb/Tile/Warps.h"

namespace kb::tile {

/// The first element of a tile.
struct Origin {
  Indices batch;
  Index x, k;
};

/// The tensor map of a matrix that fits TMA, for boxes of whole panels.
class TensorMap {
public:
  /// Where panels divide the matrix's rows, and boxes `startOnPanels`, the map
  /// has an axis of panels, and one box takes them all.
  TensorMap(BlockEmitter &out, Value buffer, const Matrix &matrix, int64_t rows,
            int64_t panels, bool startOnPanels, bool roundsToTf32);

  /// Whether a box may start at `column`.
  bool takes(const Index &column) const {
    return !hasPanelAxis || column.isMultipleOf(width);
  }
  /// Visits the boxes that make up a tile, each with its first panel.
  void forEachBox(ArrayRef<Index> batch, const Index &row, const Index &column,
                  function_ref<void(ValueRange, int64_t panel)> visit) const;

  Value map;

private:
  BlockEmitter &out;
  int64_t width, panels;
  bool hasPanelAxis;
  SmallVector<unsigned> batchAxes;
};

/// The tensor map of an operand with windows, for boxes of one panel.
class WindowMap {
public:
  WindowMap(BlockEmitter &out, Value buffer, const Operand &operand,
            const Matrix &matrix, int64_t rows, bool roundsToTf32);

  /// Those of the box at a row and a column of the matrix.
  Values coordinatesOf(const Operand &operand, ArrayRef<Index> batch,
                       const Index &row, const Index &column) const;

  Value map;

private:
  BlockEmitter &out;
  const Matrix &matrix;
};

class TileCopy {
public:
  struct Options {
    /// Whether the next tile along k follows soon.
    bool prefetches = false;
    /// Whether two blocks of a cluster each fetch half, for both, by TMA.
    bool multicasts = false;
    /// Whether tiles reach past the end of k, where a computed element must
    /// then be zero.
    bool zeroesTail = false;
  };

  TileCopy(KernelEmitter &out, Warps &warps, Operand operand,
           const Matrix &matrix, Options options)
      : out(out), warps(warps), operand(std::move(operand)), matrix(matrix),
        options(options) {}

  Type elementType() const { return operand.factor.element.getType(); }
  /// How far into a 16-byte chunk a congruent tile starts. Tiles start at
  /// multiples of 8 both ways, so only the batch moves that.
  Index shift(ArrayRef<Index> batch) const;

  /// One thread starts a TMA copy, after it has told `barriers[slot]` the bytes
  /// to expect. All consumers start the other kinds.
  void start(const Origin &origin, const TileRef &to, const Mbarriers &barriers,
             const Index &slot);

  /// The arithmetic on the vectors that this thread copied. It takes no
  /// barrier, only the wait for the thread's own copies.
  struct Work {
    Evaluation evaluation;
    SmallVector<Place> places;
  };
  /// Starts the small reads, so that they wait with the copies.
  std::optional<Work> startWork(const Origin &origin, const TileRef &to);
  void finishWork(Work &work, const TileRef &to);

  /// For TMA: a tensor that lies as the operand's does. The tile at `2 * x`
  /// then has a half of each, from x on.
  Value twin;

private:
  /// One vector of the operand, and where it starts in shared memory.
  struct Piece {
    std::vector<Point> points;
    Place inTile;
  };

  Value source() const;
  Origin withLookups(Origin origin);
  Index batchStart(ArrayRef<Index> batch) const;
  void copyChunks(const Origin &origin, const TileRef &to,
                  const Mbarriers &barriers, const Index &slot);
  void copyPanels(const Origin &origin, const TileRef &to,
                  const Mbarriers &barriers, const Index &slot);
  void gather(const Origin &origin, const TileRef &to);
  SmallVector<Piece> piecesOf(const Origin &origin, const TileRef &to);
  void copyPieces(const Origin &origin, const TileRef &to);

  KernelEmitter &out;
  Warps &warps;
  Operand operand;
  const Matrix &matrix;
  Options options;
  /// Of the operand, and of its twin.
  std::array<std::optional<TensorMap>, 2> tensorMaps;
  std::optional<WindowMap> windowMap;
};

} // namespace kb::tile

#endif // KB_TILE_TILECOPY_H
