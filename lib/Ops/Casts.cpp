// Copies, changes of element type, and linear quantisation.

#include "Pointwise.h"

#include "kb/Support/FloatFormat.h"

using namespace kb;
using namespace kb::ops;

/// `source` as the type that the attribute `type` names, or as it is.
static Body castTo(StringRef source, StringRef type) {
  return [=](const Call &call) -> Expected<Tensors> {
    Tensor x = call.tensor(source);
    KB_ASSIGN(DType dtype, call.dtype(type, x.dtype()));
    return Tensors{convert(x, dtype)};
  };
}

/// ONNX's rounding to a float of 8 bits: what is too large becomes the greatest
/// number if it `saturates`, and otherwise infinity or NaN.
static Val toFloat8(const Val &x, DType dtype, bool saturates) {
  Val wide = isFloat(x.dtype) ? x.wide() : x.to(DType::F32);
  double greatest = (dtype == DType::E4M3 ? kE4M3 : kE5M2).greatest();
  if (saturates)
    wide = clamp(wide, -greatest, greatest);
  return {create<arith::TruncFOp>(typeOf(dtype), wide.value), dtype};
}

static Tensors onnxCast(const Call &call, DType dtype) {
  Tensor x = call.tensor("input");
  if (!isFloat8(dtype) || dtype == x.dtype())
    return {convert(x, dtype)};
  return {map(x.shape(), dtype, [&](Idxs i) {
    return toFloat8(x(i), dtype, call.integer("saturate", 1) != 0);
  })};
}

static Expected<Tensors> bitCast(const Call &call) {
  Tensor x = call.tensor("input");
  KB_ASSIGN(DType dtype, call.dtype("to"));
  if (byteWidth(dtype) != byteWidth(x.dtype()))
    return invalid("'to' is {0}, must be as wide as the {1} of 'input'",
                   toString(dtype), toString(x.dtype()));
  if (dtype == x.dtype())
    return Tensors{x};
  // A bool is read as its byte, of which 0 is false, and no other.
  auto asBits = [](DType type) {
    return type == DType::Bool ? DType::U8 : type;
  };
  return Tensors{map(x.shape(), dtype, [&](Idxs i) {
    Value bits = x(i).to(asBits(x.dtype())).value;
    return Val{create<arith::BitcastOp>(typeOf(asBits(dtype)), bits),
               asBits(dtype)};
  })};
}

static Expected<Tensors> dropout(const Call &call) {
  double ratio = call.real("ratio", 0.5);
  if (call.flag("training_mode") && ratio != 0)
    return unsupported("'training_mode' is true, which needs random numbers");
  Tensor data = call.tensor("data");
  return Tensors{data, full(data.shape(), DType::Bool, 1)};
}

namespace {
/// Where the scale and the zero point of an element lie: there is one for the
/// tensor, for each position of an axis, or for each block along an axis.
struct Granularity {
  std::optional<int64_t> axis;
  int64_t block = 0;

  /// 0 for a tensor that is absent.
  Val read(const Tensor &tensor, Idxs i) const {
    if (!tensor)
      return constant(0, DType::I32);
    if (!axis)
      return tensor(IdxList(tensor.rank(), Idx(0)));
    if (block == 0)
      return tensor(i[*axis]);
    IdxList blocked(i);
    blocked[*axis] = i[*axis] / block;
    return tensor(blocked);
  }
};
} // namespace

static Expected<Granularity> granularityOf(const Call &call, StringRef scale,
                                           StringRef zeroPoint) {
  Tensor x = call.tensor("x");
  KB_ASSIGN(Shape block, call.sizes("block_size", 1, 0));
  if (call.tensor(scale).numElements() == 1 && block[0] == 0) {
    KB_TRY(call.requireSingle(zeroPoint));
    return Granularity();
  }
  KB_ASSIGN(int64_t axis, call.axis("axis", x.rank(), 1));
  Shape shape = {x.size(axis)};
  if (block[0] != 0) {
    shape = Shape(x.shape());
    shape[axis] = llvm::divideCeilSigned(shape[axis], block[0]);
  }
  KB_TRY(call.requireShape(scale, shape));
  KB_TRY(call.requireShape(zeroPoint, shape));
  return Granularity{axis, block[0]};
}

/// 0 is ONNX's number for a type that is left open.
static Expected<DType> optionalType(const Call &call, StringRef name,
                                    DType otherwise) {
  if (call.has(name) && !isa<mlir::StringAttr>(call.attrs.lookup(name)) &&
      !call.flag(name))
    return otherwise;
  return call.dtype(name, otherwise);
}

static Val quantized(const Val &quotient, const Val &zeroPoint, DType dtype) {
  Val low = lowest(dtype), high = highest(dtype);
  return clamp(roundEven(quotient) + zeroPoint, low, high).to(dtype);
}

