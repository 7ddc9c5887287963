// The progress travels in a file in memory, which stays open across `exec`.

#include "Restart.h"

#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/raw_ostream.h"

#include <cstring>
#include <sys/mman.h>
#include <unistd.h>

using namespace kb;
using namespace kb::driver;

/// Holds the file's descriptor.
static constexpr const char *kVariable = "KB_RUN_PROGRESS_FD";

// Both processes are the same executable, so plain values go as they are.
template <typename T> static void put(llvm::raw_ostream &os, const T &value) {
  static_assert(std::is_trivially_copyable_v<T>);
  os.write(reinterpret_cast<const char *>(&value), sizeof value);
}

template <typename T> static bool take(StringRef &bytes, T &value) {
  if (bytes.size() < sizeof value)
    return false;
  std::copy_n(bytes.begin(), sizeof value, reinterpret_cast<char *>(&value));
  bytes = bytes.drop_front(sizeof value);
  return true;
}

static std::string takeText(StringRef &bytes) {
  size_t size = 0;
  take(bytes, size);
  StringRef text = bytes.substr(0, size);
  bytes = bytes.substr(size);
  return text.str();
}

std::optional<Progress> driver::takeOverProgress() {
  int fd = -1;
  if (StringRef(std::getenv(kVariable)).getAsInteger(10, fd))
    return std::nullopt;
  unsetenv(kVariable);
  auto file = llvm::MemoryBuffer::getOpenFile(fd, kVariable, /*FileSize=*/-1);
  if (!file)
    return std::nullopt;
  close(fd);

  StringRef bytes = (*file)->getBuffer();
  Progress progress;
  if (!take(bytes, progress.tally) || !take(bytes, progress.sawError))
    return std::nullopt;
  while (bytes.size() >= sizeof(size_t)) {
    std::string path = takeText(bytes);
    progress.streams[path] = takeText(bytes);
  }
  return progress;
}

Error driver::restart(char **argv, const Progress &progress) {
  int fd = memfd_create("kb-run progress", 0);
  if (fd < 0)
    return llvm::errorCodeToError(llvm::errnoAsErrorCode());
  llvm::raw_fd_ostream os(fd, /*shouldClose=*/false);
  put(os, progress.tally);
  put(os, progress.sawError);
  for (const auto &[path, bytes] : progress.streams)
    for (StringRef text : {StringRef(path), StringRef(bytes)}) {
      put(os, text.size());
      os << text;
    }
  os.flush();
  std::error_code code = os.error();
  os.clear_error();
  if (code)
    return llvm::errorCodeToError(code);

  setenv(kVariable, std::to_string(fd).c_str(), /*overwrite=*/1);
  execv("/proc/self/exe", argv);
  return llvm::errorCodeToError(llvm::errnoAsErrorCode());
}
