// Moves one step of both factors into a stage of the ring. Chunks may overhang
// a tile, and only panels are filled up with zeros: mma.sync masks the tail of
// k, and sums past the edges of m and n are never stored.

#include "BlockProgram.h"

using namespace mlir;
using namespace kb;
using namespace kb::contraction;

ReadOp BlockProgram::readOf(Side side) const {
  return problem.factorOf(contract, side).read;
}

Index BlockProgram::batchStart(Side side, const Tile &tile) const {
  return addressAt(readOf(side), problem.factorPoint(side, tile.batch, 0, 0));
}

/// Tiles start at multiples of 8 both ways, so only the batch moves an image's
/// first element within its chunk.
Index BlockProgram::imageOf(Side side, const Tile &tile,
                            const Index &slot) const {
  const Image &image = tiling.images[side];
  Index start = slot * tiling.stageElements + image.start;
  return image.aligned
             ? start
             : start + batchStart(side, tile) % problem.factors[side].chunk();
}

void BlockProgram::copyChunks(Side side, const Tile &tile, const Index &term,
                              const Index &slot) {
  const Matrix &matrix = problem.factors[side];
  const Image &image = tiling.images[side];
  Value source = bufferOf(readOf(side).getSource());
  const Index &firstRow = matrix.alongK ? tile.origin[side] : term;
  const Index &firstColumn = matrix.alongK ? term : tile.origin[side];
  int64_t numRows = matrix.alongK ? problem.extent(side) : problem.k;
  int64_t numColumns = matrix.alongK ? problem.k : problem.extent(side);
  int64_t chunk = matrix.chunk(), overhang = chunk - matrix.alignment;
  Index from = batchStart(side, tile) + firstRow * matrix.pitch + firstColumn;
  Index to = imageOf(side, tile, slot);
  Index shift = image.aligned ? 0 : batchStart(side, tile) % chunk;

  // The next step will want what follows a short piece of a row.
  bool prefetch = matrix.alongK && tiling.stepsPerBlock > 1 &&
                  image.columns * matrix.bytes < 256;
  auto copy = [&](Value guard, const Index &inMatrix, const Index &inImage,
                  int64_t width) {
    Index global = from + inMatrix, local = to + inImage;
    Value globalBase = value(global.variablePart()),
          localBase = value(local.variablePart());
    when(guard, [&] {
      emit<kbt::CopyAsyncOp>(source, globalBase, global.constant(), ring,
                             localBase, local.constant(), width * matrix.bytes,
                             prefetch, Value());
    });
  };
  switch (image.copy) {
  case Copy::Bulk:
    return elect(0, [&] {
      Index elements =
          shift + min(image.rows, numRows - firstRow) * matrix.pitch;
      Index bytes = (elements + (chunk - 1)) / chunk * 16;
      mbarrier(kbt::MbarrierKind::Expect, slot, bytes);
      Values at = {value(from - shift), value(to - shift), value(bytes),
                   value(slot)};
      emit<kbt::BulkLoadOp>(source, at[0], ring, at[1], at[2], barriers, at[3]);
    });
  case Copy::Flat:
    return deal(1, ceilDiv(image.rows * matrix.pitch + overhang, chunk),
                [&](const Index &, const Index &column, Value guard) {
                  Index at = column * chunk - shift;
                  copy(both(guard, less(at + firstRow * matrix.pitch,
                                        numRows * matrix.pitch)),
                       at, at, chunk);
                });
  case Copy::Skewed:
    return deal(image.rows, ceilDiv(image.columns + overhang, chunk),
                [&](const Index &row, const Index &column, Value guard) {
                  Index at = column * chunk -
                             (shift + row * (matrix.pitch % chunk)) % chunk;
                  guard = both(both(guard, less(firstRow + row, numRows)),
                               both(less(at, image.columns),
                                    less(firstColumn + at, numColumns)));
                  copy(guard, row * matrix.pitch + at, row * image.pitch + at,
                       chunk);
                });
  default:
    return deal(image.rows, ceilDiv(image.columns, matrix.alignment),
                [&](const Index &row, const Index &column, Value guard) {
                  Index at = column * matrix.alignment;
                  guard = both(guard, both(less(firstColumn + at, numColumns),
                                           less(firstRow + row, numRows)));
                  copy(guard, row * matrix.pitch + at, row * image.pitch + at,
                       matrix.alignment);
                });
  }
}

