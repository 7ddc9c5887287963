// The layout of a tensor whose sizes vary.

#ifndef KB_SUPPORT_STRIDES_H
#define KB_SUPPORT_STRIDES_H

#include "kb/Support/Sizes.h"

namespace kb {

/// Strides with no gaps, for the order of axes that the strides `like` have. If
/// those are empty, it is row-major.
Formulas denseStrides(ArrayRef<Formula> shape, ArrayRef<int64_t> like);

} // namespace kb

#endif // KB_SUPPORT_STRIDES_H
