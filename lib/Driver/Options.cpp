// The flags of kb-run.

#include "Options.h"

#include "kb/Compiler/Stages.h"
#include "kb/Export/Export.h"
#include "kb/Record/Record.h"
#include "kb/Support/Words.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/raw_ostream.h"

#include <cmath>

using namespace kb;
using namespace kb::driver;
namespace cl = llvm::cl;

namespace {

template <typename T> struct Flag : cl::opt<T> {
  Flag(cl::OptionCategory &category, StringRef name, StringRef value,
       StringRef help, const T &initial = T())
      : cl::opt<T>(name, cl::desc(help), cl::value_desc(value),
                   cl::cat(category), cl::init(initial)) {}
  bool given() const { return this->getNumOccurrences() > 0; }
};
using Switch = Flag<bool>;
using Text = Flag<std::string>;

struct Flags {
  cl::OptionCategory cases{"Cases"};
  cl::list<std::string> files{cl::Positional, cl::desc("FILE..."),
                              cl::cat(cases)};
  cl::list<std::string> caseGlobs{
      "case", cl::value_desc("GLOB"), cl::cat(cases),
      cl::desc("Run the cases of this name; may be repeated")};
  cl::list<std::string> definitions{
      "define", cl::value_desc("FILE.kb"), cl::cat(cases),
      cl::desc("Add the operators of this file; may be repeated")};
  Text op{cases, "op", "NAME",
          "A case file's operator, or the rows of a trace"};
  Text preset{cases, "preset", "NAME", "Run the cases of this preset"};
  Text shard{cases, "shard", "I/N", "Run part I of N, counted from 0"};
  Flag<double> maxWork{cases, "max-work", "N",
                       "Skip cases that visit more elements; 0 is no limit"};
  Switch shrink{cases, "shrink", "", "Run such cases smaller instead"};
  cl::list<std::string> ranges{
      "range", cl::value_desc("INPUT.AXIS,...=LOW:HIGH[:MULTIPLE]"),
      cl::cat(cases),
      cl::desc("Let these axes vary together; may be repeated")};
  Flag<uint64_t> seed{cases, "seed", "N",
                      "Draw other random inputs and samples"};
  Switch signedInputs{cases, "signed", "",
                      "Give random float inputs both signs"};
  Switch tf32{cases, "tf32", "", "Let f32 contractions round operands to TF32"};
  Switch listOps{cases, "list-ops", "",
                 "List the operators and their parameters"};
  Switch listCases{cases, "list-cases", "",
                   "List the selected cases as JSON Lines, and run nothing"};
  Switch coverage{cases, "coverage", "", "List them as tables in Markdown"};

  cl::OptionCategory checking{"Checking and timing"};
  Text device{checking, "device", "auto|cuda[:N]|sim", "Where to run", "auto"};
  Text arch{checking, "arch", "sm_90a",
            "The GPU to simulate, or to emit code for"};
  Switch simReverse{checking, "sim-reverse", "",
                    "Simulate threads in reverse order"};
  Switch checkOnly{checking, "check-only", "", "Check, and do not time"};
  Text protocol{checking, "protocol", "replay|kernelbench", "How to time",
                "replay"};
  Switch allConfigs{checking, "all-configs", "",
                    "Check every config of the knob space"};
  Flag<unsigned> maxConfigs{checking, "max-configs", "N",
                            "Check a seeded sample of N configs"};
  Flag<unsigned> repeat{checking, "repeat", "N",
                        "Require equal bits of N runs on each of two streams"};

  cl::OptionCategory tuning{"Tuning"};
  Switch tune{tuning, "tune", "", "Search for the fastest config"};
  Flag<double> budget{tuning, "budget", "SECONDS",
                      "The search's time for each case"};
  Text config{tuning, "config", "KNOB=V,...|random",
              "Pin these knobs, or draw all"};
  Switch listKnobs{tuning, "list-knobs", "",
                   "List each case's knobs, and run nothing"};
  Text search{tuning, "search", "guided|exhaustive|random",
              "The search's strategy", "guided"};
  Flag<uint64_t> searchSeed{tuning, "search-seed", "N",
                            "Seed the search alone"};
  Text db{tuning, "db", "PATH|none",
          "The tuning database; none uses nothing stored or shipped"};
  Switch retune{tuning, "retune", "",
                "Search again, and replace the stored config"};
  Switch noCache{tuning, "no-cache", "", "Bypass the cached binaries"};
  Switch noShipped{tuning, "no-shipped", "",
                   "Ignore the configs that ship with kb"};
  Flag<unsigned> jobs{tuning, "jobs", "N",
                      "Threads that compile; 0 uses all cores"};

