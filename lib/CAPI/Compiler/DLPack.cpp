#include "DLPack.h"

#include "llvm/ADT/STLExtras.h"

#include <cstring>

using namespace kb;
using namespace kb::capi;

namespace {
/// The layout of DLPack's DLTensor, which all of its versions share. It is
/// declared here, as the driver's types are, so that kb needs no header of it.
struct Exchanged {
  uint64_t data;
  int32_t deviceType;
  int32_t deviceId;
  int32_t rank;
  uint8_t typeCode;
  uint8_t bits;
  uint16_t lanes;
  const int64_t *shape;
  /// Null for row-major.
  const int64_t *strides;
  uint64_t byteOffset;
};
static_assert(sizeof(Exchanged) == 48);

constexpr int32_t kHost = 1, kCuda = 2, kPinnedHost = 3, kManaged = 13;
} // namespace

static std::string dtypeOf(const Exchanged &tensor) {
  constexpr const char *kFamilies[] = {"int",    "uint",    "float", "handle",
                                       "bfloat", "complex", "bool"};
  constexpr uint8_t kE4M3 = 10, kE5M2 = 12;
  if ((tensor.typeCode == kE4M3 || tensor.typeCode == kE5M2) &&
      tensor.bits == 8 && tensor.lanes == 1)
    return toString(tensor.typeCode == kE4M3 ? DType::E4M3 : DType::E5M2).str();
  if (tensor.typeCode >= std::size(kFamilies) || tensor.lanes != 1)
    return "a type that kb lacks";
  std::string family = kFamilies[tensor.typeCode];
  return family == "bool" && tensor.bits == 8
             ? family
             : family + std::to_string(tensor.bits);
}

static Error checkLayout(const Exchanged &tensor, const kb_buffer &buffer) {
  if (dtypeOf(tensor) != buffer.dtype)
    return invalid("it has {0}, must have {1}", dtypeOf(tensor), buffer.dtype);
  if (tensor.rank != buffer.rank || (tensor.rank > 0 && !tensor.shape))
    return invalid("it has rank {0}, must have {1}", tensor.rank, buffer.rank);
  ArrayRef shape(tensor.shape, tensor.rank), wanted(buffer.shape, buffer.rank);
  if (shape != wanted)
    return invalid("it has the shape {0}, must have {1}", toString(shape),
                   toString(wanted));
  Shape strides = tensor.strides ? Shape(ArrayRef(tensor.strides, tensor.rank))
                                 : rowMajorStrides(shape);
  ArrayRef steps(buffer.strides, buffer.rank);
  for (auto [size, has, needs] : llvm::zip_equal(shape, strides, steps))
    if (has != needs && size > 1 && buffer.storage_bytes > 0)
      return invalid("it has the strides {0}, must have {1}", toString(strides),
                     toString(steps));
  return Error::success();
}

static Error locate(const void *given, const kb_buffer &buffer, int ordinal,
                    Located &located) {
  if (!given)
    return invalid("its tensor is null");
  Exchanged tensor;
  std::memcpy(&tensor, given, sizeof tensor);
  KB_TRY(checkLayout(tensor, buffer));
  bool onHost = tensor.deviceType == kHost || tensor.deviceType == kPinnedHost;
  bool onGpu = tensor.deviceType == kManaged ||
               (tensor.deviceType == kCuda && tensor.deviceId == ordinal);
  if (!onHost && (!onGpu || ordinal < 0))
    return invalid("it is neither on the host nor on the program's GPU");
  if (!located.addresses.empty() && onHost != located.onHost)
    return invalid("all tensors must be on the host, or all on the GPU");
  located.onHost = onHost;
  located.addresses.push_back(tensor.data + tensor.byteOffset);
  return Error::success();
}

/// From element 0 to just past the last.
static uint64_t reachOf(const kb_buffer &buffer) {
  DType dtype = parseDType(buffer.dtype).value_or(DType::U8);
  return std::max(buffer.storage_bytes - buffer.offset * byteWidth(dtype), 0L);
}

static Error checkApart(ArrayRef<kb_buffer> buffers,
                        ArrayRef<uint64_t> addresses) {
  SmallVector<uint64_t, 16> ends;
  for (auto [buffer, address] : llvm::zip_equal(buffers, addresses))
    ends.push_back(address + reachOf(buffer));
  // Inputs come first, so this meets every pair with a written buffer.
  for (auto [i, written] : llvm::enumerate(buffers))
    for (size_t k = 0; written.role != KB_ROLE_INPUT && k < i; ++k) {
      bool isInPlace =
          std::cmp_equal(k, written.replaces) && addresses[i] == addresses[k];
      if (!isInPlace &&
          std::max(addresses[i], addresses[k]) < std::min(ends[i], ends[k]))
        return invalid("buffer '{0}' overlaps buffer '{1}'", written.name,
                       buffers[k].name);
    }
  return Error::success();
}

Expected<Located> capi::locateTensors(const void *const *tensors,
                                      ArrayRef<kb_buffer> buffers,
                                      int ordinal) {
  Located located;
  for (auto [index, buffer] : llvm::enumerate(buffers))
    KB_TRY(withContext("buffer '" + llvm::Twine(buffer.name) + "'",
                       locate(tensors[index], buffer, ordinal, located)));
  // The host's tensors go through copies.
  if (!located.onHost)
    KB_TRY(checkApart(buffers, located.addresses));
  return located;
}
