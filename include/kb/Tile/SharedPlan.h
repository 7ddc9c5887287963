// Gives out a block's shared memory. Here a result is staged where a pipeline's
// stages were:
//
//   SharedPlan plan;
//   int64_t stages = plan.take(3 * 32768, 1024);  // 0
//   plan.overlay(stages, 16384);
//   BarrierRange full = plan.takeBarriers(3);     // at byte 98304

#ifndef KB_TILE_SHAREDPLAN_H
#define KB_TILE_SHAREDPLAN_H

#include "kb/Emit/KernelEmitter.h"

namespace kb::tile {

struct BarrierRange {
  int64_t atByte = 0, count = 0;
};

class SharedPlan {
public:
  /// Gives the first byte of new room.
  int64_t take(int64_t bytes, int64_t alignment = 16) {
    end = roundUp(end, alignment) + bytes;
    return end - bytes;
  }
  /// Makes sure that these bytes exist, whatever else uses them.
  void overlay(int64_t atByte, int64_t bytes) {
    end = std::max(end, atByte + bytes);
  }
  BarrierRange takeBarriers(int64_t count) { return {take(8 * count), count}; }
  int64_t bytes() const { return roundUp(end, 16); }

private:
  int64_t end = 0;
};

class Mbarriers {
public:
  Mbarriers(BlockEmitter &out, BarrierRange range)
      : buffer(out.shared(out.builder.getI64Type(), range.count, range.atByte)),
        out(out) {}

  void act(kbt::MbarrierKind kind, const Index &slot,
           const Index &amount) const {
    Value place = out.value(slot);
    out.emit<kbt::MbarrierOp>(kind, buffer, place, out.value(amount));
  }

  Value buffer;

private:
  BlockEmitter &out;
};

} // namespace kb::tile

#endif // KB_TILE_SHAREDPLAN_H
