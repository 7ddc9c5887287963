// Emits one block's part of a contraction. Its jobs have a file each: Pipeline,
// Load, MappedLoad, Multiply, Store, Split and Statistics.

#ifndef KB_LIB_SCHEDULES_CONTRACTION_BLOCKPROGRAM_H
#define KB_LIB_SCHEDULES_CONTRACTION_BLOCKPROGRAM_H

#include "Tiling.h"

namespace kb::contraction {

/// A thread's sums are its warp's fragments, row by row. Of a fragment, lane
/// `l` has columns `2 * (l % 4)` and the next, in rows `l / 4` and `l / 4 + 8`.
class BlockProgram : public KernelEmitter {
public:
  BlockProgram(KernelOp kernel, mlir::func::FuncOp function,
               const Problem &problem, const Tiling &tiling);
  void run();

private:
  struct Tile {
    Index number, batch;
    /// The first row and column.
    std::array<Index, 2> origin;
  };
  /// One sum, at a row and column of the tile.
  struct Cell {
    Index row, column;
    Value sum, guard;
  };
  using Cells = SmallVector<Cell, 4>;
  /// A thread's share of a rectangle of work.
  struct Item {
    Index row, column;
    Value guard;
  };
  /// One vector of a factor, and where it starts in the ring.
  struct Piece {
    std::vector<Point> points;
    Place inImage;
  };
  /// Sixteen rows of a warp's sums that pass through its image together.
  struct Turn {
    int64_t fragmentsN;
    /// What this lane takes from the image, and each consumer's work on that.
    Cells cells;
    std::vector<Evaluation> epilogues;
  };

  // Pipeline.cpp
  /// The block's `which`-th tile.
  Tile tileAt(const Index &which);
  void separateFromInit();
  void openBarriers();
  void issue(const Index &step);
  void awaitStage(const Tile &tile, const Index &step, const Index &inTile);
  Values runMmaSteps(const Tile &tile, const Index &firstStep, Values sums);
  Values runWgmmaSteps(const Tile &tile, const Index &firstStep, Values sums);
  void runTiles();
  void runLoader();
  void release(const Index &step);
  void mbarrier(kbt::MbarrierKind kind, const Index &slot, const Index &amount);
  void workerBarrier();
  /// Runs `work` in one thread of a warp.
  void elect(int64_t inWarp, function_ref<void()> work);
  /// Deals rows x columns items to the first `takers` workers.
  SmallVector<Item> itemsAmong(int64_t takers, const Index &own, int64_t rows,
                               int64_t columns);
  /// Deals them to the workers: as a list, or one by one under a branch that
  /// leaves out the idle.
  SmallVector<Item> itemsOf(int64_t rows, int64_t columns);
  void deal(int64_t rows, int64_t columns,
            function_ref<void(const Index &, const Index &, Value guard)> item);

  // Load.cpp
  ReadOp readOf(Side side) const;
  Index batchStart(Side side, const Tile &tile) const;
  /// Where a factor's first element lies in the ring.
  Index imageOf(Side side, const Tile &tile, const Index &slot) const;
  void loadStep(const Tile &tile, const Index &term, const Index &slot);
  void copyChunks(Side side, const Tile &tile, const Index &term,
                  const Index &slot);
  void copyPanels(Side side, const Tile &tile, const Index &term,
                  const Index &slot);
  void gather(Side side, const Tile &tile, const Index &term,
              const Index &slot);

  // MappedLoad.cpp
  Index swizzled(const Image &image, const Index &row, const Index &column);
  SmallVector<Piece> piecesOf(Side side, const Tile &tile, const Index &term,
                              const Index &slot);
  void copyPieces(Side side, const Tile &tile, const Index &term,
                  const Index &slot);
  void computeFactors(const Tile &tile, const Index &term, const Index &slot,
                      function_ref<void()> await);

  // Multiply.cpp
  Index firstRowOf(int64_t fragment) const;
  Index firstColumnOf(int64_t fragment) const;
  Index elementOf(Side side, const Index &image, const Index &x,
                  const Index &term) const;
  Value centreTruncation(Value word);
  Values loadFragment(Side side, const Index &image, const Index &x,
                      int64_t height, const Index &term, int64_t valid);
  Values multiplySlice(ArrayRef<Index> images, const Index &term, int64_t valid,
                       Values sums);
  Values multiplyByThread(ArrayRef<Index> images, const Index &term,
                          int64_t valid, Values sums);
  Values multiply(const Tile &tile, const Index &slot, int64_t length,
                  Values sums);
  Values startWgmma(const Index &slot, Values sums);

  // Store.cpp
  Cells cellsOf(const Index &row, const Index &column, ValueRange sums) const;
  Cells cellsOf(int64_t i, int64_t j, ValueRange sums) const;
  static Values sumsOf(ArrayRef<Cell> cells);
  SmallVector<Point> pointsOf(const Tile &tile, ArrayRef<Cell> cells);
  Evaluation startConsumer(const Consumer &consumer, const Tile &tile,
                           ArrayRef<Cell> cells);
  Turn startTurn(const Tile &tile, int64_t i, int64_t first);
  std::vector<Turn> startTurnsEarly(const Tile &tile);
  Values resultsOf(const Tile &tile, ArrayRef<Cell> cells);
  Index resultStart(const Tile &tile) const;
  Place raggedEnd(const Index &which, const Index &shift, const Index &length);
  Value chunkAcrossRows(Value image, const Index &from, const Index &own);
  void storeDirectly(const Tile &tile, ArrayRef<Cell> cells,
                     llvm::MutableArrayRef<Evaluation> started = {});
  void storeByWarp(const Tile &tile, Value image, ValueRange sums);
  void storeTurned(const Tile &tile, Value image, ValueRange sums,
                   llvm::MutableArrayRef<Turn> started);
  void storeSpan(const Tile &tile, Value image);
  void storeRows(const Tile &tile, Value image);
  void storeTile(const Tile &tile, ValueRange sums,
                 llvm::MutableArrayRef<Turn> started);

  // Split.cpp
  void openInbox();
  void mergeSplits(const Tile &tile, ValueRange sums);

  // Statistics.cpp
  Values noTerms();
  Values startTotals();
  Values addTerms(const Tile &tile, ValueRange sums, Values totals);
  Values addTermsOf(const Tile &tile, ValueRange sums, Values totals,
                    bool isRagged);
  Values combineInBlock(ValueRange totals);
  void mergeTotals(const Index &member, int64_t count, ValueRange totals);
  void finishStatistics(ValueRange totals);

  const Problem &problem;
  const Tiling &tiling;
  ContractOp contract;
  Value ring, barriers;
  std::array<Value, 2> tensorMaps;
  /// Which part of a split k the block has, and where its steps are.
  Index part, firstStepOfK, numSteps, numTiles;
  Index ownWarp, warpM, warpN, warpK;
};

} // namespace kb::contraction

#endif // KB_LIB_SCHEDULES_CONTRACTION_BLOCKPROGRAM_H
