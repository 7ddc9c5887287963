// kb-run's command line, parsed and found consistent.

#ifndef KB_LIB_DRIVER_OPTIONS_H
#define KB_LIB_DRIVER_OPTIONS_H

#include "kb/Bench/Timer.h"
#include "kb/Compiler/Plugins.h"
#include "kb/Tune/Tuner.h"
#include "kb/Workload/Ranges.h"

namespace kb::driver {

enum class Format : uint8_t { Table, Jsonl, Csv };
enum class DeviceKind : uint8_t { Auto, Cuda, Simulator };

struct Options {
  /// `argv[0]`.
  std::string command;
  std::vector<std::string> files;
  std::vector<std::string> definitionFiles;
  std::string op;
  std::vector<std::string> caseGlobs;
  std::string preset;
  unsigned shard = 0;
  unsigned numShards = 1;
  /// 0 lifts the limit. If it is absent, the device and the file decide.
  std::optional<double> maxWork;
  bool shrink = false;
  std::vector<AxisRange> ranges;
  uint64_t seed = 0;
  bool signedInputs = false;
  bool tf32 = false;

  DeviceKind device = DeviceKind::Auto;
  std::optional<int> ordinal;
  std::string arch;
  bool simReverse = false;

  bool tune = false;
  /// False for `--db none`.
  bool useDatabase = true;
  TunerOptions tuner;
  std::string configText;
  KnobLimits pins;
  /// `--config random`.
  bool randomConfigs = false;

  bool checkOnly = false;
  bench::TimerSettings timer;
  bool allConfigs = false;
  /// 0 is no limit.
  unsigned maxConfigs = 0;
  unsigned repeats = 0;

  Format format = Format::Table;
  std::string outDir;
  std::string programsDir;
  std::string exportDir;
  /// What `--export` is for, if that is not the device.
  std::string gpu;
  bool explain = false;
  bool profile = false;
  /// How many kernels `--slowest` lists.
  unsigned slowest = 0;
  bool listOps = false;
  bool coverage = false;
  bool listKnobs = false;
  bool listCases = false;

  std::optional<Stage> emit;
  std::string dumpDir;
  std::string fromPath;
  std::string passPipeline;
  std::vector<std::string> plugins;
  std::vector<AddedPasses> addedPasses;
  bool checkPasses = false;
  std::string reduceDir;
  bool lineInfo = false;

  /// Whether cases run, and are not merely printed.
  bool runsCases() const { return !emit && !listKnobs; }
  /// Whether the kernels are not what the plan and a config would give.
  bool editsKernels() const {
    return !fromPath.empty() || !passPipeline.empty();
  }
};

/// It exits for `--help` and `--version`. An error with no message stands for
/// one that LLVM's parser has printed.
Expected<Options> parseOptions(int argc, char **argv);

/// A shell command that checks the case `name` of `file` again. `config` may be
/// empty.
std::string repeatCommand(const Options &options, const DeviceInfo &device,
                          StringRef file, StringRef name, StringRef config);

} // namespace kb::driver

#endif // KB_LIB_DRIVER_OPTIONS_H
