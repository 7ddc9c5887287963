#ifndef KB_LIB_OPS_SCALEDATTENTION_H
#define KB_LIB_OPS_SCALEDATTENTION_H

#include "Definition.h"

namespace kb::ops {

/// aten's part of the attention family.
void registerScaledAttention(Registry &registry);

} // namespace kb::ops

#endif // KB_LIB_OPS_SCALEDATTENTION_H
