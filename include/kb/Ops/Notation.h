// Operators that users define in index notation, as docs/operators.md teaches.
// This header is free of MLIR.

#ifndef KB_OPS_NOTATION_H
#define KB_OPS_NOTATION_H

#include "kb/Support/Tensor.h"

namespace kb {

/// Adds every operator of `text` to the registry, or none. An error gives file,
/// line and column, then the line and a caret. Any thread may call it.
Error defineOperators(StringRef text, StringRef fileName);

/// The same, but an operator whose name is taken becomes "name@2", "name@3" and
/// so on, so what was built on the earlier one keeps its meaning. A text
/// that means what it meant before keeps its names. Gives the names.
Expected<std::vector<std::string>> defineOperatorsAnew(StringRef text,
                                                       StringRef fileName);

/// Stands for all text that was defined; empty if there is none. A graph only
/// names its operators, so what is stored under a graph's text needs this too.
std::string definitionsDigest();

struct DefinedOperator {
  /// Its tokens, so without comments and layout, after those of all that it
  /// calls. It means the same wherever it is defined again.
  std::string text;
  /// For each input and then each output, its sizes as they are written.
  std::vector<std::vector<std::string>> shapes;
};
std::optional<DefinedOperator> findDefinedOperator(StringRef name);

/// Empty for an operator that is built in.
std::string definitionText(StringRef name);

} // namespace kb

#endif // KB_OPS_NOTATION_H
