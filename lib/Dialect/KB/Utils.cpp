// Types, domains and combiners of the kb dialect.

#include "kb/Dialect/KB/KB.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace kb;

FailureOr<Target> kb::targetOf(Operation *op) {
  auto module = dyn_cast<ModuleOp>(op);
  if (!module)
    module = op->getParentOfType<ModuleOp>();
  auto arch = module->getAttrOfType<StringAttr>(kTargetAttr);
  Expected<Target> target = Target::forArch(arch ? arch.getValue() : "sm_90a");
  if (!target)
    return module.emitError(llvm::toString(target.takeError()));
  if (auto sms = module->getAttrOfType<IntegerAttr>(kSmsAttr))
    target->numSms = std::max(1, static_cast<int>(sms.getInt()));
  return *target;
}

void kb::setTarget(ModuleOp module, const Target &target) {
  Builder builder(module);
  module->setAttr(kTargetAttr, builder.getStringAttr(target.arch));
  module->setAttr(kSmsAttr, builder.getI64IntegerAttr(target.numSms));
}

Type kb::elementTypeFor(DType dtype, MLIRContext *context) {
  Builder builder(context);
  switch (dtype) {
  case DType::Bool:
    return builder.getI1Type();
  case DType::F16:
    return builder.getF16Type();
  case DType::BF16:
    return builder.getBF16Type();
  case DType::F32:
    return builder.getF32Type();
  case DType::F64:
    return builder.getF64Type();
  case DType::E4M3:
    return Float8E4M3FNType::get(context);
  case DType::E5M2:
    return Float8E5M2Type::get(context);
  default:
    return IntegerType::get(context, 8 * byteWidth(dtype),
                            isSignedInteger(dtype) ? IntegerType::Signless
                                                   : IntegerType::Unsigned);
  }
}

std::optional<DType> kb::dtypeOf(Type element) {
  if (element.isInteger(1))
    return element.isSignlessInteger() ? std::optional(DType::Bool)
                                       : std::nullopt;
  for (int i = static_cast<int>(kLastDType); i > 0; --i)
    if (elementTypeFor(static_cast<DType>(i), element.getContext()) == element)
      return static_cast<DType>(i);
  return std::nullopt;
}

Type kb::scalarTypeOf(Type tensorOrElement) {
  Type element = getElementTypeOrSelf(tensorOrElement);
  if (element.isUnsignedInteger())
    return IntegerType::get(element.getContext(),
                            element.getIntOrFloatBitWidth());
  return element;
}

Type kb::storageTypeOf(Type tensorOrElement) {
  Type scalar = scalarTypeOf(tensorOrElement);
  return scalar.isInteger(1) ? IntegerType::get(scalar.getContext(), 8)
                             : scalar;
}

int64_t kb::byteWidth(Type tensorOrElement) {
  return storageTypeOf(tensorOrElement).getIntOrFloatBitWidth() / 8;
}

RankedTensorType kb::tensorTypeFor(const TensorSpec &spec,
                                   MLIRContext *context) {
  Attribute layout;
  if (spec.offset != 0 || !spec.isContiguous())
    layout = LayoutAttr::get(
        context, DenseI64ArrayAttr::get(context, spec.strides), spec.offset);
  return RankedTensorType::get(spec.shape, elementTypeFor(spec.dtype, context),
                               layout);
}

TensorSpec kb::specOf(Type tensor) {
  auto type = cast<RankedTensorType>(tensor);
  auto spec = TensorSpec::rowMajor(
      dtypeOf(type.getElementType()).value_or(DType::U8), type.getShape());
  if (auto layout = llvm::dyn_cast_or_null<LayoutAttr>(type.getEncoding())) {
    spec.strides = Shape(layout.getStrides().asArrayRef());
    spec.offset = layout.getOffset();
  }
  return spec;
}

ArrayRef<int64_t> kb::shapeOf(Value tensor) {
  return cast<ShapedType>(tensor.getType()).getShape();
}

bool kb::isPrimitive(Operation *op) {
  return llvm::isa_and_nonnull<PrimitiveOpInterface>(op);
}

bool kb::isAnchor(Operation *op) { return op && op->hasTrait<Anchor>(); }

ArrayRef<int64_t> kb::domainOf(Operation *primitive) {
  return cast<PrimitiveOpInterface>(primitive).getDomain();
}

Shape kb::iterationShapeOf(Operation *primitive) {
  Shape shape(domainOf(primitive));
  llvm::append_range(shape, cast<PrimitiveOpInterface>(primitive).getInner());
  return shape;
}

Block *kb::addBody(Region &region) {
  Operation *op = region.getParentOp();
  Block &body = region.emplaceBlock();
  for (size_t i = iterationShapeOf(op).size(); i > 0; --i)
    body.addArgument(IndexType::get(op->getContext()), op->getLoc());
  return &body;
}

ValueRange kb::yieldedBy(Block &body) { return body.back().getOperands(); }

Value kb::innerOf(Value result) {
  auto kernel = cast<KernelOp>(result.getDefiningOp());
  return yieldedBy(*kernel.getBody())[cast<OpResult>(result).getResultNumber()];
}

SmallVector<Combiner> kb::combinersOf(ArrayAttr attr) {
  SmallVector<Combiner> combiners;
  for (auto each : attr.getAsRange<CombinerAttr>())
    combiners.push_back(each.getValue());
  return combiners;
}

ArrayAttr kb::combinersAttr(ArrayRef<Combiner> combiners,
                            MLIRContext *context) {
  SmallVector<Attribute> attrs;
  for (Combiner combiner : combiners)
    attrs.push_back(CombinerAttr::get(context, combiner));
  return ArrayAttr::get(context, attrs);
}

TypedAttr kb::identityOf(Combiner combiner, Type type) {
  if (auto real = dyn_cast<FloatType>(type)) {
    if (combiner == Combiner::Add || combiner == Combiner::Mul)
      return FloatAttr::get(type, combiner == Combiner::Mul ? 1.0 : 0.0);
    auto farthest =
        isa<Float8E4M3FNType>(real) ? APFloat::getLargest : APFloat::getInf;
    return FloatAttr::get(
        type, farthest(real.getFloatSemantics(), combiner == Combiner::Max));
  }
  unsigned bits = type.getIntOrFloatBitWidth();
  switch (combiner) {
  case Combiner::Add:
  case Combiner::UMax:
    return IntegerAttr::get(type, APInt::getZero(bits));
  case Combiner::Mul:
    return IntegerAttr::get(type, APInt(bits, 1));
  case Combiner::Max:
    return IntegerAttr::get(type, APInt::getSignedMinValue(bits));
  case Combiner::Min:
  case Combiner::Arg:
    return IntegerAttr::get(type, APInt::getSignedMaxValue(bits));
  case Combiner::UMin:
    return IntegerAttr::get(type, APInt::getAllOnes(bits));
  }
  llvm_unreachable("unknown combiner");
}
