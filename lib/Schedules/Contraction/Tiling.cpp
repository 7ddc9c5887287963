#include "Tiling.h"

#include <cmath>
#include <numeric>

using namespace kb;
using namespace kb::contraction;

int contraction::bankPasses(int64_t pitchInHalves, bool pairsAlongRows) {
  // 64 halves cover the banks once, so only the pitch's remainder matters.
  static const auto table = [] {
    std::array<std::array<int, 64>, 2> passes{};
    for (int along = 0; along < 2; ++along) {
      for (int rest = 0; rest < 64; ++rest) {
        std::array<llvm::SmallDenseSet<int, 8>, 32> wordsInBank;
        for (int lane = 0; lane < 32; ++lane) {
          int x = lane / 4, k = lane % 4 * 2, pitch = 64 + rest;
          int word = (along ? x * pitch + k : k * pitch + x) / 2;
          wordsInBank[word % 32].insert(word);
          passes[along][rest] =
              std::max<int>(passes[along][rest], wordsInBank[word % 32].size());
        }
      }
    }
    return passes;
  }();
  return table[pairsAlongRows][pitchInHalves % 64];
}

int64_t contraction::fanInFor(int64_t count) {
  // A node's loads are all in flight at once, each in its own registers.
  constexpr double kWidest = 24;
  auto size = static_cast<double>(count);
  double levels = std::max(1.0, std::ceil(std::log(size) / std::log(kWidest)));
  return std::lround(std::ceil(std::pow(size, 1 / levels) - 1e-9));
}

/// An odd number of chunks, so that eight rows lie in different banks.
static int64_t paddedPitch(int64_t columns, const Matrix &matrix) {
  return (ceilDiv(columns, matrix.chunk()) | 1) * matrix.chunk();
}

/// The pitch that is congruent to the matrix's, leaves room for the chunks that
/// overhang a row, and conflicts least.
static int64_t congruentPitch(int64_t columns, const Matrix &matrix,
                              bool pairsAlongRows) {
  int64_t chunk = matrix.chunk();
  if (matrix.isAligned())
    return paddedPitch(columns, matrix);
  int64_t first = columns + chunk - matrix.alignment;
  first += llvm::mod(matrix.pitch - first, chunk);
  auto passes = [&](int64_t pitch) {
    return std::max(2, bankPasses(pitch * matrix.bytes / 2, pairsAlongRows));
  };
  int64_t best = first;
  for (int64_t pitch = first + chunk; pitch < first + 4 * chunk; pitch += chunk)
    if (passes(pitch) < passes(best))
      best = pitch;
  return best;
}

const char *Tiling::divide(const Problem &problem, int64_t resident,
                           const Target &target) {
  if (std::min({tileM, tileN, tileK, warpsM, warpsN, warpsK, stages, split}) <
      1)
    return "tiles, warps, stages and split_k must be at least 1";
  if (tileM % (16 * warpsM) || tileN % (8 * warpsN) ||
      tileK % std::max<int64_t>(problem.slice(), 8))
    return "a warp's part must be whole fragments of 16 x 8, and tile_k whole "
           "slices";
  fragmentsM = tileM / 16 / warpsM;
  fragmentsN = tileN / 8 / warpsN;
  workers = kbt::kWarpSize * warpsM * warpsN * warpsK;
  grid.threads = workers + (loader == Loader::All ? 0 : kbt::kWarpSize);
  if (grid.threads > 1024 || fragmentsM * fragmentsN * problem.sumBytes > 128)
    return "a block has at most 1024 threads, and a thread at most 128 "
           "registers of sums";

  tilesM = ceilDiv(problem.m, tileM);
  tilesN = ceilDiv(problem.n, tileN);
  tiles = problem.batch * tilesM * tilesN;
  steps = ceilDiv(problem.k, tileK);
  stepsPerBlock = ceilDiv(steps, split);
  if ((split - 1) * stepsPerBlock >= steps || warpsK * problem.slice() > tileK)
    return "each block of a split needs a step of k, and each warp a slice";
  loops = resident > 0;
  if (loops && (split > 1 || resident * target.numSms >= tiles))
    return "a looping grid needs more tiles than blocks, and no split_k";
  bool refills = loops || stepsPerBlock > stages;
  if (stages > 16 || (refills ? stages < 2 : stages > stepsPerBlock))
    return "stages must be at most 16 and the steps of k, and at least 2 if "
           "they are refilled";
  ahead = refills && loader == Loader::All ? stages - 1 : stages;

  clusterSplit =
      target.hasClusters() && split > 1 && split <= 8 && problem.sumBytes == 4;
  grid.blocks = loops ? resident * target.numSms : tiles * split;
  grid.cluster = clusterSplit ? split : loader == Loader::Multicast ? 2 : 1;
  grid.resident = std::max<int64_t>(resident, 1);
  if (tilesN > 1 &&
      (tilesM * tilesN > target.numSms || loader == Loader::Multicast))
    bandRows = std::gcd<int64_t>(tilesM, 16);
  return grid.blocks > INT32_MAX ? "the grid has too many blocks" : nullptr;
}

