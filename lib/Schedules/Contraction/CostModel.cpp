// Estimates a contraction's time from its sizes. It counts what one tile asks
// of each unit of a multiprocessor, and what one block waits for in turn. The
// time is a soft maximum of those and of the memory's, plus what cannot
// overlap.

#include "CostModel.h"

#include <cmath>
#include <numeric>

using namespace kb;
using namespace kb::contraction;

namespace {
/// Of one block, for one tile or one step of it.
struct Demand {
  double instructions = 0, sharedPasses = 0, linkClocks = 0;

  void add(const Demand &other, double times) {
    instructions += other.instructions * times;
    sharedPasses += other.sharedPasses * times;
    linkClocks += other.linkClocks * times;
  }
};
} // namespace

/// Three pieces of each factor make six products.
static double productsForEach(const Gemm &gemm) {
  return gemm.pieceRun > 0 ? 2 : 1;
}

static bool widensFloat8(const Gemm &gemm, const Tiling &tiling) {
  return gemm.mma && isFloat8(kbt::infoOf(*gemm.mma).a) && !tiling.wgmma;
}

/// Copying one step of a factor, and reading its fragments.
static Demand operandDemand(const Gemm &gemm, const Tiling &tiling, Side side,
                            const CostWeights &w) {
  const Matrix &matrix = gemm.operands[side];
  const SharedTile &shared = tiling.pipeline.tiles[side];
  // The last tile and the last step may be short.
  double x =
      real(gemm.extent(side)) / real(side == A ? tiling.tilesM : tiling.tilesN);
  double pack = real(std::max<int64_t>(matrix.pack, 1));
  double k = real(gemm.k) / real(tiling.steps) / pack,
         bytes = x * k * real(matrix.bytes);
  double rows = matrix.alongK ? x : k;
  bool isSpan =
      matrix.strided && bytes / rows >= real(matrix.pitch * matrix.bytes);
  Demand demand;
  bool isTensor = shared.copy == Copy::Tma;
  demand.linkClocks = shared.isMapped()
                          ? w.mappedByte * (bytes + rows * w.mappedRow)
                      : matrix.windows && isTensor
                          ? w.windowByte * bytes
                          : (isTensor ? w.tensorByte : w.loadByte) *
                                (bytes + (isSpan ? 0 : rows * w.shortRow));
  // The copy engine also writes the zeros around a small matrix.
  if (double lines = bytes / real(shared.panelBytes); isTensor)
    demand.linkClocks +=
        (matrix.windows ? w.windowRow : w.tensorRow) * lines +
        w.zeroRow * (real(shared.size / shared.panel()) - lines);
  // A row of a box then lies in two lines of the cache.
  if (isTensor && matrix.strided &&
      (matrix.pitch % matrix.panel() != 0 ||
       (!matrix.alongK && tiling.tile(side) < matrix.extent &&
        tiling.tile(side) % matrix.panel() != 0)))
    demand.linkClocks += w.splitRow * real(shared.size / shared.panel());
  // Blocks that all want the same lines wait for each other.
  double sharers = real(side == A ? tiling.tilesN : tiling.tilesM);
  demand.linkClocks += (isTensor ? w.hotTensorByte : w.hotByte) * bytes *
                       sharers / (sharers + w.hotSharers);
  // Memory moves 64 bytes at once, and narrower steps fetch those twice.
  if (matrix.alongK && tiling.steps > 1 &&
      real(tiling.tileK * matrix.bytes) < 64 * pack)
    demand.linkClocks += rows * w.sliver;
  if (side == B && tiling.multicasts())
    demand.linkClocks *= w.multicastShare;

  double copies = bytes / 512, lines = bytes / 128;
  if (shared.copy == Copy::Padded) {
    double narrowness = real(matrix.chunk() / matrix.alignment);
    demand.instructions = copies * narrowness * w.paddedInstructions;
    lines *= 1 + (narrowness - 1) * w.narrowCopyPasses / 2;
  } else if (shared.isMapped()) {
    double narrowness = real(matrix.chunk() / matrix.vector);
    demand.instructions =
        copies * narrowness *
        (matrix.alongK ? w.windowInstructions : w.mappedInstructions);
    lines *= 1 + (narrowness - 1) * w.narrowCopyPasses / 2;
    if (matrix.isNarrow) {
      // Some threads then have no column, and each copy has a guard.
      if (tiling.roles.consumers % (shared.depth / matrix.vector) != 0) {
        demand.instructions *= w.unevenInstructions;
        demand.linkClocks *= w.unevenBytes;
      }
      // The L1 has what shared memory leaves.
      constexpr double kL1Bytes = 256 << 10;
      double taken = real(tiling.sharedBytes) / kL1Bytes *
                     real(tiling.loops ? tiling.grid.resident : tiling.fit);
      demand.linkClocks *= std::pow(w.smallL1, taken * taken);
    }
    if (shared.isWorkedOn(matrix)) {
      demand.instructions +=
          w.computedInstructions *
          (x * k / 32 * real(matrix.operations) +
           copies * narrowness * real(2 + 2 * matrix.smallReads));
      lines += 2 * bytes / 128;
    }
  } else if (shared.copy == Copy::Flat) {
    demand.instructions = copies * w.copyInstructions;
  } else if (shared.copy == Copy::Skewed) {
    demand.instructions = (copies + rows / 32) * w.skewedInstructions;
    lines += rows / 2;
  } else if (shared.copy == Copy::Gather) {
    demand.instructions = x * k / 32 * w.gatherInstructions;
    lines += x * k / 8;
  }
  demand.sharedPasses = lines;

  // A register of a fragment is 128 bytes for the warp.
  double depth = real(roundUp(gemm.k, gemm.slice())) / real(tiling.steps);
  double readers = real(side == A      ? tiling.warpsN
                        : tiling.wgmma ? tiling.tileM / 64
                                       : tiling.warpsM);
  double registers = real(tiling.tile(side)) * depth * real(matrix.bytes) /
                     pack / 128 * readers * productsForEach(gemm);
  if (matrix.pack > 0) {
    double pairs = real(tiling.tileM) * depth / 64 * readers;
    demand.instructions += pairs * (gemm.pieceRun > 0 ? w.cutInstructions
                                    : tiling.wgmma ? w.wgmmaDecodeInstructions
                                                   : w.decodeInstructions);
    demand.sharedPasses += tiling.wgmma ? pairs : 0;
  }
  if (gemm.mma == kbt::MmaType::TF32 && !tiling.wgmma)
    demand.instructions += registers * w.tf32Instructions;
  // Most targets widen FP8 for mma.sync, and multiply each half.
  if (widensFloat8(gemm, tiling))
    demand.instructions += 3 * registers;
  if (tiling.wgmma) {
    demand.sharedPasses += registers * w.wgmmaPasses;
  } else if (gemm.mma && shared.aligned && matrix.bytes < 8 &&
             (matrix.bytes == 2 || matrix.alongK)) {
    demand.instructions += registers / 4;
    demand.sharedPasses +=
        registers * real(std::gcd<int64_t>(shared.pitch / matrix.chunk(), 8));
  } else {
    double loads =
        matrix.bytes == 2 && !(matrix.alongK && matrix.alignment > 1) ? 2 : 1;
    if (matrix.bytes == 1 && !(matrix.alongK && shared.wordAligned))
      loads = 4;
    if (!gemm.mma)
      loads = matrix.alongK && shared.aligned ? 1 : 4;
    demand.instructions += registers * (2 * loads - 1) * w.scalarFragment;
    demand.sharedPasses +=
        registers * loads *
        (matrix.bytes == 2 || !shared.aligned
             ? bankPasses(shared.pitch * matrix.bytes / 2, matrix.alongK)
             : 1);
  }
  return demand;
}

