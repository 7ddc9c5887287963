// The cost model of the schedules that are bound by memory.

#include "Common.h"

#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;
using namespace kb;

/// How `addressAt` moves as the position does.
static BodyCost::Access describe(Type tensor,
                                 function_ref<Index(const Index &)> addressAt) {
  int64_t bytes = byteWidth(tensor);
  int64_t step = (addressAt(1) - addressAt(0)).constant();
  int64_t stride = std::abs(step);
  int64_t width = 16 / bytes;
  for (; width > 1 && stride == 1; width /= 2) {
    IndexPool pool;
    Index first = pool.below(int64_t(1) << 20) * width;
    Index low = addressAt(first), high = addressAt(first + (width - 1));
    if (step < 0)
      std::swap(low, high);
    if (low.isMultipleOf(width) && high == low + (width - 1))
      break;
  }
  return {static_cast<double>(bytes), stride, stride == 1 ? width : 1};
}

void BodyCost::addReads(Operation *primitive,
                        function_ref<Indices(const Index &)> pointAt) {
  for (ReadOp read : readsOf(primitive))
    if (isa<BlockArgument>(read.getSource()))
      accesses.push_back(
          describe(read.getSource().getType(), [&](const Index &at) {
            return addressAt(read, pointAt(at));
          }));
  for (Operation &op : primitive->getRegion(0).front())
    operations += isa<math::MathDialect>(op.getDialect()) ? 12
                  : isa<arith::ConstantOp, YieldOp>(op)   ? 0
                                                          : 1;
}

void BodyCost::addWrite(Value result,
                        function_ref<Indices(const Index &)> pointAt) {
  if (isa<ScatterOp>(result.getDefiningOp())) {
    accesses.push_back(
        {static_cast<double>(byteWidth(result.getType())), 1, 1});
    return;
  }
  accesses.push_back(describe(result.getType(), [&](const Index &at) {
    return KernelEmitter::addressIn(result, pointAt(at));
  }));
}

int64_t BodyCost::widestVector() const {
  int64_t widest = 1;
  for (const Access &access : accesses)
    widest = std::max(widest, access.maxWidth);
  return widest;
}

double BodyCost::bytes() const {
  double sum = 0;
  for (const Access &access : accesses)
    sum += access.stride == 0 ? 0 : access.bytes;
  return sum;
}

static double accessesFor(const BodyCost::Access &access, int64_t vector) {
  return access.stride == 0
             ? 1
             : static_cast<double>(ceilDiv(vector, access.maxWidth));
}

double BodyCost::instructions(int64_t vector) const {
  double count = operations * static_cast<double>(vector);
  for (const Access &access : accesses)
    count += 2 * accessesFor(access, vector);
  return count;
}

double BodyCost::memoryCycles(int64_t vector) const {
  double cycles = 0;
  for (const Access &access : accesses) {
    // One cycle serves one line of 128 bytes.
    double span =
        32 * access.bytes * static_cast<double>(access.stride * vector);
    cycles += accessesFor(access, vector) * std::clamp(span / 128, 1.0, 32.0);
  }
  return cycles;
}

double kb::trafficOf(KernelOp kernel) {
  double bytes = 0;
  auto add = [&](Value tensor, int64_t elements) {
    bytes += static_cast<double>(std::min(elements, product(shapeOf(tensor))) *
                                 byteWidth(tensor.getType()));
  };
  for (Value input : kernel.getBody()->getArguments()) {
    int64_t touched = 0;
    for (Operation *user : input.getUsers())
      if (auto read = dyn_cast<ReadOp>(user))
        touched += std::min(elementsTouched(read), kMaxElements);
    add(input, touched);
  }
  for (Value result : kernel.getResults())
    add(result, kMaxElements);
  return bytes;
}

double StreamCost::estimateUs(const Target &target) const {
  constexpr double kLaunchUs = 0.9, kRoundTripUs = 0.6;
  constexpr double kBlockUs = 0.004, kWarpUs = 0.0005, kSmBytesPerUs = 6e4;
  int resident =
      std::max(1, target.blocksPerSm(threads, sharedBytes, registers));
  auto perSm =
      static_cast<double>(ceilDiv(std::max<int64_t>(blocks, 1), target.numSms));
  double warps = perSm * static_cast<double>(threads) / 32;
  double memory = bytes / target.bytesPerUs;
  double latency = std::max(1.0, perSm / resident) * rounds * kRoundTripUs;
  double busiest = bytes / static_cast<double>(std::max<int64_t>(blocks, 1)) *
                   perSm / kSmBytesPerUs;
  // A lone warp issues about one instruction in three cycles.
  double issue = instructions * std::max(warps / 3.5, 3.0) / target.clocksPerUs;
  double pipe = warps * memoryCycles * 1.5 / target.clocksPerUs;
  double dispatch = perSm * kBlockUs + warps * kWarpUs;
  std::array<double, 6> terms = {memory, latency, busiest,
                                 issue,  pipe,    dispatch};
  // Resources overlap, but never perfectly.
  double sum = 0;
  for (double term : terms)
    sum += term;
  // The last block's instructions and bytes have nothing to hide behind.
  double tail = 2 * instructions / target.clocksPerUs + busiest / perSm * 0.3;
  return kLaunchUs + tail + 0.85 * *llvm::max_element(terms) + 0.15 * sum;
}
