// The pointwise schedule: a map or a scatter over its flattened domain.
//
// A thread takes `items` vectors of neighbouring points, a block's width apart.
// With threads = 4, vector = 2 and items = 2, thread 1 of block 0 has the
// points 2, 3, 10 and 11. What is left after the last whole vector goes one a
// thread.

#include "Common.h"

#include <cmath>

using namespace mlir;
using namespace kb;

namespace {
class Pointwise : public Schedule {
public:
  enum : uint8_t { Threads, Vector, Items };

  Pointwise(Operation *op, const Target &target)
      : target(target), points(product(domainOf(op))),
        bytes(trafficOf(op->getParentOfType<KernelOp>())) {
    auto pointAt = [&](const Index &at) {
      return delinearize(at, domainOf(op));
    };
    body.addReads(op, pointAt);
    body.addWrite(op->getResult(0), pointAt);
    knobList = {sizeKnob("threads",
                         powersOfTwo(points > 64 ? 64 : 32, points, 512),
                         "threads in a block"),
                sizeKnob("vector", powersOfTwo(1, points, body.widestVector()),
                         "neighbouring elements that a thread takes together"),
                sizeKnob("items", powersOfTwo(1, points / 64, 8),
                         "vectors for a thread")};
  }

  StringRef schedule() const override { return "pointwise"; }
  int version() const override { return 1; }

  const char *whyIllegal(const Config &config) const override {
    if (const char *why = whyIllegalThreads(config[Threads]))
      return why;
    if (!llvm::isPowerOf2_32(config[Vector]) || config[Vector] > 16)
      return "vector must be a power of two up to 16";
    int64_t unrolled = int64_t(config[Vector]) * config[Items];
    if (unrolled < 1 || unrolled > 128 ||
        (unrolled > 1 && unrolled * body.accesses.size() > 256))
      return "a thread must have from 1 to 128 elements, and at most 256 "
             "accesses";
    if (grid(config).blocks > INT32_MAX)
      return "the grid has too many blocks";
    return nullptr;
  }

  double estimateUs(const Config &config) const override {
    double items = config[Items];
    StreamCost cost{bytes, grid(config).blocks, config[Threads]};
    cost.registers =
        std::min(255.0, 16 + body.bytes() * config[Vector] * items / 4);
    cost.instructions = 12 + items * (4 + body.instructions(config[Vector]));
    cost.memoryCycles = items * body.memoryCycles(config[Vector]);
    return cost.estimateUs(target);
  }

  std::vector<double> features() const override {
    return {std::log2(static_cast<double>(points) + 1),
            std::log2(body.bytes() + 1), std::log2(body.widestVector()),
            std::log2(body.operations + 1)};
  }

  Grid grid(const Config &config) const override {
    int64_t perBlock =
        int64_t(config[Threads]) * config[Vector] * config[Items];
    return {ceilDiv(points, perBlock), config[Threads]};
  }

  void emit(KernelOp kernel, const Config &config,
            func::FuncOp function) const override {
    KernelEmitter out(kernel, function);
    Operation *op = out.parts.lone;
    auto run = [&](ArrayRef<Point> at) {
      Evaluation evaluation = out.evaluate(op->getRegion(0).front(), at);
      out.write(op, evaluation);
    };
    int64_t width = config[Vector], vectors = points / width;
    auto vectorAt = [&](int64_t item) {
      return (out.block * config[Items] + item) * config[Threads] + out.thread;
    };
    out.when(out.less(vectorAt(0), vectors), [&] {
      SmallVector<Point> at;
      for (int64_t item = 0; item < config[Items]; ++item) {
        Value guard = item == 0 ? Value() : out.less(vectorAt(item), vectors);
        for (int64_t i = 0; i < width; ++i)
          at.push_back(
              {delinearize(vectorAt(item) * width + i, domainOf(op)), guard});
      }
      run(at);
    });
    out.when(
        out.both(out.less(out.thread, points % width), out.equal(out.block, 0)),
        [&] {
          run(Point{delinearize(out.thread + vectors * width, domainOf(op)),
                    {}});
        });
    out.finish();
  }

private:
  Target target;
  int64_t points;
  double bytes;
  BodyCost body;
};
} // namespace

std::unique_ptr<Schedule> kb::pointwiseSchedule(const KernelParts &parts,
                                                const Target &target) {
  return std::make_unique<Pointwise>(parts.lone, target);
}
