// The reduction schedule's knobs, and what a config costs.

#include "Order.h"
#include "Tiling.h"

#include <cmath>

using namespace mlir;
using namespace kb;
using namespace kb::reduction;

namespace {
class Reduction : public Schedule {
public:
  Reduction(const KernelParts &parts, const Target &target);

  StringRef schedule() const override { return "reduction"; }
  int version() const override { return 1; }
  const char *whyIllegal(const Config &config) const override;
  double estimateUs(const Config &config) const override;

  std::vector<double> features() const override {
    return {std::log2(rows), std::log2(terms), static_cast<double>(passes),
            std::log2(body[0].memoryCycles(1) + 1),
            std::log2(body[1].memoryCycles(1) + 1)};
  }

  Grid grid(const Config &config) const override {
    Tiling tiling(config, rows, terms, paired);
    return {tiling.rowBlocks * tiling.split, tiling.threads};
  }

  void emit(KernelOp kernel, const Config &config,
            func::FuncOp function) const override {
    emitReduction(kernel, function, tilingOf(config));
  }

private:
  void forEachCandidate(const Values &values, Visitor visit) const override;
  Tiling tilingOf(const Config &config) const;
  /// For estimates: without the terms that go singly.
  Tiling tilingOfVectors(const Config &config) const;
  void addColumnCosts(StreamCost &cost, const Tiling &tiling,
                      double trips) const;
  StreamCost costOf(const Config &config) const;

