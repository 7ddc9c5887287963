// How much a deep graph magnifies a rounding depends on its weights, so it is
// measured: the reference runs again on inputs that are off by a rounding. Each
// layer has weights, so errors enter at every depth, as a kernel's do. No
// candidate has any say in the result.

#include "TestData.h"

#include "llvm/ADT/STLExtras.h"

#include <cmath>
#include <cstring>

using namespace kb;
using namespace kb::bench;

/// The tolerance of every element is at least this many times its change.
static constexpr int kMargin = 4;

namespace {
struct Disturbance {
  double share = 0;
  uint64_t state = 0;

  double draw() {
    state = state * 6364136223846793005 + 1442695040888963407;
    double unit = static_cast<double>(state >> 11) * 0x1p-53;
    return 2 * unit - 1;
  }
  template <typename Bits> void apply(std::string &bytes, int mantissaBits);
  Error apply(Device &device, DType dtype, Span data);
};

/// How an output of the reference moved, at the worst.
struct Change {
  /// The absolute tolerance that leaves the margin.
  double absolute = 0;
  /// For an output that must be exact, the elements that changed.
  uint64_t elements = 0;
  double largest = 0;
};
} // namespace

template <typename Bits>
void Disturbance::apply(std::string &bytes, int mantissaBits) {
  int largest = (1 << (8 * sizeof(Bits) - 1 - mantissaBits)) - 1;
  double units = std::ldexp(share, mantissaBits);
  for (size_t at = 0; at < bytes.size(); at += sizeof(Bits)) {
    Bits bits = 0;
    std::memcpy(&bits, &bytes[at], sizeof bits);
    int exponent = static_cast<int>(bits >> mantissaBits) & largest;
    int fractionBits = mantissaBits - (exponent - largest / 2);
    // A whole number may be a mask or an index, and is meant exactly.
    if (exponent == 0 || llvm::countr_zero(static_cast<Bits>(
                             bits | Bits(1) << mantissaBits)) >= fractionBits)
      continue;
    bits += static_cast<Bits>(std::llround(units * draw()));
    std::memcpy(&bytes[at], &bits, sizeof bits);
  }
}

Error Disturbance::apply(Device &device, DType dtype, Span data) {
  constexpr int64_t kChunkBytes = int64_t(64) << 20;
  for (int64_t done = 0; done < data.bytes; done += kChunkBytes) {
    Span part = data.slice(done, std::min(kChunkBytes, data.bytes - done));
    std::string bytes(part.bytes, 0);
    KB_TRY(device.download(bytes.data(), part));
    if (dtype == DType::F64)
      apply<uint64_t>(bytes, 52);
    else if (dtype == DType::F32)
      apply<uint32_t>(bytes, 23);
    else
      apply<uint16_t>(bytes, dtype == DType::F16 ? 10 : 7);
    KB_TRY(device.upload(part, bytes.data()));
  }
  return Error::success();
}

/// Large elements move most, and the relative tolerance covers that. Were the
/// absolute one to cover it too, small elements could be wholly wrong. So it
/// rises in steps, only until the two together hold every change.
static Error noteChange(const TestData &data, Station &station,
                        const TestProblem &problem, const OutputArena &scratch,
                        size_t index, Change &change) {
  const ProgramBuffer &output = problem.output(index);
  Span slot = scratch.guards.front().slice(0, sizeof(CompareResult));
  CompareParams params = withinShape(output, data.shapes[index]);
  params.relative = data.tolerances[index].relative / kMargin;
  change.absolute = std::max(change.absolute, data.tolerances[index].absolute);
  while (true) {
    params.absolute = change.absolute / kMargin;
    CompareResult result;
    KB_TRY(station.device().setBytes(slot, 0));
    KB_TRY(station.compare(params, output.spec.dtype, scratch.spans[index],
                           data.want.spans[index], slot));
    KB_TRY(station.device().download(&result, slot));
    change.elements = std::max(change.elements, result.mismatches);
    change.largest = std::max(change.largest, result.maxError);
    double enough = kMargin * result.maxError;
    if (result.mismatches == 0 || params.relative == 0 ||
        change.absolute >= enough)
      return Error::success();
    change.absolute = std::clamp(1.25 * change.absolute, enough / 16, enough);
  }
}

static Expected<std::vector<Change>>
measureChanges(const TestData &data, Station &station,
               const TestProblem &problem, const OutputArena &scratch) {
  Device &device = station.device();
  KB_ASSIGN(std::unique_ptr<Instance> reference,
            device.instantiate(problem.reference));
  // The largest change of a few elements is itself a matter of luck.
  bool hasFew = llvm::any_of(
      data.shapes, [](const Shape &shape) { return product(shape) < 256; });
  Disturbance disturbance{roundingDisturbance(problem)};
  std::vector<Change> changes(problem.numOutputs());
  std::vector<Span> bound = data.bind(scratch);
  for (int left = hasFew ? 6 : 2; left > 0; --left) {
    for (auto [input, buffer] : llvm::zip_first(data.inputs, problem.buffers))
      if (isFloat(buffer.spec.dtype))
        KB_TRY(disturbance.apply(device, buffer.spec.dtype, input->span()));
    KB_TRY(reference->prepare(bound));
    KB_TRY(reference->run(bound));
    // Inputs that it now refuses say nothing; a fault shows at the next call.
    if (!llvm::errorToBool(reference->finish()))
      for (auto [index, change] : llvm::enumerate(changes))
        KB_TRY(noteChange(data, station, problem, scratch, index, change));
    for (const auto &input : data.inputs)
      KB_TRY(input->write(station));
  }
  return changes;
}

Error TestData::addSensitivity(Station &station, const TestProblem &problem,
                               const OutputArena &scratch) {
  hasSensitivity = true;
  KB_ASSIGN(std::vector<Change> changes,
            measureChanges(*this, station, problem, scratch));
  for (auto [index, change, tolerance] : llvm::enumerate(changes, tolerances)) {
    const ProgramBuffer &output = problem.output(index);
    const DeclaredOutput *declared = problem.declared(index);
    if (declared && (declared->expected || declared->absoluteTolerance ||
                     declared->relativeTolerance))
      continue;
    // Each limit keeps a result of zeros failing.
    bool isLimited = false;
    if (isFloat(output.spec.dtype) && !problem.numerics.movesOnly) {
      KB_ASSIGN(Summary values, withoutMasks(station, problem, index));
      double limit = std::max(tolerance.absolute, values.maxAbs / 8);
      isLimited = change.absolute > limit;
      tolerance.absolute =
          std::clamp(change.absolute, tolerance.absolute, limit);
    } else if (problem.numerics.isDeep()) {
      uint64_t limit = product(shapes[index]) / 8;
      isLimited = kMargin * change.elements > limit;
      tolerance.strays = std::min(kMargin * change.elements, limit);
    }
    if (isLimited && !tooSensitive)
      tooSensitive = Verdict{
          Verdict::Kind::BadReference,
          llvm::formatv("field 'inputs' gives a reference for '{0}' that moves "
                        "by {1:e1} when they are off by a rounding, so a "
                        "mismatch proves nothing",
                        problem.outputField(index), change.largest)};
  }
  return Error::success();
}
