// One block's part of a scan.

#include "Tiling.h"

#include "kb/Emit/Sizes.h"

#include <numeric>

using namespace mlir;
using namespace kb;
using namespace kb::scan;

namespace {
class ScanEmitter : public KernelEmitter {
public:
  ScanEmitter(KernelOp kernel, func::FuncOp function, const ScanSizes &sizes,
              const Tiling &tiling)
      : KernelEmitter(kernel, function), scan(cast<ScanOp>(parts.anchors[0])),
        sizes(sizes), tiling(tiling), combiner(scan.getCombiner()),
        identity(identities(combiner, scan->getResultTypes())[0]) {
    loc = scan.getLoc();
  }

  void runTiled();
  void runSerial();

private:
  /// One element of the consumers.
  struct Element {
    Index position, fan;
    Value guard;
  };

  Indices pointAt(const Index &position) const;
  Values termsAt(ArrayRef<Element> elements);
  SmallVector<Element> ownElements();
  std::vector<Evaluation> startConsumers(ArrayRef<Element> elements);
  void writeConsumers(ArrayRef<Element> elements,
                      MutableArrayRef<Evaluation> started,
                      const Values &values);
  void writeTotals(Value total);
  Value recount();
  std::pair<Values, Value> scanTile(Values terms);

  ScanOp scan;
  ScanSizes sizes;
  Tiling tiling;
  Combiner combiner;
  Value identity;
  Index row, tile, slice;
};
} // namespace

Indices ScanEmitter::pointAt(const Index &position) const {
  Shape others(domainOf(scan));
  size_t axis = ScanOp(scan).getAxis();
  others[axis] = 1;
  Indices point = delinearize(row, others);
  point[axis] = position;
  return point;
}

/// The identity where a guard fails.
Values ScanEmitter::termsAt(ArrayRef<Element> elements) {
  SmallVector<Point> points;
  for (const Element &element : elements)
    points.push_back({pointAt(element.position), element.guard});
  skipDead(*this, scan, points, tiling.vector);
  Evaluation evaluation = evaluate(*scan.getBody(), points);
  evaluation.prefetch();
  Values terms = evaluation.yielded();
  for (auto [term, element] : llvm::zip_equal(terms, elements))
    term = select(element.guard, term, identity);
  return terms;
}

SmallVector<ScanEmitter::Element> ScanEmitter::ownElements() {
  SmallVector<Element> elements;
  int64_t size = tiling.positions * tiling.slice;
  for (int64_t i = 0; i < tiling.items * tiling.vector; ++i) {
    Index at = (thread + i / tiling.vector * tiling.threads) * tiling.vector +
               i % tiling.vector;
    Value guard = less(at, size);
    Index position = tile * tiling.positions, fan = slice * tiling.slice + at;
    if (tiling.positions == 1) {
      guard = both(guard, less(fan, sizes.fanOut));
    } else {
      guard = both(guard, less(tile * size + at, sizes.length * sizes.fanOut));
      position = position + at / tiling.slice;
      fan = at % tiling.slice;
    }
    if (!isFalse(guard))
      elements.push_back({position, fan, guard});
  }
  return elements;
}

std::vector<Evaluation>
ScanEmitter::startConsumers(ArrayRef<Element> elements) {
  std::vector<Evaluation> started;
  for (const auto &[op, attachment] : parts.consumers) {
    if (attachment.readsTotal())
      continue;
    SmallVector<Point> points;
    for (const Element &element : elements)
      points.push_back(
          {attachment.point(pointAt(element.position), element.fan),
           element.guard});
    skipDead(*this, op->getResult(0), points, tiling.vector);
    Block &body = op->getRegion(0).front();
    Evaluation &evaluation = started.emplace_back(evaluate(body, points));
    // To skip the loads of a row that is dropped costs a wait for its guard,
    // which pays only if the row is long.
    Value guard = yieldedBy(body)[0];
    if (isa<ScatterOp>(op) && evaluation.isIndependent(guard) &&
        sizes.fanOut * byteWidth(op->getResult(0).getType()) >=
            kSkippedRowBytes)
      evaluation.narrow(evaluation.values(guard));
    evaluation.prefetch();
  }
  return started;
}

void ScanEmitter::writeConsumers(ArrayRef<Element> elements,
                                 MutableArrayRef<Evaluation> started,
                                 const Values &values) {
  if (bufferOf(scan)) {
    SmallVector<Point> points;
    for (const Element &element : elements)
      points.push_back({pointAt(element.position),
                        both(element.guard, equal(element.fan, 0))});
    write(scan, points, values);
  }
  Evaluation *evaluation = started.begin();
  for (const auto &[op, attachment] : parts.consumers) {
    if (attachment.readsTotal())
      continue;
    evaluation->bind(scan, values);
    write(op, *evaluation++);
  }
}

void ScanEmitter::writeTotals(Value total) {
  for (const auto &[op, attachment] : parts.consumers) {
    if (!attachment.readsTotal())
      continue;
    Evaluation evaluation = evaluate(
        op->getRegion(0).front(), Point{attachment.point(pointAt(0), 0), {}});
    evaluation.bind(scan, {total});
    write(op, evaluation);
  }
}

