// The checks of one run: inputs, guard bands, counts, values, and what lies
// past a count.

#include "Judge.h"

#include "llvm/ADT/STLExtras.h"

#include <cmath>
#include <cstring>

using namespace kb;
using namespace kb::bench;

Judge::Judge(DeviceHarness &deviceHarness, const TestProblem &problem,
             const OutputArena &outputs)
    : deviceHarness(deviceHarness), device(deviceHarness.device()),
      problem(problem), outputs(outputs) {
  auto reserve = [&](std::vector<int64_t> &list, int64_t bytes) {
    list.push_back(layout.bytes);
    layout.bytes += (bytes + 15) / 16 * 16;
  };
  for (size_t index = 0; index < problem.numInputs(); ++index)
    reserve(layout.checksums, sizeof(uint64_t));
  for (size_t index = 0; index < problem.numOutputs(); ++index) {
    reserve(layout.values, sizeof(CompareResult));
    reserve(layout.tails, sizeof(CompareResult));
    reserve(layout.counts, sizeof(int64_t));
  }
  for (Span guard : outputs.guards)
    reserve(layout.guards, guard.bytes);
  evidence.resize(layout.bytes);
}

Error Judge::allocate() {
  return device.allocate(layout.bytes).moveInto(onDevice);
}

template <typename T> T Judge::read(int64_t offset) const {
  T value;
  std::memcpy(&value, &evidence[offset], sizeof value);
  return value;
}

Error Judge::gatherOutput(const TestData &data, size_t index, uint8_t poison) {
  const ProgramBuffer &output = problem.output(index);
  Span got = outputs.spans[index], want = data.want.spans[index];
  Span block = onDevice->span();

  const Tolerance &tolerance = data.tolerances[index];
  CompareParams within = withinShape(output, data.shapes[index]);
  within.absolute = tolerance.absolute;
  within.relative = tolerance.relative;
  within.signedZeros = tolerance.signedZeros;
  KB_TRY(deviceHarness.compare(
      within, output.spec.dtype, got, want,
      block.slice(layout.values[index], sizeof(CompareResult))));
  if (output.countBuffer < 0)
    return Error::success();

  KB_TRY(device.copy(block.slice(layout.counts[index], sizeof(int64_t)),
                     outputs.spans[output.countBuffer - problem.numInputs()]));
  if (poison != kPoison)
    return Error::success();
  // Shifting the phase turns "the first 2 of every 5" into "the last 3".
  CompareParams past;
  past.period = within.period;
  past.first = past.valid = within.period - within.valid;
  return deviceHarness.compare(
      past, bitsOf(output.spec.dtype), got, want,
      block.slice(layout.tails[index], sizeof(CompareResult)));
}

Error Judge::gather(const TestData &data, uint8_t poison) {
  Span block = onDevice->span().slice(0, layout.bytes);
  KB_TRY(device.setBytes(block, 0));
  for (auto [input, offset] : llvm::zip_equal(data.inputs, layout.checksums))
    KB_TRY(input->addChecksum(deviceHarness,
                              block.slice(offset, sizeof(uint64_t))));
  for (size_t index = 0; index < problem.numOutputs(); ++index)
    KB_TRY(gatherOutput(data, index, poison));
  for (auto [guard, offset] : llvm::zip_equal(outputs.guards, layout.guards))
    KB_TRY(device.copy(block.slice(offset, guard.bytes), guard));
  return device.download(evidence.data(), block);
}

std::optional<Verdict> Judge::judgeInputs(const TestData &data) const {
  for (auto [index, offset] : llvm::enumerate(layout.checksums))
    if (read<uint64_t>(offset) != data.checksums[index])
      return Verdict{Verdict::Kind::StrayWrite,
                     llvm::formatv("'inputs.{0}' was changed",
                                   problem.buffers[index].name)};
  return std::nullopt;
}