  cl::OptionCategory output{"Output"};
  Text format{output, "format", "table|jsonl|csv", "The form of the results",
              "table"};
  Text out{output, "out", "DIR", "Write a KernelIndex record for each case"};
  Text savePrograms{output, "save-programs", "DIR",
                    "Save each case's Program, and its floor's"};
  Text exportDir{output, "export", "DIR",
                 "Write each case as C that needs only the CUDA driver"};
  Text gpu{output, "gpu", "NAME",
           "Export for this GPU, which need not be here"};
  Switch explain{output, "explain", "", "Say what limits each kernel"};
  Switch profile{output, "profile", "",
                 "List each launch's time, floor and operators"};
  Flag<unsigned> slowest{output, "slowest", "N",
                         "List the N kernels furthest above their floors, with "
                         "causes, and check nothing"};

  cl::OptionCategory passes{"Working on passes"};
  Text emit{passes, "emit", "op|kb|kernel|kbt|llvm|ptx|cubin",
            "Print this stage, and run nothing"};
  Text dump{passes, "dump", "DIR",
            "Save every stage, the tensors and the Program"};
  Text from{passes, "from", "FILE", "Resume from an emitted stage"};
  Text passPipeline{passes, "pass-pipeline", "PASSES",
                    "Run these passes first"};
  cl::list<std::string> plugins{
      "load-pass-plugin", cl::value_desc("FILE.so"), cl::cat(passes),
      cl::desc("Register the passes of this library; may be repeated")};
  cl::list<std::string> before{
      "before", cl::value_desc("STAGE=PASSES"), cl::cat(passes),
      cl::desc("Run these passes before those that make the stage")};
  cl::list<std::string> after{
      "after", cl::value_desc("STAGE=PASSES"), cl::cat(passes),
      cl::desc("Run these passes on the stage, once it is made")};
  Switch checkPasses{passes, "check-passes", "",
                     "Check after each pass, and name the first that fails"};
  Text reduce{passes, "reduce", "DIR",
              "Write each case that fails as a small lit test"};
  Switch lineInfo{passes, "line-info", "",
                  "Keep source lines in the stages, the PTX and the cubin"};

  cl::extrahelp more{"\nMLIR's flags work too: --mlir-print-ir-after-all, "
                     "--mlir-timing and others.\n"
                     "'kb-run db --help' describes the database's commands.\n"};
};

} // namespace

/// The place of the flag's value among `words`.
template <typename Enum>
static Expected<Enum> choose(const Text &flag, ArrayRef<StringRef> words) {
  const auto *word = llvm::find(words, flag.getValue());
  if (word == words.end())
    return invalid("--{0} is '{1}', must be one of {2}{3}", flag.ArgStr,
                   flag.getValue(), llvm::join(words, ", "),
                   hint(flag.getValue(), words));
  return static_cast<Enum>(word - words.begin());
}

static Error readCaseFlags(const Flags &flags, Options &options) {
  options.files = {flags.files.begin(), flags.files.end()};
  options.caseGlobs = {flags.caseGlobs.begin(), flags.caseGlobs.end()};
  options.op = flags.op;
  options.preset = flags.preset;
  options.shrink = flags.shrink;
  options.seed = flags.seed;
  options.signedInputs = flags.signedInputs;
  options.tf32 = flags.tf32;
  options.listOps = flags.listOps;
  options.listCases = flags.listCases;
  options.coverage = flags.coverage;
  for (const std::string &path : flags.definitions)
    if (!llvm::is_contained(options.definitionFiles, path))
      options.definitionFiles.push_back(path);
  for (const std::string &text : flags.ranges)
    KB_TRY(withContext("--range", AxisRange::parse(text).moveInto(
                                      options.ranges.emplace_back())));
  if (options.files.empty() && !options.listOps && !options.coverage)
    return invalid("no file is given; --help lists the flags");
  if (flags.maxWork.given()) {
    options.maxWork = flags.maxWork;
    if (std::isnan(*options.maxWork) || *options.maxWork < 0)
      return invalid("--max-work must be a number of 0 or more");
  }
  auto [index, count] = StringRef(flags.shard).split('/');
  if (flags.shard.given() && (index.getAsInteger(10, options.shard) ||
                              count.getAsInteger(10, options.numShards) ||
                              options.shard >= options.numShards))
    return invalid("--shard is '{0}', must be I/N with 0 <= I < N",
                   flags.shard.getValue());
  return Error::success();
}

