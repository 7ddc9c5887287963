// Files of cases as people paste them.

#ifndef KB_WORKLOAD_PASTED_H
#define KB_WORKLOAD_PASTED_H

#include "kb/Support/Tensor.h"

namespace kb {

/// `decodeText`, less what a web page or Markdown puts around a file: invisible
/// characters, code fences with the prose outside them, and the outer bars of a
/// table. Each line keeps its number. An error does not name the file.
Expected<std::string> recoverPasted(StringRef bytes);

} // namespace kb

#endif // KB_WORKLOAD_PASTED_H
