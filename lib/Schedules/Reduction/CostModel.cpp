// Estimates a reduction's time: the longest of what memory, one multiprocessor
// and one block's chain of waits need, and then the ends that nothing hides.

#include "Tiling.h"

#include <cmath>

using namespace mlir;
using namespace kb;
using namespace kb::reduction;

/// What one multiprocessor can take from the L2.
static constexpr double kSmBytesPerUs = 6e4;

namespace {
class Estimate {
public:
  Estimate(const RowShape &shape, const Tiling &tiling, const Target &target,
           const CostWeights &w);
  double totalUs() const;

private:
  bool sharesLoads() const { return walks < real(shape.passes); }
  double runsInWarp() const;
  double exchanges() const;
  double instructions() const;
  double memoryCycles() const;
  double runBytes() const;
  double memoryUs() const;
  double spilledBytes() const;
  double fetchUs() const;
  double strewnUs() const;
  double blockUs() const;
  double endUs() const;
  double imbalance() const;

  const RowShape &shape;
  const Tiling &tiling;
  const Target &target;
  const CostWeights &w;
  const BodyCost &walk;
  const RowShape::VectorCost &each;
  /// For a thread. A row that stays in registers is walked once.
  double steps, walks;
  /// A thread's vectors, and those of them that have terms.
  double vectors, liveVectors;
  /// In all, on the busiest multiprocessor, and there at once.
  double blocks, perSm, resident;
};
} // namespace

Estimate::Estimate(const RowShape &shape, const Tiling &tiling,
                   const Target &target, const CostWeights &w)
    : shape(shape), tiling(tiling), target(target), w(w),
      walk(shape.body[tiling.columns]),
      each(shape.costOf(tiling.columns, tiling.vector)),
      steps(real(std::max<int64_t>(tiling.vectorSteps, 1))),
      walks(tiling.keepsTerms ? 1 : real(shape.passes)) {
  vectors =
      steps * real(tiling.items * (tiling.columns ? 1 : tiling.rowsPerThread));
  double room = steps * real(tiling.termsPerStep * tiling.split);
  liveVectors = vectors * std::min(1.0, real(shape.terms) / room);
  // A lone lane knows which terms it lacks, and has no code for them.
  if (tiling.lanes * tiling.split == 1)
    vectors = liveVectors;

  Grid grid = tiling.grid();
  blocks = real(std::max<int64_t>(grid.blocks, 1));
  perSm = std::ceil(blocks / real(target.smsForClustersOf(grid.cluster)));
  double fit = Target::kRegistersPerSm / real(tiling.threads) /
               std::min(real(tiling.mostRegisters()),
                        w.registerScale * real(tiling.registers));
  // The estimate of the registers is rough, so a block that barely fits counts
  // in part.
  fit = std::floor(fit) + std::min(0.0, 3 * (fit - std::floor(fit)) - 1);
  resident = std::min(
      perSm,
      std::clamp(fit, 1.0, real(target.blocksPerSm(tiling.threads, 0, 1))));
}

/// The runs of neighbouring threads in a warp; below 1 if a run is longer.
double Estimate::runsInWarp() const {
  return 32 /
         real(tiling.columns ? tiling.threads / tiling.lanes : tiling.lanes);
}

/// A warp's shuffles and accesses of shared memory, to combine its lanes once.
double Estimate::exchanges() const {
  int64_t stride = tiling.columns ? tiling.threads / tiling.lanes : 1;
  int64_t inWarp = std::clamp<int64_t>(32 / stride, 1, tiling.lanes);
  auto ofParts = [&](int64_t parts) {
    int64_t sharing = parts <= 4 ? 1 : std::min(inWarp, parts);
    return parts > 1 ? 1 + real(parts) / real(sharing) + std::log2(sharing) : 0;
  };
  return (std::log2(inWarp) + ofParts(tiling.lanes / inWarp) +
          ofParts(tiling.grid().cluster)) *
         real(tiling.rowsPerThread * shape.resultWords);
}

