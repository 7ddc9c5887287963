// Scalar code, from the regions of upstream operations and from around them.

#include "Import.h"

#include "kb/Analysis/Locations.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace kb;
using namespace kb::upstream;
using Compare = arith::CmpIPredicate;

/// Products of two such numbers cannot overflow the index algebra.
static constexpr int64_t kLargestAffine = int64_t(1) << 31;

/// By name, since linalg's header takes long to compile.
static bool isLoopIndex(Operation *op) {
  return op->getName().getStringRef() == "linalg.index";
}

bool upstream::isPlainAffine(AffineMap map) {
  bool isPlain = map.getNumSymbols() == 0;
  map.walkExprs([&](AffineExpr expr) {
    if (auto constant = dyn_cast<AffineConstantExpr>(expr))
      isPlain &= constant.getValue() > -kLargestAffine &&
                 constant.getValue() < kLargestAffine;
    auto binary = dyn_cast<AffineBinaryOpExpr>(expr);
    if (!binary || expr.getKind() == AffineExprKind::Add)
      return;
    auto factor = dyn_cast<AffineConstantExpr>(binary.getRHS());
    isPlain &= factor &&
               (expr.getKind() == AffineExprKind::Mul || factor.getValue() > 0);
  });
  return isPlain;
}

/// With its symbols as further dimensions.
static AffineMap mapOf(affine::AffineApplyOp apply) {
  AffineMap map = apply.getAffineMap();
  SmallVector<AffineExpr> symbols;
  for (unsigned at = map.getNumDims(); at < map.getNumInputs(); ++at)
    symbols.push_back(getAffineDimExpr(at, map.getContext()));
  return map.replaceDimsAndSymbols({}, symbols, map.getNumInputs(), 0);
}

Error upstream::checkScalarOp(Operation *op) {
  StringRef name = op->getName().getStringRef();
  for (Type type : op->getResultTypes())
    if (!type.isIndex() && !dtypeOf(type))
      return unsupported("{0} gives {1}, must give an index or one of kb's "
                         "element types",
                         name, type);
  if (auto dim = dyn_cast<tensor::DimOp>(op)) {
    std::optional<int64_t> axis = dim.getConstantIndex();
    if (!axis || *axis < 0 || *axis >= std::ssize(shapeOf(dim.getSource())))
      return unsupported("{0} must name an axis by a constant", name);
    return Error::success();
  }
  if (auto apply = dyn_cast<affine::AffineApplyOp>(op))
    return isPlainAffine(mapOf(apply))
               ? Error::success()
               : unsupported("{0} must multiply by constants and divide by "
                             "positive ones, all below 2^31",
                             name);
  if (isLoopIndex(op) || isa<tensor::ExtractOp, cf::AssertOp>(op) ||
      (op->getNumResults() == 1 &&
       llvm::isa_and_nonnull<arith::ArithDialect, math::MathDialect>(
           op->getDialect())))
    return Error::success();
  return unsupported("kb cannot lower {0} among scalar operations", name);
}

void Scalars::bind(ValueRange old, ArrayRef<Index> affine) {
  for (auto [each, index] : llvm::zip_equal(old, affine))
    indices[each] = index;
}

void Scalars::copySlice(Value old) {
  auto isMissing = [&](Value value) {
    return !isa<ShapedType>(value.getType()) && !values.contains(value) &&
           !indices.contains(value);
  };
  for (Values waiting = {old}; !waiting.empty();) {
    Operation *op = waiting.back().getDefiningOp();
    if (!isMissing(waiting.back()))
      waiting.pop_back();
    else if (llvm::none_of(op->getOperands(), isMissing))
      copy(op);
    else
      llvm::copy_if(op->getOperands(), std::back_inserter(waiting), isMissing);
  }
}

Value Scalars::value(Value old) {
  copySlice(old);
  if (auto found = indices.find(old); found != indices.end())
    return out.toInteger(found->second, out.builder.getI64Type());
  return values.lookup(old);
}

Index Scalars::checked(Value integer, int64_t bound) {
  Value inside = out.make<arith::CmpIOp>(Compare::ult, integer, out.i64(bound));
  out.emit<CheckOp>(inside, "an index is out of range");
  return out.asIndex(out.select(inside, integer, out.i64(0)),
                     std::max<int64_t>(bound, 1));
}

Index Scalars::checked(const Index &index, int64_t bound) {
  return index.range().within(0, bound - 1)
             ? index
             : checked(out.toInteger(index, out.builder.getI64Type()), bound);
}

Index Scalars::index(OpFoldResult old, int64_t bound) {
  if (std::optional<int64_t> constant = getConstantIntValue(old))
    return *constant >= 0 && *constant < bound
               ? Index(*constant)
               : checked(out.i64(*constant), bound);
  Value given = cast<Value>(old);
  copySlice(given);
  return indices.contains(given) ? checked(indices.lookup(given), bound)
                                 : checked(values.lookup(given), bound);
}

Value Scalars::read(Value tensor, Indices at) {
  for (auto [index, size] : llvm::zip_equal(at, shapeOf(tensor)))
    index = checked(index, size);
  return readAt(out, tensor, at);
}

void Scalars::copyAssertions(Block &block) {
  for (cf::AssertOp assertion : block.getOps<cf::AssertOp>())
    out.emit<CheckOp>(value(assertion.getArg()), assertion.getMsg());
}

