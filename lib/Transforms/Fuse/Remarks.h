// The passes that fuse say why they leave two things apart, in remarks that
// `kb-opt --remarks-filter=fusion` prints.

#ifndef KB_LIB_TRANSFORMS_FUSE_REMARKS_H
#define KB_LIB_TRANSFORMS_FUSE_REMARKS_H

#include "kb/Dialect/KB/KB.h"

namespace kb {

/// At `op`: "not <action> <the operators of `other`, if given>", and `reason`.
void remarkRefusal(Operation *op, StringRef action, Operation *other,
                   StringRef reason);

} // namespace kb

#endif // KB_LIB_TRANSFORMS_FUSE_REMARKS_H
