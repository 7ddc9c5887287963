// Works out the right answer: from the case's expected values where it has
// them, else from the reference.

#include "TestData.h"

#include "llvm/ADT/STLExtras.h"

using namespace kb;
using namespace kb::bench;

CompareParams bench::withinShape(const ProgramBuffer &output,
                                 const Shape &shape) {
  CompareParams params;
  if (output.countBuffer < 0 || output.spec.numElements() == 0)
    return params;
  params.period =
      product(ArrayRef(output.spec.shape).drop_front(output.countAxis));
  params.valid = product(ArrayRef(shape).drop_front(output.countAxis));
  return params;
}

Verdict bench::wrongShape(const TestProblem &problem, size_t output,
                          const Shape &got) {
  return {
      Verdict::Kind::WrongShape,
      llvm::formatv("field '{0}.shape' is {1}, but the result has shape {2}",
                    problem.outputField(output),
                    toString(problem.declared(output)->shape), toString(got))};
}

static Expected<std::shared_ptr<const DeviceInput>>
allocateInput(Device &device, const ProgramBuffer &buffer, const Fill &fill,
              std::optional<Span> source = {}) {
  KB_ASSIGN(DeviceInput input,
            DeviceInput::allocate(device, buffer.spec, fill, source));
  return std::make_shared<const DeviceInput>(std::move(input));
}

Expected<TestData> TestData::allocate(Device &device,
                                      const TestProblem &problem,
                                      ArrayRef<Span> sources) {
  TestData data;
  for (auto [fill, buffer] : llvm::zip_first(problem.fills, problem.buffers)) {
    std::optional<Span> source;
    if (!sources.empty())
      source = sources[data.inputs.size()];
    KB_ASSIGN(data.inputs.emplace_back(),
              allocateInput(device, buffer, fill, source));
  }
  KB_ASSIGN(data.want, OutputArena::allocate(device, problem.writtenBuffers()));
  return data;
}

Expected<TestData> TestData::allocateOnIntegers(Device &device,
                                                const TestProblem &problem,
                                                const TestData &given) {
  TestData data;
  data.onIntegers = true;
  data.inputs = given.inputs;
  Fill fill;
  fill.kind = Fill::Kind::Integer;
  fill.min = -smallIntegerBound(problem);
  fill.range = 1 - 2 * fill.min;
  for (unsigned place = 0; place < problem.numInputs(); ++place) {
    const ProgramBuffer &buffer = problem.buffers[place];
    if (!isFloat(buffer.spec.dtype))
      continue;
    fill.seed =
        streamSeed(static_cast<int64_t>(problem.fills[place].seed), place);
    KB_ASSIGN(data.inputs[place], allocateInput(device, buffer, fill));
  }
  KB_ASSIGN(data.want, OutputArena::allocate(device, problem.writtenBuffers()));
  return data;
}

std::vector<Span> TestData::bind(const OutputArena &outputs) const {
  std::vector<Span> spans;
  spans.reserve(inputs.size() + outputs.spans.size());
  for (const auto &input : inputs)
    spans.push_back(input->span());
  llvm::append_range(spans, outputs.spans);
  return spans;
}

/// What the case declares against what the operator gives, whatever the data.
static std::optional<Verdict> checkDeclarations(const TestProblem &problem) {
  if (!problem.outputs.empty() &&
      problem.outputs.size() != problem.numOutputs())
    return Verdict{
        Verdict::Kind::WrongShape,
        llvm::formatv("field 'outputs' has {0} entries, but there are "
                      "{1} results",
                      problem.outputs.size(), problem.numOutputs())};
  for (auto [index, declared] : llvm::enumerate(problem.outputs)) {
    const ProgramBuffer &output = problem.output(index);
    if (declared.dtype != output.spec.dtype)
      return Verdict{
          Verdict::Kind::WrongDType,
          llvm::formatv("field '{0}.dtype' is {1}, but the result is {2}",
                        problem.outputField(index), toString(declared.dtype),
                        toString(output.spec.dtype))};
    Shape shape = output.spec.shape;
    bool counted = output.countBuffer >= 0;
    if (counted && shape.size() == declared.shape.size())
      shape[output.countAxis] =
          std::min(shape[output.countAxis], declared.shape[output.countAxis]);
    if (shape == declared.shape)
      continue;
    Verdict verdict = wrongShape(problem, index, output.spec.shape);
    if (counted)
      verdict.message +=
          llvm::formatv(" or less along axis {0}", output.countAxis);
    return verdict;
  }
  return std::nullopt;
}

namespace {

/// The steps of `TestData::prepare`.
struct Preparer {
  Error writeInputs();
  Error runReference(const ProgramRef &program, const OutputArena &outputs);
  Expected<Shape> referenceShape(size_t index);
  Error settleAnswer(size_t index);
  Error settleTolerance(size_t index);

  const Fill *expectedValues(size_t index) const {
    const DeclaredOutput *declared = problem.declared(index);
    return declared && declared->expected && !data.onIntegers
               ? &*declared->expected
               : nullptr;
  }

  TestData &data;
  DeviceHarness &deviceHarness;
  Device &device;
  const TestProblem &problem;
  const OutputArena &scratch;
};

} // namespace

Error Preparer::writeInputs() {
  // The scratch arena begins with a guard band, which has room for a sum.
  Span sum = scratch.guards.front().slice(0, sizeof(uint64_t));
  for (auto [input, buffer] : llvm::zip_first(data.inputs, problem.buffers)) {
    if (!data.onIntegers || isFloat(buffer.spec.dtype))
      KB_TRY(input->write(deviceHarness));
    KB_TRY(device.setBytes(sum, 0));
    KB_TRY(input->addChecksum(deviceHarness, sum));
    KB_TRY(device.download(&data.checksums.emplace_back(), sum));
  }
  return Error::success();
}

