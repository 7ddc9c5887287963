// Prints each result as it comes, and a summary at the end.

#ifndef KB_LIB_DRIVER_REPORT_H
#define KB_LIB_DRIVER_REPORT_H

#include "CaseRun.h"
#include "Selection.h"

#include <array>

namespace kb::driver {

struct GeometricMean {
  double sumOfLogs = 0;
  double sumOfWeights = 0;

  void add(double value, double weight = 1);
  double value() const;
};

/// What the summary needs of the cases so far. It is plain bytes, which another
/// process can take over.
struct Tally {
  size_t done = 0;
  std::array<int64_t, kNumStatuses> byStatus = {};
  GeometricMean latencyUs, overFloor;
  GeometricMean latencyUsByCalls, overFloorByCalls;
  GeometricMean speedupByTuning;

  void add(const CaseRun &run);
  bool allPassedOrSkipped() const;
};

class Report {
public:
  Report(const Options &options, const DeviceInfo &device, Console &console,
         ArrayRef<Case> cases);

  void printHeader();
  void print(const CaseRun &run);
  void printSummary(const Tally &tally);

private:
  void printListing(const CaseRun &run);
  std::string tableRow(StringRef name, StringRef status,
                       ArrayRef<std::string> figures, StringRef config) const;
  std::string tableRow(const CaseRun &run) const;

  const Options &options;
  const DeviceInfo &device;
  Console &console;
  size_t numCases;
  size_t nameWidth = 4;
  bool timed;
  bool listedOne = false;
};

} // namespace kb::driver

#endif // KB_LIB_DRIVER_REPORT_H