/// For each accumulator. Statistics take about as many instructions for each
/// sum as they have words. Moments take less, but for the end of each run.
static double statisticsWork(const Gemm &gemm, const Tiling &tiling) {
  if (!gemm.takesMoments || tiling.sumsStaged)
    return real(gemm.statisticsBytes / 2);
  return 4 + (tiling.sharesTotals ? 8 / real(tiling.fragmentsM)
                                  : 12 / real(tiling.fragmentsN));
}

static Demand resultDemand(const Gemm &gemm, const Tiling &tiling,
                           const CostWeights &w) {
  const Matrix &result = gemm.result;
  double rows = real(gemm.m) / real(tiling.tilesM);
  double bytes = rows * real(gemm.n) / real(tiling.tilesN) * real(result.bytes);
  double pairs = real(tiling.fragmentsInTile()) * 2;
  // One conversion is in the weight of a store.
  double epilogue =
      2 * pairs *
      (real(std::max<int64_t>(result.operations - 1, 0) / tiling.split) +
       real(result.functions) *
           (result.bytes > 2 ? w.function : w.fastFunction) /
           real(tiling.split) +
       statisticsWork(gemm, tiling) * w.statisticsInstructions);
  if (!gemm.storesTiles)
    return {epilogue};
  int64_t width = result.strided ? result.alignment : result.vector;
  double stores = pairs * (width > 1 ? 1 : 2);
  bool isSpan = tiling.tilesN == 1;
  Demand demand{stores * w.storeInstructions, 0,
                w.storeByte * (bytes + (isSpan ? 0 : rows * w.shortRow)) /
                    real(tiling.split)};
  // Two tiles then write halves of one sector.
  if (!isSpan && result.isAligned() && tiling.tileN * result.bytes % 32 != 0)
    demand.linkClocks += rows * w.sharedSector;
  if (tiling.splits()) {
    demand.instructions += pairs * 2 * real(tiling.warpsK);
    demand.sharedPasses += pairs * 4 * real(tiling.warpsK);
    demand.linkClocks += tiling.split > 1
                             ? pairs * 256 * real(tiling.warpsK) * w.partialByte
                             : 0;
    stores /= real(tiling.split);
  }
  demand.instructions += epilogue;
  if (tiling.staging.store == Store::Staged) {
    if (gemm.keptSide && !tiling.sumsStaged)
      demand.sharedPasses += stores * w.directPasses * real(result.largeReads);
    double vectors = 2 * pairs / real(result.vector);
    demand.instructions +=
        vectors * w.turnedInstructions * real(1 + result.largeReads);
    demand.sharedPasses += pairs * (result.vector > 4 ? 6 : 4) +
                           vectors * real(1 + result.largeReads) *
                               real(ceilDiv(result.vector * result.bytes, 4));
    if (result.interleave == 0 &&
        tiling.staging.warpColumns * result.bytes < 128 &&
        gemm.n > tiling.staging.warpColumns)
      demand.linkClocks *=
          1 + w.partialSector * 128 /
                  real(tiling.staging.warpColumns * result.bytes);
    return demand;
  }
  // Any other store reads for its epilogue in the fragments' own pattern.
  demand.sharedPasses += stores * w.directPasses * real(result.largeReads);
  if (tiling.staging.store == Store::Direct) {
    // A store covers eight rows, which lie in fewer lines if they are short.
    double lines =
        result.strided
            ? std::clamp(real(8 * result.pitch * result.bytes) / 128, 1.0, 8.0)
            : 8;
    demand.sharedPasses +=
        stores * w.directPasses * (width > 0 ? lines / 8 : 2);
    demand.linkClocks *=
        1 + w.partialSector * lines *
                (width == result.chunk() ? 1 : stores / pairs * 2);
    return demand;
  }
  demand.sharedPasses +=
      stores * bankPasses(tiling.staging.pitch * result.bytes / 2, true) +
      bytes / 128;
  if (tiling.staging.store == Store::Tma)
    demand.instructions += bytes / 512 * w.tmaStoreInstructions;
  else if (tiling.staging.store != Store::Bulk)
    demand.instructions += bytes / 512 * w.chunkInstructions;
  if (!result.isAligned() && tiling.staging.store == Store::Rows)
    demand.instructions +=
        (isSpan ? bytes / 256 : rows / 2) * w.raggedInstructions;
  if (tiling.staging.store == Store::Warp &&
      tiling.staging.warpColumns * result.bytes < 128 &&
      gemm.n > tiling.staging.warpColumns)
    demand.linkClocks *=
        1 +
        w.partialSector * 128 / real(tiling.staging.warpColumns * result.bytes);
  return demand;
}

