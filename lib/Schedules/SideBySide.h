#ifndef KB_LIB_SCHEDULES_SIDEBYSIDE_H
#define KB_LIB_SCHEDULES_SIDEBYSIDE_H

#include "Common.h"

namespace kb {

/// For a kernel of several unrelated reductions, or of maps and scatters.
std::unique_ptr<Schedule> sideBySideSchedule(KernelOp kernel,
                                             const KernelParts &parts);

} // namespace kb

#endif // KB_LIB_SCHEDULES_SIDEBYSIDE_H
