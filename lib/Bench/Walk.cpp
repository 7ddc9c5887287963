// Each launch is a Program of its own here, and each tensor an allocation.

#include "kb/Bench/Walk.h"

#include "DeviceTensors.h"

#include "llvm/ADT/SetVector.h"

using namespace kb;
using namespace kb::bench;

std::vector<size_t> bench::firstLaunches(const Program &program) {
  std::vector<size_t> first(program.kernels.size());
  for (size_t launch = program.launches.size(); launch-- > 0;)
    first[program.launches[launch].kernel] = launch;
  return first;
}

bool bench::hasLaunchesOf(const Plan &plan, const Program &program) {
  return std::ranges::equal(plan.skeleton.launches, program.launches, {},
                            &Launch::operands, &Launch::operands) &&
         std::ranges::equal(plan.skeleton.buffers, program.buffers, {},
                            &ProgramBuffer::spec, &ProgramBuffer::spec);
}

/// A kernel that works in place has one buffer twice.
static SmallVector<unsigned> distinctOperands(const Launch &launch) {
  return llvm::to_vector(llvm::SetVector<unsigned>(launch.operands.begin(),
                                                   launch.operands.end()));
}

static Program programOf(const Program &whole, const Launch &launch) {
  Program part{whole.arch, whole.simulated};
  SmallVector<unsigned> operands = distinctOperands(launch);
  for (unsigned operand : operands) {
    const ProgramBuffer &buffer = whole.buffers[operand];
    bool isInput = buffer.role == ProgramBuffer::Role::Input;
    part.buffers.push_back({isInput ? buffer.role : ProgramBuffer::Role::Output,
                            buffer.name, buffer.spec});
  }
  part.kernels = {whole.kernels[launch.kernel]};
  Launch &only = part.launches.emplace_back();
  for (unsigned operand : launch.operands)
    only.operands.push_back(llvm::find(operands, operand) - operands.begin());
  return part;
}

Walk::Walk(DeviceHarness &deviceHarness, ProgramRef whole,
           std::vector<Fill> fills)
    : deviceHarness(deviceHarness), program(std::move(whole)),
      fills(std::move(fills)), tensors(program->buffers.size()),
      lastLaunches(program->buffers.size()),
      instances(program->kernels.size()) {
  for (auto [index, launch] : llvm::enumerate(program->launches))
    for (unsigned operand : launch.operands)
      lastLaunches[operand] = index;
}

Walk::~Walk() = default;

Expected<Instance *> Walk::instanceOf(size_t index) {
  const Launch &launch = program->launches[index];
  std::unique_ptr<Instance> &instance = instances[launch.kernel];
  if (!instance) {
    KB_ASSIGN(instance,
              deviceHarness.device().instantiate(
                  std::make_shared<Program>(programOf(*program, launch))));
  }
  return instance.get();
}

Expected<std::vector<Span>> Walk::operandsOf(size_t launch) {
  std::vector<Span> spans;
  for (unsigned operand : distinctOperands(program->launches[launch])) {
    if (!tensors[operand]) {
      // An output may start as the input that it replaces.
      int replaced = program->buffers[operand].replaces;
      unsigned source = replaced >= 0 ? replaced : operand;
      bool isInput = source < fills.size();
      KB_ASSIGN(DeviceInput tensor,
                DeviceInput::allocate(deviceHarness.device(),
                                      program->buffers[operand].spec,
                                      isInput ? fills[source] : Fill()));
      if (isInput)
        KB_TRY(tensor.write(deviceHarness));
      tensors[operand] = std::make_unique<DeviceInput>(std::move(tensor));
    }
    spans.push_back(tensors[operand]->span());
  }
  return spans;
}

Error Walk::step() {
  KB_ASSIGN(Instance * instance, instanceOf(position));
  KB_ASSIGN(std::vector<Span> spans, operandsOf(position));
  KB_TRY(instance->run(spans));
  KB_TRY(instance->finish());
  for (unsigned operand : program->launches[position].operands)
    if (operand >= fills.size() && lastLaunches[operand] == position)
      tensors[operand].reset();
  ++position;
  return Error::success();
}

Expected<std::vector<Span>> Walk::reach(size_t launch) {
  if (launch >= program->launches.size())
    return internalError("the Program has no launch {0}", launch);
  if (launch < position)
    position = 0;
  while (position < launch)
    KB_TRY(step());
  return operandsOf(launch);
}

Expected<std::unique_ptr<Harness>> Walk::harness(size_t launch,
                                                 TestProblem problem) {
  KB_ASSIGN(std::vector<Span> spans, reach(launch));
  spans.resize(problem.numInputs());
  return Harness::create(deviceHarness, std::move(problem), spans);
}

Expected<Timing> Walk::time(size_t launch, int64_t trafficBytes,
                            const TimerSettings &settings) {
  Device &device = deviceHarness.device();
  KB_ASSIGN(std::vector<Span> spans, reach(launch));
  KB_ASSIGN(Instance * instance, instanceOf(launch));
  // The eviction buffer must not find the memory taken.
  KB_TRY(deviceHarness.evictL2());
  KB_ASSIGN(BufferSets sets,
            BufferSets::allocate(device, instance->program().buffers,
                                 /*atLeast=*/1,
                                 settings.copiesFor(trafficBytes)));
  for (const std::vector<Span> &copies : sets.spans)
    for (auto [copy, span] : llvm::zip_equal(copies, spans))
      if (span.bytes > 0)
        KB_TRY(device.copy(copy, span));
  KB_ASSIGN(Timer timer,
            Timer::create(deviceHarness, *instance, sets.spans, settings));
  KB_TRY(timer.sample(settings.samples));
  return timer.timing();
}
