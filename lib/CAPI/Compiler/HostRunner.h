// Runs an executable on the host's memory, by way of copies on its device.

#ifndef KB_LIB_CAPI_COMPILER_HOSTRUNNER_H
#define KB_LIB_CAPI_COMPILER_HOSTRUNNER_H

#include "Executable.h"

namespace kb::capi {

/// Destroy it in a `Site::Turn`.
class HostRunner {
public:
  explicit HostRunner(const kb_executable &executable)
      : executable(executable), copies(executable.places.size()) {}

  Error run(const uint64_t *addresses);

private:
  Expected<std::vector<Span>> copyIn(const uint64_t *addresses);
  Error runOnCopies(const uint64_t *addresses);

  const kb_executable &executable;
  std::unique_ptr<Instance> instance;
  /// For each buffer that callers bind. Only constants outlast a run.
  std::vector<std::unique_ptr<Allocation>> copies;
  std::optional<ConstantsKey> prepared;
};

} // namespace kb::capi

#endif // KB_LIB_CAPI_COMPILER_HOSTRUNNER_H
