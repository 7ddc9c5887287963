// Reads one tensor of a case: its type, its layout and its fill.

#ifndef KB_LIB_WORKLOAD_CASETENSOR_H
#define KB_LIB_WORKLOAD_CASETENSOR_H

#include "Fields.h"

namespace kb::reader {

/// `place` is the input's place in its case.
Expected<FilledTensor> readInput(Fields tensor, unsigned place,
                                 FileState &file);

/// Sets those tolerances of `output` that `fields` gives.
Error readTolerances(Fields &fields, DeclaredOutput &output);

/// `output` holds the name, and the tolerances of the case.
Expected<DeclaredOutput> readOutput(Fields tensor, DeclaredOutput output,
                                    FileState &file);

} // namespace kb::reader

#endif // KB_LIB_WORKLOAD_CASETENSOR_H
