// The rows of a trace that is a table: CSV and its kin.

#ifndef KB_LIB_WORKLOAD_TRACETABLE_H
#define KB_LIB_WORKLOAD_TRACETABLE_H

#include "TraceLayout.h"

#include "kb/Support/Text.h"

namespace kb::reader {

/// Whether `line` is the header of a trace, or the first row of one with none.
bool beginsTable(StringRef line);

/// `lines` stands on such a line.
Error visitTable(Lines lines, RowVisitor visit, Warner warn);

} // namespace kb::reader

#endif // KB_LIB_WORKLOAD_TRACETABLE_H
