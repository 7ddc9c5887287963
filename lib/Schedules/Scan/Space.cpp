// The scan schedule's knobs, and what a config costs.

#include "Tiling.h"

#include <cmath>
#include <numeric>

using namespace mlir;
using namespace kb;
using namespace kb::scan;

namespace {
class Scan : public Schedule {
public:
  Scan(const KernelParts &parts, const Target &target);

  StringRef schedule() const override { return "scan"; }
  int version() const override { return 1; }
  const char *whyIllegal(const Config &config) const override;
  double estimateUs(const Config &config) const override;

  std::vector<double> features() const override {
    return {std::log2(sizes.rows), std::log2(sizes.length),
            std::log2(sizes.fanOut), std::log2(consumers.bytes() + 1),
            std::log2(terms.memoryCycles(1) + 1)};
  }

  Grid grid(const Config &config) const override {
    Tiling tiling(config, sizes, target);
    // The registers that `Tiling::tickets` counts on must be a promise.
    bool ordered = tiling.carry == Carry::LookBack && !tiling.tickets;
    return {tiling.blocks, tiling.threads, 1,
            ordered ? ceilDiv(tiling.blocks, target.numSms) : 1, ordered};
  }

  void emit(KernelOp kernel, const Config &config,
            func::FuncOp function) const override {
    emitScan(kernel, function, sizes, Tiling(config, sizes, target));
  }

private:
  void forEachCandidate(const Values &values, Visitor visit) const override;

