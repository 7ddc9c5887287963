// --explain: what a kernel takes of the GPU, and what limits it.

#ifndef KB_LIB_DRIVER_EXPLAIN_H
#define KB_LIB_DRIVER_EXPLAIN_H

#include "CaseRun.h"

namespace kb::driver {

class Explainer {
public:
  explicit Explainer(bench::DeviceHarness &deviceHarness)
      : deviceHarness(deviceHarness) {}

  /// Fills `run.explanations`. After an error they lack the simulator's counts.
  Error explain(CaseRun &run);

private:
  Expected<std::vector<KernelCounts>> count(const CaseRun &run);

  bench::DeviceHarness &deviceHarness;
  /// Beside a GPU, a simulator of it.
  std::unique_ptr<Device> simulator;
  std::optional<bench::ProgramCache> simulatorPrograms;
  std::optional<bench::DeviceHarness> simulatorHarness;
};

/// Some indented lines for each launch.
std::string formatExplanations(const CaseRun &run);

} // namespace kb::driver

#endif // KB_LIB_DRIVER_EXPLAIN_H
