// The first stages of a compilation, for those who want to read one.

#ifndef KB_COMPILER_STAGES_H
#define KB_COMPILER_STAGES_H

#include "kb/Compiler/Compiler.h"

namespace kb {

/// Whether `TraceOptions::fromText` is PTX or a cubin, and not IR.
bool isGpuCode(StringRef text);

/// As `compileTraced`, but it ends once `onStage` has had `last`, or a stage
/// after it.
Error traceUntil(Stage last, const Plan &plan, const TraceOptions &options);

} // namespace kb

#endif // KB_COMPILER_STAGES_H
