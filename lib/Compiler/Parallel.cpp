// The threads live for one call, so that a process may fork between calls.

#include "kb/Compiler/Parallel.h"

#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Threading.h"
#include "llvm/Support/thread.h"

#include <atomic>

using namespace kb;

// A container may see all of the host's cores, yet have a quota for a few.
int kb::usableCores() {
  int64_t cores = llvm::hardware_concurrency().compute_thread_count();
  if (auto file =
          llvm::MemoryBuffer::getFileAsStream("/sys/fs/cgroup/cpu.max")) {
    auto [first, second] = (*file)->getBuffer().trim().split(' ');
    int64_t quota = 0;
    int64_t period = 0;
    if (!first.getAsInteger(10, quota) && !second.getAsInteger(10, period) &&
        period > 0)
      cores = std::min(cores, llvm::divideCeilSigned(quota, period));
  }
  return static_cast<int>(cores);
}

Error kb::forEachInParallel(size_t count, int threads,
                            llvm::function_ref<Error(size_t)> work) {
  // Passes recurse, so a helper needs as much stack as a main thread has.
  constexpr std::optional<unsigned> kStackBytes = 8 << 20;
  std::vector<std::optional<Failure>> failures(count);
  std::atomic<size_t> next = 0;
  auto drain = [&] {
    for (size_t index = next++; index < count; index = next++)
      if (Error error = work(index)) {
        failures[index] = takeFailure(std::move(error));
        next = count;
      }
  };
  size_t wanted = count < 2 ? 1 : threads > 0 ? threads : usableCores();
  std::vector<llvm::thread> helpers;
  while (helpers.size() + 1 < std::min(count, wanted))
    helpers.emplace_back(kStackBytes, drain);
  drain();
  for (llvm::thread &helper : helpers)
    helper.join();
  for (const std::optional<Failure> &failure : failures)
    if (failure)
      return makeError(*failure);
  return Error::success();
}
