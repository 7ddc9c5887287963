#include "Drift.h"

#include "kb/Tune/Machine.h"

#include <algorithm>

using namespace kb;
using namespace kb::tune;

static constexpr double kDriftLimit = 0.05;
static constexpr int kCalibrationReadings = 15;
/// A GPU that was idle needs tens of milliseconds of work to raise its clocks,
/// and these readings are that work.
static constexpr int kPatientReadings = 100;

/// Far more than any L2 holds.
static constexpr int64_t kControlBytes = int64_t(256) << 20;
/// Another process takes the GPU in slices of a millisecond or two. A reading
/// that fitted inside one slice would never see it.
static constexpr int kRunsPerReading = 24;

Error DriftDetector::calibrate(Read read) {
  std::vector<double> readings;
  for (int i = 0; i < kCalibrationReadings; ++i) {
    KB_ASSIGN(double us, read());
    readings.push_back(us);
  }
  llvm::sort(readings);
  baseline = recent[0] = recent[1] = readings[readings.size() / 2];
  return Error::success();
}

Expected<double> DriftDetector::drift(Read read) {
  double fastest = std::numeric_limits<double>::infinity();
  for (int i = 0; i < kPatientReadings; ++i) {
    KB_ASSIGN(double us, read());
    fastest = std::min(fastest, us);
    if (us >= baseline * (1 + kDriftLimit))
      continue;
    // The baseline follows a GPU that has become faster, but not one lucky
    // reading.
    baseline = std::min(baseline, std::max({us, recent[0], recent[1]}));
    recent[0] = std::exchange(recent[1], us);
    return 0;
  }
  return fastest / baseline - 1;
}

namespace {
class NoControl : public ControlKernel {
public:
  Expected<double> drift() override { return 0; }
};

class StreamControl : public ControlKernel {
public:
  explicit StreamControl(Device &device) : device(device) {}

  Error start(bench::ProgramCache &programs) {
    KB_ASSIGN(bench::ProgramRef program, programs.stream(kControlBytes));
    std::vector<Span> spans;
    for (size_t i = 0; i < program->numBound(); ++i) {
      KB_ASSIGN(auto buffer,
                device.allocate(program->buffers[i].spec.storageBytes()));
      KB_TRY(device.setBytes(buffer->span(), 1));
      spans.push_back(buffer->span());
      buffers.push_back(std::move(buffer));
    }
    KB_ASSIGN(instance, device.instantiate(program));
    KB_TRY(instance->run(spans));
    KB_TRY(instance->finish());
    auto enqueue = [&]() -> Error {
      for (int i = 0; i < kRunsPerReading; ++i)
        KB_TRY(instance->run(spans));
      return Error::success();
    };
    KB_ASSIGN(replay, device.capture(enqueue));
    return detector.calibrate([&] { return read(); });
  }

  Expected<double> drift() override {
    return detector.drift([&] { return read(); });
  }

private:
  Expected<double> read() {
    // The runs before the first event give the host time to enqueue the rest,
    // however busy its cores are.
    auto ahead = [&]() -> Error {
      for (int i = 0; i < 4; ++i)
        KB_TRY(instance->run({buffers[0]->span(), buffers[1]->span()}));
      return Error::success();
    };
    KB_ASSIGN(auto times,
              device.timeUs(ahead, [&] { return replay->run(); }, 1));
    return times.front();
  }

  Device &device;
  std::vector<std::unique_ptr<Allocation>> buffers;
  std::unique_ptr<Instance> instance;
  std::unique_ptr<Replay> replay;
  DriftDetector detector;
};
} // namespace

Expected<std::unique_ptr<ControlKernel>>
ControlKernel::create(Device &device, bench::ProgramCache *programs) {
  if (device.isSimulator())
    return std::make_unique<NoControl>();
  bench::ProgramCache own(device.info().target);
  auto control = std::make_unique<StreamControl>(device);
  KB_TRY(control->start(programs ? *programs : own));
  return control;
}
