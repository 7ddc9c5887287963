// Users' files of MLIR, before MLIR's parser sees them. This header is free of
// MLIR.

#ifndef KB_COMPILER_MLIRTEXT_H
#define KB_COMPILER_MLIRTEXT_H

#include "kb/Support/Tensor.h"

namespace kb {

bool isMlirBytecode(StringRef bytes);

/// The same module, if `bytes` can be read without harm. It forks.
Expected<std::string> soundBytecode(StringRef bytes);

/// Whether the first thing in a file, after comments, begins an MLIR module.
bool looksLikeMlir(StringRef text);

/// The file's text, if it is within what MLIR's parser and printer can take.
/// Bytecode comes back as it is. An error names the file.
Expected<std::string> mlirText(StringRef bytes, StringRef fileName);

} // namespace kb

#endif // KB_COMPILER_MLIRTEXT_H
