// kb-run from its arguments to its exit status.

#include "kb/Driver/Driver.h"

#include "Artifacts.h"
#include "Exporter.h"
#include "JsonLine.h"
#include "Lookahead.h"
#include "OperatorList.h"
#include "Reducer.h"
#include "Restart.h"
#include "Runner.h"

#include "kb/Compiler/MlirText.h"
#include "kb/Ops/Notation.h"

#include "llvm/ADT/ScopeExit.h"
#include "llvm/Support/FileSystem.h"

#include <csignal>

using namespace kb;
using namespace kb::driver;

enum ExitStatus : uint8_t {
  AllPassed = 0,
  SomeDidNotPass = 1,
  Unusable = 2,
  Interrupted = 130,
};

/// Threads that prepare the next cases.
static unsigned lookaheadThreads(const Options &options, size_t numCases,
                                 bool isSimulated) {
  // Printed IR must not interleave.
  if (numCases < 2 || compilerFlagsWantTrace())
    return 0;
  // A search has the cores to itself, but for one that compiles references.
  if (options.tune)
    return 1;
  if (options.tuner.jobs > 0)
    return options.tuner.jobs;
  // The main thread mostly waits, so it keeps a core only if it times kernels.
  unsigned cores = llvm::hardware_concurrency().compute_thread_count();
  return isSimulated || options.checkOnly ? cores : std::max(cores - 1, 1U);
}

static TunerOptions tunerOptions(const Options &options, Console &console) {
  TunerOptions tuner = options.tuner;
  tuner.compile = compileFunctionFor(options);
  tuner.useBinaryCache &= !onlyEmits(options);
  tuner.warn = [&console](StringRef message) { console.warn(message); };
  tuner.progress = [&console](const TuneProgress &progress) {
    std::string detail =
        llvm::formatv("{0} trials, {1:F1}/{2:F1} s", progress.trials,
                      progress.seconds, progress.budgetSeconds);
    if (progress.bestUs > 0)
      detail += llvm::formatv(", best {0:F2} us", progress.bestUs);
    console.showDetail(detail);
  };
  return tuner;
}

namespace {

/// All that one process does with its cases.
struct Session {
  Error run();
  Error runOn(Device &device, const DeviceInfo &target, Tuner &tuner);
  void announce(const CaseRun &run, const DeviceInfo &device);

  const Options &options;
  Console &console;
  ArrayRef<Case> cases;
  Progress &progress;
  bool needsRestart = false;
};

} // namespace

/// Where there is no bar, says what takes seconds before it begins.
void Session::announce(const CaseRun &run, const DeviceInfo &device) {
  constexpr double kSlowSimulatedWork = 1e7;
  for (const std::string &warning : run.workload.warnings)
    console.warn(warning);
  bool slow = options.tune || options.allConfigs ||
              (device.target.simulated &&
               run.problem.numerics.work > kSlowSimulatedWork);
  if (slow && !console.hasBar() && !run.settled && options.runsCases())
    console.note(llvm::formatv("[{0}/{1}] {2}", progress.tally.done + 1,
                               cases.size(), printable(run.workload.name))
                     .str());
}

Error Session::runOn(Device &device, const DeviceInfo &target, Tuner &tuner) {
  DeviceInfo info = device.info();
  info.target.numSms = target.target.numSms;
  std::string fromText;
  if (!options.fromPath.empty()) {
    KB_ASSIGN(fromText, readWholeFile(options.fromPath, progress.streams));
    if (fromText.empty())
      return invalid("{0}: is empty, must hold a stage from --emit",
                     options.fromPath);
    if (isMlirBytecode(fromText))
      KB_TRY(withContext(options.fromPath,
                         soundBytecode(fromText).moveInto(fromText)));
  }
  bench::ProgramCache programs(info.target, options.tuner.useBinaryCache
                                                ? tuner.byteStore()
                                                : bench::ByteStore());
  Builder builder(options, info, console, tuner, programs, std::move(fromText));
  Runner runner(options, device, console, builder, programs);
  Exporter exporter(options, target, console, cases);
  Report report(options, info, console, cases);

  Tally &tally = progress.tally;
  if (tally.done == 0)
    report.printHeader();
  Lookahead<CaseRun> prepared(
      tally.done, cases.size(),
      lookaheadThreads(options, cases.size(), info.target.simulated),
      [&](size_t index) { return builder.prepare(cases[index]); });
  while (tally.done < cases.size() && !interrupted()) {
    console.showProgress(tally.done, cases.size(),
                         cases[tally.done].workload.name);
    CaseRun run = prepared.next();
    announce(run, info);
    if (options.runsCases())
      runner.finish(run);
    if (Error error = reduce(run, options, info, builder, runner))
      console.error(run.workload.describe(takeFailure(std::move(error))));
    exporter.write(run);
    report.print(run);
    tally.add(run);
    // The simulator could go on, but this way its tests cover the restart.
    needsRestart = run.faulted && tally.done < cases.size() && !interrupted();
    if (needsRestart)
      return Error::success();
  }
  report.printSummary(tally);
  return Error::success();
}

