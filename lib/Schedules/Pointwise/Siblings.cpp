// Unrelated maps in one launch. Each has a range of the blocks, and the
// pointwise config that the cost model likes best for it.

#include "Pointwise.h"

#include "llvm/Support/SaveAndRestore.h"

#include <cmath>

using namespace mlir;
using namespace kb;

namespace {
class Siblings : public Schedule {
public:
  Siblings(ArrayRef<MapOp> maps, const Target &target) {
    knobList = {sizeKnob("threads", {128, 256}, "threads in a block")};
    for (MapOp map : maps) {
      Member &member = members.emplace_back(Member{Pointwise(map, target), {}});
      for (int threads : knobList[0].values)
        member.configs[threads] = llvm::cantFail(member.schedule.defaultConfig(
            {{"threads", {std::to_string(threads)}}}));
      bytes += static_cast<double>(specOf(map.getType()).storageBytes());
    }
  }

  StringRef schedule() const override { return "siblings"; }
  int version() const override { return 1; }

  const char *whyIllegal(const Config &config) const override {
    if (!llvm::is_contained(knobList[0].values, config[0]))
      return "threads must be 128 or 256";
    return grid(config).blocks > INT32_MAX ? "the grid has too many blocks"
                                           : nullptr;
  }

  double estimateUs(const Config &config) const override {
    double sum = 0, least = INFINITY;
    for (const Member &member : members) {
      double own = member.schedule.estimateUs(member.configs.at(config[0]));
      sum += own;
      least = std::min(least, own);
    }
    // The least is mostly the start of a launch, which is paid once.
    return sum - least * static_cast<double>(members.size() - 1);
  }

  std::vector<double> features() const override {
    return {std::log2(bytes + 1), std::log2(members.size())};
  }

  Grid grid(const Config &config) const override {
    Grid all{0, config[0]};
    for (const Member &member : members)
      all.blocks += member.schedule.grid(member.configs.at(config[0])).blocks;
    return all;
  }

  void emit(KernelOp kernel, const Config &config,
            func::FuncOp function) const override {
    KernelEmitter out(kernel, function);
    int64_t first = 0;
    for (auto [map, member] : llvm::zip_equal(out.parts.siblings, members)) {
      const Config &own = member.configs.at(config[0]);
      int64_t blocks = member.schedule.grid(own).blocks;
      out.parts.lone = map;
      out.when(out.inRange(out.block, first, first + blocks), [&] {
        llvm::SaveAndRestore inRange(out.block,
                                     out.bounded(out.block - first, blocks));
        member.schedule.emitBlock(out, own);
      });
      first += blocks;
    }
    out.finish();
  }

private:
  struct Member {
    Pointwise schedule;
    /// By the number of threads.
    std::map<int, Config> configs;
  };

  std::vector<Member> members;
  double bytes = 0;
};
} // namespace

std::unique_ptr<Schedule> kb::siblingsSchedule(const KernelParts &parts,
                                               const Target &target) {
  return std::make_unique<Siblings>(parts.siblings, target);
}
