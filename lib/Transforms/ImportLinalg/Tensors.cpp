// The tensor dialect, and arith and math on tensors. Each operation is a map.

#include "Import.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace kb;
using namespace kb::upstream;

/// Gives `inside` where a point of `op` lies in the box of `offsets`, `sizes`
/// and `strides`, and `outside` elsewhere.
static Value overlay(Operation *op, ArrayRef<OpFoldResult> offsets,
                     ArrayRef<int64_t> sizes, ArrayRef<int64_t> strides,
                     function_ref<Value(Scalars &, Point)> inside,
                     function_ref<Value(Scalars &, const Indices &)> outside) {
  Value result = op->getResult(0);
  return mapLike(result, [&](Scalars &scalars, const Indices &at) {
    if (product(sizes) == 0)
      return outside(scalars, at);
    Emitter &out = scalars.out;
    Point point{{}, out.boolean(true)};
    for (auto [index, size, offset, count, stride] :
         llvm::zip_equal(at, shapeOf(result), offsets, sizes, strides)) {
      int64_t span = (count - 1) * stride + 1;
      Index distance = index - scalars.index(offset, size - span + 1);
      point.guard = out.both(point.guard, out.inRange(distance, 0, span));
      point.guard = out.both(point.guard, out.equal(distance % stride, 0));
      point.indices.push_back(distance / stride);
    }
    Value element = inside(scalars, point);
    return out.select(point.guard, element, outside(scalars, at));
  });
}

static Error checkSlice(OffsetSizeAndStrideOpInterface slice, Value whole) {
  for (auto [count, stride, size] : llvm::zip_equal(
           slice.getStaticSizes(), slice.getStaticStrides(), shapeOf(whole)))
    if (count < 0 || stride <= 0 || count > size ||
        (count > 1 && stride > (size - 1) / (count - 1)))
      return unsupported("{0} must have constant sizes and positive constant "
                         "strides, which fit its tensor",
                         slice->getName().getStringRef());
  return Error::success();
}

static Expected<Value> extractSlice(tensor::ExtractSliceOp op) {
  KB_TRY(checkSlice(op, op.getSource()));
  OpBuilder builder(op);
  return buildMap(
      builder, op.getLoc(), op.getType(), op.getStaticSizes(),
      [&](Emitter &out, Indices at) {
        Scalars scalars(out);
        for (auto [index, size, offset, count, stride] :
             llvm::zip_equal(at, shapeOf(op.getSource()), op.getMixedOffsets(),
                             op.getStaticSizes(), op.getStaticStrides()))
          index = scalars.index(offset, size - (count - 1) * stride) +
                  index * stride;
        return readAt(out, op.getSource(), at);
      });
}

static Expected<Value> insertSlice(tensor::InsertSliceOp op) {
  KB_TRY(checkSlice(op, op.getDest()));
  auto inside = [&](Scalars &scalars, const Point &point) {
    llvm::SmallBitVector dropped = op.getDroppedDims();
    Indices at;
    for (auto [axis, index] : llvm::enumerate(point.indices))
      if (!dropped[axis])
        at.push_back(index);
    return readAt(scalars.out, op.getSource(), at, point.guard);
  };
  return overlay(op, op.getMixedOffsets(), op.getStaticSizes(),
                 op.getStaticStrides(), inside,
                 [&](Scalars &scalars, const Indices &at) {
                   return readAt(scalars.out, op.getDest(), at);
                 });
}

static Value insert(tensor::InsertOp op) {
  Shape ones(op.getIndices().size(), 1);
  return overlay(
      op, getAsOpFoldResult(ValueRange(op.getIndices())), ones, ones,
      [&](Scalars &scalars, const Point &) {
        return scalars.value(op.getScalar());
      },
      [&](Scalars &scalars, const Indices &at) {
        return readAt(scalars.out, op.getDest(), at);
      });
}

