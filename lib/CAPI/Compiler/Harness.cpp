// The device harness, for a caller's own buffers and work.

#include "../Common.h"
#include "Forks.h"

#include "kb/Bench/DeviceHarness.h"
#include "kb/CAPI/Bench.h"
#include "kb/Runtime/Cuda/CudaDevice.h"
#include "kb/Workload/FillJson.h"

using namespace kb;
using namespace kb::bench;
using namespace kb::capi;

struct kb_harness {
  std::unique_ptr<Device> device;
  ProgramCache programs{device->info().target};
  DeviceHarness deviceHarness{*device, programs};
  /// The work that is timed may come back for a fill.
  std::recursive_mutex mutex;
};

kb_status kb_harness_create(int32_t device, void *stream,
                            kb_harness **harness) {
  KB_ENTER();
  if (!harness)
    return reportNull(__func__);
  Expected<std::unique_ptr<Device>> opened =
      device < 0
          ? openSimulator()
          : cuda::openDeviceOn(device, static_cast<cuda::Stream>(stream));
  *harness = opened ? new kb_harness{std::move(*opened)} : nullptr;
  return report(opened.takeError());
}

void kb_harness_destroy(kb_harness *harness) { delete harness; }

static Error fill(DeviceHarness &deviceHarness, StringRef json, uint64_t base) {
  KB_ASSIGN(FilledTensor input, parseFilledTensor(json));
  Device &device = deviceHarness.device();
  int64_t bytes = input.spec.storageBytes();
  if (!device.isSimulator())
    return deviceHarness.generate(input, {base, bytes});
  // The simulator's kernels write only to its own memory.
  KB_ASSIGN(std::unique_ptr<Allocation> memory, device.allocate(bytes));
  KB_TRY(deviceHarness.generate(input, memory->span()));
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the caller's host address.
  return device.download(reinterpret_cast<void *>(base), memory->span());
}

kb_status kb_harness_fill(kb_harness *harness, const char *input,
                          uint64_t base) {
  KB_ENTER();
  if (!harness || !input || !base)
    return reportNull(__func__);
  std::scoped_lock lock(harness->mutex);
  return report(fill(harness->deviceHarness, input, base));
}

int32_t kb_replay_copies(int64_t bytes) {
  return TimerSettings().copiesFor(bytes);
}

kb_status kb_harness_time(kb_harness *harness, kb_work work, void *context,
                          int32_t count, int32_t warmups, int32_t samples,
                          double *mediansUs) {
  KB_ENTER();
  if (!harness || !work || !mediansUs)
    return reportNull(__func__);
  if (samples == 0)
    return report(invalid("a time needs at least one sample"));
  std::scoped_lock lock(harness->mutex);
  TimerSettings settings;
  settings.warmups = warmups < 0 ? settings.warmups : warmups;
  settings.samples = samples < 0 ? settings.samples : samples;
  std::vector<Timer> timers;
  timers.reserve(std::max(count, 0));
  for (int32_t which = 0; which < count; ++which)
    timers.emplace_back(harness->deviceHarness, settings, [=]() -> Error {
      if (work(context, which) != 0)
        return invalid("work {0} has failed", which);
      return Error::success();
    });
  for (int round = 0; round < settings.samples; ++round)
    for (Timer &timer : timers)
      if (Error error = timer.sample(1))
        return report(std::move(error));
  for (const Timer &timer : timers)
    *mediansUs++ = timer.timing().latencyUs();
  return KB_OK;
}

kb_status kb_harness_floor(kb_harness *harness, int64_t bytes, double flops,
                           const char *dtype, int32_t tf32, double *streamUs,
                           double *arithmeticUs) {
  KB_ENTER();
  if (!harness || !dtype || !streamUs || !arithmeticUs)
    return reportNull(__func__);
  std::optional<DType> type = parseDType(dtype);
  if (!type)
    return report(invalid("the dtype '{0}' is unknown", dtype));
  if (bytes > kMaxElements)
    return report(invalid("no kernel streams {0} bytes", bytes));
  std::scoped_lock lock(harness->mutex);
  // Anew, since what a launch costs may have changed since the last time.
  DeviceHarness &measured = harness->deviceHarness;
  if (Error error = measured.measureStreamUs(bytes).moveInto(*streamUs))
    return report(std::move(error));
  Arithmetic arithmetic = {flops, *type, tf32 && type == DType::F32};
  return report(measured.arithmeticUs(arithmetic).moveInto(*arithmeticUs));
}
