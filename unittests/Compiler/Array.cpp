#include "Array.h"

#include "llvm/ADT/APFloat.h"

using namespace kb;
using namespace kb::test;
using llvm::APFloat;

double Array::at(ArrayRef<int64_t> index) const {
  int64_t position = 0;
  for (size_t axis = 0; axis < index.size(); ++axis)
    position =
        position * shape()[axis] + (shape()[axis] == 1 ? 0 : index[axis]);
  return values[position];
}

void test::forEachIndex(ArrayRef<int64_t> shape,
                        llvm::function_ref<void(const Shape &)> visit) {
  Shape index(shape.size(), 0);
  for (int64_t left = product(shape); left > 0; --left) {
    visit(index);
    for (size_t axis = shape.size(); axis-- > 0;) {
      if (++index[axis] < shape[axis])
        break;
      index[axis] = 0;
    }
  }
}

static const llvm::fltSemantics &semanticsOf(DType dtype) {
  return dtype == DType::F16    ? APFloat::IEEEhalf()
         : dtype == DType::BF16 ? APFloat::BFloat()
         : dtype == DType::F32  ? APFloat::IEEEsingle()
                                : APFloat::IEEEdouble();
}

uint64_t test::encode(double value, DType dtype) {
  if (!isFloat(dtype))
    return static_cast<int64_t>(value) &
           llvm::maskTrailingOnes<uint64_t>(8 * byteWidth(dtype));
  APFloat real(value);
  bool losesInfo = false;
  real.convert(semanticsOf(dtype), APFloat::rmNearestTiesToEven, &losesInfo);
  return real.bitcastToAPInt().getZExtValue();
}

double test::decode(uint64_t bits, DType dtype) {
  unsigned width = 8 * byteWidth(dtype);
  if (isFloat(dtype))
    return APFloat(semanticsOf(dtype), llvm::APInt(width, bits))
        .convertToDouble();
  return isSignedInteger(dtype)
             ? static_cast<double>(llvm::SignExtend64(bits, width))
             : static_cast<double>(bits);
}
