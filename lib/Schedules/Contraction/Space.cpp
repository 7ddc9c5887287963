// The contraction schedule's knobs, and the configs that are worth trying.

#include "CostModel.h"
#include "SharedGrid.h"

#include <cmath>

using namespace mlir;
using namespace kb;
using namespace kb::contraction;

namespace {
class Contraction : public Schedule {
public:
  Contraction(const KernelParts &parts, const Target &target);

  StringRef schedule() const override { return "contraction"; }
  int version() const override { return 1; }

  const char *whyIllegal(const Config &config) const override {
    const char *why = Tiling(gemm, config, target).illegal;
    return why || products.size() == 1
               ? why
               : SharedGrid(products, config, target).illegal;
  }
  double estimateUs(const Config &config) const override {
    return estimate(config, Tiling(gemm, config, target), ownWeights);
  }
  StringRef costModel() const override { return familyOf(gemm).name; }
  std::vector<std::pair<StringRef, double>> weights() const override {
    return {
#define KB_WEIGHT(name, value) {#name, ownWeights.name},
#include "Weights.def"
#undef KB_WEIGHT
    };
  }
  double estimateUsWith(const Config &config,
                        ArrayRef<double> values) const override {
    return estimate(config, Tiling(gemm, config, target),
                    weightsFrom<CostWeights>(values));
  }
  std::vector<double> features() const override;
  Grid grid(const Config &config) const override {
    return SharedGrid(products, config, target).grid;
  }
  void emit(KernelOp kernel, const Config &config,
            func::FuncOp function) const override {
    SharedGrid(products, config, target).emit(kernel, function, products);
  }
  bool startsEarly(const Config &config) const override;
  bool isReversible() const override {
    return !gemm.isGrouped() && !gemm.isPartlyFilled;
  }

private:
  using TilingVisitor = function_ref<void(const Config &, const Tiling &)>;

  double estimate(const Config &config, const Tiling &tiling,
                  const CostWeights &weights) const;
  std::vector<int> copiesFor(Side side) const;
  void forEachCandidate(const Values &values, Visitor visit) const override;
  std::vector<Config> shapes(const Values &values, bool wgmma) const;
  void forEachPipeline(const Values &values, Config config, bool sketch,
                       TilingVisitor visit) const;
  void forEachLayout(const Values &values, Config config, bool sketch,
                     TilingVisitor visit) const;

  /// One or more, and all of them side by side.
  SmallVector<Gemm, 1> products;
  Gemm gemm;
  Target target;
  const CostWeights &ownWeights;
  /// Whether it waits for the tensor cores, and whether it is at least long
  /// enough for the configs whose pipelines take a while to fill.
  bool isLarge, isLong;
};
} // namespace

/// Whether no smaller multiple of `unit` covers `extent` in as few tiles.
static bool isTight(int64_t tile, int64_t extent, int64_t unit) {
  return tile == roundUp(ceilDiv(extent, ceilDiv(extent, tile)), unit);
}

/// A deep product has more splits to choose from, to fill the GPU.
static bool isDeepEnoughFor(const Gemm &gemm, int64_t split) {
  constexpr int64_t kLeastTermsOfPart = 768;
  return split * kLeastTermsOfPart <= gemm.k && !isThin(gemm);
}

static constexpr std::array kWarpCounts = {1, 2, 3, 4, 5, 6, 7, 8};

/// Sizes that cut `extent` into a few even parts, and the powers of two.
static std::vector<int> tileSizes(int64_t extent, int64_t unit,
                                  int64_t largest) {
  std::vector<int> sizes = powersOfTwo(unit, extent, 256);
  for (int64_t parts : {1, 2, 3, 4, 5, 7, 8})
    for (int64_t warps : kWarpCounts)
      if (int64_t size = roundUp(ceilDiv(extent, parts), unit * warps);
          size <= largest && size - size / warps < extent)
        sizes.push_back(static_cast<int>(size));
  for (int size : {64, 96, 160, 192})
    if (size == 64 || size < extent)
      sizes.push_back(size);
  return sizes;
}

