#include "Tiling.h"

using namespace mlir;
using namespace kb;
using namespace kb::chain;

const char *Tiling::divide(const ChainShape &shape, int64_t resident,
                           const Target &target) {
  if (tileM < 16 || tileM % (usesWgmma() ? 64 : 16) || tileM > 256 ||
      tileN < 16 || tileN % 16 || tileN > 256)
    return "tiles must be multiples of 16 up to 256, and tile_m of 64 for "
           "wgmma";
  if (usesWgmma() && !(target.hasWarpGroups() && shape.fitsTma()))
    return "wgmma needs sm_90a, and operands whose rows start on 16 bytes";
  if (takesTurns && (!usesWgmma() || tileM == 64))
    return "turns need several warp groups";
  tilesM = ceilDiv(shape.m, tileM);
  tiles = product(shape.batch) * tilesM;
  units = ceilDiv(tiles, tilesPerUnit);
  steps = ceilDiv(shape.length, tileN);
  loops = resident > 0;
  if (split < 1 || split > steps || (split > 1 && (loops || tilesPerUnit > 1)))
    return "each block of a split needs a step, and takes one tile";
  if (!usesWgmma() && (loops || tilesPerUnit > 1))
    return "only a producer lets a block take several tiles";
  if (loops && resident * target.numSms >= units)
    return "a looping grid needs more tiles than blocks";
  // After a split, the producer's threads merge too, and so keep their
  // registers.
  int64_t producers = split > 1 ? kbt::kWarpSize : kWarpGroupSize;
  roles = {2 * tileM, usesWgmma() ? producers : 0, usesWgmma()};
  grid = {loops ? resident * target.numSms : units * split, roles.threads(), 1,
          std::max<int64_t>(resident, 1)};
  if (split > 1 &&
      tiles * split * std::min(tileM, shape.m) * (shape.columns() + 1) >
          (1 << 24))
    return "the partial results of the split are too many";
  return grid.blocks > INT32_MAX ? "the grid has too many blocks" : nullptr;
}

const char *Tiling::layOutOperands(const ChainShape &shape, int64_t stages) {
  // With fewer, one warp could not gather the smallest tile of the widest head.
  constexpr int64_t kMostCopies = 192;
  if (stages < 1 || stages > 8 ||
      (stages < 2 && (steps * product(shape.laps) > 1)))
    return "stages must be at most 8, and at least 2 for several steps";
  auto add = [&](PipelineLayout &layout, const Matrix &matrix, int64_t extent) {
    Copy copy = usesWgmma()           ? Copy::Tma
                : matrix.isMappable() ? Copy::Mapped
                                      : Copy::Gather;
    SharedTile tile;
    tile.layOut(copy, matrix, extent, roundUp(matrix.depth, matrix.slice()),
                /*whole=*/true);
    layout.add(tile);
    int64_t moved = copy == Copy::Mapped ? matrix.vector : 1;
    return copy == Copy::Tma ||
           tile.size / moved <= kMostCopies * roles.consumers;
  };
  bool fits = true;
  for (const Matrix &matrix : shape.stationary)
    fits &= add(stationary, matrix, tileM);
  for (const Matrix &matrix : shape.streamed) {
    if (streams.empty() || usesWgmma())
      streams.emplace_back().stages = stages;
    fits &= add(streams.back(), matrix, tileN);
  }
  return fits ? nullptr : "a thread has too many copies";
}

const char *Tiling::layOutResults(const ChainShape &shape, Store store) {
  if (store != Store::Direct && (split > 1 || shape.results.empty()))
    return "a staged store needs a second product, and no split";
  if (store == Store::Tma && !usesWgmma())
    return "a TMA store needs wgmma";
  for (const Matrix &result : shape.results)
    if (const char *why = stagings.emplace_back().layOut(
            store, result, tileM, result.depth, tileM / 16,
            ceilDiv(result.depth, 8)))
      return why;
  return nullptr;
}

void Tiling::planSharedMemory() {
  SharedPlan plan;
  stationary.placeStages(plan);
  for (PipelineLayout &stream : streams)
    stream.placeStages(plan);
  int64_t atByte = plan.take(0, 1024);
  for (StoreLayout &staging : stagings) {
    staging.atByte = atByte;
    plan.overlay(atByte, staging.bytes);
  }
  stationary.placeBarriers(plan);
  for (PipelineLayout &stream : streams)
    stream.placeBarriers(plan);
  // `kbt.arrive` takes 16 bytes.
  sharedBytes = plan.bytes() + 16;
}

const char *Tiling::fitOnChip(const ChainShape &shape, const Target &target) {
  constexpr int64_t kAddressing = 30;
  int64_t scores = std::ssize(shape.firsts) * tileN / 2,
          weights = std::ssize(shape.seconds) * tileN / 4;
  registers = kAddressing + shape.columns() / 2 + scores +
              (multiply == Multiply::Overlapped ? weights : weights / 4) +
              (usesWgmma() ? 0 : 24);
  int64_t most = roles.consumerRegisters(grid.resident);
  int64_t reads = shape.columnReads * tileN / 4 + shape.pointReads * tileN / 4;
  readsEarly = registers + reads <= most;
  registers += readsEarly ? reads : reads / 4;
  int64_t widest = tileN / 2;
  for (const ChainShape::Product &second : shape.seconds)
    widest = std::max(widest, roundUp(second.width, 8) / 2);
  // Two steps leave no loop. The assembler then overlaps them by itself, and
  // spills the widest.
  bool spills = steps == 2 && scores > 112;
  if (spills || registers > most ||
      !roles.startsWithRoomFor(widest, grid.resident))
    return "the accumulators do not fit in registers";

  auto fits = [&] {
    planSharedMemory();
    return target.blocksPerSm(grid.threads, sharedBytes, 1) >= grid.resident;
  };
  // A second stage lets the next tile's rows arrive during this one.
  stationary.stages = loops || tilesPerUnit > 1 ? 2 : 1;
  if (!fits())
    stationary.stages = 1;
  if (!fits())
    return "the tiles do not fit in shared memory";
  auto hasRoomFor = [&](int64_t blocks) {
    return target.blocksPerSm(grid.threads, sharedBytes, 1) >= blocks &&
           roles.consumerRegisters(blocks) >= registers + 8 &&
           roles.startsWithRoomFor(widest, blocks) &&
           (roles.producers != kWarpGroupSize ||
            roles.producerRegisters(blocks) >= 24);
  };
  while (!loops && grid.resident * target.numSms < grid.blocks &&
         hasRoomFor(grid.resident + 1))
    ++grid.resident;
  return nullptr;
}

Tiling::Tiling(const ChainShape &shape, const Config &config,
               const Target &target)
    : tileM(config[TileM]), tileN(config[TileN]), split(config[Split]),
      multiply(static_cast<Multiply>(config[Multiplies])),
      takesTurns(config[TakesTurns] != 0),
      tilesPerUnit(static_cast<Order>(config[Ordering]) == Order::Paired ? 2
                                                                         : 1) {
  constexpr std::array kStores = {Store::Direct, Store::Warp, Store::Tma};
  illegal = divide(shape, config[Resident], target);
  illegal = illegal ? illegal : layOutOperands(shape, config[Stages]);
  illegal = illegal ? illegal : layOutResults(shape, kStores[config[Stores]]);
  illegal = illegal ? illegal : fitOnChip(shape, target);
}
