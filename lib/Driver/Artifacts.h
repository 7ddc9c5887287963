// The files that a case leaves behind: dumps, Programs and records.

#ifndef KB_LIB_DRIVER_ARTIFACTS_H
#define KB_LIB_DRIVER_ARTIFACTS_H

#include "CaseRun.h"
#include "Options.h"

namespace kb::driver {

/// Creates the folders that the flags name, and checks that they take files.
Error prepareFolders(const Options &options);

/// Creates the case's own folder under `--dump`.
Expected<std::string> dumpFolder(StringRef root, StringRef stem);
Error dumpStage(StringRef root, StringRef stem, Stage stage, StringRef text);

/// These do what the flags ask for, and note the paths in `run`.
Error savePrograms(CaseRun &run, const Options &options,
                   bench::ProgramCache &programs);
Error writeRecord(CaseRun &run, const Options &options,
                  const DeviceInfo &device);

} // namespace kb::driver

#endif // KB_LIB_DRIVER_ARTIFACTS_H