const char *Tiling::groupTiles(const Problem &problem) {
  if (!problem.keptSide)
    return nullptr;
  bool keepsRows = problem.keptSide == A;
  if (splits() || loader != Loader::All || store == Store::Bulk ||
      tile(*problem.keptSide) > workers)
    return "statistics need a thread for each of a tile's kept positions, and "
           "no split of k, loading warp or bulk store";
  groups = problem.batch * (keepsRows ? tilesM : tilesN);
  grid.blocks -= grid.blocks % groups;
  totalsPerThread = 2 * (keepsRows ? fragmentsM : fragmentsN);
  totalsSharers = keepsRows ? 4 * warpsN : 8 * warpsM;
  totalsPitch = tile(*problem.keptSide) + 4;
  return grid.blocks == 0 ? "a grid that loops needs a block for each group of "
                            "tiles with the same statistics"
                          : nullptr;
}

const char *Tiling::checkInstructions(const Problem &problem,
                                      const Target &target) const {
  bool bulk = images[A].copy == Copy::Bulk || images[B].copy == Copy::Bulk ||
              store == Store::Bulk;
  if ((bulk || wgmma) && !target.hasWarpGroups())
    return "bulk and tensor copies need sm_90a";
  if (wgmma != fillsPanels(images[B].copy) || (wgmma && !problem.fitsPanels()))
    return "wgmma takes both factors by tensor or swizzled copies, as f16 or "
           "bf16, or as TF32 with rows along k";
  for (Side side : {A, B})
    if (images[side].copy == Copy::Tensor && !problem.fitsTensorCopies(side))
      return "a tensor copy needs rows that start on 16 bytes";
  if (wgmma && (warpsM % 4 || warpsN * warpsK != 1 || tileK % problem.panel() ||
                std::max({tileM, tileN, tileK}) > 256))
    return "wgmma needs warps_m by fours, no other warps, tile_k by 128 "
           "bytes, and tiles up to 256";
  if (loader != Loader::All &&
      (!wgmma || hasMappedCopies() || split > 1 || store == Store::Bulk))
    return "a loading warp needs tensor copies, no split_k and no bulk store";
  if (loader == Loader::Multicast &&
      (tilesM % 2 || tileN % 128 || grid.blocks % 2))
    return "multicast needs pairs of tiles along m, and tile_n by 128s";
  return nullptr;
}

