// The contraction's cost model.

#ifndef KB_LIB_SCHEDULES_CONTRACTION_COSTMODEL_H
#define KB_LIB_SCHEDULES_CONTRACTION_COSTMODEL_H

#include "Tiling.h"

namespace kb::contraction {

/// Mostly clocks of a multiprocessor, for one of each thing.
struct Weights {
#define KB_WEIGHT(name, value) double name = value;
#include "Weights.def"
#undef KB_WEIGHT
};

double estimateUs(const Problem &problem, const Tiling &tiling,
                  const Target &target, const Weights &weights = {});

} // namespace kb::contraction

#endif // KB_LIB_SCHEDULES_CONTRACTION_COSTMODEL_H
