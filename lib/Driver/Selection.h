// From the files and flags to the list of cases that this process runs.

#ifndef KB_LIB_DRIVER_SELECTION_H
#define KB_LIB_DRIVER_SELECTION_H

#include "Console.h"
#include "Options.h"

#include "kb/Workload/Workload.h"

namespace kb::driver {

/// Files that can be read only once, such as pipes, by their paths.
using Streams = std::map<std::string, std::string>;

struct Case {
  Workload workload;
  /// Its name as a file's: safe, and unique over all shards of the run.
  std::string stem;
};

struct Selection {
  std::vector<Case> cases;
  /// What to tell of the files, in order. Each names its file.
  std::vector<std::string> errors;
  std::vector<std::string> warnings;
};

/// Reads streams from `streams`, after adding those that are not there yet.
Selection selectCases(const Options &options, Streams &streams);
Expected<std::string> readWholeFile(const std::string &path, Streams &streams);

/// Those that change its inputs.
void applyFlags(Workload &workload, const Options &options);

} // namespace kb::driver

#endif // KB_LIB_DRIVER_SELECTION_H