const char *Tiling::layOutFactor(const Problem &problem, Side side) {
  const Matrix &matrix = problem.factors[side];
  Image &image = images[side];
  int64_t x = std::min(tile(side), problem.extent(side)),
          k = std::min(tileK, problem.k);
  if (fillsPanels(image.copy)) {
    x = matrix.alongK ? tile(side) : roundUp(tile(side), problem.panel());
    k = roundUp(k, matrix.alongK ? problem.panel() : problem.slice());
  }
  image.rows = matrix.alongK ? x : k;
  image.columns = matrix.alongK ? k : x;
  if (image.isMapped() && !matrix.isMappable())
    return "a mapped copy needs vectors of at least 4 bytes";
  if (!matrix.strided && image.copy != Copy::Gather && !image.isMapped())
    return "a factor that is not rows of neighbouring elements must be mapped "
           "or gathered";
  switch (image.copy) {
  case Copy::Padded:
    if (matrix.alignment * matrix.bytes < 4)
      return "a padded copy needs rows that start on 4 bytes";
    [[fallthrough]];
  case Copy::Gather:
  case Copy::Mapped:
    image.pitch = paddedPitch(image.columns, matrix);
    // Four rows of eight 4-byte words are read together.
    if (!matrix.alongK && matrix.bytes == 4)
      image.pitch = roundUp(image.columns, 8) | 8;
    break;
  case Copy::Flat:
  case Copy::Bulk:
    if (image.columns != matrix.pitch ||
        image.columns != (matrix.alongK ? problem.k : problem.extent(side)))
      return "a flat copy needs a tile of whole rows with no gaps";
    image.pitch = matrix.pitch;
    image.aligned = matrix.isAligned();
    break;
  case Copy::Skewed:
    image.pitch = congruentPitch(image.columns, matrix, matrix.alongK);
    image.aligned = matrix.isAligned();
    break;
  case Copy::Tensor:
  case Copy::Swizzled:
    image.pitch = image.columns;
    break;
  }
  image.start = stageElements;
  image.size =
      image.rows * image.pitch + (image.aligned ? 0 : 2 * matrix.chunk());
  stageElements += roundUp(image.size, (wgmma ? 1024 : 128) / matrix.bytes);
  return nullptr;
}

const char *Tiling::layOutResult(const Problem &problem) {
  const Matrix &result = problem.result;
  warpColumns = std::min<int64_t>(8 * fragmentsN, 64);
  if (store == Store::Turned) {
    if (splits() || problem.sumBytes != 4 || result.vector == 0)
      return "a turned store needs sums of 32 bits, a result whose rows run "
             "along n, and no split of k";
    warpColumns =
        std::min(warpColumns, 128 / std::min<int64_t>(result.bytes, 4));
    // Half a warp stores pairs in four rows, which this puts in different
    // banks.
    resultPitch = warpColumns | 8;
    resultBytes = 16 * warpsM * warpsN * resultPitch * problem.sumBytes;
    return nullptr;
  }
  if (store != Store::Direct &&
      (splits() || !result.strided || result.chunk() > 8))
    return "a staged store needs one result with rows along n, and no split of "
           "k";
  int64_t rows = std::min(tileM, problem.m);
  switch (store) {
  case Store::Direct:
    if (clusterSplit || (split == 1 && warpsK > 1))
      resultBytes = split * warpsK * ceilDiv(fragmentsInTile(), split) * 128 *
                    problem.sumBytes;
    return split > 1 && !clusterSplit &&
                   tiles * split * warpsK * tileM * tileN > (1 << 26)
               ? "the partial sums of the split are too many"
               : nullptr;
  case Store::Flat:
  case Store::Bulk:
    if (tilesN > 1 || result.pitch != problem.n)
      return "a flat store needs a tile of whole rows with no gaps";
    resultPitch = result.pitch;
    break;
  case Store::Rows:
    resultPitch = congruentPitch(std::min(tileN, problem.n), result, true);
    break;
  case Store::Turned:
  case Store::Warp:
    if (!result.isAligned() || problem.n % result.chunk())
      return "a warp's store needs rows that start and end on 16 bytes";
    rows = 16 * warpsM * warpsN;
    resultPitch = paddedPitch(warpColumns, result);
    break;
  }
  resultBytes = roundUp(rows * resultPitch * result.bytes + 32, 16);
  return nullptr;
}

