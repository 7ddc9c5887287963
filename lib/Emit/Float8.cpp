#include "kb/Emit/Float8.h"
#include "kb/Support/FloatFormat.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/TypeUtilities.h"

#include <cmath>

using namespace mlir;
using namespace kb;

bool kb::isFloat8(Type type) {
  return isa<Float8E4M3FNType, Float8E5M2Type>(getElementTypeOrSelf(type));
}

static FloatFormat formatOf(Type type) {
  auto real = cast<FloatType>(getElementTypeOrSelf(type));
  auto precision = static_cast<int>(real.getFPMantissaWidth());
  return {static_cast<int>(real.getWidth()) - precision, precision - 1,
          !isa<Float8E4M3FNType>(real)};
}

Value kb::reinterpret(Emitter &out, Value value, Type type) {
  if (auto cast = value.getDefiningOp<vector::BitCastOp>();
      cast && cast.getSource().getType() == type)
    return cast.getSource();
  if (!isa<VectorType>(value.getType())) {
    if (!isa<VectorType>(type))
      return out.make<arith::BitcastOp>(type, value);
    value = out.make<vector::FromElementsOp>(
        VectorType::get({1}, value.getType()), value);
  }
  if (isa<VectorType>(type))
    return out.make<vector::BitCastOp>(type, value);
  return out.make<vector::ExtractOp>(
      out.make<vector::BitCastOp>(VectorType::get({1}, type), value), 0);
}

Value kb::pickBytes(Emitter &out, Value low, Value high,
                    ArrayRef<int64_t> which) {
  auto bytes = VectorType::get({4}, out.builder.getI8Type());
  Value first = reinterpret(out, low, bytes),
        second = reinterpret(out, high, bytes);
  return reinterpret(out, out.make<vector::ShuffleOp>(first, second, which),
                     low.getType());
}

/// The exponent and the fraction move to their places, and a multiplication
/// mends the bias, for subnormals too.
Value kb::widenFloat8(Emitter &out, Value word, Type from, Type to) {
  FloatFormat narrow = formatOf(from), wide = formatOf(to);
  auto pair = dyn_cast<VectorType>(to);
  // A pattern of 16 bits, at the top of each lane.
  auto each = [&](uint32_t bits) {
    return out.i32(static_cast<int32_t>(bits << 16 | (pair ? bits : 0)));
  };
  int shift = wide.exponentBits - narrow.exponentBits;
  if (shift == 0)
    return reinterpret(out, out.make<arith::AndIOp>(word, each(0xff00)), to);
  Value magnitude = out.make<arith::ShRUIOp>(
      out.make<arith::AndIOp>(word, each(0x7f00)), out.i32(shift));
  // What is not finite carries into the next bit, which fills the exponent.
  Value carry = out.make<arith::AndIOp>(
      out.make<arith::AddIOp>(magnitude,
                              each((0x80 - narrow.overflow()) << 8 >> shift)),
      each(0x8000 >> shift));
  Value top = out.make<arith::MulIOp>(carry, out.i32((1 << shift) - 1));
  Value sign = out.make<arith::AndIOp>(word, each(0x8000));
  Value bits =
      out.make<arith::OrIOp>(out.make<arith::OrIOp>(magnitude, top), sign);
  TypedAttr factor = FloatAttr::get(getElementTypeOrSelf(to),
                                    std::exp2(wide.bias() - narrow.bias()));
  if (pair)
    factor = DenseElementsAttr::get(pair, Attribute(factor));
  return out.make<arith::MulFOp>(reinterpret(out, bits, to),
                                 out.constant(factor));
}

Value kb::roundToFloat8(Emitter &out, Value wide, Type to) {
  using Test = arith::CmpIPredicate;
  Type real = wide.getType();
  FloatFormat from = formatOf(real), narrow = formatOf(to);
  unsigned width = real.getIntOrFloatBitWidth();
  Type word = out.builder.getIntegerType(width), byte = out.builder.getI8Type();
  auto number = [&](int64_t value) { return out.integer(word, value); };
  auto exponent = [&](int64_t biased) { return biased << from.fractionBits; };
  auto bitsOf = [&](Value each) {
    return out.make<arith::BitcastOp>(word, each);
  };
  Value magnitude =
      out.make<arith::AndIOp>(bitsOf(wide), number(llvm::maxIntN(width)));

  // To nearest, and ties to even.
  int dropped = from.fractionBits - narrow.fractionBits,
      rebias = from.bias() - narrow.bias();
  Value odd = out.make<arith::AndIOp>(
      out.make<arith::ShRUIOp>(magnitude, number(dropped)), number(1));
  Value raised = out.make<arith::AddIOp>(
      magnitude, number((int64_t(1) << (dropped - 1)) - 1 - exponent(rebias)));
  Value normal = out.make<arith::MinUIOp>(
      out.make<arith::ShRUIOp>(out.make<arith::AddIOp>(raised, odd),
                               number(dropped)),
      number(narrow.overflow()));
  // The last place of this sum is the step between subnormals.
  Value subnormal = bitsOf(out.make<arith::AddFOp>(
      out.make<arith::BitcastOp>(real, magnitude),
      out.real(real, std::exp2(dropped + 1 - narrow.bias()))));

  Value isSmall = out.make<arith::CmpIOp>(Test::ult, magnitude,
                                          number(exponent(rebias + 1)));
  Value isNan = out.make<arith::CmpFOp>(arith::CmpFPredicate::UNO, wide, wide);
  Value bits =
      out.select(isNan, number(0x7f), out.select(isSmall, subnormal, normal));
  Value sign = out.make<arith::AndIOp>(
      out.make<arith::ShRUIOp>(bitsOf(wide), number(width - 8)), number(0x80));
  return out.make<arith::TruncIOp>(byte, out.make<arith::OrIOp>(bits, sign));
}
