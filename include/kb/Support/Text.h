// Reading files as text.

#ifndef KB_SUPPORT_TEXT_H
#define KB_SUPPORT_TEXT_H

#include "kb/Support/Tensor.h"

#include <string>

namespace kb {

/// The bytes of a file, or for "-" of standard input, if there are at most
/// `kMaxFileBytes`. An error names the file.
Expected<std::string> readFile(StringRef path);

/// Gives UTF-8 with no byte order mark, whose lines end in "\n". `bytes` are
/// UTF-8, or UTF-16 if their mark says so. An error does not name the file.
Expected<std::string> decodeText(StringRef bytes);

/// A place among the lines of a text.
class Lines {
public:
  explicit Lines(StringRef text) : remaining(text) {}

  /// Moves to the next line; false at the end.
  bool next();
  /// Without its line break.
  StringRef line() const { return current; }
  /// From 1.
  int64_t number() const { return count; }

private:
  StringRef remaining;
  StringRef current;
  int64_t count = 0;
};

/// Gives "line 3, column 14".
std::string placeOf(StringRef text, size_t offset);

} // namespace kb

#endif // KB_SUPPORT_TEXT_H