/// Of a warp. Later passes over registers find some of their work done.
double Estimate::instructions() const {
  // A lone lane's only step knows all its terms' places as constants.
  double known = tiling.lanes * tiling.steps == 1 ? w.knownShare : 1;
  double guarded = liveVectors < vectors ? vectors / steps : 0;
  return w.fixedInstructions +
         w.setUp * walk.fixedOperations * real(tiling.rowsPerThread) +
         w.stepInstructions * steps * walks +
         (sharesLoads() ? w.keptShare : 1) * known * vectors *
             (each.instructions + real(tiling.vector)) +
         w.guardedInstructions * guarded * real(tiling.vector * shape.passes) +
         w.exchangeInstructions * exchanges() * real(shape.reductions);
}

/// A warp whose runs of neighbours are short touches a line for each.
double Estimate::memoryCycles() const {
  double pitch = real(tiling.columns ? shape.termPitch : shape.rowPitch);
  double runs = std::max(1.0, runsInWarp() * std::min(1.0, pitch / 128));
  double cycles = w.memoryCycle * each.memoryCycles +
                  w.runCycle * (runs - 1) * each.accesses;
  return liveVectors * cycles * (sharesLoads() ? w.keptCycles : 1) +
         w.exchangeCycles * exchanges() * real(shape.reductions);
}

/// The bytes that a block takes side by side.
double Estimate::runBytes() const {
  constexpr double kLong = 1024;
  int64_t run = tiling.rowsPerBlock * shape.columnBytes;
  return run >= shape.termPitch ? kLong : std::min(real(run), kLong);
}

double Estimate::memoryUs() const {
  double run = runBytes();
  double factor = w.memory + w.halfLines * std::clamp(128 / run - 1, 0.0, 7.0);
  // Unaligned runs share sectors with their neighbours, which the caches drop
  // if long steps or small blocks let the two drift apart.
  if (shape.termPitch % 64 != 0)
    factor += w.unaligned * std::min(1.0, 64 / run) +
              shareBeyondL2(2 * shape.bytes) *
                  ((tiling.columns ? w.driftOfColumns : w.drift) *
                       std::max(0.0, std::log2(real(tiling.items) / 4)) +
                   w.driftOfBlocks * std::log2(1024 / real(tiling.threads)));
  double walkedAtOnce =
      shape.bytes * std::min(1.0, resident * target.numSms / blocks);
  factor += w.reread * (walks - 1) * shareBeyondL2(2 * walkedAtOnce);
  return (factor * shape.bytes + w.spill * spilledBytes()) / target.bytesPerUs;
}

/// Of the terms that later passes need, those that find no register.
double Estimate::spilledBytes() const {
  if (!tiling.keepsTerms || shape.passes == 1)
    return 0;
  double words = liveVectors * real(tiling.vector) +
                 real(tiling.leastRegisters - tiling.mostRegisters());
  return 4 * std::max(0.0, words) * real(tiling.threads) * blocks;
}

/// What the busiest multiprocessor asks of the L2. Overlapping windows find
/// each other in the L1 where one block takes many of them at once.
double Estimate::fetchUs() const {
  double own = shape.bytes / blocks,
         read = 4 * each.wordsRead * liveVectors * real(tiling.threads);
  double windows = shape.passes > 1 ? 0 : std::max(0.0, read - own);
  return perSm / kSmBytesPerUs *
         (1 + w.halfSectors * std::max(0.0, 32 / runBytes() - 1)) *
         (own * (w.smByte + w.smByteAgain * (walks - 1)) +
          w.smWindowByte * windows * 4 / std::sqrt(real(tiling.lanes)));
}

/// The L1 gathers no stores, so the L2 gets a request for each short run.
double Estimate::strewnUs() const {
  constexpr double kRequestsPerSmUs = 420;
  auto [results, turned] = shape.strewn[tiling.columns];
  double run = std::max(1.0, runsInWarp());
  return real(shape.rows * shape.terms) *
         (real(results - turned) + real(turned) / run) /
         (kRequestsPerSmUs * target.numSms);
}

