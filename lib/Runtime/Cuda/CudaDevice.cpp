// A GPU as a Device: memory, one stream, graphs and events.

#include "kb/Runtime/Cuda/CudaDevice.h"
#include "kb/Runtime/Cuda/LoadedProgram.h"

#include "llvm/ADT/StringExtras.h"

using namespace kb;
using namespace kb::cuda;

namespace {

class CudaAllocation final : public Allocation {
public:
  CudaAllocation(const Context &context, Span memory)
      : context(context), memory(memory) {}
  ~CudaAllocation() override { Current(context)->memoryFree(memory.address); }
  Span span() const override { return memory; }

private:
  const Context &context;
  Span memory;
};

class CudaInstance final : public Instance {
public:
  CudaInstance(const Context &context, const Stream &stream,
               std::unique_ptr<LoadedProgram> loaded)
      : context(context), stream(stream), loaded(std::move(loaded)) {}
  /// Kernels must end before their code is unloaded.
  ~CudaInstance() override { Current(context)->streamWait(stream); }

  const Program &program() const override { return loaded->program(); }
  Error prepare(ArrayRef<Span> buffers) override {
    return loaded->prepare(withSizes(program(), buffers), stream);
  }
  Error run(ArrayRef<Span> buffers) override {
    return loaded->run(withSizes(program(), buffers), stream);
  }
  Error finish() override { return loaded->finish(stream); }
  std::vector<KernelResources> resources() const override {
    return loaded->resources();
  }
  Expected<std::vector<KernelCounts>> count(ArrayRef<Span>) override {
    return unsupported("only the simulator counts instructions and sectors");
  }

private:
  const Context &context;
  /// The device's, which is another one during a capture.
  const Stream &stream;
  std::unique_ptr<LoadedProgram> loaded;
};

class CudaReplay final : public Replay {
public:
  CudaReplay(const Context &context, Stream stream, GraphExec graph)
      : context(context), stream(stream), graph(graph) {}
  ~CudaReplay() override { Current(context)->graphExecDestroy(graph); }

  Error run() override {
    Current cuda(context);
    return cuda->check(cuda->graphLaunch(graph, stream), "launching a graph");
  }

private:
  const Context &context;
  Stream stream;
  GraphExec graph;
};

class CudaDevice final : public Device {
public:
  CudaDevice(std::shared_ptr<const Context> context, DeviceInfo description,
             Stream stream, Stream ownStream)
      : context(std::move(context)), description(std::move(description)),
        stream(stream), ownStream(ownStream) {}
  ~CudaDevice() override;

  const DeviceInfo &info() const override { return description; }
  Expected<int64_t> freeBytes() override;
  Expected<std::unique_ptr<Allocation>> allocate(int64_t bytes) override;
  Error upload(Span to, const void *from) override;
  Error download(void *to, Span from) override;
  Error copy(Span to, Span from) override;
  Error setBytes(Span to, uint8_t value) override;
  Error synchronize() override;
  Expected<std::unique_ptr<Instance>>
  instantiate(std::shared_ptr<const Program> program) override;
  Expected<std::unique_ptr<Replay>> capture(Work enqueue) override;
  Expected<std::vector<double>> timeUs(Work prepare, Work work,
                                       int trials) override;

private:
  std::shared_ptr<const Context> context;
  DeviceInfo description;
  Stream stream;
  /// Captures are made on this, since a caller's stream may be the legacy
  /// default stream, which cannot be captured.
  Stream ownStream;
  /// Kept from one measurement to the next.
  std::vector<Event> events;
};

} // namespace

CudaDevice::~CudaDevice() {
  Current cuda(*context);
  cuda->streamWait(stream);
  for (Event event : events)
    cuda->eventDestroy(event);
  cuda->streamDestroy(ownStream);
}

Expected<int64_t> CudaDevice::freeBytes() {
  Current cuda(*context);
  size_t free = 0, total = 0;
  KB_TRY(cuda->check(cuda->memoryInfo(&free, &total), "reading free memory"));
  return static_cast<int64_t>(free);
}

Expected<std::unique_ptr<Allocation>> CudaDevice::allocate(int64_t bytes) {
  if (bytes < 0)
    return invalid("cannot allocate {0} bytes", bytes);
  Current cuda(*context);
  // The driver refuses 0 bytes, and copies may read a whole last chunk of 16.
  size_t rounded = llvm::alignTo(std::max<uint64_t>(bytes, 1), 256);
  DevicePointer address = 0;
  KB_TRY(
      cuda->check(cuda->memoryAllocate(&address, rounded),
                  "allocating " + llvm::Twine(bytes) + " bytes of GPU memory"));
  return std::make_unique<CudaAllocation>(*context, Span{address, bytes});
}

Error CudaDevice::upload(Span to, const void *from) {
  if (to.bytes == 0)
    return Error::success();
  Current cuda(*context);
  KB_TRY(cuda->check(cuda->upload(to.address, from, to.bytes, stream),
                     "copying to the GPU"));
  return synchronize();
}

Error CudaDevice::download(void *to, Span from) {
  Current cuda(*context);
  if (from.bytes != 0)
    KB_TRY(cuda->check(cuda->download(to, from.address, from.bytes, stream),
                       "copying from the GPU"));
  return synchronize();
}

