// Reads what a tensor of a case holds.

#ifndef KB_LIB_WORKLOAD_CASEFILL_H
#define KB_LIB_WORKLOAD_CASEFILL_H

#include "Fields.h"

namespace kb::reader {

/// From the key `data`.
Expected<Fill> readData(Fields &tensor, const TensorSpec &spec,
                        FileState &file);

/// From `dist`, which may be absent, and the keys beside it. `place` is the
/// input's place in its case.
Expected<Fill> readDist(Fields &tensor, DType dtype, unsigned place);

} // namespace kb::reader

#endif // KB_LIB_WORKLOAD_CASEFILL_H
