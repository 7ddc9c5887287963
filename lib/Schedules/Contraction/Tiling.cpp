#include "Tiling.h"

#include <cmath>
#include <numeric>

using namespace mlir;
using namespace kb;
using namespace kb::contraction;

int64_t contraction::fanInFor(int64_t count) {
  // A node's loads are all in flight at once, each in its own registers.
  constexpr double kWidest = 24;
  auto size = static_cast<double>(count);
  double levels = std::max(1.0, std::ceil(std::log(size) / std::log(kWidest)));
  return std::lround(std::ceil(std::pow(size, 1 / levels) - 1e-9));
}

/// The registers that a thread needs besides its accumulators, at least.
static constexpr int64_t kAddressing = 30;
static constexpr int64_t kMostRegisters = 255;

int64_t Tiling::accumulatorRegisters(const Gemm &gemm) const {
  int64_t fresh = !gemm.promotes() ? 0 : takesRowsInTurn(gemm) ? 1 : fragmentsM;
  int64_t pooled = gemm.window > 1 ? fragmentsM : 0;
  return (fragmentsM + fresh + pooled) * fragmentsN * gemm.accumulatorBytes;
}

/// Clusters of more than two leave multiprocessors out, which must not cost a
/// wide split another wave.
static int64_t ownersOf(int64_t split, int64_t blocks, const Target &target) {
  if (split <= Target::kLargestCluster)
    return split;
  bool fitsByFours = ceilDiv(blocks, target.smsForClustersOf(4)) ==
                     ceilDiv(blocks, target.numSms);
  return std::gcd<int64_t>(split, fitsByFours ? 4 : 2);
}

const char *Tiling::divide(const Gemm &gemm, int64_t resident,
                           const Target &target) {
  int64_t stages = pipeline.stages;
  if (std::min({tileM, tileN, tileK, warpsM, warpsN, warpsK, stages, split}) <
      1)
    return "tiles, warps, stages and split_k must be at least 1";
  if (tileM % (16 * warpsM) || tileN % (8 * warpsN) ||
      tileK % gemm.stepUnit(/*wgmma=*/false))
    return "a warp's part must be whole fragments of 16 x 8, and tile_k whole "
           "slices";
  fragmentsM = tileM / 16 / warpsM;
  fragmentsN = tileN / 8 / warpsN;
  roles = {kbt::kWarpSize * warpsM * warpsN * warpsK * teams(),
           loader == Loader::All ? 0 : kbt::kWarpSize, wgmma};
  // A whole group of producers can give the consumers its registers.
  int64_t accumulators = accumulatorRegisters(gemm);
  if (roles.producers > 0 &&
      (teams() > 1 || accumulators + kAddressing > roles.consumerRegisters(1)))
    roles.producers = kWarpGroupSize;
  grid.threads = roles.threads();
  if (grid.threads > 1024 ||
      accumulators > (roles.producers == kWarpGroupSize ? 208
                      : gemm.promotes() && wgmma        ? 192
                                                        : 128))
    return "a block has at most 1024 threads, and a thread at most 128 "
           "registers of accumulators, or 208 with a loading warp";

  tilesM = ceilDiv(gemm.m, tileM);
  tilesN = ceilDiv(gemm.n, tileN);
  tiles = gemm.batch / gemm.window * tilesM * tilesN;
  steps = ceilDiv(gemm.k, tileK);
  stepsPerBlock = ceilDiv(steps, split);
  if ((split - 1) * stepsPerBlock >= steps || warpsK * gemm.slice() > tileK)
    return "each block of a split needs a step of k, and each warp a slice";
  loops = resident > 0;
  if (loops &&
      (split > 1 || (gemm.window == 1 && resident * target.numSms >= tiles)))
    return "a looping grid needs more tiles than blocks, and no split_k";
  bool wraps = loops || stepsPerBlock > stages;
  if (stages > 16 || (wraps ? stages < 2 : stages > stepsPerBlock))
    return "stages must be at most 16 and the steps of k, and at least 2 if "
           "they are refilled";
  ahead = wraps && loader == Loader::All ? stages - 1 : stages;

  if (target.hasClusters() && gemm.accumulatorBytes == 4)
    owners = ownersOf(split, tiles * split, target);
  grid.blocks =
      loops ? std::min(resident * target.numSms, tiles) : tiles * split;
  grid.cluster = multicasts() ? 2 : owners;
  grid.resident = std::max<int64_t>(resident, 1);
  if (tilesN > 1 && (tilesM * tilesN > target.numSms || multicasts()))
    bandRows = std::gcd<int64_t>(tilesM, 16);
  return grid.blocks > INT32_MAX ? "the grid has too many blocks" : nullptr;
}

