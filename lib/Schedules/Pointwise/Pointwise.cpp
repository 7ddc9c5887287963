// Loads and stores carry no cache hints. Over 2 to 100 MB on an H100,
// `evict_first`, `no_allocate`, `.cs` and `L2::256B` gain under 1% or lose up
// to 2.5%.

#include "Pointwise.h"

#include "llvm/ADT/MapVector.h"

#include "kb/Emit/Sizes.h"

#include <cmath>
#include <list>
#include <numeric>

using namespace mlir;
using namespace kb;

static constexpr int64_t kWidest = 16;

static SmallVector<unsigned> orderOf(Operation *op) {
  ArrayRef<int64_t> domain = domainOf(op);
  SmallVector<unsigned> order(domain.size());
  std::iota(order.begin(), order.end(), 0);
  llvm::erase_if(order, [&](unsigned axis) { return domain[axis] == 1; });
  TensorSpec result = specOf(op->getResult(0).getType());
  bool isMap = isa<MapOp>(op);
  if (product(domain) == 0 || (!isMap && result.isContiguous()))
    return order;
  auto addressOfStep = [&](unsigned axis) {
    Indices point(domain.size());
    point[axis] = 1;
    if (isMap)
      return KernelEmitter::addressIn(op->getResult(0), point).constant();
    Indices target;
    for (Value index : yieldedBy(op->getRegion(0).front()).drop_front(2))
      target.push_back(indexAt(index, point) -
                       indexAt(index, Indices(domain.size())));
    return addressOf(result, target).constant() - result.offset;
  };
  // Where data decides, nothing is known of a scatter's steps.
  if (!isMap && llvm::any_of(order, [&](unsigned axis) {
        return addressOfStep(axis) <= 0;
      }))
    return order;
  llvm::sort(order, [&](unsigned a, unsigned b) {
    return std::pair(addressOfStep(b), a) < std::pair(addressOfStep(a), b);
  });
  return order;
}

/// The values of a map that come from memory but stay the same over a run of
/// points, such as a channel's scale, each with the length of its runs.
static llvm::MapVector<Value, int64_t> runsOf(Operation *op) {
  Block &body = op->getRegion(0).front();
  llvm::DenseMap<Value, int64_t> lengths;
  int64_t length = 1;
  SmallVector<unsigned> order = orderOf(op);
  for (unsigned axis : llvm::reverse(order))
    lengths[body.getArgument(axis)] =
        std::exchange(length, length * domainOf(op)[axis]);
  llvm::DenseSet<Value> loaded;
  llvm::MapVector<Value, int64_t> runs;
  for (Operation &user : body) {
    int64_t own = length;
    bool loads = isa<ReadOp>(user);
    for (Value input : user.getOperands()) {
      own = std::min(own, lengths.lookup_or(input, length));
      loads |= loaded.contains(input);
    }
    for (Value input : user.getOperands())
      if (int64_t run = lengths.lookup(input); loaded.contains(input) &&
                                               !input.getType().isIndex() &&
                                               run > own && run < length)
        runs[input] = run;
    for (Value result : user.getResults()) {
      lengths[result] = own;
      if (loads)
        loaded.insert(result);
    }
  }
  return runs;
}

/// A vector that is no longer than a run lies in at most two. So what is the
/// same over a run is computed at the vector's ends, and chosen for the rest.
static void shareRuns(KernelEmitter &out, Evaluation &evaluation,
                      ArrayRef<Index> starts, int64_t width) {
  SmallVector<Point> ends;
  for (size_t i = 0; i < starts.size(); ++i)
    ends.append({evaluation.points()[i * width],
                 evaluation.points()[(i + 1) * width - 1]});
  Evaluation atEnds = out.evaluate(out.parts.lone->getRegion(0).front(), ends);
  for (auto [value, run] : runsOf(out.parts.lone)) {
    if (run < width || run % width == 0)
      continue;
    Values known = atEnds.values(value), all;
    for (auto [i, start] : llvm::enumerate(starts))
      for (int64_t k = 0; k < width; ++k)
        all.push_back(out.select(out.less(start % run + k, run), known[2 * i],
                                 known[2 * i + 1]));
    evaluation.define(value, all);
  }
}