/// What a block pays once, whatever its tiles.
static double setUpClocks(const Tiling &tiling, const CostWeights &w) {
  bool hasMbarriers = tiling.pipeline.tiles[A].usesMbarrier() ||
                      tiling.pipeline.tiles[B].usesMbarrier();
  return (!hasMbarriers  ? 0
          : tiling.wgmma ? w.tensorSetUp
                         : w.bulkSetUp) +
         (tiling.loader != Loader::All ? w.loaderSetUp : 0) +
         (tiling.staging.store == Store::Bulk ? w.bulkStore : 0) +
         (tiling.grid.cluster > 1 ? w.clusterSetUp : 0) +
         (tiling.owners > 1
              ? w.clusterPart * real(tiling.fragmentsInTile() * tiling.warpsK)
              : 0) +
         w.warpSetUp * real(tiling.roles.consumers) / 32 +
         (tiling.clusters() > 1
              ? w.workspaceMerge + w.workspacePart *
                                       real(tiling.split * tiling.fragmentsM *
                                            tiling.fragmentsN) /
                                       real(tiling.owners * tiling.owners)
              : 0);
}

/// The share of a thread's registers that the tiling needs.
static double crowdingOf(const Tiling &tiling) {
  return real(tiling.registers) /
         real(tiling.roles.consumerRegisters(tiling.grid.resident));
}

