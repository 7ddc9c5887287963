// Writes one case's result as a KernelIndex record.

#ifndef KB_RECORD_RECORD_H
#define KB_RECORD_RECORD_H

#include "kb/Workload/Workload.h"

#include <chrono>

namespace kb::record {

/// KernelIndex's own. A case that was skipped, is unsupported or has
/// `expectError` has none, and gets no record.
enum class Status : uint8_t {
  Passed,
  IncorrectShape,
  IncorrectDType,
  IncorrectNumerical,
  CompileError,
  RuntimeError,
  Timeout,
  ResourceExceeded,
  InvalidReference,
};

enum class Protocol : uint8_t {
  GraphReplay, ///< Rotating buffers in one CUDA graph; the median counts.
  KernelBench, ///< Events around each call; the mean counts.
};

struct Timing {
  /// The time of one run of the Program, once for each replay or trial.
  std::vector<double> samplesUs;
  /// Replays or calls before the first sample.
  int warmups = 0;
  /// Runs of the Program in one replay.
  int runsPerSample = 1;
  std::optional<double> floorUs;
  /// The bytes that must move, and the arithmetic, behind the floor.
  int64_t bytes = 0;
  double flops = 0;
  /// The control kernel's time now over its time at the start, if measured, and
  /// whether that is too far from 1 to trust the samples.
  std::optional<double> controlRatio;
  bool controlDrifted = false;
};

struct Environment {
  /// A simulated run is recorded with no time, whatever `Run::timing` holds.
  bool simulated = false;
  /// As `DeviceInfo` and `Target` give them.
  std::string product;
  std::string arch;
  std::string driverVersion;
  int64_t memoryBytes = 0;
};

struct Kernel {
  std::string schedule;
  /// As `KnobSpace::format` gives it.
  std::string config;
  /// Of a run on a GPU. The record holds only its digest.
  std::string ptx;
};

struct Run {
  Status status = Status::Passed;
  /// Why it did not pass.
  std::string message;
  Environment environment;
  Protocol protocol = Protocol::GraphReplay;

  /// The Program's outputs; where a size depends on data, the upper bound. If
  /// there is no Program, leave them out: the declared ones stand in.
  std::vector<GraphInput> outputs;
  std::vector<Kernel> kernels;
  int launches = 0;
  /// The text of each operator of the graph that a user defined, by its name.
  std::map<std::string, std::string> definitions;

  /// The largest absolute error, if the outputs were compared.
  std::optional<double> maxError;
  /// Absent under `--check-only`. It is recorded only for a run that passed.
  std::optional<Timing> timing;
  std::optional<double> compileSeconds;
  std::chrono::system_clock::time_point observedAt =
      std::chrono::system_clock::now();
};

/// One JSON object with the documents `run`, `protocol`, `environment`,
/// `workload`, `implementation`, `operation` and `project`. It is `Unsupported`
/// for a case with no input or no known output, which the schemas cannot hold.
Expected<std::string> format(const Workload &workload, const Run &run);

/// Creates `directory` and checks that it takes files, so that a bad `--out` is
/// refused before any work is done.
Error prepareDirectory(StringRef directory);

/// Writes a new file in `directory`, whole or not at all, and gives its path.
/// It never replaces a file, even one that another process has just written.
Expected<std::string> write(StringRef directory, const Workload &workload,
                            const Run &run);

/// Does the same for any text. The file is STEM + `ending`, or if that is taken
/// STEM.2 + `ending`, and so on.
Expected<std::string> writeNew(StringRef directory, StringRef stem,
                               StringRef ending, StringRef text);
/// What the names of a case's files begin with.
std::string stemOf(const Workload &workload);

/// "0.1.0".
StringRef version();
/// Forty hex digits, or empty for a build outside git.
StringRef commit();
/// Whether tracked files differed from that commit.
bool hasLocalChanges();

} // namespace kb::record

#endif // KB_RECORD_RECORD_H