Shape Pointwise::sizesOf(const Strip &strip, int64_t rowUnit) const {
  Shape sizes;
  for (unsigned axis : order)
    sizes.push_back(
        ceilDiv(domain[axis], axis == strip.axis ? strip.length : 1));
  if (!sizes.empty())
    sizes.back() = ceilDiv(sizes.back(), rowUnit) * rowUnit;
  return sizes;
}

Indices Pointwise::pointAt(const Index &position, const Strip &strip,
                           int64_t rowUnit) const {
  Indices point(domain.size());
  for (auto [axis, index] :
       llvm::zip_equal(order, delinearize(position, sizesOf(strip, rowUnit))))
    point[axis] = index * (axis == strip.axis ? strip.length : 1);
  return point;
}

/// The point of `map` for the same element as a `point` of `domain`.
static Indices pointIn(MapOp map, const Indices &point,
                       ArrayRef<int64_t> domain) {
  return map.getDomain() == domain
             ? point
             : delinearize(linearize(point, domain), map.getDomain());
}

Pointwise::Pointwise(Operation *op, const Target &target,
                     ArrayRef<MapOp> bundled)
    : target(target), bundled(bundled), domain(domainOf(op)),
      order(orderOf(op)), bytes(trafficOfPrimitive(op)) {
  int64_t points = product(domain);
  auto walk = [&](const Index &at) { return pointAt(at, {}); };
  body.addReads(op, walk);
  body.addWrite(op->getResult(0), walk);
  for (MapOp map : bundled) {
    body.addWrite(
        map, [&](const Index &at) { return pointIn(map, walk(at), domain); });
    bytes += static_cast<double>(specOf(map.getType()).storageBytes());
  }
  if (points > 1 && bundled.empty())
    turn = Transposition::find(op, order.back());
  double most = 0;
  if (points > 1 && isa<MapOp>(op) && bundled.empty()) {
    for (unsigned axis : ArrayRef(order).drop_back()) {
      if (double overlap = body.overlapAlong(axis);
          overlap > 0 && overlap >= most) {
        most = overlap;
        stripAxis = axis;
        turn.reset();
      }
    }
  }
  if (stripAxis) {
    auto walkRows = [&](const Index &at) { return pointAt(at, {}, kWidest); };
    inStrips.addReads(op, walkRows);
    inStrips.addWrite(op->getResult(0), walkRows);
    for (size_t axis = 0; axis < domain.size(); ++axis) {
      Indices point(domain.size());
      Index first = KernelEmitter::addressIn(op->getResult(0), point);
      point[axis] = 1;
      resultSteps.push_back(
          (KernelEmitter::addressIn(op->getResult(0), point) - first)
              .constant() *
          byteWidth(op->getResult(0).getType()));
    }
  }
  int64_t widest =
      std::max(body.widestVector(), turn ? turn->loads.widestVector() : 1);
  knobList = {sizeKnob("threads",
                       powersOfTwo(points > 64 ? 64 : 32, points, 512),
                       "threads in a block"),
              sizeKnob("vector", powersOfTwo(1, points, widest),
                       "neighbouring elements that a thread takes together"),
              sizeKnob("items", powersOfTwo(1, points / 64, stripAxis ? 2 : 8),
                       "vectors for a thread")};
  if (turn)
    knobList.push_back(sizeKnob(
        "tile", powersOfTwo(1, domain[turn->readAxis], 512),
        "a shared tile's size along the transposed read, or 1 for none"));
  if (stripAxis) {
    std::vector<int> lengths = {1};
    int64_t rows = domain[*stripAxis], period = body.periodAlong(*stripAxis);
    // In whole periods, each point's place under its windows is a constant.
    for (int64_t longest : {2, 4, 8})
      lengths.push_back(static_cast<int>(
          llvm::alignTo(ceilDiv(rows, ceilDiv(rows, longest)), period)));
    knobList.push_back(
        sizeKnob("strip", lengths, "rows of overlapping windows for a thread"));
    knobList.back().implied = 1;
  }
}