static Expected<Value> pad(tensor::PadOp op) {
  std::optional<SmallVector<int64_t>> low =
      getConstantIntValues(op.getMixedLowPad());
  if (!low || !llvm::all_of(*low, llvm::isInt<32>))
    return unsupported("tensor.pad must pad by constants below 2^31");
  if (!op.getConstantPaddingValue())
    return unsupported("tensor.pad must pad with one value");
  return mapLike(op, [&](Scalars &scalars, Indices at) {
    Emitter &out = scalars.out;
    Value padding = scalars.value(op.getConstantPaddingValue());
    Value inside = out.boolean(true);
    for (auto [index, before, size] :
         llvm::zip_equal(at, *low, shapeOf(op.getSource()))) {
      index = index - before;
      inside = out.both(inside, out.inRange(index, 0, size));
    }
    Value element = readAt(out, op.getSource(), at, inside);
    // Where the guard fails the read gives zero, so a product can copy it.
    return padding == out.zero(padding.getType())
               ? element
               : out.select(inside, element, padding);
  });
}

static Value concat(tensor::ConcatOp op) {
  return mapLike(op, [&](Scalars &scalars, Indices at) {
    Emitter &out = scalars.out;
    Index &index = at[op.getDim()];
    Value element;
    for (Value part : op.getInputs()) {
      int64_t size = shapeOf(part)[op.getDim()];
      Value inside = out.inRange(index, 0, size);
      Value own = readAt(out, part, at, inside);
      element = element ? out.select(inside, own, element) : own;
      index = index - size;
    }
    return element;
  });
}

static Value fromElements(tensor::FromElementsOp op) {
  return mapLike(op, [&](Scalars &scalars, const Indices &at) {
    Index position = linearize(at, shapeOf(op));
    Value element = scalars.value(op.getElements()[0]);
    for (auto [place, each] : llvm::enumerate(op.getElements()))
      element = scalars.out.select(scalars.out.equal(position, place),
                                   scalars.value(each), element);
    return element;
  });
}

static Expected<Value> reshape(Operation *op) {
  Value source = op->getOperand(0), result = op->getResult(0);
  if (product(shapeOf(source)) != product(shapeOf(result)))
    return invalid("{0} must keep the number of elements",
                   op->getName().getStringRef());
  return mapLike(result, [&](Scalars &scalars, const Indices &at) {
    return readAt(scalars.out, source,
                  regroup(at, shapeOf(result), shapeOf(source)));
  });
}

/// By way of the same operation on scalars.
static Value elementwise(OpResult result) {
  Operation *op = result.getOwner();
  return mapLike(result, [&](Scalars &scalars, const Indices &at) {
    for (Value operand : op->getOperands())
      if (isa<ShapedType>(operand.getType()))
        scalars.bind(operand, readAt(scalars.out, operand, at));
    OwningOpRef<Operation *> scalar = op->clone();
    scalar.get()->getResult(0).setType(scalarTypeOf(result.getType()));
    return scalars.value(scalar.get()->getResult(0));
  });
}

Expected<Value> upstream::importTensorOp(OpResult result) {
  Operation *op = result.getOwner();
  if (op->hasTrait<OpTrait::Elementwise>() && op->getNumResults() == 1)
    return elementwise(result);
  return llvm::TypeSwitch<Operation *, Expected<Value>>(op)
      .Case([&](arith::ConstantOp constant) {
        return mapLike(result, [&](Scalars &scalars, const Indices &) {
          auto splat = cast<SplatElementsAttr>(constant.getValue());
          return scalars.out.constant(splat.getSplatValue<TypedAttr>());
        });
      })
      .Case([&](tensor::SplatOp splat) {
        return mapLike(result, [&](Scalars &scalars, const Indices &) {
          return scalars.value(splat.getInput());
        });
      })
      .Case([&](tensor::GenerateOp generate) {
        return mapLike(result, [&](Scalars &scalars, const Indices &at) {
          scalars.bind(generate.getBody().getArguments(), at);
          scalars.copyAssertions(generate.getBody().front());
          return scalars.value(yieldedBy(generate.getBody().front())[0]);
        });
      })
      .Case<tensor::CastOp, tensor::CollapseShapeOp, tensor::ExpandShapeOp,
            tensor::ReshapeOp>(reshape)
      .Case<tensor::ExtractSliceOp>(extractSlice)
      .Case<tensor::InsertSliceOp>(insertSlice)
      .Case<tensor::InsertOp>(insert)
      .Case<tensor::PadOp>(pad)
      .Case<tensor::ConcatOp>(concat)
      .Case<tensor::FromElementsOp>(fromElements)
      .Default([](Operation *other) {
        return unsupported("kb cannot lower {0}",
                           other->getName().getStringRef());
      });
}
