// The reader of each kind of file. They take decoded text, and their errors do
// not name the file.

#ifndef KB_LIB_WORKLOAD_READERS_H
#define KB_LIB_WORKLOAD_READERS_H

#include "Operators.h"
#include "TraceLayout.h"
#include "kb/Workload/Reader.h"

namespace kb::reader {

struct Source {
  StringRef path;
  StringRef text;
  OperatorIndex &operators;
  /// As `ReadOptions` has it.
  StringRef op;
};

/// The JSON begins at the offset `start`.
Expected<WorkloadFile> readCaseFile(const Source &source, size_t start);

Expected<WorkloadFile> readTrace(const Source &source, TraceLayout layout);

} // namespace kb::reader

#endif // KB_LIB_WORKLOAD_READERS_H