std::vector<int> Contraction::copiesFor(Side side) const {
  const Matrix &matrix = gemm.operands[side];
  std::vector<int> copies;
  auto allow = [&](Copy copy, bool applies) {
    if (applies)
      copies.push_back(static_cast<int>(copy));
  };
  bool dense =
      matrix.pitch == (!matrix.alongK ? gemm.extent(side) : matrix.depth);
  if (matrix.strided) {
    allow(Copy::Padded, matrix.alignment * matrix.bytes >= 4);
    allow(Copy::Flat, dense);
    allow(Copy::Bulk, dense && target.hasWarpGroups());
    allow(Copy::Skewed, !matrix.isAligned());
  } else {
    allow(matrix.isMappable() ? Copy::Mapped : Copy::Gather, true);
  }
  // Strided rows that are bound by memory have better copies than swizzled
  // ones.
  bool isWorthPanels = !gemm.operands[A].strided || !gemm.operands[B].strided ||
                       std::min({gemm.m, gemm.n, gemm.k}) >= 256 ||
                       ((gemm.fitsTma(A) || gemm.decodes()) && gemm.fitsTma(B));
  allow(gemm.fitsTma(side) ? Copy::Tma : Copy::Swizzled,
        target.hasWarpGroups() && gemm.fitsPanels() && isWorthPanels &&
            matrix.pack == 0);
  return copies;
}

double Contraction::estimate(const Config &config, const Tiling &tiling,
                             const CostWeights &weights) const {
  double us = contraction::estimateUs(gemm, tiling, target, weights);
  return products.size() == 1
             ? us
             : us * SharedGrid(products, config, target).slowdownOver(tiling);
}

static bool streamsByTma(const Gemm &gemm) {
  constexpr double kLeastMultiplies = 5e8;
  constexpr int64_t kLeastRows = 1024;
  return gemm.fitsTma(A) && gemm.fitsTma(B) && !gemm.promotes() &&
         std::max(gemm.m, gemm.n) >= kLeastRows &&
         static_cast<double>(product({gemm.batch, gemm.m, gemm.n, gemm.k})) >=
             kLeastMultiplies;
}

static SmallVector<Gemm, 1> gemmsOf(const KernelParts &parts) {
  if (parts.products.empty())
    return {Gemm(parts)};
  return llvm::map_to_vector<1>(
      parts.products, [](const KernelParts &each) { return Gemm(each); });
}

Contraction::Contraction(const KernelParts &parts, const Target &target)
    : products(gemmsOf(parts)), gemm(sideBySide(products)), target(target),
      ownWeights(familyOf(gemm).weights),
      isLarge(target.hasWarpGroups() && isComputeBound(gemm)),
      isLong(isLarge || (target.hasWarpGroups() && streamsByTma(gemm))) {
  int64_t slice = gemm.stepUnit(/*wgmma=*/false);
  std::vector<int> depths =
      powersOfTwo(slice, gemm.k, gemm.decodes() ? 2048 : 256);
  depths.push_back(gemm.stepUnit(/*wgmma=*/true));
  for (int64_t parts : {1, 2, 3, 4, 8, 16, 32})
    if (int64_t depth = roundUp(ceilDiv(gemm.k, parts), slice);
        depth <= 2048 && (depth >= 4 * slice || parts <= 2))
      depths.push_back(static_cast<int>(depth));
  if (gemm.k > 2 * gemm.panel())
    depths.push_back(3 * gemm.panel());
  std::vector<int> warps(kWarpCounts.begin(), kWarpCounts.end()),
      warpsM = warps;
  warpsM.insert(warpsM.end(), {12, 16});
  std::vector<int> splits = powersOfTwo(1, gemm.k / (4 * slice), 256);
  if (splits.size() > 2)
    splits.insert(splits.end(), {3, 6});
  for (int split : {5, 7, 10, 12, 14, 18, 20, 24, 28, 40, 56})
    if (isDeepEnoughFor(gemm, split))
      splits.push_back(split);
  std::vector<std::string> copies = {"padded", "flat",   "bulk",   "skewed",
                                     "tensor", "gather", "mapped", "swizzled"};
  std::vector<int> stores = {0, 1, 2, 3, 4};
  if (!gemm.result.strided ||
      gemm.result.largeReads + gemm.result.smallReads / 2 > 0)
    stores.push_back(static_cast<int>(Store::Staged));
  std::vector<int> loaders = {0, 1, 2}, widths = tileSizes(gemm.n, 8, 1024);
  if (isLong) {
    stores.push_back(static_cast<int>(Store::Tma));
    loaders.insert(loaders.end(), {3, 4});
  }
  if (isLarge)
    widths.push_back(224);
  knobList = {
      sizeKnob("tile_m", tileSizes(gemm.m, 16, 1024), "rows of a block's tile"),
      sizeKnob("tile_n", widths, "columns of a block's tile"),
      sizeKnob("tile_k", depths, "terms in a step of the pipeline"),
      sizeKnob("warps_m", warpsM, "warps down the tile"),
      sizeKnob("warps_n", warps, "warps across the tile"),
      sizeKnob("warps_k", powersOfTwo(1, gemm.k / (4 * slice), 8),
               "warps that share a step"),
      sizeKnob("stages", {1, 2, 3, 4, 5, 6, 8},
               "steps that shared memory holds"),
      sizeKnob("split_k", splits, "blocks that share a tile"),
      sizeKnob("resident", {0, 1, 2, 3, 4, 6, 8},
               "blocks a multiprocessor of a grid that loops over tiles; 0 for "
               "a block a tile"),
      choiceKnob("copy_a", copies, copiesFor(A), "how A reaches shared memory"),
      choiceKnob("copy_b", copies, copiesFor(B), "how B reaches shared memory"),
      choiceKnob("store",
                 {"direct", "flat", "bulk", "rows", "warp", "turned", "tma"},
                 stores, "how the result leaves"),
      choiceKnob("loader",
                 {"all", "warp", "multicast", "pingpong", "pingpong_multicast"},
                 loaders, "who issues the copies")};
}

