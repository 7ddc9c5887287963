// What the two C libraries share: errors as codes, and buffers as C structures.

#ifndef KB_LIB_CAPI_COMMON_H
#define KB_LIB_CAPI_COMMON_H

#include "kb/CAPI/Runtime.h"
#include "kb/Program/Program.h"

namespace kb::capi {

/// Keeps a failure's message for `kb_last_error`.
kb_status report(Error error);
kb_status reportNull(const char *function);

/// The result points into the argument.
kb_buffer describe(const TensorSpec &spec);
kb_buffer describe(const ProgramBuffer &buffer);
/// Appends an entry for each of the Program's sizes. `shapes` keeps what they
/// point to.
void describeSizes(const Program &program, std::vector<Shape> &shapes,
                   std::vector<kb_buffer> &buffers);
/// Changes the description of `buffer` to that at `steps`. `spec` keeps what it
/// then points to.
void narrow(const ProgramBuffer &buffer, ArrayRef<int64_t> steps,
            TensorSpec &spec, kb_buffer &described);
Error bufferAt(ArrayRef<kb_buffer> buffers, int32_t index, kb_buffer &buffer);

} // namespace kb::capi

#endif // KB_LIB_CAPI_COMMON_H
