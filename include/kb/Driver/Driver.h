// The command kb-run. docs/kb-run.md is its manual.

#ifndef KB_DRIVER_DRIVER_H
#define KB_DRIVER_DRIVER_H

namespace kb::driver {

/// Gives the exit status. After a kernel's fault it replaces the process with a
/// fresh one, which runs the remaining cases.
int runMain(int argc, char **argv);

} // namespace kb::driver

#endif // KB_DRIVER_DRIVER_H