/// A block on each multiprocessor, fed by TMA, has no better place to land.
bool Contraction::startsEarly(const Config &config) const {
  constexpr double kLongUs = 20, kLongThinUs = 60;
  Tiling tiling(gemm, config, target);
  int64_t blocks = grid(config).blocks;
  return blocks > tiling.fit * target.numSms ||
         (blocks == target.numSms && !tiling.pipeline.usesCopyGroups()) ||
         estimateUs(config) < (isThin(gemm) ? kLongThinUs : kLongUs);
}

std::vector<double> Contraction::features() const {
  std::vector<double> features = {std::log2(gemm.batch) / 2, std::log2(gemm.m),
                                  std::log2(gemm.n), std::log2(gemm.k),
                                  !gemm.mma                             ? 4.0
                                  : gemm.pieceRun > 0 || gemm.decodes() ? 2.0
                                                                        : 0.0};
  for (const Matrix &matrix : {gemm.operands[A], gemm.operands[B], gemm.result})
    features.insert(features.end(),
                    {matrix.alongK ? 0.5 : 0.0, std::log2(matrix.bytes),
                     std::log2(matrix.alignment) / 2});
  return features;
}

/// The tiles and the warps in them. A knob with one value was pinned, and is
/// taken as it is.
std::vector<Config> Contraction::shapes(const Values &values,
                                        bool wgmma) const {
  auto parts = [&](KnobId tiles, KnobId warps, int64_t extent, int64_t unit) {
    std::vector<std::pair<int, int>> found;
    for (int tile : values[tiles]) {
      for (int count : values[warps]) {
        if (tile < 1 || count < 1 || tile % (unit * count) != 0)
          continue;
        int64_t share = wgmma && tiles == TileM ? 64 : tile / count;
        bool isUseful = tile - share < extent &&
                        (isTight(tile, extent, unit * count) ||
                         (llvm::isPowerOf2_32(tile) && tile < extent));
        if (isUseful || values[tiles].size() == 1 || values[warps].size() == 1)
          found.emplace_back(tile, count);
      }
    }
    return found;
  };
  std::vector<Config> found;
  for (auto [tileM, warpsM] : parts(TileM, WarpsM, gemm.m, 16)) {
    for (auto [tileN, warpsN] : parts(TileN, WarpsN, gemm.n, 8)) {
      if (int64_t(tileM) * tileN * gemm.accumulatorBytes >
              128 * (wgmma && isLong ? 208 : 128) * int64_t(warpsM) * warpsN ||
          warpsM * warpsN > 16 ||
          (gemm.reducesRows && (warpsN > 1 || tileN < gemm.n)) ||
          (wgmma && (warpsM % 4 || warpsN > 1 || tileN > 256)))
        continue;
      Config &config = found.emplace_back(NumKnobs, 0);
      config[TileM] = tileM;
      config[TileN] = tileN;
      config[WarpsM] = warpsM;
      config[WarpsN] = warpsN;
      config[CopyA] = static_cast<int>(wgmma ? Copy::Tma : Copy::Padded);
    }
  }
  return found;
}

