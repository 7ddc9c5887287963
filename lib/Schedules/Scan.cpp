// The scan schedule: a scan, with the maps and scatters that read it.
//
// Each position of the scan fans out to some elements of its consumers: 1 for a
// running sum, a whole row where rows are kept or dropped. A block takes
// `threads * vector * items` such elements, which is a tile of positions or a
// slice of one position's fan-out. It starts their loads, scans its tile, finds
// what came before the tile, and stores. `carry` says how it finds that:
//
//   none       one tile is the whole row
//   recount    the block reads the earlier terms again
//   look_back  blocks publish their totals, and each combines those before it
//   serial     no tiles: one thread walks a whole row

#include "Common.h"

#include <cmath>
#include <numeric>

using namespace mlir;
using namespace kb;

namespace {
enum class Carry : uint8_t { None, Recount, LookBack, Serial };

struct ScanSizes {
  int64_t rows, length, fanOut = 1;
};

/// A config, and the sizes that follow from it.
struct Tiling {
  Carry carry;
  int64_t threads, vector, items;
  /// A block has `positions` by `slice` elements.
  int64_t positions, slice, tiles, slices, blocks, positionsPerThread;
  /// Whether the threads that scan a position are those that need it.
  bool inRegisters;
  /// Whether blocks take their tiles in the order in which they start. That
  /// lets them wait for each other in a grid larger than the GPU holds.
  bool tickets;

  Tiling(const Config &config, const ScanSizes &sizes, const Target &target)
      : carry(static_cast<Carry>(config[0])), threads(config[1]),
        vector(config[2]), items(config[3]) {
    int64_t elements = threads * vector * items;
    slice = std::min(sizes.fanOut, elements);
    positions = elements / slice;
    // Tiles that start at multiples of 16 keep their vectors aligned.
    if (positions > 16 && positions < sizes.length)
      positions -= positions % 16;
    tiles = ceilDiv(sizes.length, positions);
    slices = ceilDiv(sizes.fanOut, slice);
    blocks = carry == Carry::Serial ? ceilDiv(sizes.rows, threads)
                                    : sizes.rows * slices * tiles;
    positionsPerThread = ceilDiv(positions, threads);
    inRegisters = positions == 1 || (sizes.fanOut == 1 && items == 1);
    tickets =
        carry == Carry::LookBack &&
        blocks > int64_t(target.numSms) *
                     target.blocksPerSm(threads, sharedBytes() + 1024, 64);
  }

  /// For values of up to 8 bytes.
  int64_t sharedBytes() const {
    return inRegisters ? 0 : positionsPerThread * threads * 8;
  }
};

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

class Scan : public Schedule {
public:
  Scan(const KernelParts &parts, const Target &target);

  StringRef schedule() const override { return "scan"; }
  int version() const override { return 1; }
  const char *whyIllegal(const Config &config) const override;
  double estimateUs(const Config &config) const override;

  std::vector<double> features() const override {
    return {std::log2(sizes.rows), std::log2(sizes.length),
            std::log2(sizes.fanOut), std::log2(consumers.bytes() + 1),
            std::log2(terms.memoryCycles(1) + 1)};
  }

  Grid grid(const Config &config) const override {
    Tiling tiling(config, sizes, target);
    // The registers that `Tiling::tickets` counts on must be a promise.
    bool ordered = tiling.carry == Carry::LookBack && !tiling.tickets;
    return {tiling.blocks, tiling.threads, 1,
            ordered ? ceilDiv(tiling.blocks, target.numSms) : 1, ordered};
  }

  void emit(KernelOp kernel, const Config &config,
            func::FuncOp function) const override {
    Tiling tiling(config, sizes, target);
    ScanEmitter emitter(kernel, function, sizes, tiling);
    tiling.carry == Carry::Serial ? emitter.runSerial() : emitter.runTiled();
  }

private:
  void forEachCandidate(const Values &values, Visitor visit) const override;

