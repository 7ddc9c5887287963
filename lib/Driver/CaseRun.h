// One case on its way through kb-run. Each step adds what it found.

#ifndef KB_LIB_DRIVER_CASERUN_H
#define KB_LIB_DRIVER_CASERUN_H

#include "kb/Bench/Slowest.h"
#include "kb/Compiler/Stages.h"
#include "kb/Record/Record.h"
#include "kb/Tune/Tuner.h"

namespace kb::driver {

enum class Status : uint8_t { Passed, Failed, Unsupported, Skipped, Error };
constexpr size_t kNumStatuses = 5;
StringRef toString(Status status);

/// What `--explain` says of one launch.
struct Explanation {
  unsigned kernel = 0;
  /// These need a GPU or an assembler.
  std::optional<int> registers;
  std::optional<int64_t> spillBytes;
  int blocksPerSm = 0;
  /// The share of a multiprocessor's threads that it can keep resident.
  double occupancy = 0;
  double waves = 0;
  StringRef occupancyLimit;
  std::optional<KernelCounts> counts;
  StringRef limitedBy;

  std::optional<double> sectorEfficiency() const;
};

/// A Program whose sizes vary, at one value of each.
struct SizeResult {
  Shape values;
  /// False also where the inputs could not tell right from wrong.
  bool isConfirmed = false;
  std::optional<double> latencyUs;
};

struct CaseRun {
  /// After `--shrink`.
  Workload workload;
  std::string stem;

  /// `Passed` until a step says otherwise.
  Status status = Status::Passed;
  /// Whether a step has ended the case, so that no later one need run.
  bool settled = false;
  /// It names file and case, unless the case passed.
  std::string message;
  /// Absent for a case that gets no record.
  std::optional<record::Status> recordStatus = record::Status::Passed;
  bool faulted = false;

  std::optional<Plan> plan;
  bench::TestProblem problem;
  /// Of a deep graph, whose kernels are also checked one by one.
  bench::LaunchCheck launchCheck;
  Chosen chosen;
  /// For `--export` on the simulator: the same configs, compiled for the GPU.
  bench::ProgramRef exported;
  /// From the graph to the linked Program, searches left out.
  double compileSeconds = 0;
  /// What `--emit` or `--list-knobs` prints.
  std::string listing;
  /// For `--check-passes`.
  std::vector<PassResult> passResults;

  std::optional<double> maxError;
  std::vector<Shape> outputShapes;
  std::vector<SizeResult> sizes;
  int configsChecked = 0;
  int configsFailed = 0;
  /// The config that a failure came with, if it is not the chosen one.
  std::string failedConfig;
  std::string repeat;

  std::optional<bench::Timing> timing;
  bench::Floor floor;
  /// How much slower the control kernel has become.
  double drift = 0;
  std::vector<Explanation> explanations;
  std::optional<bench::Profile> profile;
  std::optional<bench::Slowest> slowest;
  std::string programPath, floorProgramPath, recordPath, exportPath;

  void settle(Status newStatus, const std::string &cause,
              std::optional<record::Status> forRecord = std::nullopt);
  /// An error ends the case, which passes if it expects that refusal.
  void settle(Error error, record::Status stage);
  void settle(const bench::Verdict &verdict);

  int64_t trafficBytes() const { return problem.trafficBytes(outputShapes); }
  /// Each kernel's, joined by "; " where they differ.
  std::string configText() const;
  std::string scheduleText() const;
  std::string configSourceText() const;
  StringRef configSource(size_t kernel) const;
};

} // namespace kb::driver

#endif // KB_LIB_DRIVER_CASERUN_H