/// How much longer memory takes than it would in one pass over whole lines.
static double memoryDetour(const Gemm &gemm, const Tiling &tiling,
                           const CostWeights &w) {
  double detour = 1;
  for (Side side : {A, B}) {
    const Matrix &matrix = gemm.operands[side];
    const SharedTile &shared = tiling.pipeline.tiles[side];
    double share = std::min(
        1.0, real(product({gemm.batch, gemm.tensors(side), matrix.extent,
                           matrix.depth, matrix.bytes})) /
                 gemm.trafficBytes);
    if (!matrix.strided)
      continue;
    if (shared.columns < matrix.columns())
      detour += share * w.shortRun * 128 / real(shared.columns * matrix.bytes);
    if (shared.columns < matrix.columns() &&
        shared.columns * matrix.bytes % 128 != 0)
      detour += share * w.brokenLine;
    double readers =
        real(side == A ? tiling.tilesN : tiling.tilesM / tiling.fillers());
    detour += share * w.refetch * (1 - 1 / readers);
  }
  // Tiles that end within a line of the result each write a part of it.
  const Matrix &result = gemm.result;
  if (int64_t width = tiling.tileN * result.bytes;
      tiling.tilesN > 1 && (width % 128 != 0 || !result.isAligned()))
    detour += w.storedRow * 128 / real(width) * (result.isAligned() ? 1 : 2) *
              real(product({gemm.batch, gemm.m, gemm.n, result.bytes})) /
              gemm.trafficBytes;
  return detour;
}

/// The multiprocessors of a section of the GPU share one path to the L2, and a
/// cluster lies in one section. Its blocks often want the same lines if they
/// have the same terms. Too many requests get in each other's way.
static double sectionClocks(const Gemm &gemm, const Tiling &tiling,
                            double inFlight, const CostWeights &w) {
  constexpr int64_t kSections = 8, kSectionSms = 16;
  if (w.sectionByte + w.unsharedByte == 0)
    return 0;
  int64_t cluster = tiling.grid.cluster;
  int64_t tiles =
      cluster * ceilDiv(tiling.tiles * tiling.split / cluster, kSections);
  int64_t atOnce = std::min(tiles, kSectionSms * tiling.grid.resident);
  // Clusters are dealt to the sections in turn, and the last is soon full.
  int64_t clusters = tiling.clusters();
  int64_t ranges = tiling.split / std::max(std::gcd(clusters, kSections),
                                           std::gcd(clusters, kSections - 1));
  double sharers = std::max(real(atOnce) / real(ranges), 1.0);
  double stepBytes = real(tiling.pipeline.stageBytes);
  double fill = real(atOnce) * inFlight * stepBytes / w.sectionInFlight;
  return real(tiles * tiling.stepsPerBlock * gemm.window) * stepBytes *
         (w.sectionByte + w.unsharedByte / std::pow(sharers, w.sharing)) *
         (1 + w.overfill * std::max(fill - 1, 0.0));
}

