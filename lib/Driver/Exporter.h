// What --export does. On a GPU, the Program that passed is exported. Without
// one, configs are chosen for the named GPU, and the simulator checks the same
// ones.

#ifndef KB_LIB_DRIVER_EXPORTER_H
#define KB_LIB_DRIVER_EXPORTER_H

#include "CaseRun.h"
#include "Selection.h"

namespace kb::driver {

/// What configs are chosen for: `device`, unless it stands in for a GPU.
Expected<DeviceInfo> deviceToCompileFor(const Options &options,
                                        const DeviceInfo &device);

/// Lets `choose` set `run.chosen`, as for the GPU of an export if there is one.
Error chooseForExport(CaseRun &run, const Options &options,
                      llvm::function_ref<Error()> choose);

class Exporter {
public:
  Exporter(const Options &options, const DeviceInfo &gpu, Console &console,
           ArrayRef<Case> cases);

  /// For a case that has ended. It notes the header's path in `run`.
  void write(CaseRun &run);

private:
  Error writeFiles(CaseRun &run, const Program &program);

  const Options &options;
  const DeviceInfo &gpu;
  Console &console;
  /// By the cases' stems.
  std::map<std::string, std::string> names;
};

} // namespace kb::driver

#endif // KB_LIB_DRIVER_EXPORTER_H
