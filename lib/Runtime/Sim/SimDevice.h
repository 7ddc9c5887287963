// Opens the simulator with another source of kernels' code, which lets tests
// write kernels in C++.

#ifndef KB_RUNTIME_SIM_SIMDEVICE_H
#define KB_RUNTIME_SIM_SIMDEVICE_H

#include "Loader.h"

#include "kb/Runtime/Device.h"

#include <functional>

namespace kb::sim {

using CodeLoader = std::function<Expected<HostCode>(const Kernel &)>;

Expected<std::unique_ptr<Device>> openWithLoader(const SimOptions &options,
                                                 CodeLoader loader);

} // namespace kb::sim

#endif // KB_RUNTIME_SIM_SIMDEVICE_H
