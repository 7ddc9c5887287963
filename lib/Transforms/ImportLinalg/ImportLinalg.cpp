// kb-import-linalg replaces linalg, tensor, arith and math on static tensors by
// primitives. Scalar code between them is copied into the bodies that use it. A
// constant tensor becomes a constant argument, since a kernel holds no data.
//
// Before:  %c = linalg.matmul ins(%a, %b) outs(%zeros)
// After:   %c = kb.reduce add [m, n] over [k] { yield a[i, k] * b[k, j] }

#include "kb/Transforms/ImportLinalg.h"

#include "Import.h"

#include "kb/Transforms/Passes.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/IR/DialectResourceBlobManager.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/IR/Verifier.h"

namespace kb {
#define GEN_PASS_DEF_IMPORTLINALG
#include "kb/Transforms/Passes.h.inc"
} // namespace kb

using namespace mlir;
using namespace kb;
using namespace kb::upstream;

void kb::registerInputDialects(DialectRegistry &registry) {
  registry.insert<affine::AffineDialect, cf::ControlFlowDialect,
                  linalg::LinalgDialect, tensor::TensorDialect>();
}

std::optional<std::string> kb::bytesOfValue(Attribute value) {
  if (auto resource = dyn_cast<DenseResourceElementsAttr>(value)) {
    AsmResourceBlob *blob = resource.getRawHandle().getBlob();
    return blob ? std::optional(std::string(blob->getData().begin(),
                                            blob->getData().end()))
                : std::nullopt;
  }
  auto dense = dyn_cast<DenseIntOrFPElementsAttr>(value);
  if (!dense)
    return std::nullopt;
  // MLIR packs them into bits.
  if (dense.getElementType().isInteger(1))
    return std::string(dense.value_begin<bool>(), dense.value_end<bool>());
  std::string bytes(dense.getRawData().begin(), dense.getRawData().end());
  if (!dense.isSplat())
    return bytes;
  std::string all;
  for (int64_t count = dense.size(); count > 0; --count)
    all += bytes;
  return all;
}

static bool isUpstream(Operation &op) {
  return llvm::isa_and_nonnull<affine::AffineDialect, arith::ArithDialect,
                               cf::ControlFlowDialect, linalg::LinalgDialect,
                               math::MathDialect, tensor::TensorDialect>(
      op.getDialect());
}

static bool givesTensors(Operation &op) {
  return llvm::any_of(op.getResultTypes(), llvm::IsaPred<ShapedType>);
}

/// A tensor of indices is only ever the shape of a `tensor.reshape`.
static bool isShape(Value tensor) {
  return llvm::all_of(tensor.getUses(), [](OpOperand &use) {
    return isa<tensor::ReshapeOp>(use.getOwner()) &&
           use.getOperandNumber() == 1;
  });
}

static Error checkTensor(Operation *op, Value value) {
  if (!isa<ShapedType>(value.getType()) || isShape(value))
    return Error::success();
  StringRef name = op->getName().getStringRef();
  auto tensor = dyn_cast<RankedTensorType>(value.getType());
  if (!tensor || !tensor.hasStaticShape() || !dtypeOf(tensor.getElementType()))
    return unsupported("{0} has {1}, must have tensors with a static shape "
                       "and one of kb's element types",
                       name, value.getType());
  if (tensor.getEncoding() &&
      (value.getDefiningOp() == op || !isa<LayoutAttr>(tensor.getEncoding())))
    return unsupported("{0} has {1}, must have no encoding", name, tensor);
  return withContext(name, specOf(tensor).validate());
}

static Error check(Operation *op, bool isOutermost) {
  Values all = op->getOperands();
  llvm::append_range(all, op->getResults());
  for (Value value : all) {
    KB_TRY(checkTensor(op, value));
    Operation *source = value.getDefiningOp();
    if (!isa<ShapedType>(value.getType()) &&
        (source ? !isUpstream(*source)
                : isa<func::FuncOp>(value.getParentBlock()->getParentOp())))
      return unsupported("{0} takes a scalar from outside, must take it from "
                         "a tensor or a constant",
                         op->getName().getStringRef());
  }
  if (isOutermost ? givesTensors(*op) : op->hasTrait<OpTrait::IsTerminator>())
    return Error::success();
  if (auto assertion = dyn_cast<cf::AssertOp>(op);
      assertion && isOutermost && !matchPattern(assertion.getArg(), m_One()))
    return unsupported("cf.assert must be in the body of an operation");
  return checkScalarOp(op);
}

static Expected<Value> promoteToArgument(arith::ConstantOp constant) {
  Attribute value = constant.getValue();
  if (!isa<DenseIntOrFPElementsAttr, DenseResourceElementsAttr>(value))
    return unsupported("a constant tensor must be dense or a dense_resource");
  auto graph = cast<func::FuncOp>(constant->getParentOp());
  Builder builder(graph);
  NamedAttrList attrs;
  attrs.set(kNameAttr, builder.getStringAttr("constant"));
  attrs.set(kConstantAttr, builder.getUnitAttr());
  attrs.set(kValueAttr, value);
  if (failed(graph.insertArgument(graph.getNumArguments(), constant.getType(),
                                  attrs.getDictionary(graph.getContext()),
                                  constant.getLoc())))
    return internalError("cannot add an argument");
  return graph.getArguments().back();
}

