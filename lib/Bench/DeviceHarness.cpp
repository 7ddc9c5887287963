// Launches the service kernels, and measures floors.

#include "kb/Bench/DeviceHarness.h"

#include "DeviceTensors.h"

#include "llvm/ADT/STLExtras.h"

using namespace kb;
using namespace kb::bench;

/// Places in the device harness's one small allocation.
enum Slot : uint8_t {
  ParamsSlot,
  SummarySlot,
  EvictionCount,
  EvictionSum,
  NumSlots
};
static constexpr int64_t kSlotBytes = 256;

static constexpr int64_t kEvictionBytes = int64_t(256) << 20;
/// Keeps each launch short, whatever the size of the result.
static constexpr int64_t kCompareChunkElements = int64_t(1) << 28;

Expected<Instance *> DeviceHarness::load(Service service, DType dtype) {
  std::unique_ptr<Instance> &instance = services[{service, dtype}];
  if (!instance) {
    KB_ASSIGN(ProgramRef program, programs.service(service, dtype));
    KB_ASSIGN(instance, theDevice.instantiate(program));
  }
  return instance.get();
}

Expected<Span> DeviceHarness::smallBuffer(size_t slot) {
  if (!smallBuffers) {
    KB_ASSIGN(smallBuffers, theDevice.allocate(NumSlots * kSlotBytes));
  }
  return smallBuffers->span().slice(static_cast<int64_t>(slot) * kSlotBytes,
                                    kSlotBytes);
}

template <typename Params>
Error DeviceHarness::launch(Service service, DType dtype, const Params &params,
                            ArrayRef<Span> buffers) {
  KB_ASSIGN(Instance * instance, load(service, dtype));
  // Uploads are ordered with the stream, so one slot serves every launch.
  KB_ASSIGN(Span slot, smallBuffer(ParamsSlot));
  SmallVector<Span, 4> bound = {slot.slice(0, sizeof params)};
  KB_TRY(theDevice.upload(bound.front(), &params));
  llvm::append_range(bound, buffers);
  return instance->run(bound);
}

Error DeviceHarness::fill(const Fill &fill, DType dtype, Span data) {
  if (data.bytes == 0)
    return Error::success();
  FillParams params{data.bytes / byteWidth(dtype),
                    fill.seed,
                    fill.offset,
                    fill.scale,
                    fill.min,
                    fill.range};
  return launch(fillService(fill), dtype, params, {data});
}

Error DeviceHarness::generate(const FilledTensor &tensor, Span storage) {
  if (tensor.fill.isRandom())
    return fill(tensor.fill, tensor.spec.dtype, storage);
  return uploadFill(theDevice, tensor.fill, tensor.spec, storage,
                    Extent{0, storage.bytes});
}

Error DeviceHarness::compare(CompareParams params, DType dtype, Span got,
                             Span want, Span result) {
  int64_t width = byteWidth(dtype), total = got.bytes / width;
  if (params.valid == 0)
    return Error::success();
  for (int64_t done = 0; done < total; done += params.count) {
    params.count = std::min(total - done, kCompareChunkElements);
    int64_t offset = done * width, bytes = params.count * width;
    KB_TRY(
        launch(Service::Compare, dtype, params,
               {got.slice(offset, bytes), want.slice(offset, bytes), result}));
    params.first += params.count;
  }
  return Error::success();
}

Error DeviceHarness::run(Service service, DType dtype, CompareParams params,
                         ArrayRef<Span> buffers) {
  params.count = buffers.front().bytes / byteWidth(dtype);
  return launch(service, dtype, params, buffers);
}

Error DeviceHarness::checksum(Span data, Span result) {
  int64_t chunks = data.bytes / 16;
  return launch(Service::Checksum, kChecksumType, chunks, {data, result});
}

Expected<Summary> DeviceHarness::summarize(CompareParams params, DType dtype,
                                           Span data) {
  Summary summary;
  params.count = data.bytes / byteWidth(dtype);
  if (params.count == 0 || params.valid == 0)
    return summary;
  KB_ASSIGN(Span slot, smallBuffer(SummarySlot));
  Span result = slot.slice(0, sizeof summary);
  KB_TRY(theDevice.setBytes(result, 0));
  KB_TRY(launch(Service::Summarize, dtype, params, {data, result}));
  KB_TRY(theDevice.download(&summary, result));
  return summary;
}

