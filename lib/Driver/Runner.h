// Runs cases on one device: search, check, time, explain, and write their
// files.

#ifndef KB_LIB_DRIVER_RUNNER_H
#define KB_LIB_DRIVER_RUNNER_H

#include "Builder.h"
#include "Explain.h"

#include "kb/Tune/Machine.h"

namespace kb::driver {

Expected<std::unique_ptr<Device>> openDevice(const Options &options);

class Runner {
public:
  Runner(const Options &options, Device &device, Console &console,
         const Builder &builder, bench::ProgramCache &programs)
      : options(options), device(device), console(console), builder(builder),
        programs(programs), deviceHarness(device, programs),
        explainer(deviceHarness) {}

  /// Does all that `Builder::prepare` left to do.
  void finish(CaseRun &run);

private:
  Error checkAndTime(CaseRun &run);
  Expected<bench::Verdict> check(CaseRun &run, bench::Harness &harness,
                                 Instance &instance, bool isVariant);
  Error checkRepeats(CaseRun &run);
  Error listSlowest(CaseRun &run);
  void describe(CaseRun &run);
  Error addFloorAndDrift(CaseRun &run);
  Error dumpTensors(const CaseRun &run, bench::Harness &harness,
                    Instance &instance);
  void writeFiles(CaseRun &run);
  void warn(const CaseRun &run, const std::string &cause);

  const Options &options;
  Device &device;
  Console &console;
  const Builder &builder;
  bench::ProgramCache &programs;
  bench::DeviceHarness deviceHarness;
  Explainer explainer;
  std::unique_ptr<ControlKernel> control;
  /// For `--repeat`: the same device again, and so another stream.
  std::unique_ptr<Device> twin;
  std::optional<bench::DeviceHarness> twinHarness;
};

} // namespace kb::driver

#endif // KB_LIB_DRIVER_RUNNER_H
