// What follows from a TestProblem with no device: which references and services
// its checks need, and how much memory.

#include "kb/Bench/TestProblem.h"

#include "DeviceTensors.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Sequence.h"

#include <cmath>

using namespace kb;
using namespace kb::bench;

/// The RMS of more elements than this is unlikely to be small by chance.
static constexpr int64_t kFewElements = 64;

size_t TestProblem::numOutputs() const {
  return llvm::count_if(buffers, [](const ProgramBuffer &buffer) {
    return buffer.role == ProgramBuffer::Role::Output;
  });
}

std::string TestProblem::outputField(size_t index) const {
  const DeclaredOutput *wanted = declared(index);
  return "outputs." + (wanted ? wanted->name : output(index).name);
}

bool TestProblem::checksOnIntegers() const {
  auto holdsFloats = [](const ProgramBuffer &buffer) {
    return isFloat(buffer.spec.dtype) && buffer.spec.numElements() > 0;
  };
  return numerics.exactOnIntegers && numerics.longestSum > 0 &&
         llvm::any_of(ArrayRef(buffers).take_front(numInputs()), holdsFloats);
}

bool TestProblem::usesMagnitudes(size_t index) const {
  const TensorSpec &spec = output(index).spec;
  return !hasOwnTolerance(index) && numerics.longestSum > 1 &&
         numerics.linearInSums && !numerics.movesOnly && isFloat(spec.dtype) &&
         spec.numElements() > 0 && spec.numElements() <= kFewElements;
}

int64_t TestProblem::trafficBytes(ArrayRef<Shape> shapes) const {
  auto filledShare = [&](size_t index) {
    int64_t bound = output(index).spec.numElements();
    int64_t filled = bound;
    if (index < shapes.size())
      filled = product(shapes[index]);
    else if (const DeclaredOutput *wanted = declared(index))
      filled = std::min(bound, product(wanted->shape));
    return bound ? static_cast<double>(filled) / static_cast<double>(bound) : 0;
  };
  double total = 0;
  for (const Traffic &item : traffic)
    total +=
        static_cast<double>(item.bytes) *
        (item.scalesWithOutput < 0 ? 1 : filledShare(item.scalesWithOutput));
  return std::llround(total);
}

Expected<TestProblem>
bench::describeProblem(const Plan &plan, std::vector<Fill> fills,
                       std::vector<DeclaredOutput> outputs) {
  TestProblem problem{plan.source, plan.traffic, plan.arithmetic};
  KB_ASSIGN(problem.numerics, analyzeNumerics(problem.source, plan.target));
  problem.buffers =
      ArrayRef(plan.skeleton.buffers).take_front(plan.skeleton.numBound());
  problem.fills = std::move(fills);
  problem.outputs = std::move(outputs);
  return problem;
}

Expected<TestProblem> bench::describePart(const Plan &alone) {
  std::vector<Fill> fills;
  for (const ProgramBuffer &buffer : alone.skeleton.buffers)
    if (buffer.role == ProgramBuffer::Role::Input)
      fills.push_back({.seed = streamSeed(0, fills.size())});
  KB_ASSIGN(TestProblem problem, describeProblem(alone, std::move(fills)));
  problem.isPartOfGraph = true;
  return problem;
}

Error bench::addReferences(TestProblem &problem, ProgramCache &cache) {
  auto outputs = llvm::seq<size_t>(problem.numOutputs());
  auto lacksValues = [&](size_t index) {
    return !problem.declared(index) || !problem.declared(index)->expected;
  };
  if (problem.checksOnIntegers() || llvm::any_of(outputs, lacksValues)) {
    KB_ASSIGN(problem.reference,
              cache.reference(problem.source, ReferenceKind::Values));
  }
  if (llvm::any_of(outputs, [&](size_t index) {
        return problem.usesMagnitudes(index);
      })) {
    KB_ASSIGN(problem.magnitudes,
              cache.reference(problem.source, ReferenceKind::Magnitudes));
  }
  return Error::success();
}

static std::vector<std::pair<Service, DType>>
servicesOf(const TestProblem &problem) {
  std::vector<std::pair<Service, DType>> wanted;
  for (auto [fill, buffer] : llvm::zip_first(problem.fills, problem.buffers)) {
    if (fill.isRandom() && !problem.isPartOfGraph)
      wanted.emplace_back(fillService(fill), buffer.spec.dtype);
    if (problem.checksOnIntegers() && isFloat(buffer.spec.dtype))
      wanted.emplace_back(Service::FillInteger, buffer.spec.dtype);
  }
  wanted.emplace_back(Service::Checksum, kChecksumType);
  for (size_t index = 0; index < problem.numOutputs(); ++index) {
    const ProgramBuffer &buffer = problem.output(index);
    wanted.emplace_back(Service::Compare, buffer.spec.dtype);
    if (isFloat(buffer.spec.dtype))
      wanted.emplace_back(Service::Summarize, buffer.spec.dtype);
    if (buffer.countBuffer >= 0)
      wanted.emplace_back(Service::Compare, bitsOf(buffer.spec.dtype));
  }
  return wanted;
}

Error bench::compileServicesAhead(const TestProblem &problem,
                                  ProgramCache &cache, bool timed) {
  if (timed)
    KB_TRY(cache.stream(problem.trafficBytes()).takeError());
  for (auto [service, dtype] : servicesOf(problem))
    KB_TRY(cache.service(service, dtype).takeError());
  Arithmetic arithmetic = problem.arithmetic;
  if (timed && arithmetic.flops > 0)
    KB_TRY(cache.peak(arithmetic).takeError());
  return Error::success();
}

static std::string formatBytes(double bytes) {
  if (bytes >= 0x1p30)
    return llvm::formatv("{0:F1} GiB", bytes / 0x1p30);
  return llvm::formatv("{0:F1} MiB", bytes / 0x1p20);
}

Error bench::checkMemory(const TestProblem &problem, int64_t freeBytes) {
  bool twice = problem.checksOnIntegers();
  double total = 0, largest = 0;
  size_t culprit = 0;
  for (auto [index, buffer] : llvm::enumerate(problem.buffers)) {
    bool isInput = index < problem.numInputs();
    auto bytes = static_cast<double>(buffer.spec.storageBytes());
    int copies =
        isInput ? 1 + (twice && isFloat(buffer.spec.dtype)) : 2 + twice;
    total += bytes * copies;
    if (bytes > largest) {
      largest = bytes;
      culprit = index;
    }
  }
  if (problem.reference)
    total += static_cast<double>(problem.reference->workspaceBytes);
  if (total <= static_cast<double>(freeBytes) || problem.buffers.empty())
    return Error::success();

  const ProgramBuffer &buffer = problem.buffers[culprit];
  size_t inputs = problem.numInputs();
  bool byStrides =
      buffer.spec.storageElements() > 2 * buffer.spec.numElements();
  return makeError(
      ErrorKind::OutOfMemory,
      "field '{0}.{1}' is {2}, too large for memory: the tensor takes {3}, "
      "checking the case takes {4}, and the device has {5}",
      culprit < inputs ? "inputs." + buffer.name
                       : problem.outputField(culprit - inputs),
      byStrides ? "strides" : "shape",
      toString(byStrides ? buffer.spec.strides : buffer.spec.shape),
      formatBytes(largest), formatBytes(total),
      formatBytes(static_cast<double>(freeBytes)));
}
