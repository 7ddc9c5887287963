// Element types, and where a tensor's elements lie in memory.

#ifndef KB_SUPPORT_TENSOR_H
#define KB_SUPPORT_TENSOR_H

#include "kb/Support/Error.h"

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/SmallVector.h"
#include "llvm/ADT/StringRef.h"

#include <optional>

namespace kb {

using llvm::ArrayRef;
using llvm::SmallVector;
using llvm::StringRef;

/// `Bool` takes one byte, and any byte but zero is true. Saved Programs hold
/// these numbers, so new types go last.
enum class DType : uint8_t {
  Bool,
  I8,
  I16,
  I32,
  I64,
  U8,
  U16,
  U32,
  U64,
  F16,
  BF16,
  F32,
  F64,
  E4M3,
  E5M2
};
constexpr DType kLastDType = DType::E5M2;

int64_t byteWidth(DType type);
bool isFloat(DType type);
inline bool isFloat8(DType type) {
  return type == DType::E4M3 || type == DType::E5M2;
}
bool isSignedInteger(DType type);
/// The name that case files use: "float16", "int64", "bool".
StringRef toString(DType type);
/// Takes "float16", "f16", "half", "torch.float16" and the like.
std::optional<DType> parseDType(StringRef name);

using Shape = SmallVector<int64_t, 6>;

constexpr unsigned kMaxRank = 16;
/// The most elements, and the largest address, that a tensor may have.
constexpr int64_t kMaxElements = int64_t(1) << 46;

int64_t product(ArrayRef<int64_t> sizes);
Shape rowMajorStrides(ArrayRef<int64_t> shape);
/// Gives "[2, 3]".
std::string toString(ArrayRef<int64_t> list);

/// Index `j` lies `offset + sum(j[k] * strides[k])` elements from a base that
/// is aligned to 16 bytes. Kernels are handed that base.
struct TensorSpec {
  DType dtype = DType::F32;
  Shape shape;
  Shape strides;
  int64_t offset = 0;

  static TensorSpec rowMajor(DType dtype, ArrayRef<int64_t> shape);

  int64_t numElements() const { return product(shape); }
  /// Elements from the base to just past the last one; 0 for an empty tensor.
  int64_t storageElements() const;
  int64_t storageBytes() const { return storageElements() * byteWidth(dtype); }
  /// Whether the elements lie in row-major order with no gaps.
  bool isContiguous() const;
  /// The same for some order of the axes.
  bool isDense() const;
  /// Refuses negative sizes, strides and offsets, and what passes the limits.
  /// The message names the field: "shape", "strides" or "offset".
  Error validate() const;

  bool operator==(const TensorSpec &) const = default;
};

} // namespace kb

#endif // KB_SUPPORT_TENSOR_H