  Target target;
  ScanSizes sizes;
  double bytes;
  /// Whether a scatter takes one element for each position.
  bool compacts = false;
  /// Along the scan's axis, along the consumers' elements, and across rows.
  BodyCost terms, consumers, acrossRows;
};

Scan::Scan(const KernelParts &parts, const Target &target) : target(target) {
  auto scan = cast<ScanOp>(parts.anchors[0]);
  Shape others(scan.getDomain());
  sizes.length = std::exchange(others[scan.getAxis()], 1);
  sizes.rows = product(others);
  bytes = trafficOf(scan->getParentOfType<KernelOp>());
  auto pointAt = [&](const Index &position) {
    Indices point(others.size());
    point[scan.getAxis()] = position;
    return point;
  };
  terms.addReads(scan, pointAt);
  acrossRows.addReads(scan,
                      [&](const Index &at) { return delinearize(at, others); });
  if (llvm::any_of(scan->getUsers(), llvm::IsaPred<YieldOp>))
    consumers.addWrite(scan, pointAt);
  for (const Consumer &consumer : parts.consumers) {
    if (consumer.attachment.readsTotal())
      continue;
    sizes.fanOut = consumer.attachment.fanOut();
    auto elementAt = [&](const Index &at) {
      return consumer.attachment.point(pointAt(at / sizes.fanOut),
                                       at % sizes.fanOut);
    };
    consumers.addReads(consumer.op, elementAt);
    consumers.addWrite(consumer.op->getResult(0), elementAt);
    // A scatter moves what one position fans out to as a whole.
    if (isa<ScatterOp>(consumer.op)) {
      compacts = sizes.fanOut == 1;
      BodyCost::Access &write = consumers.accesses.back();
      write.maxWidth =
          std::gcd(sizes.fanOut, 16 / static_cast<int64_t>(write.bytes));
    }
  }
  int64_t elements = sizes.length * sizes.fanOut;
  std::vector<int> threads =
      powersOfTwo(32, std::max(elements, sizes.rows), 1024);
  if (elements % 3 == 0 && elements > 128)
    threads.insert(threads.end(), {192, 384});
  knobList = {
      choiceKnob("carry", {"none", "recount", "look_back", "serial"},
                 {0, 1, 2, 3}, "how a block learns what came before its tile"),
      sizeKnob("threads", threads, "threads in a block"),
      sizeKnob(
          "vector",
          powersOfTwo(1, elements,
                      std::min<int64_t>(8, std::max(consumers.widestVector(),
                                                    terms.widestVector()))),
          "neighbouring elements that a thread takes together"),
      sizeKnob("items", powersOfTwo(1, elements / 32, 16),
               "vectors for a thread")};
}

const char *Scan::whyIllegal(const Config &config) const {
  if (const char *why = whyIllegalThreads(config[Threads]))
    return why;
  int64_t unrolled = int64_t(config[Vector]) * config[Items];
  if (!llvm::isPowerOf2_32(config[Vector]) || unrolled < 1 || unrolled > 32)
    return "vector must be a power of two, and a thread have 1 to 32 elements";
  Tiling tiling(config, sizes, target);
  if (tiling.blocks > INT32_MAX)
    return "the grid has too many blocks";
  if (tiling.carry == Carry::Serial)
    return sizes.fanOut == 1 ? nullptr : "a serial scan cannot fan out";
  if ((tiling.carry == Carry::None) != (tiling.tiles == 1))
    return "carry must be none exactly when one tile holds the row";
  if (tiling.carry == Carry::Recount && sizes.length > 64 * tiling.threads)
    return "the row is too long to recount";
  if (tiling.sharedBytes() + 1024 >
      std::min<int64_t>(target.sharedBytesPerBlock, 130 << 10))
    return "the tile does not fit in shared memory";
  return nullptr;
}

void Scan::forEachCandidate(const Values &values, Visitor visit) const {
  KnobSpace::forEachCandidate(values, [&](const Config &config) {
    int64_t unrolled = int64_t(config[Vector]) * config[Items];
    if (static_cast<Carry>(config[Carries]) == Carry::Serial
            ? unrolled <= sizes.length &&
                  config[Threads] < 2 * sizes.rows + 32 &&
                  sizes.length <= 256 * sizes.rows
            : config[Threads] * unrolled < 2 * sizes.length * sizes.fanOut + 32)
      visit(config);
  });
}

double Scan::estimateUs(const Config &config) const {
  Tiling tiling(config, sizes, target);
  auto items = static_cast<double>(tiling.items);
  StreamCost cost{bytes, tiling.blocks, tiling.threads};
  cost.registers = 24 + 2 * tiling.items * tiling.vector;
  if (tiling.carry == Carry::Serial) {
    auto length = static_cast<double>(sizes.length);
    cost.rounds =
        std::ceil(length / items / static_cast<double>(tiling.vector));
    cost.instructions =
        length * (terms.instructions(1) + consumers.instructions(1));
    cost.memoryCycles = 2 * length * acrossRows.memoryCycles(1);
    return cost.estimateUs(target);
  }
  int64_t width = tiling.positionsPerThread;
  // The last tile of a row decides the time of one wave, and the mean that of
  // many.
  constexpr int64_t kManyBlocks = 16;
  int64_t earlier = tiling.blocks > kManyBlocks * target.numSms
                        ? (tiling.tiles - 1) * tiling.positions / 2
                        : sizes.length;
  double reread = tiling.carry == Carry::Recount
                      ? real(ceilDiv(earlier, 4 * tiling.threads))
                      : 0;
  cost.sharedBytes = tiling.sharedBytes() / 2;
  cost.instructions = 60 + terms.instructions(width) +
                      reread * (terms.instructions(4) + 8) +
                      items * (consumers.instructions(tiling.vector) + 2);
  cost.memoryCycles =
      terms.memoryCycles(width) + reread * terms.memoryCycles(4) +
      items * (consumers.memoryCycles(tiling.vector) + !tiling.inRegisters);
  cost.rounds = 1 + (tiling.tickets ? 1 : 0) + (tiling.inRegisters ? 0 : 0.05);
  double us = 0;
  if (tiling.carry == Carry::LookBack) {
    cost.rounds += 1.5;
    // Each block polls those before it, and every poll crosses the L2.
    us = 0.002 * static_cast<double>(std::min<int64_t>(tiling.tiles, 1024));
    // All of a block's warps wait for the one that looks back.
    us += 0.0004 * static_cast<double>(tiling.threads);
    // Kept elements are stored singly, and a wide vector spreads a warp's
    // stores.
    if (compacts)
      us += 0.05 * static_cast<double>(std::max<int64_t>(tiling.vector - 2, 0));
  }
  double spills =
      cost.registers * tiling.threads > Target::kRegistersPerSm ? 2 : 1;
  // Over many waves, the blocks that wait keep memory idle for a part of each.
  double idling = tiling.tickets && !compacts ? 1.2 : 1;
  return spills * idling * (us + cost.estimateUs(target));
}
} // namespace

std::unique_ptr<Schedule> kb::scanSchedule(const KernelParts &parts,
                                           const Target &target) {
  return std::make_unique<Scan>(parts, target);
}