Error DeviceHarness::evictL2() {
  KB_ASSIGN(Instance * checksum, load(Service::Checksum, kChecksumType));
  KB_ASSIGN(Span count, smallBuffer(EvictionCount));
  KB_ASSIGN(Span sum, smallBuffer(EvictionSum));
  // The count has a slot of its own, so that no upload stalls a timing.
  if (!evictionBuffer) {
    int64_t bytes = std::max(kEvictionBytes, 4 * theDevice.info().l2Bytes);
    int64_t chunks = bytes / 16;
    KB_TRY(theDevice.upload(count.slice(0, sizeof chunks), &chunks));
    KB_ASSIGN(evictionBuffer, theDevice.allocate(bytes));
    KB_TRY(theDevice.setBytes(evictionBuffer->span(), 1));
  }
  return checksum->run({count, evictionBuffer->span(), sum});
}

/// Times a Program whose inputs' values do not matter.
static Expected<Timing> timeOnOwnBuffers(DeviceHarness &deviceHarness,
                                         const ProgramRef &program, int copies,
                                         const TimerSettings &settings) {
  Device &device = deviceHarness.device();
  KB_TRY(deviceHarness.evictL2());
  KB_ASSIGN(std::unique_ptr<Instance> instance, device.instantiate(program));
  KB_ASSIGN(BufferSets sets,
            BufferSets::allocate(
                device,
                ArrayRef(program->buffers).take_front(program->numBound()),
                /*atLeast=*/1, copies));
  KB_TRY(device.setBytes(sets.memory->span(), 0x3c));
  KB_ASSIGN(Timer timer,
            Timer::create(deviceHarness, *instance, sets.spans, settings));
  KB_TRY(timer.sample(settings.samples));
  return timer.timing();
}

Expected<double> DeviceHarness::measureStreamUs(int64_t bytes,
                                                const TimerSettings &settings) {
  KB_ASSIGN(ProgramRef program, programs.stream(bytes));
  KB_ASSIGN(
      Timing timing,
      timeOnOwnBuffers(*this, program, settings.copiesFor(bytes), settings));
  return timing.latencyUs();
}

/// 0 for a type that has no kernel to measure it.
Expected<double> DeviceHarness::peakFlopsPerUs(Arithmetic arithmetic) {
  if (arithmetic.inPieces && arithmetic.dtype == DType::F32 &&
      !arithmetic.tf32) {
    KB_ASSIGN(double ofPieces, peakFlopsPerUs({0, DType::BF16}));
    return ofPieces / 6;
  }
  std::pair key(arithmetic.dtype, arithmetic.tf32);
  if (auto known = peakRates.find(key); known != peakRates.end())
    return known->second;
  Expected<ProgramRef> program = programs.peak(arithmetic);
  if (!program) {
    Failure failure = takeFailure(program.takeError());
    if (failure.kind != ErrorKind::Unsupported)
      return makeError(failure);
    return peakRates[key] = 0;
  }
  TimerSettings settings;
  settings.samples = 5;
  KB_ASSIGN(Timing timing, timeOnOwnBuffers(*this, *program, 2, settings));
  return peakRates[key] =
             arithmetic.flops / *llvm::min_element(timing.samplesUs);
}

Expected<Floor> DeviceHarness::floor(int64_t trafficBytes,
                                     const Arithmetic &arithmetic,
                                     const TimerSettings &settings) {
  std::pair key(trafficBytes, settings);
  if (!streamTimes.contains(key)) {
    KB_ASSIGN(double us, measureStreamUs(trafficBytes, settings));
    streamTimes[key] = us;
  }
  KB_ASSIGN(double us, arithmeticUs(arithmetic));
  return Floor{streamTimes[key], us};
}

Expected<double> DeviceHarness::arithmeticUs(const Arithmetic &arithmetic) {
  if (!(arithmetic.flops > 0))
    return 0;
  KB_ASSIGN(double rate, peakFlopsPerUs(arithmetic));
  return rate > 0 ? arithmetic.flops / rate : 0;
}
