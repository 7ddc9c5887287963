// A Program on a device, and the two ways to run it.

#ifndef KB_LIB_CAPI_COMPILER_EXECUTABLE_H
#define KB_LIB_CAPI_COMPILER_EXECUTABLE_H

#include "Site.h"

#include "kb/CAPI/Compiler.h"

#include "llvm/Support/JSON.h"

#include <atomic>

namespace kb::capi {
class HostRunner;
class StreamRunner;

/// Changes whenever the set-up launches would give other results.
using ConstantsKey = SmallVector<uint64_t, 0>;

/// Whether the description lists `launch`.
inline bool isInRun(const Program &program, const Launch &launch) {
  return !launch.setUp && program.kernels[launch.kernel].blocks > 0;
}
} // namespace kb::capi

struct kb_executable {
  /// `held` has the storage of each input that callers do not bind, or is
  /// empty.
  static kb::Expected<std::unique_ptr<kb_executable>>
  create(kb::capi::Site &site, std::shared_ptr<const kb::Program> program,
         llvm::ArrayRef<std::optional<std::string>> held);

  kb_executable(kb::capi::Site &site,
                std::shared_ptr<const kb::Program> program);
  ~kb_executable();

  /// For the `addresses` of a call. Empty if no constant matters.
  kb::capi::ConstantsKey constantsKey(const uint64_t *addresses) const;

  /// The sizes' values among the `addresses` of a call.
  llvm::ArrayRef<uint64_t> sizesIn(const uint64_t *addresses) const {
    return {addresses + places.size(), program->sizes.size()};
  }

  kb::capi::Site &site;
  const std::shared_ptr<const kb::Program> program;
  /// What callers bind, and the place of each among the program's buffers.
  /// The sizes come last, and have no place.
  std::vector<kb_buffer> buffers;
  std::vector<unsigned> places;
  std::vector<kb::Shape> ranges;
  /// For each bound buffer of the program: null, or the constant that is held.
  /// CUDA graphs that captured the executable share them.
  std::vector<std::shared_ptr<kb::Allocation>> held;
  /// Those of `buffers` that are constant.
  std::vector<unsigned> constants;
  std::atomic<uint64_t> constantsVersion = 0;
  /// 0 if they have none.
  std::atomic<uint64_t> constantsName = 0;
  llvm::json::Object description;

  std::unique_ptr<kb::capi::HostRunner> onHost;
  /// Null on the simulator.
  std::unique_ptr<kb::capi::StreamRunner> onStreams;
};

#endif // KB_LIB_CAPI_COMPILER_EXECUTABLE_H
