// A case's result as one JSON object.

#ifndef KB_LIB_DRIVER_JSONLINE_H
#define KB_LIB_DRIVER_JSONLINE_H

#include "CaseRun.h"

namespace kb::driver {

/// These end with a newline. A CSV row is the line's plain fields.
std::string formatJsonLine(const CaseRun &run, const DeviceInfo &device);
/// For `--list-cases`: only what tells the case from others.
std::string formatCaseLine(const Workload &workload);
std::string formatCsvHeader();
std::string formatCsvRow(const CaseRun &run, const DeviceInfo &device);

} // namespace kb::driver

#endif // KB_LIB_DRIVER_JSONLINE_H