static Expected<Value> importResult(OpResult result) {
  Operation *op = result.getOwner();
  if (isa<tensor::EmptyOp>(op) || product(shapeOf(result)) == 0)
    return mapLike(result, [&](Scalars &scalars, const Indices &) {
      return scalars.out.zero(scalarTypeOf(result.getType()));
    });
  // A scalar constant has no sign.
  if (auto constant = dyn_cast<arith::ConstantOp>(op);
      constant && (!isa<SplatElementsAttr>(constant.getValue()) ||
                   getElementTypeOrSelf(result).isUnsignedInteger()))
    return promoteToArgument(constant);
  return isa<linalg::LinalgDialect>(op->getDialect()) ? importStructured(result)
                                                      : importTensorOp(result);
}

/// A linalg.generic goes by its first math function, or else by its last step.
static StringRef nameOf(Operation *op) {
  if (auto generic = dyn_cast<linalg::GenericOp>(op)) {
    Block &body = *generic.getBody();
    for (Operation &scalar : body)
      if (llvm::isa_and_nonnull<math::MathDialect>(scalar.getDialect()))
        return scalar.getName().getStringRef();
    if (Operation *last = yieldedBy(body)[0].getDefiningOp())
      op = last;
  }
  return op->getName().getStringRef();
}

static std::optional<Refusal> importOp(Operation *op, size_t number) {
  std::optional<Refusal> refusal;
  op->walk<WalkOrder::PreOrder>([&](Operation *each) {
    if (Error error = check(each, each == op))
      refusal = Refusal{each->getLoc(), takeFailure(std::move(error))};
    return refusal ? WalkResult::interrupt() : WalkResult::advance();
  });
  if (refusal || !givesTensors(*op))
    return refusal;
  // Kernels are named after it, as after a kb.op.
  Location given = op->getLoc();
  op->setLoc(NameLoc::get(
      StringAttr::get(op->getContext(), nameOf(op) + "#" + Twine(number)),
      given));
  for (OpResult result : op->getResults()) {
    if (isShape(result))
      continue;
    Expected<Value> imported = importResult(result);
    if (!imported)
      return Refusal{given, takeFailure(imported.takeError())};
    if (Operation *last = imported->getDefiningOp(); isPrimitive(last))
      last->setAttr(kRoundsAttr, UnitAttr::get(op->getContext()));
    result.replaceAllUsesWith(*imported);
  }
  return std::nullopt;
}

/// Front ends cast away sizes that they know. The readers get them back.
static std::optional<Refusal> restoreSizes(tensor::CastOp cast) {
  if (!cast.getSource().getType().hasStaticShape() ||
      cast.getType().hasStaticShape() || !cast.getType().hasRank())
    return std::nullopt;
  ScopedDiagnosticHandler quiet(cast.getContext(), [](Diagnostic &) {});
  for (Operation *reader : llvm::to_vector(cast->getUsers())) {
    if (!isUpstream(*reader))
      continue;
    reader->replaceUsesOfWith(cast, cast.getSource());
    if (failed(verify(reader)))
      return Refusal{reader->getLoc(),
                     {ErrorKind::Invalid, "its sizes must agree with those "
                                          "that tensor.cast has removed"}};
  }
  if (cast->use_empty())
    cast.erase();
  return std::nullopt;
}

std::optional<Refusal> kb::importLinalg(func::FuncOp graph) {
  if (!graph.getBody().hasOneBlock() || kbt::gridOf(graph) ||
      llvm::none_of(graph.front(), isUpstream))
    return std::nullopt;
  Block &block = graph.front();
  for (auto cast : llvm::to_vector(block.getOps<tensor::CastOp>()))
    if (std::optional<Refusal> refusal = restoreSizes(cast))
      return refusal;
  for (auto softmax : llvm::to_vector(block.getOps<linalg::SoftmaxOp>())) {
    for (Value operand : softmax->getOperands())
      if (Error error = checkTensor(softmax, operand))
        return Refusal{softmax.getLoc(), takeFailure(std::move(error))};
    if (!isa<FloatType>(getElementTypeOrSelf(softmax.getInput())))
      continue;
    OpBuilder builder(softmax);
    if (auto parts = softmax.decomposeOperation(builder); succeeded(parts))
      softmax->replaceAllUsesWith(*parts);
  }
  size_t number = llvm::range_size(block.getOps<CallOp>());
  for (Operation &op : block)
    if (isUpstream(op))
      if (std::optional<Refusal> refusal = importOp(&op, number++))
        return refusal;
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block)))
    if ((isUpstream(op) || isPrimitive(&op)) && op.use_empty() &&
        &op != &block.back())
      op.erase();
  return std::nullopt;
}

namespace {
struct ImportLinalgPass : kb::impl::ImportLinalgBase<ImportLinalgPass> {
  void runOnOperation() override {
    for (auto function : getOperation().getOps<func::FuncOp>())
      if (std::optional<Refusal> refusal = importLinalg(function)) {
        emitError(refusal->location, refusal->failure.message);
        signalPassFailure();
      }
  }
};
} // namespace
