// Which runs a check consists of, and the rotating copies for timing.

#include "kb/Bench/Harness.h"

#include "Judge.h"

#include "kb/Bench/Files.h"
#include "kb/Program/InPlace.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"

using namespace kb;
using namespace kb::bench;

/// Up to this work, the simulator also tries the reverse order of threads.
static constexpr double kMaxReversedWork = 1 << 21;

namespace {

class CheckingHarness final : public Harness {
public:
  CheckingHarness(DeviceHarness &deviceHarness, TestProblem problem,
                  OutputArena outputs)
      : deviceHarness(deviceHarness), device(deviceHarness.device()),
        problem(std::move(problem)), outputs(std::move(outputs)),
        judge(deviceHarness, this->problem, this->outputs) {}

  Error setUp(ArrayRef<Span> sources);
  Expected<Verdict> check(Instance &instance) override;
  ArrayRef<Shape> outputShapes() const override { return given.shapes; }
  int64_t trafficBytes() const override {
    return problem.trafficBytes(given.shapes);
  }
  Expected<Timer> createTimer(Instance &instance,
                              const TimerSettings &settings) override;
  Expected<std::vector<KernelCounts>> count(Instance &instance) override {
    return instance.count(given.bind(outputs));
  }
  Error saveTensors(Instance &instance, StringRef directory) override;

private:
  Error prepareData();
  Expected<Verdict> runAgain(Instance &instance, const TestData &data,
                             uint8_t poison, StringRef circumstance,
                             bool resumes = false);
  Expected<Verdict> runResumed(Instance &instance);
  Expected<Verdict> runReversed(Instance &instance);
  Expected<Verdict> runAll(Instance &instance);
  Error growCopies(int wanted);

  DeviceHarness &deviceHarness;
  Device &device;
  TestProblem problem;
  OutputArena outputs;
  Judge judge;
  TestData given;
  std::optional<TestData> integers;
  /// Whether a candidate may have overwritten an input or an answer.
  bool tainted = false;
  /// The data whose wrong results the outputs still hold.
  const TestData *failed = nullptr;

  /// The first is the buffers that are checked.
  std::vector<std::vector<Span>> copies;
  std::vector<std::unique_ptr<Allocation>> copyMemory;
  int copiesAskedFor = 1;
};

} // namespace

Error CheckingHarness::setUp(ArrayRef<Span> sources) {
  KB_TRY(judge.allocate());
  KB_ASSIGN(given, TestData::allocate(device, problem, sources));
  if (problem.checksOnIntegers()) {
    KB_ASSIGN(integers, TestData::allocateOnIntegers(device, problem, given));
  }
  copies = {given.bind(outputs)};
  return prepareData();
}

Error CheckingHarness::prepareData() {
  judge.forgetNoise();
  KB_TRY(given.prepare(deviceHarness, problem, outputs));
  if (integers && !given.flaw && !given.refusal) {
    KB_TRY(integers->prepare(deviceHarness, problem, outputs));
    if (integers->flaw || integers->refusal)
      integers.reset();
  }
  return Error::success();
}

Expected<Verdict> CheckingHarness::runAgain(Instance &instance,
                                            const TestData &data,
                                            uint8_t poison,
                                            StringRef circumstance,
                                            bool resumes) {
  failed = &data;
  Expected<Verdict> verdict = judge.run(instance, data, poison, resumes);
  if (!verdict) {
    // The first run accepted the inputs, so a refusal now is the kernel's bug.
    Failure failure = takeFailure(verdict.takeError());
    if (failure.kind != ErrorKind::Invalid)
      return withContext(circumstance, makeError(failure));
    verdict = Verdict{Verdict::Kind::WrongValues, failure.message};
  }
  if (!verdict->passed())
    verdict->message = (circumstance + ": " + verdict->message).str();
  return verdict;
}

Expected<Verdict> CheckingHarness::runResumed(Instance &instance) {
  bool replaces =
      llvm::any_of(problem.buffers, [](const ProgramBuffer &buffer) {
        return buffer.replaces >= 0;
      });
  if (!replaces &&
      llvm::none_of(instance.program().launches, std::mem_fn(&Launch::setUp)))
    return Verdict();
  return runAgain(instance, given, kPoison,
                  replaces ? "in place" : "without setting up again",
                  /*resumes=*/true);
}

Expected<Verdict> CheckingHarness::runReversed(Instance &instance) {
  if (!device.isSimulator() || problem.numerics.work > kMaxReversedWork ||
      llvm::none_of(instance.program().kernels,
                    std::mem_fn(&Kernel::hasCollectives)))
    return Verdict();
  device.reverseThreadOrder();
  Expected<Verdict> verdict =
      runAgain(instance, given, kPoison, "with the threads reversed");
  device.reverseThreadOrder();
  return verdict;
}

Expected<Verdict> CheckingHarness::runAll(Instance &instance) {
  failed = &given;
  KB_ASSIGN(Verdict first, judge.run(instance, given, kPoison));
  if (!first.showsNoFault())
    return first;

  KB_ASSIGN(Verdict resumed, runResumed(instance));
  if (!resumed.showsNoFault())
    return resumed;

  // A second run shows that counters were reset. Its other poison shows an
  // element that was not written although the first poison was its right value.
  KB_ASSIGN(Verdict second,
            integers ? runAgain(instance, *integers, 0,
                                "on a second run, with small integers")
                     : runAgain(instance, given, 0, "on a second run"));
  if (!second.showsNoFault())
    return second;

  KB_ASSIGN(Verdict reversed, runReversed(instance));
  if (!reversed.showsNoFault())
    return reversed;
  failed = nullptr;
  return first;
}

