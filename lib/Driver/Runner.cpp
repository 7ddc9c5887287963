// The part of a case that needs the device.

#include "Runner.h"

#include "Artifacts.h"
#include "PassCheck.h"
#include "ResultFile.h"
#include "SizeCheck.h"
#include "Sweep.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/PrettyStackTrace.h"

using namespace kb;
using namespace kb::driver;

Expected<std::unique_ptr<Device>> driver::openDevice(const Options &options) {
  if (options.ordinal)
    return openCudaDevice(*options.ordinal);
  int gpus = options.device == DeviceKind::Simulator ? 0 : countCudaDevices();
  if (gpus > 0 || options.device == DeviceKind::Cuda)
    return openCudaDevice(gpus > 1 ? pickIdleGpu(options.shard) : 0);
  SimOptions simulator;
  if (!options.arch.empty())
    simulator.arch = options.arch;
  simulator.seed = options.seed;
  simulator.reverseThreads = options.simReverse;
  return openSimulator(simulator);
}

void Runner::warn(const CaseRun &run, const std::string &cause) {
  console.warn(run.workload.where() + ": " + cause);
}

Error Runner::dumpTensors(const CaseRun &run, bench::Harness &harness,
                          Instance &instance) {
  if (options.dumpDir.empty() || (run.faulted && !device.isSimulator()))
    return Error::success();
  KB_ASSIGN(std::string folder, dumpFolder(options.dumpDir, run.stem));
  return harness.saveTensors(instance, folder);
}

Expected<bench::Verdict> Runner::check(CaseRun &run, bench::Harness &harness,
                                       Instance &instance, bool isVariant) {
  KB_ASSIGN(bench::Verdict whole, harness.check(instance));
  // A sweep has thousands of variants, and most need no second opinion.
  if (!run.workload.expectError.empty() ||
      (isVariant && whole.kind != bench::Verdict::Kind::Inconclusive))
    return whole;
  return run.launchCheck.confirm(deviceHarness, *run.plan, run.problem,
                                 std::make_shared<Program>(instance.program()),
                                 std::move(whole));
}

Error Runner::checkRepeats(CaseRun &run) {
  if (run.settled || options.repeats == 0)
    return Error::success();
  if (!twin) {
    Options same = options;
    // A simulator's second stream has other orders of blocks and threads.
    ++same.seed;
    same.simReverse = !same.simReverse;
    if (int ordinal = 0; llvm::to_integer(
            StringRef(device.info().id).split(':').second, ordinal))
      same.ordinal = ordinal;
    else
      same.device = DeviceKind::Simulator;
    KB_ASSIGN(twin, openDevice(same));
    twinHarness.emplace(*twin, programs);
  }
  KB_ASSIGN(bench::Verdict verdict,
            bench::checkRepeats(deviceHarness, *twinHarness, run.problem,
                                run.chosen.program,
                                static_cast<int>(options.repeats)));
  if (!verdict.passed())
    run.settle(verdict);
  return Error::success();
}

Error Runner::checkAndTime(CaseRun &run) {
  KB_ASSIGN(std::unique_ptr<bench::Harness> harness,
            bench::Harness::create(deviceHarness, run.problem));
  if (options.checkPasses) {
    KB_TRY(checkPasses(run, *harness, device));
    if (run.settled)
      return Error::success();
  }
  KB_ASSIGN(std::unique_ptr<Instance> instance,
            device.instantiate(run.chosen.program));
  settleCheck(run, check(run, *harness, *instance, /*isVariant=*/false));
  run.outputShapes = harness->outputShapes();
  if (Error error = dumpTensors(run, *harness, *instance))
    console.error(takeFailure(std::move(error)).message);
  KB_TRY(checkRepeats(run));
  KB_TRY(checkSizes(run, deviceHarness, options));
  if (options.allConfigs && run.status == Status::Passed)
    KB_TRY(sweepConfigs(run, device, options, console, [&](Instance &variant) {
      return check(run, *harness, variant, /*isVariant=*/true);
    }));
  if (run.settled || options.checkOnly || device.isSimulator())
    return Error::success();

  if (!control) {
    KB_ASSIGN(control, ControlKernel::create(device, &programs));
  }
  return harness->time(*instance, options.timer).moveInto(run.timing);
}

