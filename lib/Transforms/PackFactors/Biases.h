#ifndef KB_LIB_TRANSFORMS_PACKFACTORS_BIASES_H
#define KB_LIB_TRANSFORMS_PACKFACTORS_BIASES_H

#include "kb/Analysis/Access.h"

namespace kb::packing {

/// If `kernel` is a chain: copies what it reads for each score into aligned
/// rows along the streamed axis, where a batch shares the copy.
void packBiases(KernelOp kernel);

} // namespace kb::packing

#endif // KB_LIB_TRANSFORMS_PACKFACTORS_BIASES_H
