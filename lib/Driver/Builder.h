// Takes a case to a Program and its references. It needs no device, so other
// cores work on the next cases while the current one runs.

#ifndef KB_LIB_DRIVER_BUILDER_H
#define KB_LIB_DRIVER_BUILDER_H

#include "CaseRun.h"
#include "Selection.h"

namespace kb::driver {

/// Whether a stage is all that is wanted, so that no kernel needs its code.
bool onlyEmits(const Options &options);
/// `compileKernel`; or where that holds, one that gives just the config.
CompileFunction compileFunctionFor(const Options &options);

class Builder {
public:
  /// `fromText` is the content of `--from`.
  Builder(const Options &options, const DeviceInfo &device, Console &console,
          Tuner &tuner, bench::ProgramCache &programs, std::string fromText)
      : options(options), device(device), console(console), tuner(tuner),
        programs(programs), fromText(std::move(fromText)) {}

  /// All but a search. Threads may call it at once.
  CaseRun prepare(const Case &selected) const;
  /// For `--tune`: gives the Program that `prepare` left out.
  void search(CaseRun &run) const;

  KnobRequest knobsOf(const CaseRun &run) const {
    return {options.pins, run.workload.knobLimits};
  }

private:
  Error prepareSteps(CaseRun &run) const;
  Error plan(CaseRun &run) const;
  double maxWorkFor(const Workload &workload) const;
  Error limitWork(CaseRun &run) const;
  Expected<Chosen> chooseWithoutDatabase(const CaseRun &run) const;
  bool needsChosenConfigs() const;
  bool needsTrace() const;
  Error compile(CaseRun &run) const;
  Error trace(CaseRun &run) const;

  const Options &options;
  const DeviceInfo &device;
  Console &console;
  Tuner &tuner;
  bench::ProgramCache &programs;
  std::string fromText;
};

} // namespace kb::driver

#endif // KB_LIB_DRIVER_BUILDER_H
