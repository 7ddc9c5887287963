// Brings failed checks from kernels to the caller, with no wait for the GPU.
//
// The error words of all executables lie together in pinned host memory. Only a
// kernel whose check fails writes there, so each call can afford to look at all
// of them.

#ifndef KB_LIB_CAPI_COMPILER_ERRORWORDS_H
#define KB_LIB_CAPI_COMPILER_ERRORWORDS_H

#include "kb/Program/Program.h"
#include "kb/Runtime/Cuda/Driver.h"

#include <atomic>

namespace kb::capi {

/// The words of one executable. Its runs must have ended before it is
/// destroyed; a failure that nobody has taken then stays for `takeFailure`.
class ErrorWords {
public:
  /// `context` must last until the process ends.
  static Expected<std::shared_ptr<ErrorWords>>
  create(const cuda::Context &context, std::shared_ptr<const Program> program);

  /// The checks that have failed since the last call, in any executable. If
  /// there are any, it waits for their kernels, which might report them again.
  static Error takeFailure();
  /// Waits for every GPU that has a kernel with a check.
  static void waitForAll();

  ErrorWords(const cuda::Context &context,
             std::shared_ptr<const Program> program)
      : context(context), program(std::move(program)) {}
  ErrorWords(const ErrorWords &) = delete;
  ErrorWords &operator=(const ErrorWords &) = delete;
  ~ErrorWords();

  /// For each kernel: its word, or 0 if it has none.
  ArrayRef<cuda::DevicePointer> addresses() const { return byKernel; }
  uint64_t timesReported() const { return reports; }

private:
  struct Pool;
  /// Never destroyed: executables may outlive static destructors.
  static Pool &pool;

  bool hasFailed() const;
  /// Clears the words, and leaves their failures in the pool.
  void collect();

  const cuda::Context &context;
  std::shared_ptr<const Program> program;
  std::vector<cuda::DevicePointer> byKernel;
  std::vector<std::pair<const Kernel *, uint32_t *>> words;
  std::atomic<uint64_t> reports = 0;
};

} // namespace kb::capi

#endif // KB_LIB_CAPI_COMPILER_ERRORWORDS_H
