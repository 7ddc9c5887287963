// CUB's DeviceSelect::Flagged behind a C function. It is a peer in the
// benchmark, and no part of kb.

#include <cub/device/device_select.cuh>

#include <cstdint>

namespace {

template <typename Row>
cudaError_t selectRows(void *const *buffers, size_t &scratchBytes, int rows,
                       cudaStream_t stream) {
  return cub::DeviceSelect::Flagged(
      buffers[0], scratchBytes, static_cast<Row *>(buffers[1]),
      static_cast<char *>(buffers[2]), static_cast<Row *>(buffers[3]),
      static_cast<int *>(buffers[4]), rows, stream);
}

} // namespace

/// `buffers` are scratch, data, flags, result and count. With a null scratch
/// this only sets `scratchBytes`. Returns null, or the text of an error.
extern "C" const char *select_rows(void *const *buffers, size_t *scratchBytes,
                                   int rows, int rowBytes,
                                   cudaStream_t stream) {
  auto *select = rowBytes == 1    ? selectRows<uint8_t>
                 : rowBytes == 2  ? selectRows<int16_t>
                 : rowBytes == 4  ? selectRows<float>
                 : rowBytes == 8  ? selectRows<float2>
                 : rowBytes == 12 ? selectRows<float3>
                 : rowBytes == 16 ? selectRows<float4>
                                  : nullptr;
  if (!select)
    return "no type has the size of a row";
  cudaError_t error = select(buffers, *scratchBytes, rows, stream);
  return error == cudaSuccess ? nullptr : cudaGetErrorString(error);
}