Error CudaDevice::copy(Span to, Span from) {
  if (to.bytes < from.bytes)
    return invalid("cannot copy {0} bytes into {1}", from.bytes, to.bytes);
  if (from.bytes == 0)
    return Error::success();
  Current cuda(*context);
  return cuda->check(cuda->copy(to.address, from.address, from.bytes, stream),
                     "copying on the GPU");
}

Error CudaDevice::setBytes(Span to, uint8_t value) {
  if (to.bytes == 0)
    return Error::success();
  Current cuda(*context);
  return cuda->check(cuda->setBytes(to.address, value, to.bytes, stream),
                     "filling GPU memory");
}

Error CudaDevice::synchronize() {
  Current cuda(*context);
  return cuda->check(cuda->streamWait(stream), "waiting for the GPU");
}

Expected<std::unique_ptr<Instance>>
CudaDevice::instantiate(std::shared_ptr<const Program> program) {
  KB_ASSIGN(auto loaded, LoadedProgram::load(context, std::move(program)));
  return std::make_unique<CudaInstance>(*context, stream, std::move(loaded));
}

Expected<std::unique_ptr<Replay>> CudaDevice::capture(Work enqueue) {
  Current cuda(*context);
  KB_TRY(cuda->check(cuda->captureBegin(ownStream, kCaptureThreadLocal),
                     "starting a capture"));
  // The capture must end whatever happens, or the stream stays unusable.
  Stream outside = std::exchange(stream, ownStream);
  Error error = enqueue();
  stream = outside;
  GraphHandle graph = nullptr;
  GraphExec executable = nullptr;
  Result result = cuda->captureEnd(ownStream, &graph);
  bool failed = static_cast<bool>(error);
  if (!failed && result == 0)
    result = cuda->graphInstantiate(&executable, graph, 0);
  if (graph)
    cuda->graphDestroy(graph);
  if (failed)
    return error;
  KB_TRY(cuda->check(result, "capturing a graph"));

  auto replay = std::make_unique<CudaReplay>(*context, stream, executable);
  KB_TRY(
      cuda->check(cuda->graphUpload(executable, stream), "uploading a graph"));
  return replay;
}

Expected<std::vector<double>> CudaDevice::timeUs(Work prepare, Work work,
                                                 int trials) {
  Current cuda(*context);
  size_t numEvents = 2 * static_cast<size_t>(std::max(trials, 0));
  while (events.size() < numEvents) {
    Event event = nullptr;
    KB_TRY(cuda->check(cuda->eventCreate(&event, 0), "creating an event"));
    events.push_back(event);
  }
  for (size_t i = 0; i < numEvents; i += 2) {
    if (prepare)
      KB_TRY(prepare());
    KB_TRY(cuda->check(cuda->eventRecord(events[i], stream), "timing"));
    KB_TRY(work());
    KB_TRY(cuda->check(cuda->eventRecord(events[i + 1], stream), "timing"));
  }
  KB_TRY(synchronize());
  std::vector<double> times;
  for (size_t i = 0; i < numEvents; i += 2) {
    float ms = 0;
    KB_TRY(cuda->check(cuda->eventElapsedMs(&ms, events[i], events[i + 1]),
                       "reading a time"));
    times.push_back(1000.0 * ms);
  }
  return times;
}

/// As nvidia-smi prints it.
static std::string formatUuid(ArrayRef<uint8_t> bytes) {
  std::string text = "GPU";
  for (size_t length : {4, 2, 2, 2, 6}) {
    text += "-" + llvm::toHex(bytes.take_front(length), /*LowerCase=*/true);
    bytes = bytes.drop_front(length);
  }
  return text;
}

static Expected<DeviceInfo> describe(const Context &context, int ordinal) {
  const Driver &driver = context.driver;
  std::array<char, 256> name = {};
  std::array<uint8_t, 16> uuid = {};
  size_t memoryBytes = 0;
  for (Result result :
       {driver.deviceName(name.data(), name.size() - 1, context.device),
        driver.deviceUuid(uuid.data(), context.device),
        driver.deviceMemory(&memoryBytes, context.device)})
    KB_TRY(driver.check(result, "describing the GPU"));

  DeviceInfo info;
  info.id = "cuda:" + std::to_string(ordinal);
  info.product = name.data();
  info.uuid = formatUuid(uuid);
  info.driverVersion = driver.version;
  info.memoryBytes = static_cast<int64_t>(memoryBytes);
  KB_ASSIGN(info.l2Bytes, context.attribute(kDeviceL2Bytes));
  KB_ASSIGN(info.target, context.target());
  return info;
}

int kb::countCudaDevices() {
  Expected<Driver> driver = Driver::load();
  if (!driver) {
    llvm::consumeError(driver.takeError());
    return 0;
  }
  int count = 0;
  return driver->deviceCount(&count) == 0 ? count : 0;
}

Expected<std::unique_ptr<Device>> kb::openCudaDevice(int ordinal) {
  return openDeviceOn(ordinal, std::nullopt);
}

Expected<std::unique_ptr<Device>>
cuda::openDeviceOn(int ordinal, std::optional<Stream> stream) {
  KB_ASSIGN(std::shared_ptr<const Context> context, Context::open(ordinal));
  KB_ASSIGN(DeviceInfo info, describe(*context, ordinal));
  Current cuda(*context);
  Stream own = nullptr;
  KB_TRY(cuda->check(cuda->streamCreate(&own, kStreamNonBlocking),
                     "creating a stream"));
  return std::make_unique<CudaDevice>(context, std::move(info),
                                      stream.value_or(own), own);
}