Expected<Verdict> CheckingHarness::check(Instance &instance) {
  if (given.flaw)
    return *given.flaw;
  if (tainted)
    KB_TRY(prepareData());
  tainted = true;
  KB_ASSIGN(Verdict verdict, runAll(instance));
  tainted = verdict.kind == Verdict::Kind::StrayWrite;
  return verdict;
}

Error CheckingHarness::growCopies(int wanted) {
  if (wanted <= copiesAskedFor)
    return Error::success();
  // The eviction buffer must not find the memory taken.
  KB_TRY(deviceHarness.evictL2());
  KB_ASSIGN(BufferSets sets,
            BufferSets::allocate(device, problem.buffers, /*atLeast=*/0,
                                 wanted - static_cast<int>(copies.size())));
  copyMemory.push_back(std::move(sets.memory));
  for (const std::vector<Span> &spans : sets.spans)
    for (auto [input, span] : llvm::zip_first(given.inputs, spans))
      KB_TRY(input->copyTo(device, span));
  llvm::append_range(copies, sets.spans);
  copiesAskedFor = wanted;
  return Error::success();
}

Expected<Timer> CheckingHarness::createTimer(Instance &instance,
                                             const TimerSettings &settings) {
  if (device.isSimulator())
    return unsupported("the simulator has no clock");
  if (tainted)
    KB_TRY(prepareData());
  tainted = false;
  int wanted = settings.copiesFor(trafficBytes());
  KB_TRY(growCopies(wanted));
  // Bound apart, an update in place would be timed with a copy of its input.
  auto bound = ArrayRef(copies).take_front(wanted).vec();
  for (unsigned output : outputsUpdatedInPlace(instance.program()))
    for (std::vector<Span> &spans : bound)
      KB_TRY(device.copy(spans[output],
                         std::exchange(spans[problem.buffers[output].replaces],
                                       spans[output])));
  return Timer::create(deviceHarness, instance, bound, settings);
}

Error CheckingHarness::saveTensors(Instance &instance, StringRef directory) {
  const TestData &data = failed ? *failed : given;
  auto save = [&](StringRef role, StringRef name, const TensorSpec &spec,
                  Span base) -> Error {
    std::string file = name.take_front(100).str();
    std::ranges::replace_if(
        file, [](char c) { return !llvm::isAlnum(c); }, '_');
    KB_ASSIGN(std::string elements, downloadElements(device, spec, base));
    return writeNpy((directory + "/" + role + "." + file + ".npy").str(),
                    spec.dtype, spec.shape, elements);
  };
  for (auto [input, buffer] : llvm::zip_first(data.inputs, problem.buffers))
    KB_TRY(save("input", buffer.name, buffer.spec, input->span()));
  if (data.flaw || data.refusal)
    return Error::success();

  if (!failed)
    KB_TRY(judge.run(instance, given, kPoison).takeError());
  for (auto [index, shape] : llvm::enumerate(data.shapes)) {
    TensorSpec view = problem.output(index).spec;
    view.shape = shape;
    std::string field = problem.outputField(index);
    StringRef name = StringRef(field).split('.').second;
    KB_TRY(save("output", name, view, outputs.spans[index]));
    KB_TRY(save("expected", name, view, data.want.spans[index]));
  }
  return Error::success();
}

Expected<std::unique_ptr<Harness>> Harness::create(DeviceHarness &deviceHarness,
                                                   TestProblem problem,
                                                   ArrayRef<Span> sources) {
  Device &device = deviceHarness.device();
  KB_ASSIGN(int64_t freeBytes, device.freeBytes());
  KB_TRY(checkMemory(problem, freeBytes));
  KB_ASSIGN(OutputArena outputs,
            OutputArena::allocate(device, problem.writtenBuffers()));
  auto harness = std::make_unique<CheckingHarness>(
      deviceHarness, std::move(problem), std::move(outputs));
  KB_TRY(harness->setUp(sources));
  return harness;
}

Expected<Timing> Harness::time(Instance &instance,
                               const TimerSettings &settings) {
  KB_ASSIGN(Timer timer, createTimer(instance, settings));
  KB_TRY(timer.sample(settings.samples));
  return timer.timing();
}

Expected<std::vector<KernelCounts>>
bench::countWithoutChecking(DeviceHarness &deviceHarness,
                            const TestProblem &problem, Instance &instance) {
  std::vector<DeviceInput> tensors;
  std::vector<Span> spans;
  for (auto [index, buffer] : llvm::enumerate(problem.buffers)) {
    bool isInput = index < problem.numInputs();
    KB_ASSIGN(DeviceInput tensor,
              DeviceInput::allocate(deviceHarness.device(), buffer.spec,
                                    isInput ? problem.fills[index] : Fill()));
    // Conditions and indices decide what is accessed.
    if (isInput && !isFloat(buffer.spec.dtype))
      KB_TRY(tensor.write(deviceHarness));
    spans.push_back(tensor.span());
    tensors.push_back(std::move(tensor));
  }
  return instance.count(spans);
}
