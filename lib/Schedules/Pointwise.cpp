// The pointwise schedule: a map or a scatter over its flattened domain.
//
// A thread takes `items` vectors of neighbouring points, a block's width apart.
// With threads = 4, vector = 2 and items = 2, thread 1 of block 0 has the
// points 2, 3, 10 and 11. What is left after the last whole vector goes one a
// thread. Points go in the order in which the result lies in memory.
//
// A map with a transposed read has the knob `tile`. Above 1, a block takes a
// rectangle of the domain and turns that read in shared memory.

#include "Transposition.h"

#include "llvm/ADT/MapVector.h"

#include <cmath>
#include <numeric>

using namespace mlir;
using namespace kb;

/// The axes of the domain, with the one that threads walk last.
static SmallVector<unsigned> orderOf(Operation *op) {
  SmallVector<unsigned> order(domainOf(op).size());
  std::iota(order.begin(), order.end(), 0);
  TensorSpec spec = specOf(op->getResult(0).getType());
  if (isa<MapOp>(op) && ArrayRef(spec.shape) == domainOf(op))
    llvm::sort(order, [&](unsigned a, unsigned b) {
      return std::pair(spec.strides[b], a) < std::pair(spec.strides[a], b);
    });
  llvm::erase_if(order, [&](unsigned axis) { return domainOf(op)[axis] == 1; });
  return order;
}

static Indices pointOf(Operation *op, const Index &position) {
  SmallVector<unsigned> order = orderOf(op);
  Shape sizes;
  for (unsigned axis : order)
    sizes.push_back(domainOf(op)[axis]);
  Indices point(domainOf(op).size());
  for (auto [axis, index] :
       llvm::zip_equal(order, delinearize(position, sizes)))
    point[axis] = index;
  return point;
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

namespace {
class Pointwise : public Schedule {
public:
  enum : uint8_t { Threads, Vector, Items, Tile };

  Pointwise(Operation *op, const Target &target)
      : target(target), points(product(domainOf(op))),
        bytes(trafficOf(op->getParentOfType<KernelOp>())) {
    auto pointAt = [&](const Index &at) { return pointOf(op, at); };
    body.addReads(op, pointAt);
    body.addWrite(op->getResult(0), pointAt);
    if (points > 1)
      turn = Transposition::find(op, orderOf(op).back());
    int64_t widest =
        std::max(body.widestVector(), turn ? turn->loads.widestVector() : 1);
    knobList = {sizeKnob("threads",
                         powersOfTwo(points > 64 ? 64 : 32, points, 512),
                         "threads in a block"),
                sizeKnob("vector", powersOfTwo(1, points, widest),
                         "neighbouring elements that a thread takes together"),
                sizeKnob("items", powersOfTwo(1, points / 64, 8),
                         "vectors for a thread")};
    if (turn)
      knobList.push_back(sizeKnob(
          "tile", powersOfTwo(1, turn->domain[turn->readAxis], 512),
          "a shared tile's size along the transposed read, or 1 for none"));
  }

  StringRef schedule() const override { return "pointwise"; }
  int version() const override { return 1; }

  const char *whyIllegal(const Config &config) const override {
    if (const char *why = whyIllegalThreads(config[Threads]))
      return why;
    if (!llvm::isPowerOf2_32(config[Vector]) || config[Vector] > 16)
      return "vector must be a power of two up to 16";
    int64_t unrolled = int64_t(config[Vector]) * config[Items];
    if (unrolled < 1 || unrolled > 128 ||
        (unrolled > 1 && unrolled * body.accesses.size() > 256))
      return "a thread must have from 1 to 128 elements, and at most 256 "
             "accesses";
    if (turn && config[Tile] != 1) {
      if (!llvm::all_of(config, llvm::isPowerOf2_32) ||
          config[Tile] > tileOf(config).size())
        return "with a tile, all sizes must be powers of two, and the tile at "
               "most a block's elements";
      if (turn->sharedBytes(tileOf(config)) > target.sharedBytesPerBlock)
        return "the tile does not fit in shared memory";
    }
    if (grid(config).blocks > INT32_MAX)
      return "the grid has too many blocks";
    return nullptr;
  }

  double estimateUs(const Config &config) const override {
    if (isTiled(config))
      return turn->cost(tileOf(config), bytes).estimateUs(target);
    double items = config[Items];
    StreamCost cost{bytes, grid(config).blocks, config[Threads]};
    cost.registers =
        std::min(255.0, 16 + body.bytes() * config[Vector] * items / 4);
    cost.instructions = 12 + items * (4 + body.instructions(config[Vector]));
    cost.memoryCycles = items * body.memoryCycles(config[Vector]);
    return cost.estimateUs(target);
  }

  std::vector<double> features() const override {
    return {std::log2(static_cast<double>(points) + 1),
            std::log2(body.bytes() + 1), std::log2(body.widestVector()),
            std::log2(body.operations + 1)};
  }

  Grid grid(const Config &config) const override {
    if (isTiled(config))
      return {turn->blocks(tileOf(config)), config[Threads]};
    int64_t perBlock =
        int64_t(config[Threads]) * config[Vector] * config[Items];
    return {ceilDiv(points, perBlock), config[Threads]};
  }

  void emit(KernelOp kernel, const Config &config,
            func::FuncOp function) const override {
    KernelEmitter out(kernel, function);
    if (isTiled(config)) {
      turn->emit(out, tileOf(config));
      return out.finish();
    }
    Operation *op = out.parts.lone;
    int64_t width = config[Vector], vectors = points / width;
    auto vectorAt = [&](int64_t item) {
      return (out.block * config[Items] + item) * config[Threads] + out.thread;
    };
    out.when(out.less(vectorAt(0), vectors), [&] {
      SmallVector<Point> at;
      Indices starts;
      for (int64_t item = 0; item < config[Items]; ++item) {
        Value guard = item == 0 ? Value() : out.less(vectorAt(item), vectors);
        starts.push_back(vectorAt(item) * width);
        for (int64_t i = 0; i < width; ++i)
          at.push_back({pointOf(op, vectorAt(item) * width + i), guard});
      }
      Evaluation evaluation = out.evaluate(op->getRegion(0).front(), at);
      if (width > 2 && isa<MapOp>(op))
        shareRuns(out, evaluation, starts, width);
      out.write(op, evaluation);
    });
    out.when(
        out.both(out.less(out.thread, points % width), out.equal(out.block, 0)),
        [&] {
          Evaluation evaluation = out.evaluate(
              op->getRegion(0).front(),
              Point{pointOf(op, out.thread + vectors * width), {}});
          out.write(op, evaluation);
        });
    out.finish();
  }

private:
  bool isTiled(const Config &config) const { return turn && config[Tile] > 1; }
  static Transposition::Tile tileOf(const Config &config) {
    return {config[Threads], config[Vector], config[Items], config[Tile]};
  }

  Target target;
  int64_t points;
  double bytes;
  BodyCost body;
  std::optional<Transposition> turn;
};
} // namespace

std::unique_ptr<Schedule> kb::pointwiseSchedule(const KernelParts &parts,
                                                const Target &target) {
  return std::make_unique<Pointwise>(parts.lone, target);
}
