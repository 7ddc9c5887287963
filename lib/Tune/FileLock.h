// An advisory lock between processes, which the system frees when one dies.

#ifndef KB_LIB_TUNE_FILELOCK_H
#define KB_LIB_TUNE_FILELOCK_H

#include "llvm/ADT/STLFunctionalExtras.h"

#include <cerrno>
#include <chrono>
#include <sys/file.h>
#include <thread>
#include <unistd.h>

namespace kb::tune {

class FileLock {
public:
  /// Takes over `fd` and waits for its lock, while `keepWaiting`, given the
  /// seconds so far, allows. With a bad `fd` it holds nothing.
  FileLock(int fd, llvm::function_ref<bool(double)> keepWaiting,
           bool isShared = false)
      : fd(fd) {
    using Clock = std::chrono::steady_clock;
    Clock::time_point start = Clock::now();
    while (flock(fd, (isShared ? LOCK_SH : LOCK_EX) | LOCK_NB) != 0 &&
           errno == EWOULDBLOCK &&
           keepWaiting(
               std::chrono::duration<double>(Clock::now() - start).count()))
      std::this_thread::sleep_for(std::chrono::microseconds(500));
  }
  ~FileLock() {
    if (fd < 0)
      return;
    // A child that is being spawned may share the descriptor for a moment.
    flock(fd, LOCK_UN);
    close(fd);
  }
  FileLock(const FileLock &) = delete;
  FileLock &operator=(const FileLock &) = delete;

private:
  int fd;
};

} // namespace kb::tune

#endif // KB_LIB_TUNE_FILELOCK_H
