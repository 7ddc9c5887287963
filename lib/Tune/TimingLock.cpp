// Processes take turns on a GPU through lock files that bear its UUID.

#include "FileLock.h"

#include "kb/Support/Output.h"
#include "kb/Tune/Machine.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/raw_ostream.h"

#include <fcntl.h>
#include <mutex>

using namespace kb;
using namespace kb::tune;
namespace fs = llvm::sys::fs;

namespace {
struct Held {
  int depth = 0;
  std::optional<FileLock> lock;
};
} // namespace

static std::mutex heldMutex;

static Held &heldFor(const std::string &uuid) {
  static std::map<std::string, Held> held;
  return held[uuid];
}

/// The folder is fixed, since all users must agree on it. The file is readable
/// to all before it gets its name, whatever the umask. It is never opened with
/// `O_CREAT`, which Linux refuses for another user's file in that folder.
static int openLockFile(std::string uuid, const char *suffix) {
  std::ranges::replace_if(uuid, [](char c) { return !llvm::isAlnum(c); }, '-');
  std::string path = "/tmp/kb-" + uuid + suffix;
  if (!fs::exists(path))
    if (auto draft = llvm::expectedToOptional(writeDraft("/tmp", ""))) {
      std::ignore = fs::setPermissions(*draft, fs::all_read);
      std::ignore = fs::create_hard_link(*draft, path);
      std::ignore = fs::remove(*draft);
    }
  int fd = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
  if (fd < 0) {
    static std::once_flag warned;
    std::call_once(warned, [&, cause = llvm::errnoAsErrorCode()] {
      llvm::errs() << "kb: warning: cannot lock " << path << " ("
                   << cause.message()
                   << "), so other kb processes may disturb the times\n";
    });
  }
  return fd;
}

TimingLock::TimingLock(const DeviceInfo &device, bool timesNothing)
    : uuid(device.target.simulated ? "" : device.uuid) {
  if (uuid.empty())
    return;
  std::lock_guard guard(heldMutex);
  Held &held = heldFor(uuid);
  if (held.depth++ > 0)
    return;
  bool told = false;
  auto keepWaiting = [&](double seconds) {
    if (seconds > 10 && !std::exchange(told, true))
      llvm::errs() << "kb: waiting for another kb process to finish with "
                   << device.id << "\n";
    return !interrupted();
  };
  // Whoever waits holds the gate, so the owner cannot take the next turn too.
  FileLock gate(openLockFile(uuid, ".gate"), keepWaiting);
  held.lock.emplace(openLockFile(uuid, ".lock"), keepWaiting, timesNothing);
}

TimingLock::~TimingLock() {
  if (uuid.empty())
    return;
  std::lock_guard guard(heldMutex);
  if (Held &held = heldFor(uuid); --held.depth == 0)
    held.lock.reset();
}