std::optional<Verdict> Judge::judgeGuards(uint8_t poison) const {
  auto nameOf = [&](size_t span) {
    return span < problem.numOutputs()
               ? problem.outputField(span)
               : problem.buffers[problem.numInputs() + span].name;
  };
  for (auto [index, guard] : llvm::enumerate(outputs.guards)) {
    StringRef bytes =
        StringRef(evidence).substr(layout.guards[index], guard.bytes);
    size_t at = bytes.find_first_not_of(static_cast<char>(poison));
    if (at == StringRef::npos)
      continue;
    // Blame the nearer of the band's two neighbours.
    bool isAfter =
        index == outputs.spans.size() || (index > 0 && at < bytes.size() / 2);
    std::string place =
        isAfter
            ? llvm::formatv("after '{0}' was written, from its byte {1}",
                            nameOf(index - 1), at)
                  .str()
            : llvm::formatv("before '{0}' was written, {1} bytes ahead of it",
                            nameOf(index), bytes.size() - at)
                  .str();
    return Verdict{Verdict::Kind::StrayWrite, "the guard band " + place};
  }
  return std::nullopt;
}

static std::string formatIndex(int64_t address, const TensorSpec &dense) {
  Shape index;
  for (auto [size, stride] : llvm::zip_equal(dense.shape, dense.strides))
    index.push_back(size > 1 ? address / stride % size : 0);
  return toString(index);
}

std::optional<Verdict> Judge::judgeCount(const TestData &data,
                                         size_t index) const {
  const ProgramBuffer &output = problem.output(index);
  if (output.countBuffer < 0)
    return std::nullopt;
  const Shape &want = data.shapes[index];
  Shape got = want;
  got[output.countAxis] = read<int64_t>(layout.counts[index]);
  if (got != want && problem.declared(index) && !data.onIntegers)
    return wrongShape(problem, index, got);
  if (got != want)
    return Verdict{Verdict::Kind::WrongShape,
                   llvm::formatv("'{0}' has shape {1}, expected {2}",
                                 problem.outputField(index), toString(got),
                                 toString(want))};

  auto tail = read<CompareResult>(layout.tails[index]);
  if (tail.mismatches == 0)
    return std::nullopt;
  CompareParams within = withinShape(output, want);
  int64_t position = static_cast<int64_t>(~tail.firstComplement) -
                     (within.period - within.valid);
  return Verdict{Verdict::Kind::StrayWrite,
                 llvm::formatv("'{0}' has shape {1}, but was written past its "
                               "count at {2}",
                               problem.outputField(index), toString(want),
                               formatIndex(position, output.spec))};
}

static std::string describe(const Tolerance &tolerance) {
  if (tolerance.absolute == 0 && tolerance.relative == 0)
    return "must be exact";
  return llvm::formatv("tolerance {0:e1} + {1:e1} * |expected|",
                       tolerance.absolute, tolerance.relative);
}

/// The element at `first`, and the next that are beyond the tolerance.
Expected<std::string> Judge::listValues(const TestData &data, size_t index,
                                        int64_t first, int most,
                                        uint8_t poison) {
  constexpr int64_t kWindowElements = 1 << 16;
  const TensorSpec &spec = problem.output(index).spec;
  if (first < 0 || first >= spec.numElements())
    return internalError("the comparison names the element {0} of {1}", first,
                         spec.numElements());

  int64_t width = byteWidth(spec.dtype);
  int64_t count = std::min(kWindowElements, spec.numElements() - first);
  std::string got(count * width, 0), want = got;
  KB_TRY(device.download(
      got.data(), outputs.spans[index].slice(first * width, count * width)));
  KB_TRY(device.download(
      want.data(), data.want.spans[index].slice(first * width, count * width)));

  const Tolerance &tolerance = data.tolerances[index];
  CompareParams within = withinShape(problem.output(index), data.shapes[index]);
  std::string text;
  std::string untouched(width, static_cast<char>(poison));
  for (int64_t at = 0, shown = 0; at < count && shown < most; ++at) {
    const char *a = &got[at * width], *b = &want[at * width];
    if ((first + at) % within.period >= within.valid ||
        (at > 0 && tolerance.accepts(spec.dtype, a, b)))
      continue;
    text += llvm::formatv(
        "{0} at {1} got {2}{3}, expected {4}", shown++ ? ";" : ":",
        formatIndex(first + at, spec), formatElement(spec.dtype, a),
        StringRef(a, width) == untouched ? " (perhaps not written)" : "",
        formatElement(spec.dtype, b));
  }
  return text;
}

