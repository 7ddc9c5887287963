// The documents of a record. The schemas bound each text and allow few
// characters in names, so whatever comes from a user passes through a function
// here.

#ifndef KB_LIB_RECORD_DOCUMENTS_H
#define KB_LIB_RECORD_DOCUMENTS_H

#include "kb/Record/Digest.h"
#include "kb/Record/Record.h"

namespace kb::record {

using llvm::json::Array;
using llvm::json::Object;

/// Valid UTF-8 of at most `limit` bytes.
std::string clipped(StringRef text, size_t limit);
/// Lower-case letters and digits, with one `joint` for each run of anything
/// else. It begins with a letter, and is short enough for a file's name.
std::string slug(StringRef text, char joint);

Object makeDocument(StringRef kind, StringRef name, StringRef title,
                    Object spec);

/// What is computed. `outputs` is not empty.
Object operationDocument(const Workload &workload, const Run &run,
                         ArrayRef<GraphInput> outputs);
Object workloadDocument(const Workload &workload, ArrayRef<GraphInput> outputs,
                        const Object &operation);
/// How the workload's results are compared.
StringRef comparatorOf(const Workload &workload);

/// The timing that the record shows, or null.
const Timing *recordedTiming(const Run &run);
Object protocolDocument(const Run &run);
/// Adds `timing` and `measurements` to the spec of a run that has a timing.
void addTiming(const Timing &timing, Protocol protocol, Object &spec);

} // namespace kb::record

#endif // KB_LIB_RECORD_DOCUMENTS_H
