// Loads an operand that is not strided rows: a window over an image, shuffled
// channels, or something computed from what is read. Each vector has an
// asynchronous copy from wherever the operand's body reads it, and zeros land
// where its guard fails. A thread later does the body's arithmetic, in place,
// on the vectors that it copied itself, which needs no barrier of its own.

#include "kb/Tile/Mma.h"
#include "kb/Tile/TileCopy.h"

using namespace mlir;
using namespace kb;
using namespace kb::tile;

/// Chunk `c` of row `r` of a panel lies at chunk `c xor r % 8`.
static Index swizzled(Emitter &out, const SharedTile &tile, const Index &row,
                      const Index &column) {
  int64_t panel = tile.panel(), width = tile.chunk();
  Type word = out.builder.getI32Type();
  Value chunk = out.make<arith::XOrIOp>(out.toInteger(column / width % 8, word),
                                        out.toInteger(row % 8, word));
  return (column / panel * tile.rows + row) * panel +
         out.asIndex(chunk, 8) * width + column % width;
}

SmallVector<TileCopy::Piece> TileCopy::piecesOf(const Origin &origin,
                                                const TileRef &to) {
  const SharedTile &tile = to.tile;
  SmallVector<Piece> pieces;
  for (const Item &item : warps.itemsOf(
           tile.alongK ? tile.extent : tile.depth,
           (tile.alongK ? tile.depth : tile.extent) / matrix.vector)) {
    Index column = item.column * matrix.vector;
    Index x = origin.x + (tile.alongK ? item.row : column),
          k = origin.k + (tile.alongK ? column : item.row);
    Piece &piece = pieces.emplace_back();
    piece.inTile = {to.start + (tile.copy == Copy::Swizzled
                                    ? swizzled(out, tile, item.row, column)
                                    : item.row * tile.pitch + column),
                    item.guard};
    Value inMatrix = out.both(item.guard, out.both(out.less(x, matrix.extent),
                                                   out.less(k, matrix.depth)));
    for (int64_t i = 0; i < matrix.vector; ++i)
      piece.points.push_back(
          {operand.axes.pointAt(origin.batch, x + (tile.alongK ? 0 : i),
                                k + (tile.alongK ? i : 0)),
           inMatrix});
  }
  return pieces;
}

void TileCopy::copyPieces(const Origin &origin, const TileRef &to) {
  ReadOp read = operand.factor.read;
  SmallVector<Piece> pieces = piecesOf(origin, to);
  // The places that come from data are all read before the first copy.
  SmallVector<Indices> elements(pieces.size());
  if (!isAffine(read)) {
    Evaluation firsts = out.evaluate(
        operand.factor.body, llvm::map_to_vector(pieces, [](const Piece &each) {
          return each.points[0];
        }));
    firsts.check();
    for (Value index : read.getIndices())
      for (auto [element, each] :
           llvm::zip_equal(elements, firsts.indices(index)))
        element.push_back(each);
  }
  for (auto [piece, element] : llvm::zip_equal(pieces, elements)) {
    const Point &first = piece.points[0];
    Value exists = first.guard;
    if (Value guard = read.getGuard())
      exists = out.both(
          exists, out.evaluate(operand.factor.body, first).values(guard)[0]);
    Index global = element.empty()
                       ? addressAt(read, first.indices)
                       : addressOf(specOf(read.getSource().getType()), element);
    const Index &local = piece.inTile.address;
    Value globalBase = out.value(global.variablePart()),
          localBase = out.value(local.variablePart());
    out.when(piece.inTile.guard, [&] {
      out.emit<kbt::CopyAsyncOp>(source(), globalBase, global.constant(),
                                 to.buffer, localBase, local.constant(),
                                 matrix.vector * matrix.bytes,
                                 /*prefetch=*/false, /*reused=*/matrix.isNarrow,
                                 Emitter::isTrue(exists) ? Value() : exists);
    });
  }
}

std::optional<TileCopy::Work> TileCopy::startWork(const Origin &origin,
                                                  const TileRef &to) {
  if (!to.tile.isWorkedOn(matrix))
    return std::nullopt;
  SmallVector<Point> points;
  SmallVector<Place> places;
  for (const Piece &piece : piecesOf(origin, to)) {
    llvm::append_range(points, piece.points);
    for (int64_t i = 0; i < std::ssize(piece.points); ++i)
      places.push_back({piece.inTile.address + i, piece.inTile.guard});
  }
  Work work{out.evaluate(operand.factor.body, points), std::move(places)};
  for (ReadOp read : operand.factor.body.getOps<ReadOp>())
    if (read != operand.factor.read && isAffine(read))
      work.evaluation.values(read);
  return work;
}

void TileCopy::finishWork(Work &work, const TileRef &to) {
  ReadOp read = operand.factor.read;
  Values copied = out.loadAll(to.buffer, work.places);
  for (Value &each : copied)
    each = out.make<arith::BitcastOp>(read.getType(), each);
  work.evaluation.bind(read.getSource(), copied);
  work.evaluation.check();
  Values elements = work.evaluation.values(operand.factor.element);
  // With mma.sync, fragments are centred as they are loaded.
  if (to.tile.copy == Copy::Swizzled && elementType().isF32())
    for (Value &each : elements)
      each = centreTruncation(out, each);
  if (options.zeroesTail)
    for (auto [each, point] :
         llvm::zip_equal(elements, work.evaluation.points()))
      each = out.select(point.guard, each, out.zero(each.getType()));
  out.storeAll(elements, to.buffer, work.places);
}