const char *Tiling::fitOnChip(const Problem &problem, const Target &target) {
  int64_t bytes = problem.factors[A].bytes;
  int64_t ring = stages * stageElements * bytes;
  // The result's image reuses the ring, unless copies may still land there.
  resultAtByte = loops || clusterSplit ? ring : 0;
  int64_t end = std::max(ring, resultAtByte + resultBytes);
  // Fragments of a tile that overhangs the matrix are read past its image.
  int64_t k = roundUp(std::min(tileK, problem.k), problem.slice());
  for (Side side : {A, B}) {
    const Image &image = images[side];
    bool alongK = problem.factors[side].alongK;
    int64_t reach = ((alongK ? tile(side) : k) - 1) * image.pitch +
                    (alongK ? k : tile(side));
    if (!wgmma)
      end = std::max(end,
                     ring + (image.start + reach - stageElements) * bytes + 16);
  }
  end = std::max(end, totalsSharers * totalsPitch * problem.statisticsBytes);
  barriersAtByte = roundUp(end, 16);
  // Two barriers a stage, one for a split's sums, and room for `kbt.arrive`.
  sharedBytes = barriersAtByte + 16 * stages + (problem.keptSide ? 128 : 32);

  registers = fragmentsM * fragmentsN * problem.sumBytes + 30;
  if (!wgmma)
    registers +=
        problem.kind ? 4 * fragmentsM + 4 : 8 * (fragmentsM + fragmentsN);
  for (auto [image, matrix] : llvm::zip_equal(images, problem.factors)) {
    registers += image.copy == Copy::Gather ? 24 : image.aligned ? 0 : 4;
    if (!image.isMapped())
      continue;
    // Each copy keeps the part of its address that steps do not change.
    int64_t copies = ceilDiv(image.size / matrix.vector, workers);
    if (copies > 32)
      return "a thread has too many copies";
    registers += 8 + copies * (matrix.alongK && !matrix.strided ? 3 : 1);
    if (worksOn(problem, image, matrix))
      registers +=
          8 + matrix.smallReads * (matrix.alongK ? matrix.vector : copies);
  }
  // Without a loop, totals take the place of the sums that they consume.
  registers += totalsPerThread * problem.statisticsBytes / (loops ? 4 : 8);
  // An epilogue's values for each column are used again for each row.
  if (problem.result.smallReads > 1)
    registers += 24;
  auto fitWith = [&](int64_t more) -> int64_t {
    return registers + more > 255
               ? 0
               : target.blocksPerSm(grid.threads, sharedBytes,
                                    registers + more);
  };
  constexpr int64_t kMostEarly = 64, kSpare = 16;
  int64_t early = fragmentsM * fragmentsN * problem.result.largeBytes;
  readsEarly = store == Store::Turned && problem.result.vector > 1 &&
               early > 0 && early <= kMostEarly &&
               fitWith(early + kSpare) >=
                   std::max(grid.resident, std::min<int64_t>(fitWith(0), 2));
  registers += readsEarly ? early + kSpare : 0;
  fit = fitWith(0);
  if (fit < grid.resident)
    return "the blocks do not fit in shared memory and registers";
  if (!loops)
    grid.resident = std::min(fit, ceilDiv(grid.blocks, target.numSms));
  return stageElements > 400 * workers && !wgmma
             ? "a thread has too many copies"
             : nullptr;
}

Tiling::Tiling(const Problem &problem, const Config &config,
               const Target &target)
    : tileM(config[TileM]), tileN(config[TileN]), tileK(config[TileK]),
      warpsM(config[WarpsM]), warpsN(config[WarpsN]), warpsK(config[WarpsK]),
      stages(config[Stages]), split(config[SplitK]),
      store(static_cast<Store>(config[StoreC])),
      loader(static_cast<Loader>(config[Loads])) {
  images[A].copy = static_cast<Copy>(config[CopyA]);
  images[B].copy = static_cast<Copy>(config[CopyB]);
  wgmma = fillsPanels(images[A].copy);
  illegal = divide(problem, config[Resident], target);
  illegal = illegal ? illegal : groupTiles(problem);
  illegal = illegal ? illegal : checkInstructions(problem, target);
  illegal = illegal ? illegal : layOutFactor(problem, A);
  illegal = illegal ? illegal : layOutFactor(problem, B);
  illegal = illegal ? illegal : layOutResult(problem);
  illegal = illegal ? illegal : fitOnChip(problem, target);
}