std::optional<Index> Scalars::affineResultOf(Operation *op) {
  if (isLoopIndex(op))
    return loops[cast<IntegerAttr>(*op->getInherentAttr("dim")).getInt()];
  if (auto dim = dyn_cast<tensor::DimOp>(op))
    return shapeOf(dim.getSource())[*dim.getConstantIndex()];
  if (APInt constant; matchPattern(op, m_ConstantInt(&constant)))
    return constant.isSignedIntN(32)
               ? std::optional<Index>(constant.getSExtValue())
               : std::nullopt;
  Indices inputs;
  for (Value operand : op->getOperands()) {
    auto found = indices.find(operand);
    if (found == indices.end() ||
        !found->second.range().within(-kLargestAffine, kLargestAffine))
      return std::nullopt;
    inputs.push_back(found->second);
  }
  if (auto apply = dyn_cast<affine::AffineApplyOp>(op))
    return evaluate(mapOf(apply).getResult(0), inputs);
  if (isa<arith::AddIOp>(op))
    return inputs[0] + inputs[1];
  if (isa<arith::SubIOp>(op))
    return inputs[0] - inputs[1];
  if (!isa<arith::MulIOp>(op))
    return std::nullopt;
  if (inputs[0].isConstant())
    std::swap(inputs[0], inputs[1]);
  return inputs[1].isConstant()
             ? std::optional(inputs[0] * inputs[1].constant())
             : std::nullopt;
}

Value Scalars::copyAffine(AffineExpr expr, ValueRange inputs) {
  if (auto constant = dyn_cast<AffineConstantExpr>(expr))
    return out.i64(constant.getValue());
  if (auto dim = dyn_cast<AffineDimExpr>(expr))
    return value(inputs[dim.getPosition()]);
  auto binary = cast<AffineBinaryOpExpr>(expr);
  Value a = copyAffine(binary.getLHS(), inputs);
  Value b = copyAffine(binary.getRHS(), inputs);
  if (expr.getKind() == AffineExprKind::Add)
    return out.make<arith::AddIOp>(a, b);
  if (expr.getKind() == AffineExprKind::Mul)
    return out.make<arith::MulIOp>(a, b);
  if (expr.getKind() == AffineExprKind::CeilDiv)
    a = out.make<arith::AddIOp>(a, out.make<arith::SubIOp>(b, out.i64(1)));
  Value rest = out.make<arith::RemSIOp>(a, b);
  rest = out.select(out.make<arith::CmpIOp>(Compare::slt, rest, out.i64(0)),
                    out.make<arith::AddIOp>(rest, b), rest);
  return expr.getKind() == AffineExprKind::Mod
             ? rest
             : out.make<arith::DivSIOp>(out.make<arith::SubIOp>(a, rest), b);
}

Value Scalars::copyComputation(Operation *op) {
  Type type = op->getResult(0).getType();
  if (type.isIndex())
    type = out.builder.getI64Type();
  Values operands = llvm::map_to_vector(
      op->getOperands(), [&](Value operand) { return value(operand); });
  if (APInt constant; matchPattern(op, m_ConstantInt(&constant)))
    return out.constant(IntegerAttr::get(type, constant));
  if (isa<math::FPowIOp>(op))
    return out.make<math::PowFOp>(operands[0],
                                  out.make<arith::SIToFPOp>(type, operands[1]));
  if (isa<arith::IndexCastOp, arith::IndexCastUIOp>(op)) {
    Value from = operands[0];
    if (from.getType() == type)
      return from;
    if (from.getType().isInteger(64))
      return out.make<arith::TruncIOp>(type, from);
    return isa<arith::IndexCastOp>(op) ? out.make<arith::ExtSIOp>(type, from)
                                       : out.make<arith::ExtUIOp>(type, from);
  }
  Operation *copy = out.builder.clone(*op);
  // It keeps its own line, under the name of the operation that it is part of.
  if (auto whole = asOperator(out.loc);
      whole && isa<FileLineColLoc>(op->getLoc()))
    copy->setLoc(NameLoc::get(whole->location.getName(), op->getLoc()));
  copy->setOperands(operands);
  copy->getResult(0).setType(type);
  return out.intern(copy);
}

void Scalars::copy(Operation *op) {
  Value old = op->getResult(0), result;
  if (std::optional<Index> affine =
          old.getType().isIndex() ? affineResultOf(op) : std::nullopt) {
    indices[old] = *affine;
    return;
  }
  if (auto extract = dyn_cast<tensor::ExtractOp>(op)) {
    Indices at;
    for (auto [given, size] :
         llvm::zip_equal(extract.getIndices(), shapeOf(extract.getTensor())))
      at.push_back(index(Value(given), size));
    result = readAt(out, extract.getTensor(), at);
  } else if (auto apply = dyn_cast<affine::AffineApplyOp>(op)) {
    result = copyAffine(mapOf(apply).getResult(0), op->getOperands());
  } else {
    result = copyComputation(op);
  }
  values[old] = result;
}

Value upstream::mapLike(
    Value result, function_ref<Value(Scalars &, const Indices &)> element) {
  OpBuilder builder(result.getDefiningOp());
  return buildMap(builder, result.getLoc(), result.getType(), shapeOf(result),
                  [&](Emitter &out, const Indices &at) {
                    Scalars scalars(out);
                    return element(scalars, at);
                  });
}
