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
Error bufferAt(ArrayRef<kb_buffer> buffers, int32_t index, kb_buffer &buffer);

} // namespace kb::capi

#endif // KB_LIB_CAPI_COMMON_H