static Expected<Tensors> quantize(const Call &call) {
  Tensor x = call.tensor("x"), scale = call.tensor("y_scale"),
         zero = call.tensor("y_zero_point");
  KB_ASSIGN(Granularity at, granularityOf(call, "y_scale", "y_zero_point"));
  KB_ASSIGN(DType dtype, optionalType(call, "output_dtype",
                                      zero ? zero.dtype() : DType::U8));
  if (zero && !isFloat8(zero.dtype()))
    KB_TRY(call.requireInteger("y_zero_point"));
  KB_TRY(call.requireType("y_zero_point", dtype));
  if ((isFloat(dtype) && !isFloat8(dtype)) || dtype == DType::Bool)
    return invalid(
        "'output_dtype' is {0}, must be an integer or a float of 8 bits",
        toString(dtype));
  KB_ASSIGN(DType precision, optionalType(call, "precision", scale.dtype()));
  if (!isFloat(precision))
    precision = DType::F64;
  return Tensors{map(x.shape(), dtype, [&](Idxs i) {
    Val element = x(i);
    Val quotient = quotientIn(precision, element, at.read(scale, i));
    if (!isFloat8(dtype))
      return quantized(quotient, at.read(zero, i), dtype);
    return toFloat8(zero ? quotient + at.read(zero, i) : quotient, dtype,
                    call.integer("saturate", 1) != 0);
  })};
}

static Expected<Tensors> dequantize(const Call &call) {
  Tensor x = call.tensor("x"), scale = call.tensor("x_scale");
  if (!isFloat8(x.dtype()))
    KB_TRY(call.requireInteger("x"));
  KB_TRY(call.requireFloat("x_scale"));
  KB_TRY(call.requireType("x_zero_point", x.dtype()));
  KB_ASSIGN(Granularity at, granularityOf(call, "x_scale", "x_zero_point"));
  KB_ASSIGN(DType dtype, optionalType(call, "output_dtype", scale.dtype()));
  return Tensors{map(x.shape(), dtype, [&](Idxs i) {
    Val level = x(i).to(byteWidth(x.dtype()) < 4 ? accumulatorFor(x.dtype())
                                                 : DType::I64);
    if (Tensor zero = call.tensor("x_zero_point"))
      level = level - at.read(zero, i);
    return level * at.read(scale, i);
  })};
}

static Expected<Tensors> quantizeDynamically(const Call &call) {
  KB_TRY(call.requireType("x", DType::F32));
  Tensor x = call.tensor("x");
  Tensors ends =
      reduce({{Combiner::Min, DType::F32}, {Combiner::Max, DType::F32}}, {},
             x.shape(), [&](Idxs, Idxs k) { return Vals(2, x(k)); });
  Tensor scale = map({}, DType::F32, [&](Idxs i) {
    Val low = min(ends[0](i), 0);
    Val span = max(ends[1](i), 0).to(DType::F64) - low;
    Val step = quotientIn(DType::F32, span, constant(255, DType::F32));
    return select(span == 0, 1, step);
  });
  Tensor zero = map({}, DType::U8, [&](Idxs i) {
    Val low = min(ends[0](i), 0);
    return clamp(roundEven(-quotientIn(DType::F32, low, scale(i))), 0, 255);
  });
  Tensor y = map(x.shape(), DType::U8, [&](Idxs i) {
    Val element = x(i);
    Val quotient = quotientIn(DType::F32, element, scale({}));
    return quantized(quotient, zero({}), DType::U8);
  });
  return Tensors{y, scale, zero};
}

void ops::registerCasts(Registry &registry) {
  // `round_mode` concerns only a type that kb lacks.
  registry.add(
      "onnx.Cast",
      "input, to: dtype, saturate: int?, round_mode: string? -> output",
      [](const Call &call) -> Expected<Tensors> {
        KB_ASSIGN(DType dtype, call.dtype("to"));
        return onnxCast(call, dtype);
      });
  registry.add(
      "onnx.CastLike",
      "input, target_type, saturate: int?, round_mode: string? -> output",
      [](const Call &call) -> Expected<Tensors> {
        return onnxCast(call, call.tensor("target_type").dtype());
      });
  registry.add("onnx.BitCast", "input, to: dtype -> output", bitCast);
  registry.add("onnx.Identity", "input -> output", castTo("input", ""));
  registry.add("onnx.Dropout",
               "data, ratio: const float?, training_mode: const int?, "
               "seed: int? -> output, mask",
               dropout);
  registry.add("onnx.QuantizeLinear",
               "x, y_scale, y_zero_point?, axis: int?, block_size: int?, "
               "output_dtype: dtype?, precision: dtype?, saturate: int? -> y",
               quantize);
  registry.add("onnx.DequantizeLinear",
               "x, x_scale, x_zero_point?, axis: int?, block_size: int?, "
               "output_dtype: dtype? -> y",
               dequantize);
  registry.add("onnx.DynamicQuantizeLinear", "x -> y, y_scale, y_zero_point",
               quantizeDynamically);

  registry.add("aten._to_copy",
               "self, dtype: dtype?, layout: ignored, device: ignored, "
               "pin_memory: ignored, non_blocking: ignored, "
               "memory_format: ignored -> output",
               castTo("self", "dtype"));
}
