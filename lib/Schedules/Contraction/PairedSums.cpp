#include "PairedSums.h"

#include "kb/Analysis/Neighbours.h"

using namespace mlir;
using namespace kb;
using namespace kb::contraction;

PairedSums::PairedSums(KernelEmitter &out, const Gemm &gemm, TileStore &store)
    : gemm(gemm), store(store),
      twin(gemm.pairedSide ? out.parts.anchors[1]->getResult(0) : Value()) {
  constexpr int64_t kLanesInRow = 4;
  MapOp neighbours = neighboursOf(out.parts.anchors[0]);
  if (!neighbours)
    return;
  store.bindMore = [&out, areRows = gemm.swapped, map = neighbours.getResult()](
                       Evaluation &epilogue, ArrayRef<Cell> cells) {
    Values others;
    for (auto [i, cell] : llvm::enumerate(cells))
      others.push_back(areRows ? exchanged(out, cell.value, kLanesInRow)
                               : cells[i ^ 1].value);
    epilogue.bind(map, others);
  };
}

void PairedSums::writeHalves(Origin tile, const Fragments &sums,
                             const Index &inWarp) {
  Fragments left{sums.layout, {}};
  left.layout.across /= 2;
  llvm::DenseMap<Value, Value> rightOf;
  for (int64_t i = 0; i < left.layout.down; ++i)
    for (int64_t j = 0; j < left.layout.across; ++j)
      for (auto [own, other] : llvm::zip_equal(
               sums.cells(i, j), sums.cells(i, j + left.layout.across))) {
        left.values.push_back(own.value);
        rightOf[own.value] = other.value;
      }
  store.bindMore = [&](Evaluation &epilogue, ArrayRef<Cell> cells) {
    epilogue.bind(twin, llvm::map_to_vector(cells, [&](const Cell &cell) {
                    return rightOf.at(cell.value);
                  }));
  };
  tile.k = tile.k / 2;
  store.write(tile, left, inWarp);
}

void PairedSums::writeFragment(Origin tile, ArrayRef<Cell> cells) {
  if (gemm.pairedSide != A)
    return store.writeCells(tile, cells);
  Cells upper(cells.take_front(2));
  for (Cell &cell : upper)
    cell.row = cell.row / 16 * 8 + cell.row % 8;
  store.bindMore = [&](Evaluation &epilogue, ArrayRef<Cell>) {
    epilogue.bind(twin, valuesOf(cells.drop_front(2)));
  };
  tile.x = tile.x / 2;
  store.writeCells(tile, upper);
}

void PairedSums::write(const Origin &tile, const Fragments &sums,
                       const Index &inWarp) {
  if (!gemm.pairedSide)
    return store.write(tile, sums, inWarp);
  if (gemm.pairedSide == B)
    return writeHalves(tile, sums, inWarp);
  for (int64_t i = 0; i < sums.layout.down; ++i)
    for (int64_t j = 0; j < sums.layout.across; ++j)
      writeFragment(tile, sums.cells(i, j));
}
