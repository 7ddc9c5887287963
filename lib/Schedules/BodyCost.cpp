#include "Common.h"

#include "kb/Analysis/Extents.h"
#include "kb/Analysis/Factor.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "llvm/ADT/MapVector.h"

#include <numeric>
#include <set>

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

/// How `read` moves along `axis`. A strided window's gradient reads at a
/// quotient, which stands still for some points and then takes a step.
static BodyCost::Step stepOf(ReadOp read, unsigned axis) {
  constexpr int64_t kLongestPeriod = 4;
  Shape shape = iterationShapeOf(read->getParentOp());
  auto distance = [&](int64_t points) {
    Indices point(shape.size());
    Index first = addressAt(read, point);
    point[axis] = points;
    return (addressAt(read, point) - first).constant();
  };
  for (int64_t period = 1; period <= kLongestPeriod && 2 * period < shape[axis];
       ++period)
    if (int64_t far = distance(period);
        far != 0 && distance(2 * period) == 2 * far)
      return {far, period};
  return {shape[axis] > 1 ? distance(1) : 0, 1};
}

/// A run ends with a row, where guards change even if addresses go on.
static void describeWindow(BodyCost::Access &access, ReadOp read,
                           function_ref<Indices(const Index &)> pointAt) {
  // It may stand still at first, as in `stepOf`.
  if (access.stride == 0)
    access.stride = std::abs(
        (addressAt(read, pointAt(2)) - addressAt(read, pointAt(0))).constant());
  for (access.run = 16;; access.run /= 2) {
    IndexPool pool;
    Index first = pool.below(int64_t(1) << 20) * access.run;
    Indices low = pointAt(first), high = pointAt(first + (access.run - 1));
    access.grain = addressAt(read, low).commonFactor();
    if (llvm::all_of(llvm::zip_equal(low, high), [](const auto &ends) {
          return (std::get<1>(ends) - std::get<0>(ends)).isConstant();
        }))
      return;
  }
}

void BodyCost::addReads(Operation *primitive,
                        function_ref<Indices(const Index &)> pointAt,
                        const llvm::SmallBitVector &fixed) {
  Block &body = primitive->getRegion(0).front();
  llvm::DenseSet<Value> varying(llvm::from_range, body.getArguments());
  for (unsigned axis : fixed.set_bits())
    varying.erase(body.getArgument(axis));
  auto counts = [&](Operation *op) {
    return fixed.none() || llvm::any_of(op->getOperands(), [&](Value input) {
             return varying.contains(input);
           });
  };
  for (Operation &op : body)
    if (counts(&op))
      varying.insert_range(op.getResults());
  IndexPool pool;
  Indices anywhere = anyPointOf(iterationShapeOf(primitive), pool);
  Indices start = pointAt(0);
  struct Window {
    Value tensor;
    Index base;
    size_t first;
  };
  SmallVector<Window> windows;
  for (ReadOp read : readsOf(primitive)) {
    if (!isa<BlockArgument>(read.getSource()) || !counts(read))
      continue;
    auto along = [&](const Index &at) { return addressAt(read, pointAt(at)); };
    Access &access =
        accesses.emplace_back(describe(read.getSource().getType(), along));
    for (unsigned axis = 0; axis < anywhere.size(); ++axis)
      access.steps.push_back(stepOf(read, axis));
    if (!isAffine(read))
      continue;
    Index base = addressAt(read, anywhere).variablePart();
    int64_t offset = addressAt(read, start).constant();
    const auto *known = llvm::find_if(windows, [&](const Window &window) {
      return window.tensor == read.getSource() && window.base == base;
    });
    if (known == windows.end()) {
      windows.push_back({read.getSource(), base, accesses.size() - 1});
      access.window = {offset};
      continue;
    }
    Access &first = accesses[known->first];
    if (first.window.size() == 1)
      describeWindow(first, read, pointAt);
    first.window.push_back(offset);
    access.isInWindow = true;
  }
  for (Operation &op : body) {
    if (!counts(&op)) {
      fixedOperations += !isa<arith::ConstantOp>(op);
      fixedValues += !isa<arith::ConstantOp, IndexOp>(op) &&
                     llvm::any_of(op.getUsers(), counts);
      continue;
    }
    bool isFunction =
        isa<math::MathDialect>(op.getDialect()) && !isa<math::FmaOp>(op);
    operations += isa<math::ErfOp>(op)                  ? 28
                  : isFunction                          ? 12
                  : isa<arith::ConstantOp, YieldOp>(op) ? 0
                                                        : 1;
    if (isa<ReadOp, IndexOp>(op))
      addressing += 1;
    else if (isa<arith::CmpIOp, arith::AndIOp>(op))
      addressing += op.getOperand(0).getType().isIndex() ||
                    op.getOperand(0).getType().isInteger(1);
  }
}

