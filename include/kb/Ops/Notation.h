// Operators that users define in index notation, as docs/operators.md teaches.
// This header is free of MLIR.

#ifndef KB_OPS_NOTATION_H
#define KB_OPS_NOTATION_H

#include "kb/Support/Tensor.h"

namespace kb {

/// Adds every operator of `text` to the registry, or none. An error gives file,
/// line and column, then the line and a caret. Any thread may call it.
Error defineOperators(StringRef text, StringRef fileName);

/// Stands for all text that was defined; empty if there is none. A graph only
/// names its operators, so what is stored under a graph's text needs this too.
std::string definitionsDigest();

} // namespace kb

#endif // KB_OPS_NOTATION_H
