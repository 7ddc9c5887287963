// Standard output and standard error, shared with a progress bar.

#ifndef KB_LIB_DRIVER_CONSOLE_H
#define KB_LIB_DRIVER_CONSOLE_H

#include "kb/Support/Words.h"

#include <mutex>
#include <set>

namespace kb::driver {

/// Threads may share it.
class Console {
public:
  Console();
  ~Console() { hideBar(); }

  /// Writes to standard output, and flushes.
  void print(StringRef text);

  /// These write to standard error. A warning is given once.
  void note(StringRef text);
  void warn(StringRef message);
  /// For a file, a flag or a stream that cannot be used.
  void error(StringRef message);
  bool sawError() const { return failed; }

  /// Draws the bar, on a terminal alone.
  void showProgress(size_t done, size_t total, StringRef label);
  /// Shows `detail` after the label.
  void showDetail(StringRef detail);
  bool hasBar() const { return columns > 0; }

private:
  void hideBar();
  void writeError(StringRef prefix, StringRef text);

  std::recursive_mutex mutex;
  std::set<std::string> warnings;
  std::string bar;
  unsigned columns = 0;
  bool barShown = false;
  bool failed = false;
};

} // namespace kb::driver

#endif // KB_LIB_DRIVER_CONSOLE_H