/// The steps that decode or promote are straight code, so they must be short.
const char *Tiling::divideStep(const Gemm &gemm) {
  constexpr int64_t kFloat8Run = 128, kMostRuns = 8, kMostDecoded = 256;
  if (!gemm.promotes() && !gemm.decodes())
    return nullptr;
  if (teams() > 1)
    return "ping-pong would leave the tensor cores idle while sums are "
           "promoted";
  if (gemm.pieceRun > 0)
    return warpsK > 1 || tileK > 384
               ? "pieces need warps_k of 1, and tile_k up to 384"
               : nullptr;
  int64_t stretch = gemm.decodes() ? tileK / warpsK : tileK;
  if (gemm.decodes() && (tileK % (warpsK * gemm.slice()) != 0 ||
                         fragmentsM * stretch / 2 > kMostDecoded))
    return "each warp must take whole chunks of codes, and a thread decode at "
           "most 256 terms a step";
  run = gemm.operands[B].bytes == 1 ? kFloat8Run * warpsK : stretch;
  if (gemm.scaleBlock > 0)
    run = std::gcd(run, gemm.scaleBlock);
  if (gemm.scaleBlock > 0 && gemm.scaleBlock % stretch != 0 &&
      stretch % gemm.scaleBlock != 0)
    return "a step must be whole blocks of scales, or divide one";
  return stretch > kMostRuns * run
             ? "a step may promote its sums at most 8 times"
             : nullptr;
}

const char *Tiling::checkShortSums(const Gemm &gemm) const {
  if (gemm.window > 1 && (!loops || splits() || teams() > 1 || multicasts()))
    return "a pool needs a grid that loops, and no split of k, multicast or "
           "ping-pong";
  return gemm.reducesRows && (tilesN * warpsN > 1 || splits() ||
                              staging.store == Store::Staged)
             ? "a warp must have whole rows to reduce them, with no split of k "
               "and no turned store"
             : nullptr;
}

const char *Tiling::groupTiles(const Gemm &gemm) {
  if (!gemm.keptSide)
    return nullptr;
  bool keepsRows = gemm.keptSide == A;
  if (splits() || multicasts() || staging.store == Store::Bulk ||
      tile(*gemm.keptSide) > roles.consumers)
    return "statistics need a thread for each of a tile's kept positions, and "
           "no split of k, multicast or bulk store";
  groups = gemm.batch * (keepsRows ? tilesM : tilesN);
  grid.blocks -= grid.blocks % groups;
  totalsPerThread = 2 * (keepsRows ? fragmentsM : fragmentsN);
  totalsSharers = teams() * (keepsRows ? 4 * warpsN : 8 * warpsM);
  totalsPitch = tile(*gemm.keptSide) + 4;
  return grid.blocks == 0 ? "a grid that loops needs a block for each group of "
                            "tiles with the same statistics"
                          : nullptr;
}