Error Runner::addFloorAndDrift(CaseRun &run) {
  if (!run.timing)
    return Error::success();
  double latencyUs = run.timing->latencyUs();
  KB_ASSIGN(run.drift, control->drift());
  KB_ASSIGN(run.floor,
            deviceHarness.floor(run.trafficBytes(), run.problem.arithmetic,
                                options.timer));
  if (run.drift > 0)
    warn(run, llvm::formatv("the control kernel has slowed by {0:P0}, so this "
                            "time may be too long",
                            run.drift));
  if (run.trafficBytes() > 0 && run.floor.contradicts(latencyUs))
    warn(run,
         llvm::formatv("{0:F2} us is well under the floor of {1:F2} us, so "
                       "one of them is measured wrongly",
                       latencyUs, run.floor.us()));
  return Error::success();
}

void Runner::writeFiles(CaseRun &run) {
  auto report = [&](Error error) {
    if (!error)
      return;
    Failure failure = takeFailure(std::move(error));
    if (failure.kind == ErrorKind::Unsupported)
      warn(run, "a file is left out: " + failure.message);
    else
      console.error(run.workload.describe(failure));
  };
  report(savePrograms(run, options, programs));
  report(writeRecord(run, options, device.info()));
  report(writeResult(run, options.outDir, device.info()));
}

void Runner::describe(CaseRun &run) {
  if (options.explain)
    if (Error error = explainer.explain(run))
      warn(run,
           "--explain is incomplete: " + takeFailure(std::move(error)).message);
  // The simulator samples blocks, so it can count what it would not run.
  if (!options.profile || (run.settled && !device.isSimulator()))
    return;
  TimingLock lock(device.info());
  if (Error error =
          bench::profile(deviceHarness, *run.plan, *run.chosen.program,
                         run.problem.fills, options.timer)
              .moveInto(run.profile)) {
    warn(run, "--profile failed: " + takeFailure(std::move(error)).message);
    run.faulted = llvm::errorToBool(device.synchronize());
  }
}

Error Runner::listSlowest(CaseRun &run) {
  const Plan &plan = *run.plan;
  KB_ASSIGN(std::vector<KnobLimits> limits,
            limitsOfKernels(plan, {options.pins}));
  std::vector<Config> configs;
  for (auto [index, kernel] : llvm::enumerate(plan.kernels)) {
    if (run.chosen.program) {
      configs.push_back(run.chosen.kernels[index].config);
    } else {
      KB_ASSIGN(configs.emplace_back(),
                kernel.space->defaultConfig(limits[index]));
    }
  }
  TimingLock lock(device.info());
  KB_ASSIGN(run.slowest, bench::findSlowest(deviceHarness, plan, configs,
                                            run.chosen.program.get(),
                                            options.slowest, options.timer));
  run.settle(Status::Skipped, "--slowest checks nothing");
  return Error::success();
}

void Runner::finish(CaseRun &run) {
  llvm::PrettyStackTraceFormat crashNote("running %s",
                                         run.workload.where().c_str());
  if (!run.settled && options.slowest > 0)
    run.settle(listSlowest(run), record::Status::RuntimeError);
  if (!run.settled && !run.chosen.program)
    builder.search(run);
  if (!run.settled) {
    TimingLock lock(device.info(), /*timesNothing=*/options.checkOnly);
    // The floor comes second, when the case's buffers have made room for it.
    Error error = checkAndTime(run);
    if (!error)
      error = addFloorAndDrift(run);
    run.settle(std::move(error), record::Status::RuntimeError);
    // Whatever it was called, an error may have left the GPU unusable.
    if (run.status != Status::Passed)
      run.faulted |= llvm::errorToBool(device.synchronize());
  }
  if (run.status != Status::Passed)
    run.timing.reset();

  if (run.chosen.program && !run.faulted && run.workload.expectError.empty())
    describe(run);
  if (run.status == Status::Failed) {
    // Pins apply to all kernels alike, so they can name the config of one only.
    bool single = run.chosen.kernels.size() == 1;
    std::string config = run.failedConfig.empty() && single ? run.configText()
                                                            : run.failedConfig;
    run.repeat = repeatCommand(options, device.info(), run.workload.file,
                               run.workload.name, config);
  }
  writeFiles(run);
}
