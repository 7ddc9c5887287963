#include "kb/Support/Tensor.h"

#include "kb/Support/Words.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/MathExtras.h"

#include <array>

using namespace kb;

namespace {
struct DTypeInfo {
  int64_t bytes;
  std::array<StringRef, 4> names;
};
} // namespace

static const DTypeInfo &infoOf(DType type) {
  static const std::array<DTypeInfo, 15> table = {{
      {1, {"bool", "b8", "i1", "boolean"}},
      {1, {"int8", "i8"}},
      {2, {"int16", "i16", "short"}},
      {4, {"int32", "i32", "int"}},
      {8, {"int64", "i64", "long"}},
      {1, {"uint8", "u8", "ui8"}},
      {2, {"uint16", "u16", "ui16"}},
      {4, {"uint32", "u32", "ui32"}},
      {8, {"uint64", "u64", "ui64"}},
      {2, {"float16", "f16", "half", "fp16"}},
      {2, {"bfloat16", "bf16"}},
      {4, {"float32", "f32", "float", "fp32"}},
      {8, {"float64", "f64", "double", "fp64"}},
      {1, {"float8_e4m3fn", "f8e4m3fn", "e4m3", "float8e4m3fn"}},
      {1, {"float8_e5m2", "f8e5m2", "e5m2", "float8e5m2"}},
  }};
  return table[static_cast<size_t>(type)];
}

int64_t kb::byteWidth(DType type) { return infoOf(type).bytes; }

bool kb::isFloat(DType type) { return type >= DType::F16; }

bool kb::isSignedInteger(DType type) {
  return type >= DType::I8 && type <= DType::I64;
}

StringRef kb::toString(DType type) { return infoOf(type).names[0]; }

std::optional<DType> kb::parseDType(StringRef name) {
  name = name.trim();
  for (StringRef library : {"torch.", "np.", "numpy."})
    name.consume_front_insensitive(library);
  if (name.empty())
    return std::nullopt;
  for (int i = 0; i <= static_cast<int>(kLastDType); ++i)
    for (StringRef known : infoOf(static_cast<DType>(i)).names)
      if (name.equals_insensitive(known))
        return static_cast<DType>(i);
  return std::nullopt;
}

std::string kb::dtypeHint(StringRef word) {
  SmallVector<StringRef> known;
  for (int i = 0; i <= static_cast<int>(kLastDType); ++i)
    llvm::copy_if(infoOf(static_cast<DType>(i)).names,
                  std::back_inserter(known),
                  [](StringRef name) { return !name.empty(); });
  return hint(word.substr(word.rfind('.') + 1), known);
}

int64_t kb::product(ArrayRef<int64_t> sizes) {
  int64_t result = 1;
  for (int64_t size : sizes)
    if (llvm::MulOverflow(result, size, result))
      result = std::numeric_limits<int64_t>::max();
  return result;
}

Shape kb::rowMajorStrides(ArrayRef<int64_t> shape) {
  Shape strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis > 1; --axis)
    strides[axis - 2] =
        product({strides[axis - 1], std::max<int64_t>(shape[axis - 1], 1)});
  return strides;
}

std::string kb::toString(ArrayRef<int64_t> list) {
  return llvm::formatv("[{0}]", llvm::make_range(list.begin(), list.end()));
}

TensorSpec TensorSpec::rowMajor(DType dtype, ArrayRef<int64_t> shape) {
  return {dtype, Shape(shape), rowMajorStrides(shape), 0};
}

int64_t TensorSpec::storageElements() const {
  if (numElements() == 0)
    return 0;
  int64_t last = offset;
  for (auto [size, stride] : llvm::zip_equal(shape, strides))
    last += (size - 1) * stride;
  return last + 1;
}

bool TensorSpec::isContiguous() const {
  Shape dense = rowMajorStrides(shape);
  for (size_t axis = 0; axis < shape.size(); ++axis)
    if (shape[axis] > 1 && strides[axis] != dense[axis])
      return numElements() == 0;
  return true;
}

bool TensorSpec::isDense() const {
  SmallVector<std::pair<int64_t, int64_t>, 6> axes;
  for (size_t axis = 0; axis < shape.size(); ++axis)
    if (shape[axis] > 1)
      axes.emplace_back(strides[axis], shape[axis]);
  std::ranges::sort(axes);
  int64_t next = 1;
  for (auto [stride, size] : axes) {
    if (stride != next)
      return numElements() == 0;
    next *= size;
  }
  return true;
}

Error TensorSpec::validate() const {
  if (shape.size() > kMaxRank)
    return invalid("'shape' has rank {0}, must be at most {1}", shape.size(),
                   kMaxRank);
  int64_t count = 1;
  for (int64_t size : shape) {
    if (size < 0)
      return invalid("'shape' is {0}, must have no negative size",
                     toString(shape));
    count = product({count, std::max<int64_t>(size, 1)});
  }
  if (count > kMaxElements)
    return invalid("'shape' is {0}, too large for memory: must hold at most "
                   "2^46 elements",
                   toString(shape));
  if (strides.size() != shape.size())
    return invalid("'strides' is {0}, must have {1} entries", toString(strides),
                   shape.size());
  if (offset < 0 || offset > kMaxElements)
    return invalid("'offset' is {0}, must be in [0, 2^46]", offset);
  for (auto [size, stride] : llvm::zip_equal(shape, strides))
    if (stride < 0 ||
        product({std::max<int64_t>(size - 1, 0), stride}) > kMaxElements)
      return invalid("'strides' is {0}, must not be negative or reach past "
                     "2^46 elements",
                     toString(strides));
  return Error::success();
}
