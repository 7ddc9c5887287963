// The simulator as a Device. It has no queue: all work is done when it is asked
// for, so a fault comes from `run` and not from a later wait.

#include "SimDevice.h"

#include "Grid.h"
#include "State.h"

#include "kb/Runtime/InstanceLayout.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/Threading.h"

#include <cstring>

using namespace kb;
using namespace kb::sim;

namespace {

/// What a device's instances share.
struct Machine {
  SimOptions options;
  Heap heap;
  /// One for each host core.
  std::vector<Stacks> stacks;
};

class SimInstance final : public Instance {
public:
  SimInstance(Machine &machine, std::shared_ptr<const Program> program)
      : machine(machine), source(std::move(program)), layout(*source) {}

  Error load(const CodeLoader &loader);

  const Program &program() const override { return *source; }
  Error prepare(ArrayRef<Span> buffers) override;
  Error run(ArrayRef<Span> buffers) override;
  Error finish() override;
  std::vector<KernelResources> resources() const override { return {}; }
  Expected<std::vector<KernelCounts>> count(ArrayRef<Span> given) override;

private:
  Error checkBound(ArrayRef<Span> buffers) const;
  Grid makeGrid(size_t launch, ArrayRef<Span> buffers) const;
  Error runLaunches(bool setUp, ArrayRef<Span> given);
  bool steersLaterLaunch(size_t launch) const;
  /// After a launch that did not run to its end has left its counters midway.
  void resetState() {
    fillBytes(memory->span().slice(0, layout.stateBytes()), 0);
  }

  Machine &machine;
  std::shared_ptr<const Program> source;
  InstanceLayout layout;
  std::vector<HostCode> code;
  std::unique_ptr<Allocation> memory;
  bool prepared = false;
};

class SimDevice final : public Device {
public:
  SimDevice(const SimOptions &options, Target target, CodeLoader loader)
      : machine{options}, loader(std::move(loader)) {
    machine.stacks.resize(llvm::hardware_concurrency().compute_thread_count());
    description.id = "sim";
    description.product = "simulator";
    description.memoryBytes = machine.heap.totalBytes();
    description.target = std::move(target);
    description.target.simulated = true;
  }

  const DeviceInfo &info() const override { return description; }
  Expected<int64_t> freeBytes() override { return machine.heap.freeBytes(); }
  Expected<std::unique_ptr<Allocation>> allocate(int64_t bytes) override {
    return machine.heap.allocate(bytes);
  }

  Error upload(Span to, const void *from) override {
    KB_TRY(machine.heap.check(to));
    if (to.bytes != 0)
      std::memmove(hostPointer(to.address), from, to.bytes);
    return Error::success();
  }
  Error download(void *to, Span from) override {
    KB_TRY(machine.heap.check(from));
    if (from.bytes != 0)
      std::memcpy(to, hostPointer(from.address), from.bytes);
    return Error::success();
  }
  Error copy(Span to, Span from) override {
    if (to.bytes < from.bytes)
      return invalid("cannot copy {0} bytes into {1}", from.bytes, to.bytes);
    KB_TRY(machine.heap.check(from));
    return upload(to.slice(0, from.bytes), hostPointer(from.address));
  }
  Error setBytes(Span to, uint8_t value) override {
    KB_TRY(machine.heap.check(to));
    fillBytes(to, value);
    return Error::success();
  }
  Error synchronize() override { return Error::success(); }
  void reverseThreadOrder() override {
    machine.options.reverseThreads = !machine.options.reverseThreads;
  }

  Expected<std::unique_ptr<Instance>>
  instantiate(std::shared_ptr<const Program> program) override {
    if (!program->simulated)
      return invalid("the program was compiled for a GPU, not the simulator");
    KB_TRY(validate(*program));
    auto instance = std::make_unique<SimInstance>(machine, std::move(program));
    KB_TRY(instance->load(loader));
    return instance;
  }

  Expected<std::unique_ptr<Replay>> capture(Work) override {
    return unsupported("the simulator cannot capture a graph");
  }
  Expected<std::vector<double>> timeUs(Work, Work, int) override {
    return unsupported("the simulator has no clock");
  }

private:
  Machine machine;
  CodeLoader loader;
  DeviceInfo description;
};

} // namespace

/// What a GPU of the program's architecture would refuse to launch.
static Error checkFits(const Kernel &kernel, const Target &target) {
  if (kernel.sharedBytes > target.sharedBytesPerBlock)
    return invalid("it needs {0} bytes of shared memory, and {1} has {2}",
                   kernel.sharedBytes, target.arch, target.sharedBytesPerBlock);
  if (kernel.clusterBlocks > 1 && target.capability < 90)
    return invalid("it needs clusters, and {0} has none", target.arch);
  return Error::success();
}

Error SimInstance::load(const CodeLoader &loader) {
  constexpr int64_t kMostPoisonedBytes = 16 << 20;
  KB_ASSIGN(Target target, Target::forArch(source->arch));
  auto loadKernel = [&](const Kernel &kernel, HostCode &loaded) -> Error {
    if (kernel.blocks == 0)
      return Error::success();
    KB_TRY(checkFits(kernel, target));
    KB_ASSIGN(loaded, loader(kernel));
    return Error::success();
  };
  for (const Kernel &kernel : source->kernels)
    KB_TRY(withContext("loading kernel '" + llvm::Twine(kernel.name) + "'",
                       loadKernel(kernel, code.emplace_back())));
  KB_ASSIGN(memory, machine.heap.allocate(layout.totalBytes()));
  // Temporaries share their bytes, so no kernel may count on zeros in them.
  fillBytes(
      memory->span().slice(layout.stateBytes(), std::min(source->workspaceBytes,
                                                         kMostPoisonedBytes)),
      kPoison);
  return Error::success();
}

