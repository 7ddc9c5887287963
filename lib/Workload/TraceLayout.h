// Splits a trace into rows, whichever way it is laid out.

#ifndef KB_LIB_WORKLOAD_TRACELAYOUT_H
#define KB_LIB_WORKLOAD_TRACELAYOUT_H

#include "kb/Support/Tensor.h"

#include "llvm/ADT/STLFunctionalExtras.h"

#include <string>

namespace kb::reader {

enum class TraceLayout : uint8_t {
  Text,  ///< Lines of "Operator:" and "cnt:".
  Table, ///< Cells between commas, semicolons, tabs or bars.
  Page,  ///< A table copied from a web page, with each cell on its own line.
};

/// The layout that begins with `line`, if one does.
std::optional<TraceLayout> layoutOf(StringRef line);

struct TraceRow {
  int64_t line = 0;
  std::string op;
  /// Empty where the layout has none.
  std::string model;
  std::string calls = "1";
  std::string args;
  /// If not empty, why the row is malformed.
  std::string problem;
};

using RowVisitor = llvm::function_ref<Error(const TraceRow &)>;
using Warner = llvm::function_ref<void(const std::string &)>;

/// Skips what comes before the layout begins. It stops at an error of `visit`.
Error forEachRow(StringRef text, TraceLayout layout, RowVisitor visit,
                 Warner warn);

/// The number in a row's `calls`.
Expected<int64_t> parseCalls(StringRef text);

/// Whether `word` has the form of "aten.bmm.default".
bool isOperatorName(StringRef word);

} // namespace kb::reader

#endif // KB_LIB_WORKLOAD_TRACELAYOUT_H