  Target target;
  ScanSizes sizes;
  double bytes;
  /// Whether a scatter takes one element for each position.
  bool compacts = false;
  /// Along the scan's axis, along the consumers' elements, and across rows.
  BodyCost terms, consumers, acrossRows;
};

Scan::Scan(const KernelParts &parts, const Target &target) : target(target) {
  auto scan = cast<ScanOp>(parts.anchors[0]);
  Shape others(scan.getDomain());
  sizes.length = std::exchange(others[scan.getAxis()], 1);
  sizes.rows = product(others);
  bytes = trafficOf(scan->getParentOfType<KernelOp>());
  auto pointAt = [&](const Index &position) {
    Indices point(others.size());
    point[scan.getAxis()] = position;
    return point;
  };
  terms.addReads(scan, pointAt);
  acrossRows.addReads(scan,
                      [&](const Index &at) { return delinearize(at, others); });
  if (llvm::any_of(scan->getUsers(), llvm::IsaPred<YieldOp>))
    consumers.addWrite(scan, pointAt);
  for (const Consumer &consumer : parts.consumers) {
    if (consumer.attachment.readsTotal())
      continue;
    sizes.fanOut = consumer.attachment.fanOut();
    auto elementAt = [&](const Index &at) {
      return consumer.attachment.point(pointAt(at / sizes.fanOut),
                                       at % sizes.fanOut);
    };
    consumers.addReads(consumer.op, elementAt);
    consumers.addWrite(consumer.op->getResult(0), elementAt);
    // A scatter moves what one position fans out to as a whole.
    if (isa<ScatterOp>(consumer.op)) {
      compacts = sizes.fanOut == 1;
      BodyCost::Access &write = consumers.accesses.back();
      write.maxWidth =
          std::gcd(sizes.fanOut, 16 / static_cast<int64_t>(write.bytes));
    }
  }
  int64_t elements = sizes.length * sizes.fanOut;
  std::vector<int> threads =
      powersOfTwo(32, std::max(elements, sizes.rows), 1024);
  if (elements % 3 == 0 && elements > 128)
    threads.insert(threads.end(), {192, 384});
  knobList = {
      choiceKnob("carry", {"none", "recount", "look_back", "serial"},
                 {0, 1, 2, 3}, "how a block learns what came before its tile"),
      sizeKnob("threads", threads, "threads in a block"),
      sizeKnob(
          "vector",
          powersOfTwo(1, elements,
                      std::min<int64_t>(8, std::max(consumers.widestVector(),
                                                    terms.widestVector()))),
          "neighbouring elements that a thread takes together"),
      sizeKnob("items", powersOfTwo(1, elements / 32, 16),
               "vectors for a thread")};
}

const char *Scan::whyIllegal(const Config &config) const {
  if (const char *why = whyIllegalThreads(config[1]))
    return why;
  int64_t unrolled = int64_t(config[2]) * config[3];
  if (!llvm::isPowerOf2_32(config[2]) || unrolled < 1 || unrolled > 32)
    return "vector must be a power of two, and a thread have 1 to 32 elements";
  Tiling tiling(config, sizes, target);
  if (tiling.blocks > INT32_MAX)
    return "the grid has too many blocks";
  if (tiling.carry == Carry::Serial)
    return sizes.fanOut == 1 ? nullptr : "a serial scan cannot fan out";
  if ((tiling.carry == Carry::None) != (tiling.tiles == 1))
    return "carry must be none exactly when one tile holds the row";
  if (tiling.carry == Carry::Recount && sizes.length > 64 * tiling.threads)
    return "the row is too long to recount";
  if (tiling.sharedBytes() + 1024 >
      std::min<int64_t>(target.sharedBytesPerBlock, 130 << 10))
    return "the tile does not fit in shared memory";
  return nullptr;
}

void Scan::forEachCandidate(const Values &values, Visitor visit) const {
  KnobSpace::forEachCandidate(values, [&](const Config &config) {
    int64_t unrolled = int64_t(config[2]) * config[3];
    if (static_cast<Carry>(config[0]) == Carry::Serial
            ? unrolled <= sizes.length && config[1] < 2 * sizes.rows + 32 &&
                  sizes.length <= 256 * sizes.rows
            : config[1] * unrolled < 2 * sizes.length * sizes.fanOut + 32)
      visit(config);
  });
}

double Scan::estimateUs(const Config &config) const {
  Tiling tiling(config, sizes, target);
  auto items = static_cast<double>(tiling.items);
  StreamCost cost{bytes, tiling.blocks, tiling.threads};
  cost.registers = 24 + 2 * tiling.items * tiling.vector;
  if (tiling.carry == Carry::Serial) {
    auto length = static_cast<double>(sizes.length);
    cost.rounds =
        std::ceil(length / items / static_cast<double>(tiling.vector));
    cost.instructions =
        length * (terms.instructions(1) + consumers.instructions(1));
    cost.memoryCycles = 2 * length * acrossRows.memoryCycles(1);
    return cost.estimateUs(target);
  }
  int64_t width = tiling.positionsPerThread;
  double reread = tiling.carry == Carry::Recount
                      ? std::ceil(static_cast<double>(sizes.length) / 4 /
                                  static_cast<double>(tiling.threads))
                      : 0;
  cost.sharedBytes = tiling.sharedBytes() / 2;
  cost.instructions = 60 + terms.instructions(width) +
                      reread * (terms.instructions(4) + 8) +
                      items * (consumers.instructions(tiling.vector) + 2);
  cost.memoryCycles =
      terms.memoryCycles(width) + reread * terms.memoryCycles(4) +
      items * (consumers.memoryCycles(tiling.vector) + !tiling.inRegisters);
  cost.rounds = 1 + (tiling.tickets ? 1 : 0) + (tiling.inRegisters ? 0 : 0.05);
  double us = 0;
  if (tiling.carry == Carry::LookBack) {
    cost.rounds += 1.5;
    // Each block polls those before it, and every poll crosses the L2.
    us = 0.002 * static_cast<double>(std::min<int64_t>(tiling.tiles, 1024));
    // All of a block's warps wait for the one that looks back.
    us += 0.0004 * static_cast<double>(tiling.threads);
    // Kept elements are stored singly, and a wide vector spreads a warp's
    // stores.
    if (compacts)
      us += 0.05 * static_cast<double>(std::max<int64_t>(tiling.vector - 2, 0));
  }
  double spills = cost.registers * tiling.threads > 65536 ? 2 : 1;
  return spills * (us + cost.estimateUs(target));
}
} // namespace

std::unique_ptr<Schedule> kb::scanSchedule(const KernelParts &parts,
                                           const Target &target) {
  return std::make_unique<Scan>(parts, target);
}
