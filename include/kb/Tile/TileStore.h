// Applies an epilogue to a tile's accumulators, and stores what it gives:
//
//   StoreLayout layout;
//   const char *whyNot = layout.layOut(Store::Warp, result, 128, 64, 8, 8);
//   layout.atByte = plan.take(layout.bytes);
//   ...
//   TileStore store(out, warps, epilogue, result, layout);
//   store.write({batch, firstRow, firstColumn}, accumulators);
//
// A lane's accumulators are pairs in eight different rows, so they usually pass
// through shared memory and leave as aligned 16-byte chunks. A span's ragged
// ends go one by one.

#ifndef KB_TILE_TILESTORE_H
#define KB_TILE_TILESTORE_H

#include "kb/Tile/Fragments.h"
#include "kb/Tile/TileCopy.h"

namespace kb::tile {

/// How a result leaves.
enum class Store : uint8_t {
  Direct, ///< From the accumulators' registers.
  Flat,   ///< Through a shared tile that is one congruent span.
  Bulk,   ///< That span, by one bulk copy.
  Rows,   ///< Through a shared tile with padded, congruent rows.
  Warp,   ///< Aligned rows, through a small tile for each warp.
  Staged, ///< The accumulators go through such a tile, and the epilogue takes
          ///< vectors.
  Tma,    ///< Through small swizzled tiles for each warp, which TMA stores.
};

/// Plain data, for cost models.
struct StoreLayout {
  Store store = Store::Direct;
  int64_t tileM = 0, tileN = 0;
  /// The room in shared memory. TMA needs it aligned to 1024 bytes.
  int64_t pitch = 0, bytes = 0, atByte = 0;
  /// The columns of a warp's own tile.
  int64_t warpColumns = 0;
  /// For a staged store: a warp's tile has all 16 rows of so many columns, and
  /// then of the next, `pitch` further on. With 0 it has whole rows.
  int64_t run = 0;

  /// Gives why `result` cannot be stored so, or null. Each of `warps` has
  /// `across` fragments in a row.
  const char *layOut(Store how, const Matrix &result, int64_t rows,
                     int64_t columns, int64_t warps, int64_t across);

  /// The size of a warp's own tile.
  int64_t warpElements() const {
    return (run > 0 ? warpColumns / run : 16) * pitch;
  }
  /// A staged store takes 16 rows of `warpColumns` at a time.
  int64_t numBatches(int64_t down, int64_t across) const {
    return down * ceilDiv(8 * across, warpColumns);
  }
  /// Whether each warp goes its own way, with no barrier.
  bool isByWarp() const {
    return store == Store::Warp || store == Store::Staged ||
           store == Store::Tma;
  }
};

class TileStore {
public:
  /// Binds whatever else of the kernel the epilogue reads at these cells.
  using Binder = std::function<void(Evaluation &, ArrayRef<Cell>)>;

  TileStore(KernelEmitter &out, Warps &warps, Epilogue epilogue,
            const Matrix &result, const StoreLayout &layout)
      : out(out), warps(warps), epilogue(std::move(epilogue)), result(result),
        layout(layout) {}

  /// Points of the product's domain, guarded by the matrix's edges.
  SmallVector<Point> pointsOf(const Origin &tile, ArrayRef<Cell> cells);

  /// For a staged store: loads what the epilogue reads element for element,
  /// such as a residual, so that it arrives while the tile multiplies. That is
  /// for the first `batches`; `write` keeps as far ahead, or further.
  void readEarly(const Origin &tile, const FragmentLayout &fragments,
                 int64_t batches);
  /// The room in shared memory must be free. `inWarp` numbers the warps.
  void write(const Origin &tile, const Fragments &sums, const Index &inWarp);
  /// Stores any cells directly, whatever the layout says.
  void writeCells(const Origin &tile, ArrayRef<Cell> cells,
                  llvm::MutableArrayRef<Evaluation> epilogues = {});
  /// Waits until the copies that `write` started have read shared memory.
  void drain();

  Binder bindMore;
  /// For a staged store, with the cells that a lane takes from a batch: before
  /// they have their values, and after.
  std::function<void(const Origin &, ArrayRef<Cell>)> readMore, takeMore;

private:
  /// Sixteen rows of a warp's accumulators that are staged together.
  struct Batch {
    int64_t across;
    /// What this lane takes from shared memory, and each consumer's work on it.
    Cells cells;
    std::vector<Evaluation> epilogues;
  };

  Evaluation startConsumer(const Consumer &consumer, const Origin &tile,
                           ArrayRef<Cell> cells);
  void bind(Evaluation &evaluation, ArrayRef<Cell> cells);
  Values resultsOf(const Origin &tile, ArrayRef<Cell> cells);
  Value output() const { return out.bufferOf(epilogue.results()[0]); }
  Index resultStart(const Origin &tile) const;

  // WarpStore.cpp
  void storeByWarp(const Origin &tile, Value staging, const Index &own,
                   const Fragments &sums);
  void storeByTma(const Origin &tile, Value staging, const Index &own,
                  const Fragments &sums);
  void startBatch(const Origin &tile, const FragmentLayout &fragments);
  void storeStaged(const Origin &tile, Value staging, const Index &own,
                   const Fragments &sums);

  // BlockStore.cpp
  void storeByBlock(const Origin &tile, Value staging, const Fragments &sums);
  Place raggedEnd(const Index &which, const Index &shift, const Index &length);
  Value chunkAcrossRows(Value staging, const Index &from, const Index &own);
  void storeSpan(const Origin &tile, Value staging);
  void storeRows(const Origin &tile, Value staging);

  KernelEmitter &out;
  Warps &warps;
  Epilogue epilogue;
  const Matrix &result;
  const StoreLayout &layout;
  /// Those of this tile whose loads have been issued.
  std::deque<Batch> started;
  std::optional<TensorMap> tensorMap;
};

/// Issues the loads of what `primitive` reads of tensors that are as large as
/// the `elements` of a product, and that do not depend on it.
void readLarge(mlir::Operation *primitive, Evaluation &evaluation,
               int64_t elements);

} // namespace kb::tile

#endif // KB_TILE_TILESTORE_H
