// The reduction schedule's knobs, and which configs are worth trying.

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

  double estimateUs(const Config &config) const override {
    return reduction::estimateUs(shape, tilingOf(config), target);
  }
  std::vector<std::pair<StringRef, double>> weights() const override {
    return {
#define KB_WEIGHT(name, value) {#name, value},
#include "Weights.def"
#undef KB_WEIGHT
    };
  }
  double estimateUsWith(const Config &config,
                        ArrayRef<double> values) const override {
    return reduction::estimateUs(shape, tilingOf(config), target,
                                 weightsFrom<CostWeights>(values));
  }
  std::vector<double> features() const override {
    return {std::log2(shape.rows), std::log2(shape.terms),
            static_cast<double>(shape.passes),
            std::log2(shape.costOf(false, 1).memoryCycles + 1),
            std::log2(shape.costOf(true, 1).memoryCycles + 1)};
  }

  Grid grid(const Config &config) const override {
    return tilingOf(config).grid();
  }
  void emit(KernelOp kernel, const Config &config,
            func::FuncOp function) const override {
    emitReduction(kernel, function, tilingOf(config));
  }
  bool startsEarly(const Config &config) const override;
  bool isReversible() const override { return true; }

private:
  void forEachCandidate(const Values &values, Visitor visit) const override;
  Tiling tilingOf(const Config &config) const {
    return {shape, config, target};
  }
  std::vector<int> splits() const;
  bool isWorthTrying(const Tiling &tiling) const;

  Target target;
  RowShape shape;
  std::array<int64_t, 2> widest;
};

std::vector<int> Reduction::splits() const {
  int64_t most = shape.terms / (shape.results > 8 ? 32 : 128);
  int64_t last = shape.passes == 1   ? 2048
                 : shape.hasClusters ? Target::kLargestCluster
                                     : 1;
  std::vector<int> all = powersOfTwo(1, most, last);
  // The others suit clusters, or fill the GPU in whole waves.
  int sms = target.numSms, largest = all.back();
  for (int split :
       {3, 6, 7, sms / 12, sms / 6, sms / 4, sms / 3, sms / 2, sms, 2 * sms})
    if (split > 1 && split < largest)
      all.push_back(split);
  return all;
}

Reduction::Reduction(const KernelParts &parts, const Target &target)
    : target(target), shape(parts, target),
      widest{shape.body[0].widestVector(), shape.body[1].widestVector()} {
  knobList = {choiceKnob("along", {"rows", "columns"},
                         shape.rows > 1 ? std::vector{0, 1} : std::vector{0},
                         "what neighbouring threads take"),
              sizeKnob("threads",
                       powersOfTwo(32, shape.rows * shape.terms, 1024),
                       "threads in a block"),
              sizeKnob("lanes", powersOfTwo(1, shape.terms, 1024),
                       "threads that share a row"),
              sizeKnob("vector",
                       powersOfTwo(1, std::max(widest[0], widest[1]),
                                   RowShape::kWidestVector),
                       "neighbouring elements that a thread takes together"),
              sizeKnob("items", {1, 2, 3, 4, 6, 7, 8, 12, 14, 16},
                       "vectors for a thread in a step"),
              sizeKnob("split", splits(), "blocks that share a row")};
}

const char *Reduction::whyIllegal(const Config &config) const {
  if (const char *why = whyIllegalThreads(config[Threads]))
    return why;
  if (!llvm::all_of(std::array{config[Threads], config[Lanes], config[Vector]},
                    llvm::isPowerOf2_32) ||
      config[Lanes] > config[Threads] ||
      config[Vector] > RowShape::kWidestVector)
    return "threads, lanes and vector must be powers of two, with lanes up to "
           "threads and vector up to 16";
  int64_t elements = int64_t(config[Vector]) * config[Items];
  if (config[Items] < 1 || elements > 128 || config[Split] < 1)
    return "a step must have from 1 to 128 elements, and split be at least 1";
  if (shape.hasProducer && elements > 1 &&
      elements * std::ssize(shape.body[0].accesses) > 512)
    return "a step has too many accesses";
  Tiling tiling = tilingOf(config);
  if (tiling.merges() && shape.passes > 1)
    return "only a cluster can split a row that is walked twice";
  if (tiling.sharedBytes > target.sharedBytesPerBlock)
    return "the partial results do not fit in shared memory";
  if (tiling.rowBlocks * tiling.split > INT32_MAX)
    return "the grid has too many blocks";
  return nullptr;
}

bool Reduction::startsEarly(const Config &config) const {
  constexpr double kLongUs = 6;
  Tiling tiling = tilingOf(config);
  int64_t fit = target.blocksPerSm(tiling.threads, 0,
                                   std::min<int64_t>(tiling.registers, 255));
  return shape.hasWeights ||
         tiling.grid().blocks > std::max<int64_t>(fit, 1) * target.numSms ||
         estimateUs(config) < kLongUs;
}

bool Reduction::isWorthTrying(const Tiling &tiling) const {
  constexpr int64_t kLongestStep = 4000;
  bool idleThreads =
      tiling.rowsPerBlock >= 2 * shape.rows && tiling.threads > 32;
  bool idleTerms =
      tiling.termsPerStep * 2 > shape.terms * 3 && tiling.termsPerStep > 1;
  bool oddItems = !llvm::isPowerOf2_64(tiling.items) && tiling.vectorSteps > 1;
  bool idleSplit =
      tiling.split > 1 &&
      ((tiling.split - 1) * tiling.stepsPerSplit * 8 >= tiling.steps * 9 ||
       tiling.split > tiling.steps ||
       tiling.rowBlocks * tiling.split >
           (shape.passes > 1 ? 1024 : 32) * int64_t(target.numSms));
  bool isUnwieldy =
      tiling.items * tiling.vector > 1 &&
      static_cast<double>(tiling.items) *
              shape.costOf(tiling.columns, tiling.vector).instructions >
          kLongestStep + 4 * shape.costOf(tiling.columns, 1).instructions;
  bool spills = (tiling.threads > 256 || tiling.rowsPerThread > 2) &&
                tiling.leastRegisters + 12 > tiling.mostRegisters();
  return !spills && !idleThreads && !idleTerms && !oddItems && !idleSplit &&
         !isUnwieldy && tiling.vector <= widest[tiling.columns];
}

void Reduction::forEachCandidate(const Values &values, Visitor visit) const {
  KnobSpace::forEachCandidate(values, [&](const Config &config) {
    if (!whyIllegal(config) && isWorthTrying(tilingOf(config)))
      visit(config);
  });
}
} // namespace

std::unique_ptr<Schedule> kb::reductionSchedule(const KernelParts &parts,
                                                const Target &target) {
  return std::make_unique<Reduction>(parts, target);
}
