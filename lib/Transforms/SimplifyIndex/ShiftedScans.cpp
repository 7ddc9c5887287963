#include "ShiftedScans.h"

#include "kb/Analysis/Access.h"
#include "kb/Emit/Primitives.h"

using namespace mlir;
using namespace kb;

static MapOp onlyReaderOf(Value tensor) {
  return tensor.hasOneUse() ? dyn_cast<MapOp>(readerOf(*tensor.use_begin()))
                            : MapOp();
}

/// How far behind its own position `map` reads `scan`, or 0 if it does more.
static int64_t lagOf(MapOp map, ScanOp scan) {
  Shape domain(scan.getDomain());
  SmallVector<ReadOp> reads = readsOf(map);
  llvm::erase_if(reads, [&](ReadOp read) { return read.getSource() != scan; });
  if (reads.size() != 1 || !isAffine(reads[0]) ||
      map.getDomain().size() != domain.size() ||
      shapeOf(scan) != ArrayRef(domain))
    return 0;
  size_t axis = scan.getAxis();
  int64_t length = std::exchange(domain[axis], map.getDomain()[axis]);
  if (map.getDomain() != ArrayRef(domain) || domain[axis] > 2 * length)
    return 0;
  IndexPool pool;
  Indices point = anyPointOf(domain, pool), read = elementAt(reads[0], point);
  Index lag = point[axis] - read[axis];
  read[axis] = point[axis];
  return read == point && lag.isConstant() ? lag.constant() : 0;
}

static MapOp align(MapOp map, ScanOp scan, int64_t lag) {
  size_t axis = scan.getAxis();
  OpBuilder builder(scan);
  auto moved = ScanOp::create(
      builder, scan.getLoc(),
      RankedTensorType::get(map.getDomain(), scan.getType().getElementType()),
      scan.getCombiner(), map.getDomain(), axis);
  fillBody(moved, [&](Emitter &out, Indices at) {
    at[axis] = at[axis] - lag;
    Value exists = out.inRange(at[axis], 0, scan.getDomain()[axis]);
    Evaluation old(out, *scan.getBody(), Point{at, exists}, tensorReader(out));
    Value none = out.identities(scan.getCombiner(), scan->getResultTypes())[0];
    return Values{out.select(exists, old.yielded()[0], none)};
  });
  builder.setInsertionPoint(map);
  return buildMap(builder, map.getLoc(), map.getType(), map.getDomain(),
                  [&](Emitter &out, const Indices &at) {
                    Evaluation old(out, *map.getBody(), Point{at, {}},
                                   tensorReader(out));
                    old.bind(scan, {readAt(out, moved, at)});
                    return old.yielded()[0];
                  });
}

/// Each of `maps` reads the one before, and the first reads `scan`.
static bool alignWithLast(ScanOp scan, ArrayRef<MapOp> maps) {
  MapOp last = maps.back();
  if (product(last.getDomain()) == 0)
    return false;
  auto joined = cast<MapOp>(rebuild(last));
  for (MapOp earlier : llvm::reverse(maps.drop_back())) {
    auto next = cast<MapOp>(
        rebuild(joined, [&](MapOp each) { return each == earlier; }));
    std::exchange(joined, next).erase();
  }
  int64_t lag = lagOf(joined, scan);
  if (lag > 0)
    last.getResult().replaceAllUsesWith(align(joined, scan, lag));
  joined.erase();
  return lag > 0;
}

void kb::alignShiftedScans(Block &graph) {
  // A cast, the shift, a slice and a copy.
  constexpr size_t kMostMaps = 4;
  for (ScanOp scan : llvm::to_vector(graph.getOps<ScanOp>())) {
    if (product(scan.getDomain()) == 0)
      continue;
    SmallVector<MapOp> maps;
    for (MapOp map = onlyReaderOf(scan); map && maps.size() < kMostMaps;
         map = onlyReaderOf(map))
      maps.push_back(map);
    while (!maps.empty() && !alignWithLast(scan, maps))
      maps.pop_back();
  }
}