static Error readDeviceFlags(const Flags &flags, Options &options) {
  StringRef name = flags.device;
  int ordinal = 0;
  if (name == "sim") {
    options.device = DeviceKind::Simulator;
  } else if (name == "cuda") {
    options.device = DeviceKind::Cuda;
  } else if (name.starts_with("cuda:") &&
             !name.drop_front(5).getAsInteger(10, ordinal) && ordinal >= 0) {
    options.device = DeviceKind::Cuda;
    options.ordinal = ordinal;
  } else if (name != "auto") {
    return invalid("--device is '{0}', must be auto, cuda, cuda:N or sim{1}",
                   name, hint(name.split(':').first, {"auto", "cuda", "sim"}));
  }

  options.arch = flags.arch;
  options.simReverse = flags.simReverse;
  if (flags.arch.given())
    KB_TRY(withContext("--arch", Target::forArch(options.arch).takeError()));
  if (flags.arch.given() || options.simReverse) {
    if (options.device == DeviceKind::Cuda)
      return invalid("--arch and --sim-reverse are for the simulator, and "
                     "cannot go with --device {0}",
                     name);
    options.device = DeviceKind::Simulator;
  }
  return Error::success();
}

static Error readCheckingFlags(const Flags &flags, Options &options) {
  options.checkOnly = flags.checkOnly;
  KB_ASSIGN(auto protocol,
            choose<bench::Protocol>(flags.protocol, {"replay", "kernelbench"}));
  if (protocol == bench::Protocol::KernelBench)
    options.timer = bench::TimerSettings::kernelBench();
  constexpr unsigned kMaxRepeats = 1000000;
  options.repeats = flags.repeat;
  if (flags.repeat.given() &&
      (options.repeats == 0 || options.repeats > kMaxRepeats))
    return invalid("--repeat is {0}, must be from 1 to {1}", options.repeats,
                   kMaxRepeats);
  options.maxConfigs = flags.maxConfigs;
  options.allConfigs = flags.allConfigs || flags.maxConfigs.given();
  if (flags.maxConfigs.given() && options.maxConfigs == 0)
    return invalid("--max-configs is 0, must be 1 or more");
  return Error::success();
}

static Error readTuningFlags(const Flags &flags, Options &options) {
  constexpr unsigned kMaxJobs = 1024;
  constexpr double kMaxBudgetSeconds = 1e6;
  TunerOptions &tuner = options.tuner;
  options.tune = flags.tune || flags.retune;
  options.listKnobs = flags.listKnobs;
  options.useDatabase = flags.db != "none";
  tuner.databasePath = flags.db;
  tuner.retune = flags.retune;
  tuner.useBinaryCache = !flags.noCache && options.useDatabase;
  tuner.useShipped = !flags.noShipped && options.useDatabase;
  tuner.seed = flags.searchSeed.given() ? flags.searchSeed : flags.seed;
  tuner.budgetSeconds = flags.budget;
  if (flags.budget.given() &&
      !(tuner.budgetSeconds > 0 && tuner.budgetSeconds <= kMaxBudgetSeconds))
    return invalid("--budget must be a number of seconds above 0, and at most "
                   "a million");
  if (flags.jobs > kMaxJobs)
    return invalid("--jobs is {0}, must be at most {1}", flags.jobs.getValue(),
                   kMaxJobs);
  tuner.jobs = static_cast<int>(flags.jobs);

  std::optional<Strategy> strategy = parseStrategy(flags.search);
  if (!strategy)
    return invalid(
        "--search is '{0}', must be one of guided, exhaustive, random{1}",
        flags.search.getValue(),
        hint(flags.search.getValue(), {"guided", "exhaustive", "random"}));
  tuner.strategy = *strategy;
  options.configText = flags.config;
  options.randomConfigs = options.configText == "random";
  if (options.randomConfigs)
    return options.tune ? invalid("--config random cannot go with --tune")
                        : Error::success();
  return withContext(
      "--config", parseKnobLimits(options.configText).moveInto(options.pins));
}

