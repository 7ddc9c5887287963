// Checks DLPack tensors against the buffers of a program.

#ifndef KB_LIB_CAPI_COMPILER_DLPACK_H
#define KB_LIB_CAPI_COMPILER_DLPACK_H

#include "kb/CAPI/Runtime.h"
#include "kb/Support/Tensor.h"

namespace kb::capi {

struct Located {
  /// Of each tensor's element 0.
  SmallVector<uint64_t, 16> addresses;
  bool onHost = false;
};

/// All must lie on the host, or all on the GPU `ordinal`. There, what is
/// written must overlap nothing but the input that it replaces.
Expected<Located> locateTensors(const void *const *tensors,
                                ArrayRef<kb_buffer> buffers, int ordinal);

} // namespace kb::capi

#endif // KB_LIB_CAPI_COMPILER_DLPACK_H