  Target target;
  int64_t rows, terms, numResults = 0;
  /// How often a row is walked: by each reduction, and each map over it.
  int64_t passes = 0;
  double bytes;
  bool realigns, hasProducer, paired;
  /// Along rows, and along columns.
  std::array<BodyCost, 2> body;
};

Reduction::Reduction(const KernelParts &parts, const Target &target)
    : target(target) {
  auto first = cast<ReduceOp>(parts.anchors[0]);
  rows = product(first.getDomain());
  terms = product(first.getInner());
  Order order(first);
  realigns = realignsRows(first) && !order.movesTerms();
  paired = neighboursOf(first) != nullptr;
  hasProducer = parts.producer.has_value();
  bytes = trafficOf(first->getParentOfType<KernelOp>());
  for (bool columns : {false, true}) {
    // The first row or term is aligned even where the others are not.
    int64_t anyRow = rows > 1 && !realigns, anyTerm = terms > 1;
    auto rowAt = [&](const Index &at) {
      return order.rowAt(columns ? at : anyRow);
    };
    // A permutation of the terms cancels only within their range.
    auto positionAt = [&](const Index &at) {
      return order.termAt(columns              ? anyTerm
                          : order.movesTerms() ? at % terms
                                               : at);
    };
    auto termAt = [&](const Index &at) {
      Indices point = rowAt(at);
      point.append(delinearize(positionAt(at), first.getInner()));
      return point;
    };
    if (parts.producer) {
      MapOp map = parts.producer->map;
      auto pointAt = [&](const Index &at) {
        return pointOf(*parts.producer, termAt(at));
      };
      body[columns].addReads(map, pointAt);
      body[columns].addWrite(map, pointAt);
    }
    passes = 0;
    for (Operation *anchor : parts.anchors) {
      ++passes;
      numResults = std::max<int64_t>(numResults, anchor->getNumResults());
      body[columns].addReads(anchor, termAt,
                             terms > 1 ? first.getDomain().size() : 0);
    }
    for (const Consumer &consumer : parts.consumers) {
      if (consumer.attachment.fanOut() == 1)
        continue;
      ++passes;
      auto pointAt = [&](const Index &at) {
        return consumer.attachment.point(rowAt(at), positionAt(at));
      };
      body[columns].addReads(consumer.op, pointAt);
      body[columns].addWrite(consumer.op->getResult(0), pointAt);
    }
  }
  int64_t widest = std::max(body[0].widestVector(), body[1].widestVector());
  knobList = {choiceKnob("along", {"rows", "columns"},
                         rows > 1 ? std::vector{0, 1} : std::vector{0},
                         "what neighbouring threads take"),
              sizeKnob("threads", powersOfTwo(32, rows * terms, 1024),
                       "threads in a block"),
              sizeKnob("lanes", powersOfTwo(1, terms, 1024),
                       "threads that share a row"),
              sizeKnob("vector", powersOfTwo(1, widest, 16),
                       "neighbouring elements that a thread takes together"),
              sizeKnob("items", {1, 2, 3, 4, 6, 8, 12, 16},
                       "vectors for a thread in a step"),
              sizeKnob("split",
                       powersOfTwo(1, passes == 1 ? terms / 256 : 1, 2048),
                       "blocks that share a row")};
}

const char *Reduction::whyIllegal(const Config &config) const {
  if (const char *why = whyIllegalThreads(config[Threads]))
    return why;
  if (!llvm::all_of(std::array{config[Threads], config[Lanes], config[Vector]},
                    llvm::isPowerOf2_32) ||
      config[Lanes] > config[Threads] || config[Vector] > 16)
    return "threads, lanes and vector must be powers of two, with lanes up to "
           "threads and vector up to 16";
  if (config[Items] < 1 || config[Vector] * config[Items] > 128 ||
      config[Split] < 1)
    return "a step must have from 1 to 128 elements, and split be at least 1";
  if (int64_t elements = int64_t(config[Vector]) * config[Items];
      hasProducer && elements > 1 &&
      elements * std::ssize(body[0].accesses) > 512)
    return "a step has too many accesses";
  Tiling tiling(config, rows, terms, paired);
  if (tiling.split > 1 && passes > 1)
    return "a row that is walked twice cannot be split";
  if (tiling.threads * tiling.rowsPerThread * numResults * passes * 8 > 65536)
    return "the partial results do not fit in shared memory";
  if (tiling.rowBlocks * tiling.split > INT32_MAX)
    return "the grid has too many blocks";
  return nullptr;
}

Tiling Reduction::tilingOf(const Config &config) const {
  Tiling tiling(config, rows, terms, paired);
  StreamCost cost = costOf(config);
  tiling.readsEarly = tiling.split == 1 &&
                      cost.blocks <= int64_t(target.numSms) *
                                         target.blocksPerSm(cost.threads, 0,
                                                            2 * cost.registers);
  return tiling;
}

Tiling Reduction::tilingOfVectors(const Config &config) const {
  int64_t width = config[Vector];
  bool isRagged = realigns && config[Along] == 0 && terms % width != 0;
  return Tiling(config, rows,
                isRagged ? (terms - (width - 1)) / width * width : terms,
                paired);
}

void Reduction::forEachCandidate(const Values &values, Visitor visit) const {
  KnobSpace::forEachCandidate(values, [&](const Config &config) {
    if (whyIllegal(config))
      return;
    Tiling tiling = tilingOfVectors(config);
    bool idleThreads = tiling.rowsPerBlock >= 2 * rows && tiling.threads > 32;
    bool idleTerms =
        tiling.termsPerStep * 2 > terms * 3 && tiling.termsPerStep > 1;
    bool oddItems = !llvm::isPowerOf2_64(tiling.items) && tiling.steps > 1;
    bool idleSplit = tiling.split > 1 &&
                     (tiling.split > tiling.steps ||
                      tiling.rowBlocks * tiling.split > 32 * target.numSms);
    if (!idleThreads && !idleTerms && !oddItems && !idleSplit &&
        tiling.vector <= body[tiling.columns].widestVector())
      visit(config);
  });
}

/// A thread has many sums to share, and blocks that walk down columns keep in
/// step. The last block makes further `trips` for the others' results.
void Reduction::addColumnCosts(StreamCost &cost, const Tiling &tiling,
                               double trips) const {
  int64_t inWarp =
      std::clamp<int64_t>(32 * tiling.lanes / tiling.threads, 1, tiling.lanes);
  int64_t parts = tiling.lanes / inWarp;
  int64_t sharing = parts <= 4 ? 1 : std::min(inWarp, parts);
  int64_t accesses = parts > 1 ? 1 + parts / sharing : 0;
  // A warp's shuffles, and its accesses of shared memory.
  double exchanges =
      (std::log2(inWarp * sharing) + static_cast<double>(accesses)) *
      static_cast<double>(tiling.rowsPerThread * numResults);
  cost.instructions += 2 * exchanges;
  cost.memoryCycles += exchanges;
  constexpr double kExchangesInRound = 700;
  double exchanging =
      exchanges * static_cast<double>(tiling.threads) / 32 / kExchangesInRound;
  cost.rounds += exchanging;
  cost.exposure = 0.4;
  // The fences of a multiprocessor's warps take turns.
  double fences = static_cast<double>(ceilDiv(cost.blocks, target.numSms)) *
                  (1 + static_cast<double>(tiling.threads) / 512);
  if (tiling.split > 1)
    cost.lastRounds = exchanging + trips + fences - 1;
}

StreamCost Reduction::costOf(const Config &config) const {
  Tiling tiling = tilingOfVectors(config);
  const BodyCost &walk = body[tiling.columns];
  auto steps = static_cast<double>(tiling.stepsPerSplit);
  int64_t items = tiling.items * (tiling.columns ? 1 : tiling.rowsPerThread);
  auto vectors = steps * static_cast<double>(items);
  bool inRegisters = tiling.steps == 1;
  StreamCost cost{bytes, tiling.rowBlocks * tiling.split, tiling.threads};
  int64_t elements = items * tiling.vector;
  cost.registers = std::min<int64_t>(255, passes > 1 ? 28 + elements * 3 / 2
                                                     : 20 + elements);
  // Each further row has its sums, and what is the same for all its terms.
  cost.registers += 2 * (tiling.rowsPerThread - 1) * numResults;
  if (hasProducer)
    cost.registers = std::min<int64_t>(
        255, cost.registers + (1 + elements / 4) * std::ssize(walk.accesses));
  cost.rounds = steps * (inRegisters ? 1 : static_cast<double>(passes)) +
                (tiling.lanes > 32 ? 0.15 * static_cast<double>(passes) : 0) +
                (tiling.split > 1 ? 2 : 0);
  cost.instructions = 20 +
                      vectors * (walk.instructions(tiling.vector) +
                                 static_cast<double>(tiling.vector)) +
                      4 * std::log2(tiling.lanes) *
                          static_cast<double>(passes * tiling.rowsPerThread);
  // A warp whose run of neighbours is short touches a line for each run.
  int64_t run = std::min<int64_t>(
      32, tiling.columns ? tiling.threads / tiling.lanes : tiling.lanes);
  double runBytes =
      static_cast<double>(run * tiling.vector) * walk.bytes() /
      static_cast<double>(std::max<size_t>(walk.accesses.size(), 1));
  cost.memoryCycles =
      vectors * std::max(walk.memoryCycles(tiling.vector),
                         static_cast<double>(ceilDiv(32, run) * passes));
  double trips = static_cast<double>(
      ceilDiv(tiling.split, tiling.lanes * tiling.partsInTrip(numResults)) - 1);
  if (tiling.columns)
    addColumnCosts(cost, tiling, trips);
  else
    cost.rounds += 0.5 * trips;
  if (tiling.columns && runBytes < 64 && tiling.rowBlocks > 1)
    cost.bytes *= 64 / std::max(runBytes, 8.0);
  // Unaligned runs share sectors with the next block's, which the L2 drops if
  // long steps let the two drift apart.
  if (tiling.columns && walk.widestVector() == 1 && runBytes <= 128 &&
      tiling.rowBlocks > 1 && items > 4)
    cost.bytes *= 1 + 0.08 * shareBeyondL2(bytes) *
                          std::log2(static_cast<double>(items) / 4);
  // The blocks of long rows keep in step too.
  if (!inRegisters && passes > 1) {
    cost.bytes *= 1.3;
    cost.exposure = 0.4;
  }
  // Later passes find loads, and some of their arithmetic, done already.
  if (inRegisters && passes > 1) {
    cost.instructions *= 0.75;
    cost.memoryCycles *= 0.75;
  }
  return cost;
}

double Reduction::estimateUs(const Config &config) const {
  StreamCost cost = costOf(config);
  double spills =
      cost.registers * cost.threads > Target::kRegistersPerSm ? 3 : 1;
  return spills * cost.estimateUs(target);
}
} // namespace

std::unique_ptr<Schedule> kb::reductionSchedule(const KernelParts &parts,
                                                const Target &target) {
  return std::make_unique<Reduction>(parts, target);
}