Error Preparer::runReference(const ProgramRef &program,
                             const OutputArena &outputs) {
  if (!program)
    return internalError("the problem has no reference");
  KB_ASSIGN(std::unique_ptr<Instance> instance, device.instantiate(program));
  Error error = instance->run(data.bind(outputs));
  if (!error)
    error = instance->finish();
  if (!error)
    return Error::success();
  Failure failure = takeFailure(std::move(error));
  if (failure.kind != ErrorKind::Invalid)
    return withContext("the reference", makeError(failure));
  data.refusal = failure.message;
  return Error::success();
}

Expected<Shape> Preparer::referenceShape(size_t index) {
  const ProgramBuffer &output = problem.output(index);
  Shape shape = output.spec.shape;
  if (output.countBuffer < 0)
    return shape;
  int64_t count = 0;
  KB_TRY(device.download(
      &count, data.want.spans[output.countBuffer - problem.numInputs()]));
  if (count < 0 || count > shape[output.countAxis])
    return internalError("the reference gives '{0}' the count {1}, must be in "
                         "[0, {2}]",
                         problem.outputField(index), count,
                         shape[output.countAxis]);
  shape[output.countAxis] = count;
  return shape;
}

Error Preparer::settleAnswer(size_t index) {
  const DeclaredOutput *declared = problem.declared(index);
  if (const Fill *expected = expectedValues(index)) {
    TensorSpec view = problem.output(index).spec;
    view.shape = declared->shape;
    data.shapes.push_back(view.shape);
    Span want = data.want.spans[index];
    return uploadFill(device, *expected, view, want, {Extent{0, want.bytes}});
  }
  KB_ASSIGN(Shape shape, referenceShape(index));
  if (declared && !data.onIntegers && shape != declared->shape)
    data.flaw = wrongShape(problem, index, shape);
  data.shapes.push_back(shape);
  return Error::success();
}

Error Preparer::settleTolerance(size_t index) {
  const ProgramBuffer &output = problem.output(index);
  DType dtype = output.spec.dtype;
  Tolerance &tolerance = data.tolerances.emplace_back();
  data.hasHiddenValues.push_back(false);
  if (!isFloat(dtype))
    return Error::success();
  CompareParams within = withinShape(output, data.shapes[index]);
  within.absolute = smallestReliable(dtype);
  KB_ASSIGN(Summary values,
            deviceHarness.summarize(within, dtype, data.want.spans[index]));
  auto count = static_cast<uint64_t>(product(data.shapes[index]));

  if (data.onIntegers) {
    // Squares or chains of products can outgrow what f32 holds exactly.
    if (values.finite < count || values.maxAbs > 0x1p23)
      data.flaw = Verdict{Verdict::Kind::BadReference};
    return Error::success();
  }
  bool isRandom = llvm::any_of(problem.fills, std::mem_fn(&Fill::isRandom));
  if (!expectedValues(index) && values.finite * 4 < count && isRandom)
    data.flaw =
        Verdict{Verdict::Kind::BadReference,
                llvm::formatv(
                    "field 'inputs' gives a reference for '{0}' in which only "
                    "{1} of {2} values are finite, so a match would prove "
                    "nothing",
                    problem.outputField(index), values.finite, count)};
  Summary magnitudes;
  if (problem.magnitudes && problem.usesMagnitudes(index)) {
    KB_ASSIGN(magnitudes,
              deviceHarness.summarize(within, dtype, scratch.spans[index]));
  }
  tolerance = toleranceFor(problem, index, values, magnitudes);
  if (tolerance.absolute <= within.absolute ||
      (!isRandom && !problem.isNoisy()))
    return Error::success();

  // A few large values, such as masks, can make the tolerance larger than all
  // others. Of normally distributed ones, it hides less than its share of the
  // RMS.
  within.absolute = tolerance.absolute;
  KB_ASSIGN(Summary visible,
            deviceHarness.summarize(within, dtype, data.want.spans[index]));
  double usualShare =
      0x1p-10 +
      std::min(2 * tolerance.absolute / values.rootMeanSquare(), 0x1p-5);
  data.hasHiddenValues.back() =
      static_cast<double>(visible.above) <
      (1 - usualShare) * static_cast<double>(values.above);
  return Error::success();
}

Error TestData::prepare(DeviceHarness &deviceHarness,
                        const TestProblem &problem,
                        const OutputArena &scratch) {
  checksums.clear();
  shapes.clear();
  tolerances.clear();
  refusal.reset();
  hasHiddenValues.clear();
  flaw = checkDeclarations(problem);
  Preparer steps{*this, deviceHarness, deviceHarness.device(), problem,
                 scratch};
  KB_TRY(steps.writeInputs());
  if (flaw)
    return Error::success();

  KB_TRY(deviceHarness.device().setBytes(want.memory->span(), kPoison));
  bool needsReference = false;
  for (size_t index = 0; index < problem.numOutputs(); ++index)
    needsReference |= !steps.expectedValues(index);
  if (needsReference)
    KB_TRY(steps.runReference(problem.reference, want));
  if (problem.magnitudes && !onIntegers)
    KB_TRY(steps.runReference(problem.magnitudes, scratch));

  for (size_t index = 0; index < problem.numOutputs() && !refusal; ++index) {
    KB_TRY(steps.settleAnswer(index));
    KB_TRY(steps.settleTolerance(index));
  }
  return Error::success();
}