const char *Tiling::checkInstructions(const Gemm &gemm, Copies copies,
                                      const Target &target) const {
  bool bulk = copies[A] == Copy::Bulk || copies[B] == Copy::Bulk ||
              staging.store == Store::Bulk || staging.store == Store::Tma;
  if ((bulk || wgmma) && !target.hasWarpGroups())
    return "bulk and tensor copies need sm_90a";
  if ((wgmma && !gemm.decodes()) != fillsPanels(copies[A]) ||
      wgmma != fillsPanels(copies[B]) || (wgmma && !gemm.fitsPanels()))
    return "wgmma takes both operands by tensor or swizzled copies, as f16 or "
           "bf16, or as TF32 or bytes with rows along k";
  if (gemm.decodes() && copies[A] == Copy::Gather)
    return "codes must be copied, and not gathered";
  if (wgmma && gemm.mma == kbt::MmaType::I8 && tileN > 24 && tileN % 16 != 0)
    return "wgmma of integers needs tile_n up to 24, or by 16s";
  for (Side side : {A, B})
    if (copies[side] == Copy::Tma && !gemm.fitsTma(side))
      return "a tensor copy needs rows that start on 16 bytes";
  if (wgmma && (warpsM % 4 || warpsN * warpsK != 1 || tileK % gemm.panel() ||
                std::max({tileM, tileN, tileK}) > 256))
    return "wgmma needs warps_m by fours, no other warps, tile_k by 128 "
           "bytes, and tiles up to 256";
  if (loader != Loader::All &&
      (copies != Copies{Copy::Tma, Copy::Tma} || staging.store == Store::Bulk))
    return "a loading warp needs tensor copies, and no bulk store";
  if (multicasts() && split > 1)
    return "multicast needs the cluster that split_k takes";
  if (teams() > 1 && (!loops || warpsM != 4 ||
                      (staging.store != Store::Direct && !staging.isByWarp())))
    return "ping-pong needs a grid that loops, warps_m of 4, and a store by "
           "warps";
  if (gemm.pairedSide && gemm.pieceRun > 0)
    return "a pair of products takes no pieces of f32";
  bool hasHalves = tileN % (gemm.operands[B].alongK ? 16 : 128) == 0;
  if (gemm.pairedSide == B && (copies[B] != Copy::Tma || !hasHalves ||
                               splits() || staging.store == Store::Staged))
    return "a pair of products needs a tensor copy of B, tile_n as for "
           "multicast, no split of k and no turned store";
  if (multicasts() && (tilesM % 2 || !hasHalves || grid.blocks % 2))
    return "multicast needs pairs of tiles along m, and tile_n by 128s, or by "
           "16s if B runs along k";
  return nullptr;
}

const char *Tiling::layOutOperands(const Gemm &gemm, Copies copies) {
  for (Side side : {A, B}) {
    const Matrix &matrix = gemm.operands[side];
    if (tile(side) < matrix.extent && tile(side) * matrix.bytes % 16 != 0 &&
        !(matrix.alongK && matrix.isAligned()))
      return "tiles of bytes must be 16 wide, unless their rows are aligned "
             "along k";
    if (copies[side] == Copy::Tma && matrix.windows && !matrix.alongK &&
        tile(side) % matrix.panel() != 0)
      return "a tensor copy of windows must take whole panels of channels";
    SharedTile shared;
    if (const char *why =
            shared.layOut(copies[side], matrix, copied(gemm, side),
                          tileK / std::max<int64_t>(matrix.pack, 1)))
      return why;
    pipeline.add(shared);
  }
  if (gemm.pairedSide == A)
    pipeline.add(SharedTile(pipeline.tiles[A]));
  bool isMapped = pipeline.hasMappedCopies();
  unrollsPriming = isMapped ? ahead == 1 : ahead <= 2 || wgmma;
  unrolledSteps = isMapped ? 2 : 4;
  return nullptr;
}

const char *Tiling::layOutResult(const Gemm &gemm) {
  Store store = staging.store;
  if (store != Store::Direct && splits())
    return "a staged store needs no split of k";
  if (store == Store::Staged && gemm.accumulatorBytes != 4)
    return "a turned store needs accumulators of 32 bits";
  int64_t halves = gemm.tensors(B);
  if (const char *why =
          staging.layOut(store, gemm.result, tileM, tileN / halves,
                         warpsM * warpsN * teams(), fragmentsN / halves))
    return why;
  stageStatistics(gemm);
  shareTotals(gemm);
  if (owners > 1 || (split == 1 && warpsK > 1)) {
    staging.bytes =
        owners * warpsK * fragmentsOfOwner() * 128 * gemm.accumulatorBytes;
    // With room of its own, a block need not wait for the others to end.
    constexpr int64_t kMostApart = 48 << 10;
    sumsOverPipeline =
        owners == 1 ? !loops : clusters() > 1 || staging.bytes > kMostApart;
  }
  return tiles * sendersToScratch() * tileM * tileN > (1 << 26)
             ? "the partial sums of the split are too many"
             : nullptr;
}