/// One block's time, if it waits for nothing but its own loads and barriers.
double Estimate::blockUs() const {
  constexpr double kLongTerm = 200;
  // Loads that find no registers wait for those before them.
  double crowding =
      std::max(0.0, real(tiling.registers) / real(tiling.mostRegisters()) - 1);
  double us = (steps * (w.trip + w.tripAgain * (walks - 1)) +
               w.load * liveVectors * each.accesses) *
              (1 + w.crowding * crowding);
  us += (w.lone * instructions() +
         w.longTerm * steps * std::max(0.0, each.instructions - kLongTerm)) /
        target.clocksPerUs;
  if (walk.fixedValues > 0 && !tiling.keepsTerms)
    us += w.setUpTrip;
  if (tiling.isClustered)
    us += w.cluster * real(shape.reductions + 1) / 2;
  // The fences of a multiprocessor's warps take turns.
  if (tiling.merges())
    us += w.publish + w.publishWarp * resident * real(tiling.threads) / 32;
  return us;
}

/// The last block's, once the others have ended.
double Estimate::endUs() const {
  double us = w.finish * real(shape.finalOperations * tiling.rowsPerThread) /
              target.clocksPerUs;
  if (!tiling.merges())
    return us;
  int64_t trips =
      ceilDiv(tiling.split, tiling.lanes * tiling.partsInTrip(shape.results));
  int64_t bytes = 4 * tiling.split * tiling.rowsPerBlock * shape.resultWords;
  return us + w.merge + w.mergeTrip * real(trips - 1) +
         w.mergeByte * real(bytes) / kSmBytesPerUs +
         w.exchangeCycles * exchanges() * real(tiling.threads) / 32 /
             target.clocksPerUs;
}

/// Blocks do not spread evenly if they come in clusters, or start early where
/// there is room to crowd.
double Estimate::imbalance() const {
  double room =
      real(target.maxThreadsPerSm) / (resident * real(tiling.threads));
  return (shape.hasWeights ? w.slack * (std::min(room, 2.0) - 1) : 0) +
         w.crowdedClusters * std::log2(tiling.grid().cluster) * (1 - 1 / perSm);
}

double Estimate::totalUs() const {
  double warps = perSm * real(tiling.threads) / 32;
  double issue =
      w.instruction * instructions() * warps / 4 / target.clocksPerUs;
  double pipe = memoryCycles() * warps / target.clocksPerUs;
  double block = blockUs(), waves = perSm / resident;
  // A last wave that is partly filled takes nearly as long as a full one.
  waves += std::min(std::ceil(waves) - waves, 3 * (waves - std::floor(waves)));
  double dispatch = std::max(w.block * perSm + w.warp * warps +
                                 w.lateBlock * (perSm - resident),
                             w.blockStart * blocks);
  double longest = softMax(
      {memoryUs(), fetchUs(), strewnUs(), issue, pipe, waves * block, dispatch},
      w.sharpness);
  // Warps that load together and then compute together hide less.
  double waits = shape.hasWeights ? w.exposedWeights
                 : walks > 1      ? w.exposedPasses
                 : tiling.columns ? w.exposedColumns
                                  : w.exposedRows;
  double exposed =
      waits * block * (1 + w.laterWaves * (waves - 1)) + w.exposedPipe * pipe +
      (sharesLoads() ? w.keptInStep : w.inStep) * issue / std::sqrt(resident);
  // A block that has its multiprocessor alone leaves it idle between passes.
  if (shape.passes > 1)
    exposed +=
        w.aloneInPasses * fetchUs() * (1 - 1 / perSm) / (resident * resident);
  double loaded = real(tiling.registers - tiling.leastRegisters) / 64;
  return w.launch + endUs() +
         (longest + exposed) *
             (1 +
              (shape.hasWeights ? w.longStepOfWeights : w.longStep) * loaded +
              w.lastWave * (1 - perSm / resident / waves) + imbalance());
}

double reduction::estimateUs(const RowShape &shape, const Tiling &tiling,
                             const Target &target, const CostWeights &w) {
  return Estimate(shape, tiling, target, w).totalUs();
}