Expected<Verdict> Judge::judgeValues(const TestData &data, size_t index,
                                     uint8_t poison) {
  auto result = read<CompareResult>(layout.values[index]);
  std::string name = "'" + problem.outputField(index) + "' ";
  bool needsNoise =
      !data.onIntegers && !problem.numerics.movesOnly &&
      !problem.hasOwnTolerance(index) && result.maxError > 0 &&
      (result.mismatches > 0 ? problem.isNoisy() : data.hasHiddenValues[index]);
  if (!needsNoise && result.mismatches == 0)
    return Verdict();
  if (!needsNoise) {
    KB_ASSIGN(std::string values,
              listValues(data, index,
                         static_cast<int64_t>(~result.firstComplement), 4,
                         poison));
    return Verdict{Verdict::Kind::WrongValues,
                   llvm::formatv("{0}has {1} of {2} values wrong ({3}){4}",
                                 name, result.mismatches,
                                 product(data.shapes[index]),
                                 describe(data.tolerances[index]), values)};
  }

  if (!noise) {
    KB_ASSIGN(noise, RoundingNoise::create(deviceHarness, problem, data));
  }
  KB_ASSIGN(RoundingNoise::Finding finding,
            noise->judge(index, outputs.spans[index]));
  Verdict &verdict = finding.verdict;
  verdict.isByNoise = true;
  if (!verdict.passed())
    verdict.message = name + verdict.message;
  if (finding.first) {
    KB_ASSIGN(std::string value,
              listValues(data, index, *finding.first, 1, poison));
    verdict.message += value;
  }
  return verdict;
}

Expected<Verdict> Judge::run(Instance &instance, const TestData &data,
                             uint8_t poison, bool resumes) {
  KB_TRY(device.setBytes(outputs.memory->span(), poison));
  std::vector<Span> bound = data.bind(outputs);
  if (!resumes)
    KB_TRY(instance.prepare(bound));
  for (auto [buffer, span] : llvm::zip_equal(problem.buffers, bound))
    if (resumes && buffer.replaces >= 0)
      KB_TRY(device.copy(span, std::exchange(bound[buffer.replaces], span)));
  KB_TRY(instance.run(bound));
  KB_TRY(instance.finish());
  if (data.refusal)
    return Verdict{Verdict::Kind::WrongValues,
                   "the kernel accepts inputs that the reference refuses: " +
                       *data.refusal};
  KB_TRY(gather(data, poison));

  if (std::optional<Verdict> verdict = judgeInputs(data))
    return *verdict;
  if (std::optional<Verdict> verdict = judgeGuards(poison))
    return *verdict;
  Verdict verdict;
  double maxError = 0;
  bool isByNoise = false;
  std::optional<Verdict> outliers;
  for (size_t index = 0; index < problem.numOutputs(); ++index) {
    if (std::optional<Verdict> wrongCount = judgeCount(data, index))
      return *wrongCount;
    double error = read<CompareResult>(layout.values[index]).maxError;
    maxError = std::max(maxError, error);
    if (verdict.kind == Verdict::Kind::WrongValues)
      continue;
    KB_ASSIGN(Verdict own, judgeValues(data, index, poison));
    isByNoise |= own.isByNoise;
    bool isWrong = own.kind == Verdict::Kind::WrongValues;
    if (isWrong && own.isByNoise && std::isfinite(error) &&
        problem.numerics.isDeep())
      outliers = outliers.value_or(own);
    else if (isWrong || (verdict.showsNoFault() && !own.passed()))
      verdict = std::move(own);
  }
  // Where rounding leaves nothing of one result, the others' errors have long
  // tails, and only the launches can show a fault.
  if (outliers && verdict.showsNoFault())
    verdict = std::move(*outliers);
  verdict.maxError = maxError;
  verdict.isByNoise = isByNoise;
  return verdict;
}