/// A lane must keep its columns from one batch to the next below.
void Tiling::stageStatistics(const Gemm &gemm) {
  const Matrix &result = gemm.result;
  if (gemm.keptSide != B || staging.store != Store::Staged || staging.run > 0 ||
      result.largeReads == 0 || result.vector < 2)
    return;
  int64_t lanesInRow = staging.warpColumns / result.vector;
  sumsStaged = 8 * fragmentsN % staging.warpColumns == 0 && lanesInRow >= 4 &&
               kbt::kWarpSize % lanesInRow == 0;
  if (!sumsStaged)
    return;
  totalsPerThread = 8 * fragmentsN / lanesInRow;
  totalsSharers = teams() * warpsM * kbt::kWarpSize / lanesInRow;
}

void Tiling::shareTotals(const Gemm &gemm) {
  sharesTotals = gemm.takesMoments && gemm.keptSide == B && !sumsStaged;
  if (!sharesTotals)
    return;
  totalsPerThread = ceilDiv(fragmentsN, 4);
  totalsSharers = teams() * warpsM;
}

void Tiling::planSharedMemory(const Gemm &gemm) {
  SharedPlan plan;
  pipeline.placeStages(plan);
  int64_t lastStage = (pipeline.stages - 1) * pipeline.stageBytes;
  // The result is staged over the pipeline, unless copies may still land there.
  if (loops || (owners > 1 && !sumsOverPipeline))
    staging.atByte =
        plan.take(staging.bytes, staging.store == Store::Tma ? 1024 : 16);
  else
    plan.overlay(0, staging.bytes);
  // Fragments that overhang the matrix are read past the end of its tile.
  int64_t terms =
      gemm.decodes() ? tileK : roundUp(std::min(tileK, gemm.k), gemm.slice());
  for (auto [which, shared] : llvm::enumerate(pipeline.tiles)) {
    Side side = sideOfTile(which);
    int64_t x = copied(gemm, side),
            k = terms / std::max<int64_t>(gemm.operands[side].pack, 1);
    int64_t reach =
        ((shared.alongK ? x : k) - 1) * shared.pitch + (shared.alongK ? k : x);
    if (!fillsPanels(shared.copy))
      plan.overlay(lastStage + pipeline.starts[which],
                   reach * shared.bytes + 16);
  }
  plan.overlay(0, totalsSharers * totalsPitch * gemm.statisticsBytes);
  pipeline.placeBarriers(plan);
  inbox = plan.takeBarriers(1);
  // Each `kbt.arrive` takes 16 bytes.
  sharedBytes = plan.bytes() + (gemm.keptSide ? 112 : 16);
}

