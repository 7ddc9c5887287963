// Turns a Program into C that needs only the CUDA driver. docs/export.md
// describes the result.

#ifndef KB_EXPORT_EXPORT_H
#define KB_EXPORT_EXPORT_H

#include "kb/Runtime/Device.h"

#include <map>

namespace kb {

struct ExportRequest {
  /// From `exportName`. It begins every file's name and every symbol.
  std::string name;
  /// For people: what was exported, and for which GPU. Any text will do.
  std::string title;
  /// For some constant inputs, their elements in row-major order.
  std::map<unsigned, std::string> weights;
};

struct ExportedFile {
  std::string name;
  /// Absent for a file that an earlier export may have had, and this one lacks.
  std::optional<std::string> bytes;
};

/// An identifier of C, which is also safe as a file's name: "kbx_my_case".
std::string exportName(StringRef text);

/// The header comes first.
Expected<std::vector<ExportedFile>> exportProgram(const Program &program,
                                                  const ExportRequest &request);

/// A GPU that need not be present. `name` is an architecture, for its
/// best-known GPU; some words of a product's name; or
/// "PRODUCT/ARCH/MULTIPROCESSORS".
Expected<DeviceInfo> describeGpu(StringRef name);

} // namespace kb

#endif // KB_EXPORT_EXPORT_H