/// The image is panels of 128 bytes. Where those divide the matrix's rows, the
/// map has an axis of panels and one copy takes them all.
void BlockProgram::copyPanels(Side side, const Tile &tile, const Index &term,
                              const Index &slot) {
  const Matrix &matrix = problem.factors[side];
  const Image &image = tiling.images[side];
  Index row = matrix.alongK ? tile.origin[side] : term;
  Index column = matrix.alongK ? term : tile.origin[side];
  Index to = imageOf(side, tile, slot);
  int64_t numRows = matrix.alongK ? problem.extent(side) : problem.k;
  int64_t numColumns = matrix.alongK ? problem.k : problem.extent(side);
  int64_t width = problem.panel(), rows = image.rows,
          panels = image.columns / width;
  bool isWhole =
      panels > 1 && numColumns % width == 0 && column.isMultipleOf(width);

  bool isShared = side == B && tiling.loader == Loader::Multicast;
  if (isShared && matrix.alongK) {
    rows /= 2;
    row = row + block % 2 * rows;
    to = to + block % 2 * (rows * width);
    isWhole = false;
  } else if (isShared) {
    panels /= 2;
    column = column + block % 2 * (panels * width);
    to = to + block % 2 * (panels * width * rows);
  }

  Shape sizes = {isWhole ? width : numColumns, numRows},
        strides = {matrix.pitch};
  Shape box = {width, rows};
  Indices at = {isWhole ? 0 : column, row};
  auto addAxis = [&](int64_t size, int64_t stride, int64_t count,
                     const Index &first) {
    sizes.push_back(size);
    strides.push_back(stride);
    box.push_back(count);
    at.push_back(first);
  };
  if (isWhole)
    addAxis(numColumns / width, width, panels, column / width);
  if (*matrix.batchStride != 0)
    addAxis(problem.batch, *matrix.batchStride, 1, tile.batch);
  Value &map = tensorMaps[side];
  if (!map) {
    OpBuilder start = OpBuilder::atBlockBegin(&function.front());
    map =
        kbt::TensorMapOp::create(start, loc, bufferOf(readOf(side).getSource()),
                                 matrix.offset, sizes, strides, box);
  }
  for (int64_t panel = 0; panel < (isWhole ? 1 : panels); ++panel) {
    Values coordinates;
    for (const Index &each : at)
      coordinates.push_back(value(each));
    Value place = value(to + panel * image.rows * width);
    emit<kbt::TensorLoadOp>(map, coordinates, ring, place, barriers,
                            value(slot), isShared ? 3 : 0);
    at[0] = at[0] + width;
  }
}

void BlockProgram::gather(Side side, const Tile &tile, const Index &term,
                          const Index &slot) {
  bool alongK = problem.factors[side].alongK;
  const Image &image = tiling.images[side];
  SmallVector<Point> points;
  SmallVector<Place> places;
  for (int64_t first = 0; first < image.rows * image.columns;
       first += tiling.workers) {
    Indices at = delinearize(thread + first, {image.rows, image.columns});
    Index x = tile.origin[side] + at[alongK ? 0 : 1],
          k = term + at[alongK ? 1 : 0];
    Value inImage = less(thread + first, image.rows * image.columns);
    points.push_back({problem.factorPoint(side, tile.batch, x, k),
                      both(inImage, both(less(x, problem.extent(side)),
                                         less(k, problem.k)))});
    places.push_back(
        {imageOf(side, tile, slot) + at[0] * image.pitch + at[1], inImage});
  }
  Evaluation evaluation =
      evaluate(problem.factorOf(contract, side).body, points);
  evaluation.prefetch();
  storeAll(evaluation.yielded(), ring, places);
}

void BlockProgram::loadStep(const Tile &tile, const Index &term,
                            const Index &slot) {
  auto each = [&](auto applies, auto copy) {
    for (Side side : {A, B})
      if (applies(tiling.images[side]))
        (this->*copy)(side, tile, term, slot);
  };
  auto isTensor = [](const Image &image) { return image.copy == Copy::Tensor; };
  auto isGathered = [](const Image &image) {
    return image.copy == Copy::Gather;
  };
  auto copyTensors = [&] {
    int64_t elements = 0;
    for (const Image &image : tiling.images)
      elements += isTensor(image) ? image.size : 0;
    mbarrier(kbt::MbarrierKind::Expect, slot,
             elements * problem.factors[A].bytes);
    each(isTensor, &BlockProgram::copyPanels);
  };
  if (tiling.loader != Loader::All)
    return copyTensors();
  if (llvm::any_of(tiling.images, isTensor))
    elect(0, copyTensors);
  each(std::mem_fn(&Image::isMapped), &BlockProgram::copyPieces);
  each(
      [&](const Image &image) {
        return !isTensor(image) && !isGathered(image) && !image.isMapped();
      },
      &BlockProgram::copyChunks);
  // A gather waits for its loads, so the copies that do not wait go first.
  each(isGathered, &BlockProgram::gather);
}
