// Output files, which replace their predecessors whole or not at all.

#ifndef KB_SUPPORT_OUTPUT_H
#define KB_SUPPORT_OUTPUT_H

#include "kb/Support/Tensor.h"

#include <optional>
#include <string>

namespace kb {

/// Writes `bytes` to a new hidden file in `folder`, and gives its path. A
/// failure leaves no file.
Expected<std::string> writeDraft(StringRef folder, StringRef bytes);

struct OutputFile {
  std::string path;
  /// Absent for a file that is to be removed.
  std::optional<std::string> bytes;
};

/// For files that belong together: none changes until all are on the disk. A
/// file keeps its permissions, and a symbolic link is followed. A device or a
/// pipe is written in place. An error names the file.
Error writeFiles(ArrayRef<OutputFile> files);

inline Error writeFile(StringRef path, std::string bytes) {
  return writeFiles(OutputFile{path.str(), std::move(bytes)});
}

} // namespace kb

#endif // KB_SUPPORT_OUTPUT_H