static double estimateAny(const Gemm &gemm, const Tiling &tiling,
                          const Target &target, const CostWeights &w) {
  double teams = real(tiling.teams()),
         warps = real(tiling.roles.consumers) / 32 / teams,
         steps = real(tiling.stepsPerBlock * gemm.window);
  double multiplies =
      real(tiling.fragmentsInTile()) * steps * productsForEach(gemm) *
      real(ceilDiv(gemm.k, gemm.operands[B].slice())) / real(tiling.steps);
  Demand tile = resultDemand(gemm, tiling, w);
  for (Side side : {A, B})
    tile.add(operandDemand(gemm, tiling, side, w), steps);
  tile.instructions += warps * (w.warpInstructions * (tiling.loops ? 0.5 : 1) +
                                steps * w.stepInstructions);
  double multiplyClocks = multiplies * (tiling.wgmma ? w.wgmma : w.mma);
  if (!gemm.mma) {
    tile.instructions += multiplies * 4 * real(gemm.slice());
    multiplyClocks =
        multiplies * real(gemm.slice() * gemm.accumulatorBytes / 4);
  } else if (!tiling.wgmma) {
    tile.instructions += multiplies;
  }
  if (gemm.mma == kbt::MmaType::F64 || widensFloat8(gemm, tiling))
    multiplyClocks *= 2;
  double promotions = steps * promotionsInStep(gemm, tiling);
  tile.instructions +=
      promotions * 4 * real(tiling.fragmentsInTile() * tiling.warpsK);

  bool isMapped = tiling.pipeline.hasMappedCopies();
  // Near the limit of registers, addresses are computed again or spilled.
  double crowding = std::pow(crowdingOf(tiling), 8);
  if (isMapped || gemm.keptSide)
    tile.instructions *=
        1 + (tiling.loops ? w.loopCrowding : w.crowding) * crowding;

  // What one block takes for a tile when it has the multiprocessor to itself.
  double working = std::max({tile.instructions * w.warpIssue / warps,
                             tile.sharedPasses * w.sharedPass,
                             multiplyClocks * std::max(1.0, 4 / warps)}) +
                   steps * (tiling.loader != Loader::All ? w.loaderStep
                            : isMapped                   ? w.mappedStep
                            : tiling.wgmma               ? w.wgmmaStep
                                                         : w.barrier);
  // Scales are read a step at a time, and some of those reads miss the caches.
  if (const Matrix &codes = gemm.operands[A];
      gemm.decodes() && codes.smallReads + codes.largeReads > 0)
    working += steps * w.scaleTrip;
  // Only another warp group keeps the tensor cores busy meanwhile.
  if (tiling.wgmma && tiling.warpsM == 4)
    working += promotions * promotionClocks(tiling);
  // Between barriers its warps all copy, and then all multiply.
  if (isMapped && tiling.wgmma)
    working +=
        tile.instructions * w.copyInTurn + multiplyClocks * w.wgmmaInTurn;
  // The tensor cores stand still for an epilogue.
  if (tiling.wgmma)
    working += (resultDemand(gemm, tiling, w).instructions * w.wgmmaEpilogue /
                    (warps + w.epilogueWarps) +
                real(gemm.storesTiles * tiling.tileM * tiling.tileN *
                     gemm.result.bytes / tiling.split) *
                    w.wgmmaStoreByte) *
               (1 + w.epilogueCrowding * crowding);
  if (tiling.multicasts())
    working += steps * w.multicastStep;
  // The next tile waits until this one has left.
  if (tiling.loops && tiling.staging.store == Store::Bulk)
    working += w.bulkDrain;
  // Without a loading warp, a step ends at a barrier and issues the copies.
  if (tiling.wgmma && !isMapped && tiling.loader == Loader::All)
    working += steps * w.issuedBox *
               real(tiling.pipeline.tiles[A].columns / gemm.panel() +
                    tiling.pipeline.tiles[B].columns / gemm.panel());
  // Warps that share a step meet in shared memory.
  working += w.warpMerge * real(tiling.warpsK - 1);
  working += tiling.staging.store == Store::Direct || tiling.staging.isByWarp()
                 ? w.tileEnd
                 : w.stagedTileEnd;
  // Each turn of an epilogue that reads late waits for memory.
  if (gemm.result.largeReads > 0)
    working += tiling.staging.store == Store::Staged
                   ? w.epilogueTrip * lateTrips(tiling)
                   : w.fragmentTrip * real(tiling.numBatches());
  if (gemm.keptSide && gemm.result.largeReads > 0 && !tiling.sumsStaged)
    working += w.statisticsTrip * real(tiling.numBatches());
  // A loading warp refills a stage only after the next one has been multiplied.
  double inFlight = tiling.loader == Loader::All
                        ? real(tiling.ahead)
                        : real(tiling.pipeline.stages) - 0.9;
  double waiting = (isMapped       ? w.mappedTrip
                    : tiling.wgmma ? w.tensorTrip
                                   : w.refillTrip) *
                   (tiling.loops ? steps : steps - real(tiling.ahead)) /
                   inFlight;
  // A block arrives with its statistics after a fence and an atomic, and each
  // level of their tree then takes as long again, and a load.
  double arriving = gemm.keptSide ? 1.5 * w.roundTrip : 0, merging = 0;
  for (int64_t count = tiling.grid.blocks / tiling.groups;
       gemm.keptSide && count > 1; count = ceilDiv(count, fanInFor(count)))
    merging += arriving + w.refillTrip;
  // The last part to arrive reads all the others.
  merging += w.workspaceByte *
             real(tiling.sendersToScratch() * tiling.tileM * tiling.tileN *
                  gemm.accumulatorBytes / tiling.owners);
  double start = w.roundTrip + setUpClocks(tiling, w) + arriving;
  // With two stages, a refill starts only when the tensor cores do.
  if (isMapped && tiling.wgmma && tiling.pipeline.stages == 2 &&
      tiling.ahead == 1)
    waiting += working * w.lateRefill;
  double alone = softMax({working, waiting}, w.blockSharpness);

  int64_t sms = target.smsForClustersOf(tiling.grid.cluster);
  double perSm = real(ceilDiv(tiling.tiles * tiling.split, sms));
  double resident = tiling.loops ? real(tiling.grid.resident) * teams
                                 : std::min(real(tiling.fit), perSm),
         waves = std::ceil(perSm / resident);
  // Blocks that loop drift apart, and memory likes its requests in order.
  double memory = w.memoryByte * memoryDetour(gemm, tiling, w) *
                  (tiling.loops ? 1 + w.loopDrift * waves / (waves + 16) : 1) *
                  gemm.trafficBytes / target.bytesPerUs * target.clocksPerUs;
  std::initializer_list<double> limits = {
      memory, perSm * multiplyClocks, sectionClocks(gemm, tiling, inFlight, w),
      // Teams share one pipeline.
      (teams - 1) * perSm * (waiting + w.turn),
      perSm * tile.instructions * w.issue,
      perSm * tile.sharedPasses * w.sharedPass,
      perSm * tile.linkClocks +
          (tiling.loops ? resident : perSm) * w.blockStart,
      waves * alone + (tiling.loops ? 0 : (waves - 1) * start)};
  double busy = softMax(limits, tiling.wgmma ? w.wgmmaSharpness : w.sharpness);
  // Nothing overlaps the first loads, or the last tiles' work.
  double exposed = start + merging + w.exposedWork * working / steps +
                   w.exposedTile * working +
                   (tiling.loops ? w.loopTail : w.exposedWave) * busy / waves;
  // A launch starts early only in room that the one before has left.
  exposed += w.lateStart *
             std::clamp(2 - real(tiling.fit) * teams / resident, 0.0, 1.0);
  // Few warps hide little of each other's latencies.
  if (!tiling.wgmma)
    exposed += busy * w.fewWarps / (warps * resident) +
               busy * w.manyStages * real(tiling.pipeline.stages);
  return (w.launch + busy + exposed) / target.clocksPerUs;
}

double contraction::estimateUs(const Gemm &gemm, const Tiling &tiling,
                               const Target &target, const CostWeights &w) {
  if (!target.hasWarpGroups() || !isComputeBound(gemm))
    return estimateAny(gemm, tiling, target, w);
  // The general model is the less sure, so its configs must win clearly. One
  // block alone with few or deep stages gains nothing that the other lacks.
  double doubt =
      tiling.splits() || tiling.grid.resident > 1 ? w.doubt : w.loneDoubt;
  // Parts that share a multiprocessor only add to what it fetches and merges.
  constexpr double kSharedParts = 1.06;
  if (tiling.splits() && tiling.tiles * tiling.split > target.numSms)
    doubt *= kSharedParts;
  doubt *= std::sqrt((linesOf(gemm, tiling, A) + linesOf(gemm, tiling, B)) /
                     real(tiling.tileM + tiling.tileN));
  std::optional<double> us = estimateComputeBound(gemm, tiling, target, w);
  return us ? *us : doubt * estimateAny(gemm, tiling, target, w);
}
