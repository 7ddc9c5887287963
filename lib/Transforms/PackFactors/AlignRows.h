#ifndef KB_LIB_TRANSFORMS_PACKFACTORS_ALIGNROWS_H
#define KB_LIB_TRANSFORMS_PACKFACTORS_ALIGNROWS_H

#include "kb/Analysis/Factor.h"

namespace kb::packing {

/// Pads the rows of a matrix product's factors, where TMA then saves more than
/// the copies cost.
void alignRows(ArrayRef<Factor> factors);

} // namespace kb::packing

#endif // KB_LIB_TRANSFORMS_PACKFACTORS_ALIGNROWS_H
