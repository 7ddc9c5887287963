// Conversion of many elements at once, for the generators of fills.

#ifndef KB_LIB_WORKLOAD_ELEMENT_H
#define KB_LIB_WORKLOAD_ELEMENT_H

#include "kb/Workload/Fill.h"

namespace kb {

/// Holds every value of both int64 and uint64.
using WideInteger = __int128;

/// As `encodeElement` and `encodeInteger`, side by side.
void encodeAll(DType dtype, ArrayRef<double> values, void *out);
void encodeAll(DType dtype, ArrayRef<int64_t> values, void *out);

/// The least and the greatest value of a type that is no float. Those of `bool`
/// are a byte's.
std::pair<WideInteger, WideInteger> integerBounds(DType dtype);

} // namespace kb

#endif // KB_LIB_WORKLOAD_ELEMENT_H
