#include "Transposition.h"

#include "kb/Emit/Sizes.h"

#include <numeric>

using namespace mlir;
using namespace kb;

/// The axis along which `read` is contiguous, if `writeAxis` strides over it.
static std::optional<unsigned> turnedAxisOf(ReadOp read, unsigned writeAxis) {
  IndexAnalysis analysis;
  Index address = addressOf(specOf(read.getSource().getType()),
                            analysis.get(read.getIndices()));
  if (!address.isLinear() || strideAlong(read, writeAxis) <= 1)
    return std::nullopt;
  for (unsigned axis = 0; axis < read->getBlock()->getNumArguments(); ++axis)
    if (strideAlong(read, axis) == 1)
      return axis;
  return std::nullopt;
}

/// The cost of `op` where threads walk `axis` first, and vectors stay on it.
static BodyCost costAlong(Operation *op, unsigned axis) {
  Shape others(domainOf(op));
  int64_t size = std::exchange(others[axis], 1);
  auto pointAt = [&](const Index &at) {
    Indices point = delinearize(at / size, others);
    point[axis] = at % size;
    return point;
  };
  BodyCost cost;
  cost.addReads(op, pointAt);
  cost.addWrite(op->getResult(0), pointAt);
  for (BodyCost::Access &access : cost.accesses) {
    access.maxWidth = std::gcd(access.maxWidth, size);
    // Each read is turned, or not, by itself.
    access.window.clear();
    access.isInWindow = false;
  }
  return cost;
}

std::optional<Transposition> Transposition::find(Operation *op,
                                                 unsigned writeAxis) {
  constexpr int64_t kFewestPoints = 1024;
  constexpr size_t kMostReads = 4;
  if (!isa<MapOp>(op) || product(domainOf(op)) < kFewestPoints)
    return std::nullopt;
  Transposition found;
  for (auto [i, read] : llvm::enumerate(readsOf(op))) {
    std::optional<unsigned> axis = turnedAxisOf(read, writeAxis);
    if (axis && found.reads.size() < kMostReads &&
        (found.reads.empty() || *axis == found.readAxis)) {
      found.readAxis = *axis;
      found.reads.push_back(i);
    }
  }
  if (found.reads.empty())
    return std::nullopt;
  found.domain = Shape(domainOf(op));
  found.writeAxis = writeAxis;
  found.rest = costAlong(op, writeAxis);
  BodyCost across = costAlong(op, found.readAxis);
  for (size_t i : llvm::reverse(found.reads)) {
    found.loads.accesses.push_back(across.accesses[i]);
    found.rest.accesses.erase(found.rest.accesses.begin() + i);
  }
  return found;
}

static Shape tilesOf(const Transposition &turn,
                     const Transposition::Tile &tile) {
  Shape tiles = turn.domain;
  tiles[turn.readAxis] = ceilDiv(tiles[turn.readAxis], tile.across);
  tiles[turn.writeAxis] = ceilDiv(tiles[turn.writeAxis], tile.along());
  return tiles;
}

/// Rows are one word longer than they need be, so that a column lies in many
/// banks: at a pitch of 33 words, rows 0, 1 and 2 start in banks 0, 1 and 2.
static int64_t pitchOf(const Transposition::Tile &tile, int64_t bytes) {
  return tile.along() + std::max<int64_t>(1, 4 / bytes);
}

int64_t Transposition::blocks(const Tile &tile) const {
  return product(tilesOf(*this, tile));
}

int64_t Transposition::sharedBytes(const Tile &tile) const {
  int64_t sum = 0;
  for (const BodyCost::Access &access : loads.accesses) {
    auto bytes = static_cast<int64_t>(access.bytes);
    sum += roundUp(tile.across * pitchOf(tile, bytes) * bytes, 16);
  }
  return sum;
}

StreamCost Transposition::cost(const Tile &tile, double bytes) const {
  auto items = static_cast<double>(tile.items);
  auto turned = static_cast<double>(tile.vector * reads.size());
  StreamCost cost{bytes, blocks(tile), tile.threads};
  cost.registers = std::min<int64_t>(
      255, 24 + tile.vector * tile.items *
                    static_cast<int64_t>(loads.bytes() + rest.bytes()) / 8);
  cost.sharedBytes = sharedBytes(tile);
  cost.rounds = 1.2;
  cost.instructions =
      30 + items * (8 + loads.instructions(tile.vector) +
                    rest.instructions(tile.vector) + 2 * turned);
  cost.memoryCycles = items * (loads.memoryCycles(tile.vector) +
                               rest.memoryCycles(tile.vector) + 2 * turned);
  // Memory is fastest for runs of whole lines, on both sides.
  auto waste = [&](unsigned axis, int64_t run, double width) {
    return run >= domain[axis]
               ? 0
               : std::max(0.0, 128 / (static_cast<double>(run) * width) - 1);
  };
  cost.bytes *=
      1 + (waste(readAxis, tile.across, loads.accesses[0].bytes) +
           waste(writeAxis, tile.along(), rest.accesses.back().bytes)) /
              8;
  return cost;
}

void Transposition::emit(KernelEmitter &out, const Tile &tile) const {
  Operation *op = out.parts.lone;
  Shape tiles = tilesOf(*this, tile);
  Indices corner = delinearize(out.block, tiles);
  // Gives the thread's elements, as places in the tile and points.
  auto walk = [&](bool reading, SmallVectorImpl<Indices> &places) {
    SmallVector<Point> points;
    for (int64_t i = 0; i < tile.items * tile.vector; ++i) {
      Index at = (out.thread + i / tile.vector * tile.threads) * tile.vector +
                 i % tile.vector;
      Index row = reading ? at % tile.across : at / tile.along();
      Index column = reading ? at / tile.across : at % tile.along();
      places.push_back({row, column});
      Indices point = corner;
      point[readAxis] = point[readAxis] * tile.across + row;
      point[writeAxis] = point[writeAxis] * tile.along() + column;
      Value inside = out.less(point[readAxis], domain[readAxis]);
      points.push_back({point, out.both(inside, out.less(point[writeAxis],
                                                         domain[writeAxis]))});
    }
    skipDead(out, op->getResult(0), points, tile.vector);
    return out.evaluate(op->getRegion(0).front(), points);
  };
  auto placesIn = [&](Type type, ArrayRef<Indices> places) {
    return llvm::map_to_vector(places, [&](const Indices &place) {
      return Place{place[0] * pitchOf(tile, byteWidth(type)) + place[1], {}};
    });
  };
  SmallVector<Indices> filled, taken;
  Evaluation before = walk(true, filled), after = walk(false, taken);
  SmallVector<ReadOp> all = readsOf(op);
  for (size_t i : reads)
    before.values(all[i]);
  Values images;
  // Placed by hand, so that the maps of one launch share the room.
  int64_t atByte = 0;
  for (size_t i : reads) {
    Type type = storageTypeOf(all[i].getType());
    int64_t count = tile.across * pitchOf(tile, byteWidth(type));
    images.push_back(out.shared(type, count, atByte));
    atByte += roundUp(count * byteWidth(type), 16);
    Values elements = before.values(all[i]);
    for (Value &each : elements)
      each = out.toStorage(each);
    out.storeAll(elements, images.back(), placesIn(type, filled));
  }
  out.barrier();
  for (auto [i, image] : llvm::zip_equal(reads, images)) {
    Type type = all[i].getType();
    Values elements = out.loadAll(image, placesIn(type, taken));
    for (Value &each : elements)
      if (each.getType() != type)
        each = out.make<arith::TruncIOp>(type, each);
    after.define(all[i], elements);
  }
  out.write(op, after);
}
