// What a config means for a contraction: tiles, images in shared memory, grid.
//
// A block takes one tile of the result through a ring of `stages` steps of k.
// An image of a tile can be congruent to global memory modulo 16 bytes. With
// rows of 49 halves, row 3 starts at element 147, which is 3 past an aligned
// chunk; the image puts it 3 past a chunk too. Global memory then moves in
// whole aligned chunks, and the misalignment is paid for on chip.

#ifndef KB_LIB_SCHEDULES_CONTRACTION_TILING_H
#define KB_LIB_SCHEDULES_CONTRACTION_TILING_H

#include "Problem.h"

namespace kb::contraction {

/// How a factor reaches shared memory.
enum class Copy : uint8_t {
  Padded,   ///< Aligned rows, by copies as wide as the rows' alignment allows.
  Flat,     ///< A tile of whole rows, as one congruent span.
  Bulk,     ///< That span, by one bulk copy.
  Skewed,   ///< A congruent span for each row, padded against bank conflicts.
  Tensor,   ///< Swizzled panels from the tensor copy engine, for wgmma.
  Gather,   ///< Aligned rows, by evaluating the factor's body.
  Mapped,   ///< Aligned rows, by a copy from wherever each vector lies.
  Swizzled, ///< Likewise, into the panels of wgmma.
};

inline bool fillsPanels(Copy copy) {
  return copy == Copy::Tensor || copy == Copy::Swizzled;
}

/// How the result leaves.
enum class Store : uint8_t {
  Direct, ///< From the sums' registers.
  Flat,   ///< Through an image that is one congruent span.
  Bulk,   ///< That span, by one bulk copy.
  Rows,   ///< Through an image with padded, congruent rows.
  Warp,   ///< Aligned rows, through a small image for each warp.
  Turned, ///< The sums go through such an image, and the epilogue takes
          ///< vectors.
};

/// Who issues the copies.
enum class Loader : uint8_t {
  All,       ///< The threads that multiply.
  Warp,      ///< A warp of its own.
  Multicast, ///< Likewise, and two blocks of a cluster each fetch half of B.
};

/// The places of the knobs in a config.
enum KnobId : uint8_t {
  TileM,
  TileN,
  TileK,
  WarpsM,
  WarpsN,
  WarpsK,
  Stages,
  SplitK,
  Resident,
  CopyA,
  CopyB,
  StoreC,
  Loads,
  NumKnobs
};

/// One stage's image of a factor, in elements.
struct Image {
  Copy copy = Copy::Padded;
  /// Of the part of a tile that can be inside the matrix.
  int64_t rows = 0, columns = 0;
  int64_t pitch = 0, start = 0, size = 0;
  /// Whether its rows start on 16 bytes, as `ldmatrix` needs.
  bool aligned = true;

  bool usesMbarrier() const {
    return copy == Copy::Bulk || copy == Copy::Tensor;
  }
  bool isMapped() const {
    return copy == Copy::Mapped || copy == Copy::Swizzled;
  }
};

/// Whether threads work on a factor's image before it is multiplied: to compute
/// its elements, or to centre the errors of TF32 where no fragment passes them.
inline bool worksOn(const Problem &problem, const Image &image,
                    const Matrix &matrix) {
  return image.isMapped() &&
         (matrix.computed || (image.copy == Copy::Swizzled &&
                              problem.kind == kbt::FactorKind::TF32));
}

/// Passes through the banks when a warp reads or writes a pair of halves for
/// each lane, in the pattern of an mma fragment.
int bankPasses(int64_t pitchInHalves, bool pairsAlongRows);

/// How many of `count` partial statistics one node of their tree merges.
int64_t fanInFor(int64_t count);

struct Tiling {
  Tiling(const Problem &problem, const Config &config, const Target &target);

  /// Why the config is illegal, or null. If it is, the rest may be unset.
  const char *illegal = nullptr;

  int64_t tileM, tileN, tileK, warpsM, warpsN, warpsK, stages, split;
  Store store;
  Loader loader;
  std::array<Image, 2> images;
  bool wgmma = false;

  /// A warp has this many fragments of 16 x 8 sums.
  int64_t fragmentsM = 0, fragmentsN = 0;
  int64_t tilesM = 0, tilesN = 0, tiles = 0;
  /// Steps of k: in all, for one block, and in flight at once.
  int64_t steps = 0, stepsPerBlock = 0, ahead = 0;
  /// Threads that multiply.
  int64_t workers = 0;
  /// Tiles are numbered down this many rows before moving right, so that the
  /// blocks that run together share their factors in the L2.
  int64_t bandRows = 1;
  /// Whether a block takes several tiles, and whether a cluster sums the
  /// splits.
  bool loops = false, clusterSplit = false;

  /// With statistics: the sets of tiles that share theirs, the kept positions
  /// of a thread, and the rows and pitch of the image that combines those.
  int64_t groups = 1, totalsPerThread = 0, totalsSharers = 0, totalsPitch = 0;

  int64_t stageElements = 0;
  /// The result's image, or the partial sums of a split.
  int64_t resultPitch = 0, resultAtByte = 0, resultBytes = 0;
  /// The columns of a warp's own image.
  int64_t warpColumns = 0;
  /// Whether the epilogue's large reads wait in registers from the tile's
  /// start.
  bool readsEarly = false;
  int64_t barriersAtByte = 0, sharedBytes = 0, registers = 0;
  /// How many blocks a multiprocessor could hold.
  int64_t fit = 0;
  Grid grid;

  int64_t tile(Side side) const { return side == A ? tileM : tileN; }
  bool splits() const { return split * warpsK > 1; }
  int64_t fragmentsInTile() const { return tileM / 16 * (tileN / 8); }
  bool hasMappedCopies() const {
    return images[A].isMapped() || images[B].isMapped();
  }

private:
  const char *divide(const Problem &problem, int64_t resident,
                     const Target &target);
  const char *groupTiles(const Problem &problem);
  const char *checkInstructions(const Problem &problem,
                                const Target &target) const;
  const char *layOutFactor(const Problem &problem, Side side);
  const char *layOutResult(const Problem &problem);
  const char *fitOnChip(const Problem &problem, const Target &target);
};

/// Fills `function` with the block's program.
void emitContraction(KernelOp kernel, mlir::func::FuncOp function,
                     const Problem &problem, const Tiling &tiling);

} // namespace kb::contraction

#endif // KB_LIB_SCHEDULES_CONTRACTION_TILING_H