/// The thread's share of the terms before the tile.
Value ScanEmitter::recount() {
  constexpr int64_t kWidth = 4;
  int64_t earlier = (tiling.tiles - 1) * tiling.positions;
  // Each warp counts a short row alone, which needs no barrier.
  int64_t lanes =
      earlier <= 16 * kbt::kWarpSize ? kbt::kWarpSize : tiling.threads;
  Index start = tile * tiling.positions;
  SmallVector<Element> elements;
  for (int64_t first = 0; first < earlier; first += lanes * kWidth) {
    Index at = thread % lanes * kWidth + first;
    for (int64_t i = 0; i < kWidth; ++i)
      elements.push_back(
          {at + i, 0, both(less(at, start), less(at + i, sizes.length))});
  }
  Value sum = identity;
  for (auto [term, element] : llvm::zip_equal(termsAt(elements), elements))
    sum = combine(combiner, sum,
                  select(less(element.position, start), term, identity));
  return emit<kbt::BlockReduceOp>(sum.getType(),
                                  combinersAttr(combiner, builder.getContext()),
                                  sum, lanes, 1)
      .getResult(0);
}

/// Gives the running values of the thread's terms in the tile, and its total.
std::pair<Values, Value> ScanEmitter::scanTile(Values terms) {
  if (tiling.positions == 1)
    return {terms, terms[0]};
  for (size_t i = 1; i < terms.size(); ++i)
    terms[i] = combine(combiner, terms[i - 1], terms[i]);
  auto widen = yieldedBy(*scan.getBody())[0].getDefiningOp<arith::ExtUIOp>();
  bool counts = combiner == Combiner::Add && widen &&
                widen.getIn().getType().isInteger(1);
  auto threads = emit<kbt::BlockScanOp>(
      combiner, terms.back(),
      counts ? builder.getI64IntegerAttr(terms.size()) : IntegerAttr());
  for (Value &term : terms)
    term = combine(combiner, threads.getBefore(), term);
  return {terms, threads.getTotal()};
}

void ScanEmitter::runTiled() {
  Index place = block;
  if (tiling.tickets) {
    Value arrivals = emit<kbt::ArriveOp>(value(0), 1, false);
    place = asIndex(make<arith::RemUIOp>(arrivals, i64(tiling.blocks)),
                    tiling.blocks);
  }
  tile = place % tiling.tiles;
  slice = place / tiling.tiles % tiling.slices;
  row = place / tiling.tiles / tiling.slices;

  SmallVector<Element> scanned;
  Index firstOwn =
      tiling.positions == 1 ? 0 : thread * tiling.positionsPerThread;
  for (int64_t i = 0; i < tiling.positionsPerThread; ++i) {
    Index position = tile * tiling.positions + firstOwn + i;
    scanned.push_back({position, 0,
                       both(less(firstOwn + i, tiling.positions),
                            less(position, sizes.length))});
  }
  Values terms = termsAt(scanned);
  SmallVector<Element> elements = ownElements();
  std::vector<Evaluation> started = startConsumers(elements);
  Value before = tiling.carry == Carry::Recount ? recount() : identity;

  auto [running, total] = scanTile(terms);
  Value image;
  if (!tiling.inRegisters) {
    image = shared(storageTypeOf(identity.getType()),
                   tiling.positionsPerThread * tiling.threads);
    SmallVector<Place> places;
    for (auto [i, each] : llvm::enumerate(running)) {
      places.push_back({firstOwn + i, {}});
      each = toStorage(each);
    }
    storeAll(running, image, places);
  }
  if (tiling.carry == Carry::LookBack)
    before = emit<kbt::LookBackOp>(combiner, total, value(place), tiling.tiles);

  Values values;
  if (image) {
    barrier();
    SmallVector<Place> places;
    for (const Element &element : elements) {
      Index own = element.position - tile * tiling.positions;
      places.push_back(
          {own, less(own, tiling.positionsPerThread * tiling.threads)});
    }
    values = loadAll(image, places);
  } else {
    for (size_t i = 0; i < elements.size(); ++i)
      values.push_back(running[i % running.size()]);
  }
  for (Value &each : values) {
    if (each.getType() != identity.getType())
      each = make<arith::TruncIOp>(identity.getType(), each);
    if (before != identity)
      each = combine(combiner, before, each);
  }
  writeConsumers(elements, started, values);
  when(both(equal(thread, 0),
            both(equal(tile, tiling.tiles - 1), equal(slice, 0))),
       [&] { writeTotals(combine(combiner, before, total)); });
  finish();
}

void ScanEmitter::runSerial() {
  row = block * tiling.threads + thread;
  int64_t width = tiling.vector * tiling.items;
  auto step = [&](const Index &first, int64_t count, Value running) {
    SmallVector<Element> elements;
    for (int64_t i = 0; i < count; ++i)
      elements.push_back({first + i, 0, {}});
    Values values = termsAt(elements);
    std::vector<Evaluation> started = startConsumers(elements);
    for (Value &each : values)
      each = running = combine(combiner, running, each);
    writeConsumers(elements, started, values);
    return running;
  };
  when(less(row, sizes.rows), [&] {
    int64_t whole = sizes.length / width;
    Value total =
        loop(0, whole, 1, identity, [&](const Index &i, ValueRange carried) {
          return Values{step(i * width, width, carried[0])};
        })[0];
    if (sizes.length % width != 0)
      total = step(whole * width, sizes.length % width, total);
    writeTotals(total);
  });
  finish();
}

void scan::emitScan(KernelOp kernel, func::FuncOp function,
                    const ScanSizes &sizes, const Tiling &tiling) {
  ScanEmitter emitter(kernel, function, sizes, tiling);
  tiling.carry == Carry::Serial ? emitter.runSerial() : emitter.runTiled();
}
