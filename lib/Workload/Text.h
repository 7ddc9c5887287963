// Text as people save and paste it, and users' words in messages.

#ifndef KB_LIB_WORKLOAD_TEXT_H
#define KB_LIB_WORKLOAD_TEXT_H

#include "kb/Support/Tensor.h"

#include <string>

namespace kb::reader {

/// Gives UTF-8 with no byte order mark, whose lines end in "\n". It takes
/// UTF-8, UTF-16 and UTF-32, and reads other bytes as Latin-1.
Expected<std::string> decodeText(StringRef bytes);

/// Blanks what Markdown puts around a file: code fences with the prose outside
/// them, and the outer bars of a table. Each line keeps its number.
std::string unwrapMarkdown(std::string text);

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

/// Escapes control characters, and cuts what is too long for a message.
std::string printable(StringRef text);
/// The same, in single quotes.
std::string quote(StringRef text);
/// A path for a message: "-" is "standard input".
std::string fileLabel(StringRef path);

/// Lower case with no underscores: `inputMean` and `input_mean` agree.
std::string foldName(StringRef name);
/// The place in `known` of what `word` seems to be a misspelling of.
std::optional<size_t> nearest(StringRef word, ArrayRef<StringRef> known);
/// Gives "; did you mean 'x'?", or nothing.
std::string hint(StringRef word, ArrayRef<StringRef> known);

} // namespace kb::reader

#endif // KB_LIB_WORKLOAD_TEXT_H