const char *Pointwise::whyIllegal(const Config &config) const {
  if (const char *why = whyIllegalThreads(config[Threads]))
    return why;
  if (!llvm::isPowerOf2_32(config[Vector]) || config[Vector] > kWidest)
    return "vector must be a power of two up to 16";
  Strip strip = stripOf(config);
  int64_t unrolled = product({config[Vector], std::max(config[Items], 0),
                              std::max<int64_t>(strip.length, 0)});
  if (unrolled < 1 || unrolled > 128)
    return "a thread must have from 1 to 128 elements";
  // Overlapping windows share their reads, but not their arithmetic.
  if (unrolled > 1 &&
      unrolled * std::ssize(body.accesses) > (stripAxis ? 1280 : 256))
    return "a thread has too many accesses";
  if (turn && config[TileOrStrip] != 1) {
    if (!llvm::all_of(config, llvm::isPowerOf2_32) ||
        config[TileOrStrip] > tileOf(config).size())
      return "with a tile, all sizes must be powers of two, and the tile at "
             "most a block's elements";
    if (turn->sharedBytes(tileOf(config)) > target.sharedBytesPerBlock)
      return "the tile does not fit in shared memory";
  }
  if (grid(config).blocks > INT32_MAX)
    return "the grid has too many blocks";
  return nullptr;
}

/// Reads that hit the cache, such as a channel's scale, take registers and keep
/// no bytes in flight. Where they leave room for few warps or few blocks, the
/// memory idles.
static double starvationOf(const StreamCost &cost, const Target &target) {
  int64_t resident = target.blocksPerSm(cost.threads, 0, cost.registers);
  if (cost.blocks <= resident * target.numSms)
    return 1;
  double share = std::min(static_cast<double>(resident * cost.threads) / 1024,
                          static_cast<double>(resident) / 3);
  return 1 + 0.3 * std::max(0.0, 1 - share);
}

/// The lines of 128 bytes that the stores of all warps touch, each store apart.
double Pointwise::storedLines(const Config &config) const {
  constexpr int64_t kLine = 128, kSamples = 5;
  Strip strip = stripOf(config);
  Shape sizes = sizesOf(strip, config[Vector]);
  const BodyCost::Access &store = inStrips.accesses.back();
  int64_t lines = 0;
  for (int64_t warp = 0; warp < kSamples; ++warp) {
    llvm::SmallDenseSet<int64_t, 32> touched;
    for (int64_t lane = 0; lane < 32; ++lane) {
      int64_t rest = (warp * 32 + lane) * config[Vector], address = 0;
      for (auto [axis, size] : llvm::reverse(llvm::zip_equal(order, sizes))) {
        address += rest % size * (axis == strip.axis ? strip.length : 1) *
                   resultSteps[axis];
        rest /= size;
      }
      touched.insert(address / kLine);
    }
    lines += touched.size();
  }
  return real(lines) / kSamples * store.count(config[Vector], strip) *
         real(product(sizes)) / real(32 * int64_t(config[Vector]));
}

double Pointwise::estimateUs(const Config &config) const {
  if (isTiled(config))
    return turn->cost(tileOf(config), bytes).estimateUs(target);
  double items = config[Items];
  Strip strip = stripOf(config);
  StreamCost cost{bytes, grid(config).blocks, config[Threads]};
  // Large blocks keep more of the DRAM's pages open at once.
  constexpr double kBestBlockBytes = 8192;
  double blockBytes = bytes / std::max(1.0, static_cast<double>(cost.blocks));
  cost.bytes *= 1 + 0.03 * shareBeyondL2(bytes) *
                        std::log2(std::max(1.0, blockBytes / kBestBlockBytes));
  // The L2 takes a part of a line as slowly as DRAM does this many bytes.
  constexpr double kLineBytes = 96;
  if (strip.length > 1)
    cost.bytes = std::max(cost.bytes, kLineBytes * storedLines(config));
  double held = body.bytes() * config[Vector] / 4;
  if (stripAxis)
    held = held / 3 + 2 * static_cast<double>(config[Vector] * strip.length);
  cost.registers = std::min<int64_t>(255, std::lround(16 + held * items));
  const BodyCost &each = strip.length > 1 ? inStrips : body;
  cost.instructions =
      12 + items * (4 + each.instructions(config[Vector], strip));
  cost.memoryCycles = items * each.memoryCycles(config[Vector], strip);
  // A warp that computes for long has no loads under way meanwhile.
  constexpr double kLongBody = 512;
  if (!stripAxis)
    cost.bytes *=
        1 + 0.02 * shareBeyondL2(bytes) *
                std::log2(std::max(1.0, cost.instructions / kLongBody));
  bool holdsCachedReads =
      !stripAxis &&
      body.bytes() * static_cast<double>(product(domain)) > 1.5 * bytes;
  return cost.estimateUs(target) *
         (holdsCachedReads ? starvationOf(cost, target) : 1);
}

