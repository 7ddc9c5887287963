// Prepares the scatters of a function, which work in place.

#ifndef KB_LIB_TRANSFORMS_FUSE_SCATTERS_H
#define KB_LIB_TRANSFORMS_FUSE_SCATTERS_H

#include "kb/Dialect/KB/KB.h"

namespace kb {

/// A scatter into a view, which then goes back into the view's place, becomes
/// one into the whole. A scatter that updates an input in place keeps that
/// input, and any other gets an initial tensor that nothing else sees.
void prepareScatters(Block &block);

} // namespace kb

#endif // KB_LIB_TRANSFORMS_FUSE_SCATTERS_H
