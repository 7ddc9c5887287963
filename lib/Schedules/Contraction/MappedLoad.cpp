// Loads a factor that is not strided rows: a window over an image, shuffled
// channels, or something computed from what is read. Each vector has an
// asynchronous copy from wherever the factor's body reads it, and zeros land
// where its guard fails. A thread later does the body's arithmetic, in place,
// on the vectors that it copied itself, which needs no barrier of its own.

#include "BlockProgram.h"

using namespace mlir;
using namespace kb;
using namespace kb::contraction;

/// Chunk `c` of row `r` of a panel lies at chunk `c xor r % 8`.
Index BlockProgram::swizzled(const Image &image, const Index &row,
                             const Index &column) {
  int64_t panel = problem.panel(), width = panel / 8;
  Type word = builder.getI32Type();
  Value chunk = make<arith::XOrIOp>(toInteger(column / width % 8, word),
                                    toInteger(row % 8, word));
  return (column / panel * image.rows + row) * panel +
         asIndex(chunk, 8) * width + column % width;
}

SmallVector<BlockProgram::Piece> BlockProgram::piecesOf(Side side,
                                                        const Tile &tile,
                                                        const Index &term,
                                                        const Index &slot) {
  const Matrix &matrix = problem.factors[side];
  const Image &image = tiling.images[side];
  // wgmma reads whole slices of k, which must be zero past its end.
  int64_t depth = std::min(tiling.tileK, problem.k);
  if (tiling.wgmma)
    depth = roundUp(depth, problem.slice());
  int64_t width = std::min(tiling.tile(side), problem.extent(side));
  SmallVector<Piece> pieces;
  for (const Item &item :
       itemsOf(matrix.alongK ? width : depth,
               (matrix.alongK ? depth : width) / matrix.vector)) {
    Index column = item.column * matrix.vector;
    Index x = tile.origin[side] + (matrix.alongK ? item.row : column),
          k = term + (matrix.alongK ? column : item.row);
    Piece &piece = pieces.emplace_back();
    piece.inImage = {imageOf(side, tile, slot) +
                         (image.copy == Copy::Swizzled
                              ? swizzled(image, item.row, column)
                              : item.row * image.pitch + column),
                     item.guard};
    Value inMatrix = both(
        item.guard, both(less(x, problem.extent(side)), less(k, problem.k)));
    for (int64_t i = 0; i < matrix.vector; ++i)
      piece.points.push_back(
          {problem.factorPoint(side, tile.batch, x + (matrix.alongK ? 0 : i),
                               k + (matrix.alongK ? i : 0)),
           inMatrix});
  }
  return pieces;
}

void BlockProgram::copyPieces(Side side, const Tile &tile, const Index &term,
                              const Index &slot) {
  const Matrix &matrix = problem.factors[side];
  Factor factor = problem.factorOf(contract, side);
  for (const Piece &piece : piecesOf(side, tile, term, slot)) {
    const Point &first = piece.points[0];
    Value exists = first.guard;
    if (Value guard = factor.read.getGuard())
      exists = both(exists, evaluate(factor.body, first).values(guard)[0]);
    Index global = addressAt(factor.read, first.indices);
    const Index &local = piece.inImage.address;
    Value globalBase = value(global.variablePart()),
          localBase = value(local.variablePart());
    when(piece.inImage.guard, [&] {
      emit<kbt::CopyAsyncOp>(
          bufferOf(factor.read.getSource()), globalBase, global.constant(),
          ring, localBase, local.constant(), matrix.vector * matrix.bytes,
          /*prefetch=*/false, isTrue(exists) ? Value() : exists);
    });
  }
}

/// The small reads start before `await`, so that they wait with the copies.
void BlockProgram::computeFactors(const Tile &tile, const Index &term,
                                  const Index &slot,
                                  function_ref<void()> await) {
  struct Work {
    Factor factor;
    Evaluation evaluation;
    SmallVector<Place> places;
  };
  SmallVector<Work, 2> all;
  for (Side side : {A, B}) {
    if (!worksOn(problem, tiling.images[side], problem.factors[side]))
      continue;
    SmallVector<Point> points;
    SmallVector<Place> places;
    for (const Piece &piece : piecesOf(side, tile, term, slot)) {
      llvm::append_range(points, piece.points);
      for (int64_t i = 0; i < std::ssize(piece.points); ++i)
        places.push_back({piece.inImage.address + i, piece.inImage.guard});
    }
    Factor factor = problem.factorOf(contract, side);
    Work &work = all.emplace_back(
        Work{factor, evaluate(factor.body, points), std::move(places)});
    for (ReadOp read : factor.body.getOps<ReadOp>())
      if (read != factor.read && isAffine(read))
        work.evaluation.values(read);
  }
  await();
  for (auto &[factor, evaluation, places] : all) {
    Values copied = loadAll(ring, places);
    for (Value &each : copied)
      each = make<arith::BitcastOp>(factor.read.getType(), each);
    evaluation.bind(factor.read.getSource(), copied);
    Values elements = evaluation.yielded();
    // With mma.sync, fragments are centred and masked as they are loaded.
    if (tiling.wgmma && problem.kind == kbt::FactorKind::TF32)
      for (Value &each : elements)
        each = centreTruncation(each);
    if (tiling.wgmma && problem.k % tiling.tileK != 0)
      for (auto [each, point] : llvm::zip_equal(elements, evaluation.points()))
        each = select(point.guard, each, zero(each.getType()));
    storeAll(elements, ring, places);
  }
}
