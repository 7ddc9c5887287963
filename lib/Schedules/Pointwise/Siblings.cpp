// Unrelated maps or bundles in one launch, each with a range of the blocks. The
// knobs are those of the largest. The others take the pointwise config that the
// cost model likes best for that many threads.

#include "Pointwise.h"

#include "kb/Analysis/Bundles.h"

#include "llvm/Support/SaveAndRestore.h"

#include <cmath>

using namespace mlir;
using namespace kb;

static int64_t bytesOf(MapOp map) {
  return specOf(map.getType()).storageBytes();
}

/// Puts first the map that reads the most, which stands for the bundle's reads.
static void leadByReads(Bundle &bundle) {
  std::iter_swap(bundle.begin(),
                 llvm::max_element(bundle, [](MapOp a, MapOp b) {
                   return readsOf(a).size() < readsOf(b).size();
                 }));
}

/// A result may replace a tensor that another map of its bundle reads. A load
/// that is taken for constant could move past that store.
static void keepLoadsInOrder(KernelEmitter &out, const Bundle &bundle) {
  for (MapOp map : bundle)
    for (Value input : inputsOf(map))
      if (shapeOf(input) == shapeOf(map))
        for (Operation *user : out.bufferOf(input).getUsers())
          if (auto load = dyn_cast<kbt::LoadOp>(user))
            load.setCoherent(true);
}

namespace {
class Siblings : public Schedule {
public:
  Siblings(ArrayRef<MapOp> maps, const Target &target)
      : bundles(bundlesOf(maps)) {
    for (Bundle &bundle : bundles) {
      leadByReads(bundle);
      members.emplace_back(bundle[0], target, ArrayRef(bundle).drop_front());
    }
    largest = llvm::max_element(bundles,
                                [](const Bundle &a, const Bundle &b) {
                                  return bytesOf(a[0]) < bytesOf(b[0]);
                                }) -
              bundles.begin();
    // Each member has code of its own, and an optimiser has hundreds.
    bool savesCode = maps[0]->getParentOp()->hasAttr(kBundledAttr);
    knobList = members[largest].knobs();
    for (int threads : knobList[0].values) {
      Others &others = othersByThreads[threads];
      for (const Pointwise &member : members) {
        std::string count = std::to_string(threads);
        others.configs.push_back(llvm::cantFail(
            savesCode
                ? member.defaultConfig({{"threads", {count}}, {"items", {"1"}}})
                : member.defaultConfig({{"threads", {count}}})));
        if (&member == &members[largest])
          continue;
        others.blocks += member.grid(others.configs.back()).blocks;
        // They share the start of a launch, and its first trip to memory.
        constexpr double kSharedUs = 1.5;
        others.us +=
            std::max(0.0, member.estimateUs(others.configs.back()) - kSharedUs);
      }
    }
  }

  StringRef schedule() const override { return "siblings"; }
  int version() const override { return 1; }

  const char *whyIllegal(const Config &config) const override {
    if (!othersByThreads.contains(config[Pointwise::Threads]))
      return "threads must be one of the listed values";
    if (const char *why = members[largest].whyIllegal(config))
      return why;
    return grid(config).blocks > INT32_MAX ? "the grid has too many blocks"
                                           : nullptr;
  }

  double estimateUs(const Config &config) const override {
    return members[largest].estimateUs(config) +
           othersByThreads.at(config[Pointwise::Threads]).us;
  }

  std::vector<double> features() const override {
    return members[largest].features();
  }

  Grid grid(const Config &config) const override {
    Grid all = members[largest].grid(config);
    all.blocks += othersByThreads.at(config[Pointwise::Threads]).blocks;
    return all;
  }

  bool isReversible() const override { return true; }

  void emit(KernelOp kernel, const Config &config,
            func::FuncOp function) const override {
    KernelEmitter out(kernel, function);
    // The small ones start first, so that they end within the largest's time.
    SmallVector<Range> ranges;
    int64_t first = 0;
    auto add = [&](size_t which, const Config &own) {
      ranges.push_back({which, &own, first, members[which].grid(own).blocks});
      first += ranges.back().blocks;
    };
    for (auto [which, own] : llvm::enumerate(
             othersByThreads.at(config[Pointwise::Threads]).configs))
      if (which != largest)
        add(which, own);
    add(largest, config);
    llvm::erase_if(ranges,
                   [](const Range &range) { return range.blocks == 0; });
    emitAmong(out, ranges);
    for (const Bundle &bundle : bundles)
      if (bundle.size() > 1)
        keepLoadsInOrder(out, bundle);
    out.finish();
  }

private:
  /// The blocks of one member.
  struct Range {
    size_t member;
    const Config *config;
    int64_t first, blocks;
  };

  /// By bisection, since each test that a block fails takes it to another line
  /// of the instruction cache.
  void emitAmong(KernelEmitter &out, ArrayRef<Range> ranges) const {
    if (ranges.size() > 1) {
      size_t half = ranges.size() / 2;
      auto among = [&](ArrayRef<Range> some) {
        emitAmong(out, some);
        return kb::Values();
      };
      out.choose(
          out.less(out.block, ranges[half].first),
          [&] { return among(ranges.take_front(half)); },
          [&] { return among(ranges.drop_front(half)); });
      return;
    }
    for (const Range &range : ranges) {
      out.parts.lone = bundles[range.member][0];
      llvm::SaveAndRestore inRange(
          out.block,
          out.inDirection(out.bounded(out.block - range.first, range.blocks),
                          range.blocks));
      members[range.member].emitBlock(out, *range.config);
    }
  }

  struct Others {
    /// One for each member.
    std::vector<Config> configs;
    int64_t blocks = 0;
    double us = 0;
  };

  SmallVector<Bundle> bundles;
  size_t largest;
  std::vector<Pointwise> members;
  std::map<int, Others> othersByThreads;
};
} // namespace

std::unique_ptr<Schedule> kb::siblingsSchedule(const KernelParts &parts,
                                               const Target &target) {
  return std::make_unique<Siblings>(parts.siblings, target);
}
