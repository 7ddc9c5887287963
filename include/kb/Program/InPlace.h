// Outputs of which a run writes only a part, such as a cache.

#ifndef KB_PROGRAM_INPLACE_H
#define KB_PROGRAM_INPLACE_H

#include "kb/Program/Program.h"

namespace kb {

/// The outputs that start as the input that they replace: their first launch
/// has them both among what it reads and among what it writes. Where one is
/// bound to other memory than its input, a run begins by copying that.
std::vector<unsigned> outputsUpdatedInPlace(const Program &program);

} // namespace kb

#endif // KB_PROGRAM_INPLACE_H