Error Session::run() {
  if (options.emit == Stage::Cubin &&
      (cases.size() > 1 || llvm::outs().is_displayed()))
    return invalid(
        "--emit cubin writes one case's bytes: select it with --case, "
        "and send the output to a file");
  KB_TRY(checkDatabasePath(options.tuner.databasePath));
  KB_TRY(prepareFolders(options));
  std::unique_ptr<Device> device;
  KB_TRY(withContext("--device", openDevice(options).moveInto(device)));

  // A search keeps its trials somewhere, even where none may outlive it.
  TunerOptions settings = tunerOptions(options, console);
  llvm::SmallString<128> scratch;
  llvm::scope_exit removeScratch([&] {
    if (!scratch.empty())
      std::ignore = llvm::sys::fs::remove_directories(scratch);
  });
  if (options.tune && !options.useDatabase) {
    if (std::error_code code =
            llvm::sys::fs::createUniqueDirectory("kb-run", scratch))
      return invalid("--db none needs a temporary folder: {0}", code.message());
    settings.databasePath = (scratch + "/tuning.db").str();
  }
  KB_ASSIGN(DeviceInfo target, deviceToCompileFor(options, device->info()));
  Tuner tuner(target, settings);
  return runOn(*device, target, tuner);
}

static Error loadDefinitions(const Options &options, Streams &streams) {
  for (const std::string &path : options.definitionFiles) {
    KB_ASSIGN(std::string text, readWholeFile(path, streams));
    KB_TRY(defineOperators(text, path));
  }
  return Error::success();
}

static ExitStatus runCases(Options &options, Console &console, char **argv) {
  std::optional<Progress> earlier = takeOverProgress();
  Progress progress = earlier.value_or(Progress());
  if (Error error = loadDefinitions(options, progress.streams)) {
    console.error(takeFailure(std::move(error)).message);
    return Unusable;
  }
  surviveCompilerCrashes();
  Selection selection = selectCases(options, progress.streams);
  bool cannotSearch = options.editsKernels() || !options.runsCases();
  if (!earlier) {
    for (const std::string &warning : selection.warnings)
      console.warn(warning);
    for (const std::string &error : selection.errors)
      console.error(error);
    if (options.tune && cannotSearch)
      console.warn("--tune does nothing beside --from, --pass-pipeline, --emit "
                   "or --list-knobs");
  }
  if (selection.cases.empty() && console.sawError())
    return Unusable;
  if (options.listCases) {
    for (const Case &selected : selection.cases)
      console.print(formatCaseLine(selected.workload));
    return console.sawError() ? Unusable : AllPassed;
  }
  options.tune &= !cannotSearch;
  if (options.tune)
    installInterruptHandler();

  Session session{options, console, selection.cases, progress};
  Error error = session.run();
  progress.sawError |= console.sawError();
  if (!error && session.needsRestart)
    error =
        withContext("cannot go on after the fault", restart(argv, progress));
  if (error) {
    console.error(takeFailure(std::move(error)).message);
    return Unusable;
  }
  if (interrupted())
    return Interrupted;
  if (progress.sawError)
    return Unusable;
  return progress.tally.allPassedOrSkipped() ? AllPassed : SomeDidNotPass;
}

int driver::runMain(int argc, char **argv) {
  // Past a limit on the size of files, a write then fails as on a full disk.
  std::signal(SIGXFSZ, SIG_IGN);
  Console console;
  auto refuse = [&](Error error) {
    std::string message = takeFailure(std::move(error)).message;
    if (!message.empty())
      console.error(message);
    return Unusable;
  };
  if (argc > 1 && StringRef(argv[1]) == "db") {
    Error error = runDatabaseCommand(
        std::vector<std::string>(argv + 2, argv + argc), llvm::outs());
    console.print("");
    if (error)
      return refuse(std::move(error));
  } else {
    Expected<Options> options = parseOptions(argc, argv);
    if (!options)
      return refuse(options.takeError());
    if (!options->listOps && !options->coverage)
      return runCases(*options, console, argv);
    Streams streams;
    if (Error error = loadDefinitions(*options, streams))
      return refuse(std::move(error));
    console.print(options->coverage ? coverageTable() : listOperators());
  }
  return console.sawError() ? Unusable : AllPassed;
}
