// Writes text that a C compiler takes as text, whatever it holds.

#ifndef KB_LIB_EXPORT_CTEXT_H
#define KB_LIB_EXPORT_CTEXT_H

#include "kb/Support/Tensor.h"

#include <map>

namespace kb {

/// A string literal on one line, in ASCII. It is safe in a `//` comment too.
std::string cString(StringRef bytes);
/// The same over several indented lines.
std::string cLongString(StringRef bytes);
/// Gives "{2, 3}", or "{0}" for an empty list, which C does not allow.
std::string cList(ArrayRef<int64_t> numbers);

/// Replaces each `$key$` of `pattern`. The values are not searched again.
std::string fillIn(StringRef pattern,
                   const std::map<StringRef, std::string> &values);

} // namespace kb

#endif // KB_LIB_EXPORT_CTEXT_H
