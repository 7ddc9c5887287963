// A tile of a matrix in shared memory. 128 x 64 of an operand, for wgmma:
//
//   SharedTile tile;
//   const char *whyNot = tile.layOut(Copy::Tma, matrix, 128, 64);
//
// A tile can be congruent to global memory modulo 16 bytes. With rows of 49
// halves, row 3 starts at element 147, which is 3 past an aligned chunk; the
// tile puts it 3 past a chunk too. Global memory then moves in whole aligned
// chunks, and the misalignment is paid for on chip.

#ifndef KB_TILE_SHAREDTILE_H
#define KB_TILE_SHAREDTILE_H

#include "kb/Tile/Matrix.h"

namespace kb::tile {

/// How an operand reaches shared memory.
enum class Copy : uint8_t {
  Padded,   ///< Aligned rows, by copies as wide as the rows' alignment allows.
  Flat,     ///< A tile of whole rows, as one congruent span.
  Bulk,     ///< That span, by one bulk copy.
  Skewed,   ///< A congruent span for each row, padded against bank conflicts.
  Tma,      ///< Swizzled panels by TMA, for wgmma.
  Gather,   ///< Aligned rows, by evaluating the operand's body.
  Mapped,   ///< Aligned rows, by a copy from wherever each vector lies.
  Swizzled, ///< Likewise, into the panels of wgmma.
};

inline bool fillsPanels(Copy copy) {
  return copy == Copy::Tma || copy == Copy::Swizzled;
}

/// Sizes count elements.
struct SharedTile {
  Copy copy = Copy::Padded;
  bool alongK = true;
  int64_t bytes = 0, panelBytes = 128;
  /// The part of x and of k that a copy fills.
  int64_t extent = 0, depth = 0;
  /// The room that it has.
  int64_t rows = 0, columns = 0, pitch = 0, size = 0;
  /// Whether its rows start on 16 bytes, as `ldmatrix` needs, and whether they
  /// start on 4.
  bool aligned = true, wordAligned = true;

  /// Gives why `matrix` cannot be copied so, or null. The tile is cut to the
  /// matrix, unless it is `whole`: then zeros lie past the matrix's edges,
  /// which takes TMA, a mapped copy or a gather.
  const char *layOut(Copy how, const Matrix &matrix, int64_t tileX,
                     int64_t tileK, bool whole = false);

  int64_t chunk() const { return 16 / bytes; }
  int64_t panel() const { return panelBytes / bytes; }
  bool usesMbarrier() const { return copy == Copy::Bulk || copy == Copy::Tma; }
  bool isMapped() const {
    return copy == Copy::Mapped || copy == Copy::Swizzled;
  }
  /// Whether threads work on it before it is multiplied: to compute its
  /// elements, or to centre the errors of TF32 where no fragment passes them.
  bool isWorkedOn(const Matrix &matrix) const {
    return isMapped() &&
           (matrix.computed || (copy == Copy::Swizzled && bytes == 4));
  }
};

/// A tile at its place.
struct TileRef {
  SharedTile tile;
  Value buffer;
  Index start;

  /// The address of an element, in a tile that is not swizzled.
  Index at(const Index &x, const Index &k) const {
    return start + (tile.alongK ? x * tile.pitch + k : k * tile.pitch + x);
  }
  /// The part from term `k` on, of a tile that is not swizzled.
  TileRef from(int64_t k) const { return {tile, buffer, at(0, k)}; }
  /// The same memory, with x and k exchanged.
  TileRef transposed() const;
};

/// An odd number of chunks, so that eight rows lie in different banks.
int64_t paddedPitch(int64_t columns, const Matrix &matrix);
/// The pitch that is congruent to the matrix's, leaves room for the chunks that
/// overhang a row, and conflicts least.
int64_t congruentPitch(int64_t columns, const Matrix &matrix);
/// Passes through the banks when a warp reads or writes a pair of halves for
/// each lane, in the pattern of an mma fragment.
int bankPasses(int64_t pitchInHalves, bool pairsAlongRows);

} // namespace kb::tile

#endif // KB_TILE_SHAREDTILE_H