std::vector<double> Pointwise::features() const {
  return {std::log2(static_cast<double>(product(domain)) + 1),
          std::log2(body.bytes() + 1), std::log2(body.widestVector()),
          std::log2(body.operations + 1)};
}

Grid Pointwise::grid(const Config &config) const {
  if (isTiled(config))
    return {turn->blocks(tileOf(config)), config[Threads]};
  int64_t perBlock = int64_t(config[Threads]) * config[Vector] * config[Items];
  return {
      ceilDiv(product(sizesOf(stripOf(config), rowUnitOf(config))), perBlock),
      config[Threads]};
}

void Pointwise::write(KernelEmitter &out, Evaluation &evaluation) const {
  // All loads come first, since a result may replace what another map reads.
  std::list<Evaluation> others;
  for (MapOp map : bundled) {
    SmallVector<Point> points(evaluation.points());
    for (Point &point : points)
      point.indices = pointIn(map, point.indices, domain);
    others.push_back(out.evaluate(*map.getBody(), points));
  }
  if (!others.empty())
    evaluation.prefetch();
  for (Evaluation &other : others) {
    other.prefetch();
    other.yielded();
  }
  out.write(out.parts.lone, evaluation);
  for (auto [map, other] : llvm::zip_equal(bundled, others))
    out.write(map, other);
}

void Pointwise::emitBlock(KernelEmitter &out, const Config &config) const {
  if (isTiled(config))
    return turn->emit(out, tileOf(config));
  Operation *op = out.parts.lone;
  Strip strip = stripOf(config);
  int64_t rowUnit = rowUnitOf(config);
  int64_t points = product(sizesOf(strip, rowUnit)), width = config[Vector],
          vectors = points / width;
  auto addPoints = [&](SmallVectorImpl<Point> &all, const Index &first,
                       int64_t count, Value guard) {
    for (int64_t j = 0; j < strip.length; ++j) {
      for (int64_t i = 0; i < count; ++i) {
        Point &point =
            all.emplace_back(Point{pointAt(first + i, strip, rowUnit), guard});
        if (strip.length == 1)
          continue;
        point.indices[strip.axis] = point.indices[strip.axis] + j;
        for (unsigned axis : {strip.axis, order.back()})
          point.guard = out.both(point.guard,
                                 out.less(point.indices[axis], domain[axis]));
      }
    }
  };
  auto vectorAt = [&](int64_t item) {
    return (out.block * config[Items] + item) * config[Threads] + out.thread;
  };
  out.when(out.less(vectorAt(0), vectors), [&] {
    SmallVector<Point> at;
    Indices starts;
    for (int64_t item = 0; item < config[Items]; ++item) {
      starts.push_back(vectorAt(item) * width);
      addPoints(at, starts.back(), width,
                item == 0 ? Value() : out.less(vectorAt(item), vectors));
    }
    Value isNeeded =
        bundled.empty() ? skipDead(out, op->getResult(0), at, width) : Value();
    out.when(isNeeded, [&] {
      Evaluation evaluation = out.evaluate(op->getRegion(0).front(), at);
      if (width > 2 && isa<MapOp>(op) && strip.length == 1)
        shareRuns(out, evaluation, starts, width);
      write(out, evaluation);
    });
  });
  out.when(
      out.both(out.less(out.thread, points % width), out.equal(out.block, 0)),
      [&] {
        SmallVector<Point> at;
        addPoints(at, out.thread + vectors * width, 1, {});
        Evaluation evaluation = out.evaluate(op->getRegion(0).front(), at);
        write(out, evaluation);
      });
}

void Pointwise::emit(KernelOp kernel, const Config &config,
                     func::FuncOp function) const {
  KernelEmitter out(kernel, function);
  out.directBlocks();
  emitBlock(out, config);
  out.finish();
}

std::unique_ptr<Schedule> kb::pointwiseSchedule(const KernelParts &parts,
                                                const Target &target) {
  return std::make_unique<Pointwise>(parts.lone, target);
}
