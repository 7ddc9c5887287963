// Users' words in messages, and the known word that one is a misspelling of.

#ifndef KB_SUPPORT_WORDS_H
#define KB_SUPPORT_WORDS_H

#include "kb/Support/Tensor.h"

#include "llvm/ADT/STLExtras.h"

#include <string>

namespace kb {

/// Replaces control characters with their codes, so that a name from a file
/// cannot steer a terminal. With `keepLines`, line breaks stay.
std::string printable(StringRef text, bool keepLines = false);
/// The same, cut where it is too long for a message.
std::string excerpt(StringRef text);
/// The same, in single quotes.
std::string quote(StringRef text);
/// A path for a message: "-" is "standard input".
std::string fileLabel(StringRef path);

/// Whether they differ at most in letter case, underscores and spaces, as
/// `inputMean` and `input_mean` do.
bool sameName(StringRef a, StringRef b);

/// The place in `known` of what `word` seems to be a misspelling of.
std::optional<size_t> nearest(StringRef word, ArrayRef<StringRef> known);
/// Gives "; did you mean 'x'?", or nothing.
std::string hint(StringRef word, ArrayRef<StringRef> known);
/// The same among the keys of a map. A large one gives no hint, since each of
/// many bad cases could ask again.
template <typename Map> std::string hintAmong(StringRef word, const Map &map) {
  if (map.size() > 100)
    return "";
  SmallVector<StringRef> known(map.keys());
  llvm::sort(known);
  return hint(word, known);
}
/// The same among names such as "onnx.Relu", whose domain only breaks a tie.
std::string qualifiedHint(StringRef word, ArrayRef<StringRef> known);
/// The same among the names of dtypes.
std::string dtypeHint(StringRef word);

} // namespace kb

#endif // KB_SUPPORT_WORDS_H