/// A `sketch` takes only the likeliest few, which is enough to rank shapes.
void Contraction::forEachPipeline(const Values &values, Config config,
                                  bool sketch, TilingVisitor visit) const {
  bool wgmma = static_cast<Copy>(config[CopyA]) == Copy::Tma;
  int64_t tiles = gemm.batch / gemm.window * ceilDiv(gemm.m, config[TileM]) *
                  ceilDiv(gemm.n, config[TileN]);
  int64_t warps = int64_t(config[WarpsM]) * config[WarpsN];
  auto each = [&](KnobId knob, function_ref<bool(int64_t)> isUseful,
                  function_ref<void()> next) {
    for (int value : values[knob]) {
      if (values[knob].size() > 1 && !isUseful(value))
        continue;
      config[knob] = value;
      next();
    }
  };
  int64_t unit = gemm.stepUnit(wgmma);
  auto isUsefulDepth = [&](int64_t depth) {
    if (isLarge && wgmma && (sketch || depth == unit))
      return depth == unit;
    return depth % unit == 0 && depth - unit < gemm.k &&
           depth * 512 >= std::min<int64_t>(gemm.k, 512 * unit) &&
           (depth > unit || wgmma || gemm.k <= 16 * unit ||
            gemm.pieceRun > 0) &&
           (isTight(depth, gemm.k, unit) ||
            llvm::isPowerOf2_64(depth / unit * (gemm.pieceRun > 0 ? 1 : unit)));
  };
  auto isUsefulSplit = [&](int64_t split) {
    int64_t blocks = tiles * split;
    bool fillsGpu = blocks <= target.numSms &&
                    4 * blocks >= 3 * target.numSms &&
                    isDeepEnoughFor(gemm, split);
    return split == 1 || (!gemm.keptSide && blocks <= 3 * target.numSms &&
                          (llvm::isPowerOf2_64(split) || fillsGpu ||
                           (!sketch && (split == 3 || split == 6))));
  };
  auto isUsefulWarpsK = [&](int64_t count) {
    return count == 1 ||
           (!wgmma && count * warps <= 8 && config[TileK] >= 2 * count * unit &&
            int64_t(config[TileM]) * config[TileN] <= 8 * gemm.k);
  };
  auto isUsefulResident = [&](int64_t count) {
    return count == 0 ||
           (config[SplitK] * config[WarpsK] == 1 &&
            (count * target.numSms < tiles ||
             (gemm.window > 1 && count == 1)) &&
            count * warps <= 32 && (!sketch || llvm::isPowerOf2_64(count)));
  };
  auto isUsefulStages = [&](int64_t stages) {
    int64_t steps = ceilDiv(
        gemm.k, std::max<int64_t>(1, int64_t(config[TileK]) * config[SplitK]));
    if (config[Resident] == 0 && stages >= steps)
      return stages == steps;
    return stages > 1 &&
           (sketch ? stages == 3 || (stages == 2 && gemm.pieceRun > 0) ||
                         (isLong && wgmma && stages <= 6)
                   : stages <= 4 || wgmma || stages == 6);
  };
  each(TileK, isUsefulDepth, [&] {
    each(SplitK, isUsefulSplit, [&] {
      each(WarpsK, isUsefulWarpsK, [&] {
        each(Resident, isUsefulResident, [&] {
          each(Stages, isUsefulStages,
               [&] { forEachLayout(values, config, sketch, visit); });
        });
      });
    });
  });
}

