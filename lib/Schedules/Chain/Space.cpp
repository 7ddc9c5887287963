// The chain schedule's knobs, and the configs that are worth trying.

#include "Tiling.h"

#include <cmath>

using namespace mlir;
using namespace kb;
using namespace kb::chain;

namespace {
class ChainSchedule : public Schedule {
public:
  ChainSchedule(const KernelParts &parts, const Target &target);

  StringRef schedule() const override { return "chain"; }
  int version() const override { return 1; }

  const char *whyIllegal(const Config &config) const override {
    return Tiling(shape, config, target).illegal;
  }
  double estimateUs(const Config &config) const override {
    return chain::estimateUs(shape, Tiling(shape, config, target), target);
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
    return chain::estimateUs(shape, Tiling(shape, config, target), target,
                             weightsFrom<CostWeights>(values));
  }
  std::vector<double> features() const override {
    return {std::log2(product(shape.batch)) / 2,
            std::log2(shape.m),
            std::log2(shape.length),
            2 * std::log2(shape.firsts[0].width),
            2 * std::log2(shape.columns() + 1),
            4 * shape.visibleShare,
            4 * static_cast<double>(shape.firsts.size())};
  }
  Grid grid(const Config &config) const override {
    return Tiling(shape, config, target).grid;
  }
  void emit(KernelOp kernel, const Config &config,
            func::FuncOp function) const override {
    emitChain(kernel, function, shape, Tiling(shape, config, target));
  }

private:
  void forEachCandidate(const Values &values, Visitor visit) const override;
  bool isUseful(const Config &config) const;

  ChainShape shape;
  Target target;
};
} // namespace

ChainSchedule::ChainSchedule(const KernelParts &parts, const Target &target)
    : shape(parts), target(target) {
  bool hasWgmma = target.hasWarpGroups() && shape.fitsTma();
  std::vector<int> rows = powersOfTwo(16, shape.m, 128), steps;
  if (hasWgmma)
    rows.push_back(64);
  if (hasWgmma && shape.m > 128)
    rows.push_back(192);
  // Each is the smallest that takes as few steps, or divides a tile's rows.
  for (int size :
       {16, 32, 48, 64, 80, 96, 112, 128, 144, 160, 176, 192, 208, 256})
    if (int64_t count = ceilDiv(shape.length, size);
        (size == roundUp(ceilDiv(shape.length, count), 16) &&
         (size >= 64 || count == 1)) ||
        (llvm::isPowerOf2_32(size) && count > 1))
      steps.push_back(size);
  int64_t problems = product(shape.batch) * ceilDiv(shape.m, 128);
  std::vector<int> splits =
      powersOfTwo(1, std::min(shape.length / 64, target.numSms / problems), 64);
  auto ifWgmma = [&](std::vector<int> values) {
    values.resize(hasWgmma ? values.size() : 1);
    return values;
  };
  knobList = {
      sizeKnob("tile_m", rows, "rows of a block's tile"),
      sizeKnob("tile_n", steps, "positions of the streamed axis in a step"),
      sizeKnob("stages", {1, 2, 3, 4}, "steps that shared memory holds"),
      choiceKnob("multiply", {"warps", "warp_groups", "overlapped"},
                 ifWgmma({0, 1, 2}), "the instructions, and their order"),
      choiceKnob("turns", {"no", "yes"}, ifWgmma({0, 1}),
                 "whether warp groups use the tensor cores in turn"),
      sizeKnob("resident", ifWgmma({0, 1, 2}),
               "blocks a multiprocessor of a grid that loops over tiles; 0 for "
               "a block a tile, or a pair"),
      choiceKnob("order", {"rows", "paired"},
                 shape.hasMask && shape.m > 64 ? ifWgmma({0, 1})
                                               : std::vector{0},
                 "whether tiles from both ends of the rows go together"),
      sizeKnob("split", splits, "blocks that share a tile's steps"),
      choiceKnob("store", {"direct", "warp", "tma"},
                 hasWgmma ? std::vector{0, 1, 2} : std::vector{0, 1},
                 "how the results leave")};
}

bool ChainSchedule::isUseful(const Config &config) const {
  int64_t steps = ceilDiv(shape.length, config[TileN]) * product(shape.laps);
  int64_t tiles = product(shape.batch) * ceilDiv(shape.m, config[TileM]);
  auto multiply = static_cast<Multiply>(config[Multiplies]);
  return (config[Resident] > 0 ||
          config[Stages] <= std::max<int64_t>(steps / config[Split], 2)) &&
         (multiply != Multiply::Overlapped || steps > 1) &&
         (config[Split] == 1 || tiles * config[Split] <= 4 * target.numSms);
}

void ChainSchedule::forEachCandidate(const Values &values,
                                     Visitor visit) const {
  KnobSpace::forEachCandidate(values, [&](const Config &config) {
    if (config[TileM] > 0 && config[TileN] > 0 && config[Split] > 0 &&
        isUseful(config))
      visit(config);
  });
}

std::unique_ptr<Schedule> kb::chainSchedule(const KernelParts &parts,
                                            const Target &target) {
  return std::make_unique<ChainSchedule>(parts, target);
}
