// A Device on a stream that somebody else owns.

#ifndef KB_RUNTIME_CUDA_CUDADEVICE_H
#define KB_RUNTIME_CUDA_CUDADEVICE_H

#include "kb/Runtime/Cuda/Driver.h"
#include "kb/Runtime/Device.h"

namespace kb::cuda {

/// As `openCudaDevice`. A `stream` must outlive the device.
Expected<std::unique_ptr<Device>> openDeviceOn(int ordinal,
                                               std::optional<Stream> stream);

} // namespace kb::cuda

#endif // KB_RUNTIME_CUDA_CUDADEVICE_H
