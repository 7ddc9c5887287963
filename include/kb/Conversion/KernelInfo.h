// What the lowerings note on an llvm.func for the runtime.

#ifndef KB_CONVERSION_KERNELINFO_H
#define KB_CONVERSION_KERNELINFO_H

#include "kb/Dialect/KBT/KBT.h"
#include "kb/Program/Program.h"

namespace kb {

/// Writes `kernel`'s shared bytes, parameters, checks and simulator sites as
/// attributes, so that the llvm stage prints and parses.
void attachKernelInfo(Operation *function, const Kernel &kernel);

/// All of a Kernel but its code.
Kernel readKernelInfo(Operation *function);

} // namespace kb

#endif // KB_CONVERSION_KERNELINFO_H