static Error readOutputFlags(const Flags &flags, Options &options) {
  KB_ASSIGN(options.format,
            choose<Format>(flags.format, {"table", "jsonl", "csv"}));
  options.outDir = flags.out;
  options.programsDir = flags.savePrograms;
  options.explain = flags.explain;
  options.profile = flags.profile;
  options.dumpDir = flags.dump;
  options.fromPath = flags.from;
  options.passPipeline = flags.passPipeline;
  if (flags.emit.given()) {
    KB_ASSIGN(options.emit,
              choose<Stage>(flags.emit, {"op", "kb", "kernel", "kbt", "llvm",
                                         "ptx", "cubin"}));
  }
  // An unset shell variable must not quietly turn one of these off.
  for (const Text *flag : {&flags.out, &flags.savePrograms, &flags.dump,
                           &flags.from, &flags.db, &flags.reduce})
    if (flag->given() && flag->empty())
      return invalid("--{0} is empty, must be a path", flag->ArgStr);
  if (options.emit && options.listKnobs)
    return invalid("--emit cannot go with --list-knobs");
  if ((options.allConfigs || options.profile) && options.editsKernels())
    return invalid("--{0} cannot go with --from or --pass-pipeline",
                   options.profile ? "profile" : "all-configs");
  if (options.profile && options.format == Format::Csv)
    return invalid("--profile needs --format table or jsonl");
  options.slowest = flags.slowest;
  if (!flags.slowest.given())
    return Error::success();
  if (options.slowest == 0)
    return invalid("--slowest is 0, must be at least 1");
  if (options.format == Format::Csv)
    return invalid("--slowest needs --format table or jsonl");
  for (const cl::Option *other : std::initializer_list<const cl::Option *>{
           &flags.tune, &flags.retune, &flags.allConfigs, &flags.maxConfigs,
           &flags.listKnobs, &flags.exportDir, &flags.emit, &flags.from,
           &flags.passPipeline, &flags.profile, &flags.explain, &flags.reduce})
    if (other->getNumOccurrences() > 0)
      return invalid("--slowest cannot go with --{0}", other->ArgStr);
  return Error::success();
}

static Error readPassFlags(const Flags &flags, Options &options) {
  options.plugins = {flags.plugins.begin(), flags.plugins.end()};
  for (const std::string &path : options.plugins)
    KB_TRY(loadPassPlugin(path));
  for (Side side : {Side::Before, Side::After})
    for (const std::string &text :
         side == Side::Before ? flags.before : flags.after)
      KB_TRY(withContext("--" + kb::toString(side),
                         AddedPasses::parse(side, text)
                             .moveInto(options.addedPasses.emplace_back())));
  options.checkPasses = flags.checkPasses;
  options.reduceDir = flags.reduce;
  options.lineInfo = flags.lineInfo;
  if (options.checkPasses && !options.runsCases())
    return invalid("--check-passes cannot go with --emit or --list-knobs");
  // It runs many other graphs, whose files and searches are not wanted.
  for (const cl::Option *other : std::initializer_list<const cl::Option *>{
           &flags.tune, &flags.retune, &flags.allConfigs, &flags.maxConfigs,
           &flags.listKnobs, &flags.out, &flags.savePrograms, &flags.exportDir,
           &flags.emit, &flags.dump, &flags.from})
    if (flags.reduce.given() && other->getNumOccurrences() > 0)
      return invalid("--reduce cannot go with --{0}", other->ArgStr);
  return Error::success();
}

static Error readExportFlags(const Flags &flags, Options &options) {
  options.exportDir = flags.exportDir;
  options.gpu = flags.gpu;
  if (flags.exportDir.given() && options.exportDir.empty())
    return invalid("--export is empty, must be a path");
  if (flags.exportDir.given() && (options.shrink || !options.runsCases()))
    return invalid("--export cannot go with --shrink, --emit or --list-knobs");
  if (!flags.gpu.given())
    return Error::success();
  if (!flags.exportDir.given() || flags.arch.given() ||
      options.device == DeviceKind::Cuda)
    return invalid("--gpu needs --export, and cannot go with --arch or "
                   "--device cuda");
  DeviceInfo gpu;
  KB_TRY(withContext("--gpu", describeGpu(options.gpu).moveInto(gpu)));
  options.device = DeviceKind::Simulator;
  options.arch = gpu.target.arch;
  return Error::success();
}

Expected<Options> driver::parseOptions(int argc, char **argv) {
  static Flags flags;
  registerCompilerFlags();
  cl::HideUnrelatedOptions({&flags.cases, &flags.checking, &flags.tuning,
                            &flags.output, &flags.passes});
  cl::SetVersionPrinter([](llvm::raw_ostream &os) {
    os << "kb " << record::version() << " " << record::commit().take_front(12)
       << "\n";
  });
  if (!cl::ParseCommandLineOptions(
          argc, argv,
          "Compiles, tunes, checks and times the cases of case files, "
          "operator traces and graphs.\n",
          &llvm::errs()))
    return makeError({ErrorKind::Invalid, ""});

  Options options;
  options.command = argv[0];
  for (auto read :
       {readCaseFlags, readDeviceFlags, readCheckingFlags, readTuningFlags,
        readOutputFlags, readPassFlags, readExportFlags})
    KB_TRY(read(flags, options));
  return options;
}
