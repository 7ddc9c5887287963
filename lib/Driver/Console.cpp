// Results go to standard output, and all else to standard error.

#include "Console.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/raw_ostream.h"

#include <sys/ioctl.h>
#include <unistd.h>

using namespace kb;
using namespace kb::driver;

Console::Console() {
  winsize size = {};
  if (ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0)
    columns = size.ws_col ? size.ws_col : 80;
}

void Console::hideBar() {
  if (std::exchange(barShown, false))
    llvm::errs() << "\r\x1b[K";
}

void Console::print(StringRef text) {
  std::scoped_lock lock(mutex);
  hideBar();
  llvm::raw_fd_ostream &out = llvm::outs();
  out << text;
  out.flush();
  if (std::error_code code = out.error()) {
    out.clear_error();
    error("cannot write the results: " + code.message());
  }
}

void Console::writeError(StringRef prefix, StringRef text) {
  std::scoped_lock lock(mutex);
  hideBar();
  llvm::errs() << (prefix + printable(text, /*keepLines=*/true) + "\n").str();
}

void Console::note(StringRef text) { writeError("", text); }

void Console::warn(StringRef message) {
  std::scoped_lock lock(mutex);
  if (warnings.insert(message.str()).second)
    writeError("kb-run: warning: ", message);
}

void Console::error(StringRef message) {
  std::scoped_lock lock(mutex);
  failed = true;
  writeError("kb-run: error: ", message);
}

void Console::showProgress(size_t done, size_t total, StringRef label) {
  constexpr size_t kWidth = 20;
  std::scoped_lock lock(mutex);
  size_t filled = kWidth * done / total;
  bar = llvm::formatv("[{0}{1}] {2}/{3} {4}", std::string(filled, '#'),
                      std::string(kWidth - filled, '.'), done + 1, total,
                      printable(label.take_front(48)));
  showDetail("");
}

void Console::showDetail(StringRef detail) {
  std::scoped_lock lock(mutex);
  if (!hasBar())
    return;
  std::string line = bar + "  " + detail.str();
  llvm::errs() << "\r" + line.substr(0, columns - 1) + "\x1b[K";
  barShown = true;
}