Error SimInstance::checkBound(ArrayRef<Span> buffers) const {
  KB_TRY(layout.checkBound(buffers));
  for (auto [span, buffer] : llvm::zip_first(
           buffers.drop_back(source->sizes.size()), source->buffers))
    KB_TRY(withContext("buffer '" + llvm::Twine(buffer.name) + "'",
                       machine.heap.check(span)));
  return Error::success();
}

Grid SimInstance::makeGrid(size_t launch, ArrayRef<Span> buffers) const {
  const Launch &call = source->launches[launch];
  Grid grid = {source->kernels[call.kernel], code[call.kernel].entry,
               machine.options};
  Shape steps = stepsIn(*source, buffers);
  grid.bindings.resize(grid.kernel.params.size());
  for (auto [index, param, binding] :
       llvm::enumerate(grid.kernel.params, grid.bindings)) {
    binding.span =
        layout.spanOf(launch, index, buffers, memory->span().address);
    if (param.kind == KernelParam::Kind::Scratch) {
      binding.name = "scratch";
    } else if (param.kind == KernelParam::Kind::ErrorWord) {
      binding.name = "error word";
    } else if (param.kind == KernelParam::Kind::Size) {
      binding.name = "size";
    } else {
      const ProgramBuffer &buffer =
          source->buffers[call.operands[param.operand]];
      binding.name = buffer.name;
      binding.isInput = buffer.role == ProgramBuffer::Role::Input;
    }
    if (param.kind == KernelParam::Kind::TensorMap)
      binding.map = param.map;
    if (!steps.empty() && !param.map.liveSizes.empty())
      binding.map->sizes = valuesAt(param.map.liveSizes, steps);
    grid.params.push_back(binding.map ? reinterpret_cast<uint64_t>(&binding)
                                      : binding.span.address);
  }
  return grid;
}

Error SimInstance::runLaunches(bool setUp, ArrayRef<Span> given) {
  SmallVector<Span> buffers = withSizes(*source, given);
  KB_TRY(checkBound(buffers));
  if (!setUp)
    for (auto [to, from] : layout.copiesFor(buffers))
      std::memmove(hostPointer(to.address), hostPointer(from.address),
                   from.bytes);
  for (size_t launch = 0; launch < source->launches.size(); ++launch) {
    if (source->launches[launch].setUp != setUp)
      continue;
    if (Error error = runGrid(makeGrid(launch, buffers), machine.stacks)) {
      resetState();
      return error;
    }
  }
  return Error::success();
}

Error SimInstance::prepare(ArrayRef<Span> buffers) {
  prepared = false;
  KB_TRY(runLaunches(/*setUp=*/true, buffers));
  prepared = true;
  return Error::success();
}

Error SimInstance::run(ArrayRef<Span> buffers) {
  if (!prepared)
    KB_TRY(prepare(buffers));
  return runLaunches(/*setUp=*/false, buffers);
}

Error SimInstance::finish() {
  llvm::MutableArrayRef words(
      reinterpret_cast<uint32_t *>(hostPointer(memory->span().address)),
      layout.numErrorWords());
  Error error = layout.failedCheck(words);
  llvm::fill(words, 0);
  return error;
}

/// Whether the launch may write integers that a later one reads. Those can be
/// positions and bounds, so the later launch needs all of them.
bool SimInstance::steersLaterLaunch(size_t launch) const {
  return llvm::any_of(source->launches[launch].operands, [&](unsigned operand) {
    const ProgramBuffer &buffer = source->buffers[operand];
    return buffer.role != ProgramBuffer::Role::Input &&
           !isFloat(buffer.spec.dtype) &&
           llvm::any_of(llvm::drop_begin(source->launches, launch + 1),
                        [&](const Launch &later) {
                          return llvm::is_contained(later.operands, operand);
                        });
  });
}

Expected<std::vector<KernelCounts>> SimInstance::count(ArrayRef<Span> given) {
  SmallVector<Span> buffers = withSizes(*source, given);
  KB_TRY(checkBound(buffers));
  prepared = false;
  std::vector<KernelCounts> all(source->launches.size());
  for (bool setUp : {true, false}) {
    for (size_t launch = 0; launch < all.size(); ++launch) {
      if (source->launches[launch].setUp != setUp)
        continue;
      Expected<KernelCounts> counts =
          countGrid(makeGrid(launch, buffers), machine.stacks.front(),
                    steersLaterLaunch(launch));
      resetState();
      KB_TRY(std::move(counts).moveInto(all[launch]));
    }
  }
  return all;
}

Expected<std::unique_ptr<Device>> sim::openWithLoader(const SimOptions &options,
                                                      CodeLoader loader) {
  KB_ASSIGN(Target target, Target::forArch(options.arch));
  return std::make_unique<SimDevice>(options, std::move(target),
                                     std::move(loader));
}

Expected<std::unique_ptr<Device>> kb::openSimulator(const SimOptions &options) {
  return openWithLoader(options, loadHostCode);
}