const char *Tiling::fitOnChip(const Gemm &gemm, const Target &target) {
  planSharedMemory(gemm);
  registers = accumulatorRegisters(gemm) + kAddressing;
  if (gemm.decodes())
    registers += (gemm.pieceRun > 0 && !wgmma ? 72 : 24) +
                 (takesRowsInTurn(gemm) ? tileK / 4 : 4 * fragmentsN);
  if (gemm.scaleBlock > 0)
    registers += 8 + 12 * fragmentsM;
  if (gemm.scaleSharers > 0)
    registers += gemm.scaleSharers % tileN == 0 ? 4 : 2 * fragmentsN;
  if (!wgmma)
    registers += gemm.mma ? 4 * fragmentsM + 4 : 8 * (fragmentsM + fragmentsN);
  for (auto [which, shared] : llvm::enumerate(pipeline.tiles)) {
    const Matrix &matrix = gemm.operands[sideOfTile(which)];
    registers += shared.copy == Copy::Gather ? 24 : shared.aligned ? 0 : 4;
    if (!shared.isMapped())
      continue;
    // Each copy keeps the part of its address that steps do not change.
    int64_t copies = ceilDiv(shared.size / matrix.vector, roles.consumers);
    if (copies > 32)
      return "a thread has too many copies";
    registers += 8 + copies * (matrix.alongK && !matrix.strided ? 3 : 1);
    if (shared.isWorkedOn(matrix))
      registers +=
          8 + matrix.smallReads * (matrix.alongK ? matrix.vector : copies);
  }
  // Without a loop, totals take the place of the accumulators that they
  // consume.
  registers += totalsPerThread * gemm.statisticsBytes / (loops ? 4 : 8);
  // Statistics are summed in f64 while the accumulators are still live, and a
  // spill costs most where registers were handed over.
  if (gemm.keptSide && roles.producers == kWarpGroupSize)
    registers += 16;
  // An epilogue's values for each column are used again for each row. They
  // take the place of fresh sums.
  if (gemm.result.smallReads > 1 && !gemm.promotes())
    registers += 24;
  if (gemm.window > 1)
    registers += 8 + 2 * fragmentsN * gemm.pooledColumnReads;
  // A warp cannot have less than these rows, so it spills if it must.
  if (gemm.reducesRows && !wgmma && fragmentsM == 1)
    registers = std::min(registers, kMostRegisters);
  auto fitWith = [&](int64_t more) -> int64_t {
    if (roles.producers == kWarpGroupSize)
      return registers + more <= roles.consumerRegisters(1) &&
             roles.startsWithRoomFor(4 * fragmentsN, 1) &&
             sharedBytes <= target.sharedBytesPerBlock;
    return registers + more > kMostRegisters
               ? 0
               : target.blocksPerSm(grid.threads, sharedBytes,
                                    registers + more);
  };
  constexpr int64_t kMostEarly = 64;
  int64_t spare = gemm.result.functions > 0 ? 40 : 16;
  int64_t ofBatch = staging.warpColumns / 8 * gemm.result.largeBytes;
  if (staging.store == Store::Staged && gemm.result.vector > 1 && ofBatch > 0)
    earlyBatches = std::min(numBatches(), kMostEarly / ofBatch);
  int64_t wanted = std::max(grid.resident, std::min<int64_t>(fitWith(0), 2));
  while (earlyBatches > 0 && fitWith(earlyBatches * ofBatch + spare) < wanted)
    --earlyBatches;
  registers += earlyBatches > 0 ? earlyBatches * ofBatch + spare : 0;
  fit = fitWith(0);
  if (fit < grid.resident)
    return "the blocks do not fit in shared memory and registers";
  if (!loops)
    grid.resident = std::min(fit, ceilDiv(grid.blocks, target.numSms));
  return pipeline.stageBytes / gemm.operands[A].bytes > 400 * roles.consumers &&
                 !wgmma
             ? "a thread has too many copies"
             : nullptr;
}

Tiling::Tiling(const Gemm &gemm, const Config &config, const Target &target)
    : tileM(config[TileM]), tileN(config[TileN]), tileK(config[TileK]),
      warpsM(config[WarpsM]), warpsN(config[WarpsN]), warpsK(config[WarpsK]),
      split(config[SplitK]), loader(static_cast<Loader>(config[Loads])) {
  pipeline.stages = config[Stages];
  staging.store = static_cast<Store>(config[StoreC]);
  Copies copies = {static_cast<Copy>(config[CopyA]),
                   static_cast<Copy>(config[CopyB])};
  wgmma = fillsPanels(copies[gemm.decodes() ? B : A]);
  illegal = divide(gemm, config[Resident], target);
  illegal = illegal ? illegal : divideStep(gemm);
  illegal = illegal ? illegal : checkShortSums(gemm);
  illegal = illegal ? illegal : groupTiles(gemm);
  illegal = illegal ? illegal : checkInstructions(gemm, copies, target);
  illegal = illegal ? illegal : layOutOperands(gemm, copies);
  illegal = illegal ? illegal : layOutResult(gemm);
  illegal = illegal ? illegal : fitOnChip(gemm, target);
}