/// Whether neighbouring points go side by side, by stores or by atomics.
static bool keepsRows(ScatterOp scatter) {
  Block &body = scatter->getRegion(0).front();
  std::optional<Combiner> combiner = scatter.getCombiner();
  return body.getNumArguments() > 0 &&
         yieldedBy(body).back() == body.getArguments().back() &&
         (!combiner || combinesVectors(*combiner, scatter.getType()));
}

void BodyCost::addWrite(Value result,
                        function_ref<Indices(const Index &)> pointAt) {
  if (auto scatter = result.getDefiningOp<ScatterOp>()) {
    if (makesDense(scatter)) {
      accesses.push_back(describe(result.getType(), [&](const Index &at) {
        return indexAt(yieldedBy(*scatter.getBody()).back(), pointAt(at));
      }));
      return;
    }
    int64_t bytes = byteWidth(result.getType());
    accesses.push_back({static_cast<double>(bytes), 1,
                        keepsRows(scatter) ? kVectorBytes / bytes : 1});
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

double BodyCost::overlapAlong(unsigned axis) const {
  double sum = 0;
  for (const Access &access : accesses)
    for (int64_t offset : access.window)
      if (int64_t far = access.steps[axis].elements;
          far != 0 && llvm::is_contained(access.window, offset + far))
        sum += access.bytes;
  return sum;
}

int64_t BodyCost::periodAlong(unsigned axis) const {
  int64_t period = 1;
  for (const Access &access : accesses)
    if (access.window.size() > 1)
      period = std::max(period, access.steps[axis].points);
  return period;
}

/// The elements under the windows of `together` neighbours and their strip.
static std::set<int64_t> offsetsOf(const BodyCost::Access &access,
                                   int64_t together, const Strip &strip) {
  BodyCost::Step step =
      strip.length == 1 ? BodyCost::Step() : access.steps[strip.axis];
  std::set<int64_t> offsets;
  for (int64_t offset : access.window)
    for (int64_t i = 0; i < together; ++i)
      for (int64_t j = 0; j < strip.length; ++j)
        offsets.insert(offset + i * access.stride +
                       j / step.points * step.elements);
  return offsets;
}

double BodyCost::Access::count(int64_t vector, const Strip &strip) const {
  if (isInWindow)
    return 0;
  int64_t step =
      strip.length == 1 || steps.empty() ? 1 : steps[strip.axis].elements;
  if (window.size() < 2)
    return static_cast<double>((stride == 0 ? 1 : ceilDiv(vector, maxWidth)) *
                               (step == 0 ? 1 : strip.length));
  // Past a run, each point finds its own window.
  int64_t together = vector <= run ? vector : 1;
  std::set<int64_t> offsets = offsetsOf(*this, together, strip);
  int64_t widest = std::gcd(std::gcd(grain, stride * together),
                            16 / static_cast<int64_t>(bytes));
  int64_t loads = 0;
  for (auto next = offsets.begin(); next != offsets.end(); ++loads) {
    int64_t width = std::gcd(*next, widest), present = 1;
    while (present < width && offsets.contains(*next + present))
      ++present;
    std::advance(next, llvm::bit_floor<uint64_t>(present));
  }
  loads *= vector / together;
  return static_cast<double>(loads);
}

double BodyCost::wordsRead(int64_t vector) const {
  double words = 0;
  for (const Access &access : accesses) {
    if (access.isInWindow || access.isWrite())
      continue;
    int64_t elements = access.window.size() > 1 && vector <= access.run
                           ? std::ssize(offsetsOf(access, vector, {}))
                           : std::max<int64_t>(std::ssize(access.window), 1) *
                                 (access.stride == 0 ? 1 : vector);
    words += std::max(access.count(vector, {}),
                      static_cast<double>(elements) * access.bytes / 4);
  }
  return words;
}

double BodyCost::instructions(int64_t vector, const Strip &strip) const {
  auto points = static_cast<double>(vector * strip.length);
  double count = operations * points;
  // Windows that lie a constant apart share their addresses and guards, and the
  // divisions that find the first.
  constexpr double kDivisions = 24;
  for (const Access &access : accesses) {
    if (access.window.size() > 1 && access.stride != 0) {
      auto apart = static_cast<double>(vector <= access.run ? 1 : vector);
      count =
          (operations - addressing) * points +
          apart * (kDivisions +
                   addressing * (1 + 0.25 * static_cast<double>(strip.length)));
      break;
    }
  }
  // Overlapping windows widen each element once. Under a large window that is
  // up to half of the arithmetic.
  constexpr int64_t kLargeWindow = 25;
  for (const Access &access : accesses) {
    count += 2 * access.count(vector, strip);
    if (int64_t taps = std::ssize(access.window);
        access.bytes == 2 && taps >= kLargeWindow && vector <= access.run)
      count -=
          static_cast<double>(taps * vector * strip.length -
                              std::ssize(offsetsOf(access, vector, strip)));
  }
  return count;
}

double BodyCost::memoryCycles(int64_t vector, const Strip &strip) const {
  double cycles = 0;
  for (const Access &access : accesses) {
    // One cycle serves one line of 128 bytes.
    double span =
        32 * access.bytes * static_cast<double>(access.stride * vector);
    cycles += access.count(vector, strip) * std::clamp(span / 128, 1.0, 32.0);
  }
  return cycles;
}

static double trafficAmong(ArrayRef<Operation *> primitives,
                           ValueRange results) {
  llvm::SmallMapVector<Value, int64_t, 8> touched;
  for (Operation *primitive : primitives)
    for (ReadOp read : readsOf(primitive))
      if (isa<BlockArgument>(read.getSource()))
        touched[read.getSource()] +=
            std::min(elementsTouched(read), kMaxElements);
  for (Value result : results) {
    auto scatter = result.getDefiningOp<ScatterOp>();
    touched[result] = scatter && scatter.getInit()
                          ? product(scatter.getDomain())
                          : kMaxElements;
  }
  double bytes = 0;
  for (auto [tensor, elements] : touched)
    bytes += static_cast<double>(std::min(elements, product(shapeOf(tensor))) *
                                 byteWidth(tensor.getType()));
  return bytes;
}

double kb::trafficOf(KernelOp kernel) {
  return trafficAmong(llvm::to_vector(llvm::make_pointer_range(
                          kernel.getBody()->without_terminator())),
                      yieldedBy(*kernel.getBody()));
}

double kb::trafficOfPrimitive(Operation *primitive) {
  return trafficAmong(primitive, primitive->getResults());
}

double StreamCost::estimateUs(const Target &target) const {
  constexpr double kLaunchUs = 0.9, kRoundTripUs = 0.6;
  // A block that waits for another to end costs what contractions' were fitted
  // to.
  constexpr double kLateBlockUs = 0.054;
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
  double dispatch = perSm * kBlockUs + warps * kWarpUs +
                    std::max(0.0, perSm - resident) * kLateBlockUs;
  std::array<double, 6> terms = {memory, latency, busiest,
                                 issue,  pipe,    dispatch};
  // Resources overlap, but never perfectly.
  double sum = 0;
  for (double term : terms)
    sum += term;
  // The last block's instructions and bytes have nothing to hide behind.
  double tail = 2 * instructions / target.clocksPerUs + busiest / perSm * 0.3;
  // A block's warps load together and then compute together, so few large
  // blocks leave the ALUs idle in between.
  double inStep = perSm > resident && issue > memory
                      ? issue * static_cast<double>(threads) / 8192
                      : 0;
  // The GPU starts one block at a time, however short they are.
  constexpr double kStartUs = 0.0012;
  return kLaunchUs + tail + inStep +
         std::max(0.85 * *llvm::max_element(terms) + 0.15 * sum,
                  kStartUs * static_cast<double>(blocks));
}

double kb::shareBeyondL2(double bytes) {
  constexpr double kL2Bytes = 50e6;
  return std::max(0.0, 1 - kL2Bytes / std::max(bytes, 1.0));
}