void Contraction::forEachLayout(const Values &values, Config config,
                                bool sketch, TilingVisitor visit) const {
  bool wgmma = static_cast<Copy>(config[CopyA]) == Copy::Tma;
  auto choices = [&](KnobId knob, function_ref<bool(int)> applies) {
    SmallVector<int, 6> kept;
    for (int value : values[knob])
      if (applies(value))
        kept.push_back(value);
    return kept;
  };
  auto copies = [&](Side side) {
    const Matrix &matrix = gemm.operands[side];
    KnobId knob = side == A ? CopyA : CopyB;
    int64_t width = matrix.alongK
                        ? config[TileK] / std::max<int64_t>(matrix.pack, 1)
                        : config[side == A ? TileM : TileN];
    bool wholeRows = width >= matrix.pitch;
    SmallVector<int, 6> kept = choices(knob, [&](int value) {
      auto copy = static_cast<Copy>(value);
      return fillsPanels(copy) == (wgmma && matrix.pack == 0) &&
             (wholeRows || (copy != Copy::Flat && copy != Copy::Bulk));
    });
    if (sketch && kept.size() > 1)
      kept = {llvm::is_contained(kept, static_cast<int>(Copy::Flat)) &&
                      !matrix.isAligned()
                  ? static_cast<int>(Copy::Flat)
                  : kept[0]};
    return kept;
  };
  bool splits = config[SplitK] * config[WarpsK] > 1;
  SmallVector<int, 6> stores = choices(StoreC, [&](int value) {
    auto store = static_cast<Store>(value);
    bool isFlat = store == Store::Flat || store == Store::Bulk;
    if (store == Store::Staged)
      return !splits;
    return store == Store::Direct ||
           (!splits && gemm.result.strided &&
            (!isFlat || config[TileN] >= gemm.n) &&
            (!sketch || store != Store::Bulk || values[StoreC].size() == 1));
  });
  SmallVector<int, 6> loaders = choices(Loads, [&](int value) {
    bool refills = config[Resident] > 0 || gemm.k > 4 * config[TileK];
    return value == 0 || (wgmma && (refills || values[Loads].size() == 1));
  });
  SmallVector<int, 6> copiesB = copies(B);
  for (int copyA : copies(A))
    for (int copyB : copiesB)
      for (int store : stores)
        for (int loader : loaders) {
          config[CopyA] = copyA;
          config[CopyB] = copyB;
          config[StoreC] = store;
          config[Loads] = loader;
          if (Tiling tiling(gemm, config, target);
              !tiling.illegal && (products.size() == 1 || !whyIllegal(config)))
            visit(config, tiling);
        }
}

/// The whole product has millions of configs. So shapes are ranked first, each
/// by a sketch of its pipelines, and only the best are taken further.
void Contraction::forEachCandidate(const Values &values, Visitor visit) const {
  for (auto [wgmma, kept] : {std::pair<bool, size_t>(false, 32), {true, 12}}) {
    if (wgmma &&
        llvm::none_of(values[gemm.decodes() ? CopyB : CopyA], [](int copy) {
          return fillsPanels(static_cast<Copy>(copy));
        }))
      continue;
    // For a large product mma.sync is no match, unless knobs leave only that.
    if (!wgmma && isLarge && values[CopyA].size() > 1 &&
        values[WarpsN].size() > 1)
      continue;
    std::vector<std::pair<double, Config>> ranked;
    for (const Config &shape : shapes(values, wgmma)) {
      double best = INFINITY;
      forEachPipeline(values, shape, /*sketch=*/true,
                      [&](const Config &config, const Tiling &tiling) {
                        best = std::min(best,
                                        estimate(config, tiling, ownWeights));
                      });
      ranked.emplace_back(best, shape);
    }
    llvm::sort(ranked);
    // Some places are kept for tiles of whole rows, which alone store flat.
    size_t numWhole = 0;
    for (const auto &[place, entry] : llvm::enumerate(ranked)) {
      numWhole += entry.second[TileN] >= gemm.n;
      if (place < kept ||
          (entry.second[TileN] >= gemm.n && numWhole <= kept / 3))
        forEachPipeline(
            values, entry.second, /*sketch=*/false,
            [&](const Config &config, const Tiling &) { visit(config); });
    }
  }
}

std::unique_ptr<Schedule> kb::contractionSchedule(const KernelParts &parts,
                                                  const Target &target) {
  return std::make_unique<Contraction>(parts, target);
}
