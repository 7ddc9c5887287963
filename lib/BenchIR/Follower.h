// The analysis behind `analyzeNumerics`, for those who hold the IR already.

#ifndef KB_LIB_BENCHIR_FOLLOWER_H
#define KB_LIB_BENCHIR_FOLLOWER_H

#include "kb/BenchIR/Numerics.h"
#include "kb/Compiler/Job.h"

namespace kb {

/// Leaves `job` at the stage of primitives.
Expected<Numerics> lowerAndAnalyze(Job &job);

} // namespace kb

#endif // KB_LIB_BENCHIR_FOLLOWER_H
