// The verifiers of the kb dialect.

#include "kb/Dialect/KB/KB.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

using namespace mlir;
using namespace kb;

static LogicalResult verifyTensor(Operation *op, Type type) {
  Type element = cast<ShapedType>(type).getElementType();
  if (!dtypeOf(element))
    return op->emitOpError() << "has a tensor of " << element
                             << ", which is not one of kb's element types";
  if (Error error = specOf(type).validate())
    return op->emitOpError()
           << "has a tensor whose " << llvm::toString(std::move(error));
  return success();
}

/// The passes copy a body one value at a time, into code that has only tensors.
static LogicalResult verifyInBody(Operation *op, Operation &inner) {
  if (inner.getNumRegions() != 0 || inner.getNumResults() > 1)
    return op->emitOpError() << "body holds " << inner.getName()
                             << ", must hold no operation with a region or "
                                "several results";
  for (Value operand : inner.getOperands().drop_front(isa<ReadOp>(inner)))
    if (operand.getParentBlock() != inner.getBlock())
      return op->emitOpError()
             << "body takes a value from outside in " << inner.getName()
             << ", must take only the tensors that it reads";
  return success();
}

/// Checks a body's arguments, and that it ends in a yield of `expected`.
static LogicalResult verifyBody(Operation *op, Block &body,
                                std::optional<TypeRange> expected) {
  Shape shape = iterationShapeOf(op);
  if (llvm::any_of(shape, [](int64_t size) { return size < 0; }))
    return op->emitOpError()
           << "has the sizes " << toString(shape) << ", must have none below 0";
  if (body.getNumArguments() != shape.size() ||
      !llvm::all_of(body.getArgumentTypes(), llvm::IsaPred<IndexType>))
    return op->emitOpError()
           << "body has " << body.getNumArguments() << " arguments, must have "
           << shape.size() << " of type index";
  if (body.empty() || !isa<YieldOp>(body.back()))
    return op->emitOpError("body must end in kb.yield");
  for (Operation &inner : body)
    if (failed(verifyInBody(op, inner)))
      return failure();
  TypeRange yielded = yieldedBy(body).getTypes();
  if (expected && !llvm::equal(yielded, *expected))
    return op->emitOpError() << "body yields (" << yielded << "), must yield ("
                             << *expected << ")";
  for (Type type : op->getResultTypes())
    if (failed(verifyTensor(op, type)))
      return failure();
  return success();
}

static LogicalResult verifyResultsCoverDomain(Operation *op) {
  int64_t points = product(domainOf(op));
  for (Value result : op->getResults())
    if (product(shapeOf(result)) != points)
      return op->emitOpError()
             << "result has " << product(shapeOf(result))
             << " elements, must have the domain's " << points;
  return success();
}

static LogicalResult verifyYieldsResults(Operation *op) {
  SmallVector<Type> scalars =
      llvm::map_to_vector(op->getResultTypes(), scalarTypeOf);
  if (failed(verifyBody(op, op->getRegion(0).front(), TypeRange(scalars))))
    return failure();
  return verifyResultsCoverDomain(op);
}

static LogicalResult verifyAxis(Operation *op, int64_t axis, int64_t rank) {
  if (axis < 0 || axis >= rank)
    return op->emitOpError()
           << "axis is " << axis << ", must be in [0, " << rank << ")";
  return success();
}

LogicalResult kb::verifyCombiners(Operation *op, ArrayRef<Combiner> combiners,
                                  TypeRange types) {
  if (combiners.size() != types.size())
    return op->emitOpError() << "has " << combiners.size()
                             << " combiners, must have " << types.size();
  for (auto [i, combiner, type] : llvm::enumerate(combiners, types)) {
    if (combiner >= Combiner::UMax && !scalarTypeOf(type).isInteger())
      return op->emitOpError() << "combiner " << stringifyCombiner(combiner)
                               << " has " << type << ", must have integers";
    if (combiner == Combiner::Arg &&
        (i == 0 || combiners[i - 1] < Combiner::Max ||
         combiners[i - 1] == Combiner::Arg))
      return op->emitOpError("combiner arg must follow a maximum or a minimum");
  }
  return success();
}

LogicalResult MapOp::verifyRegions() { return verifyYieldsResults(*this); }

LogicalResult ReduceOp::verifyRegions() {
  if (failed(verifyYieldsResults(*this)))
    return failure();
  return verifyCombiners(*this, combinersOf(getCombiners()), getResultTypes());
}

LogicalResult ScanOp::verifyRegions() {
  if (failed(verifyYieldsResults(*this)) ||
      failed(verifyAxis(*this, getAxisAttr().getInt(), getDomain().size())))
    return failure();
  return verifyCombiners(*this, getCombiner(),
                         getOperation()->getResultTypes());
}

LogicalResult ContractOp::verifyRegions() {
  Block &lhs = getLhs().front();
  auto yieldsFloat8 = [](Block &body) {
    return !body.empty() && yieldedBy(body).size() == 1 &&
           isa<Float8E4M3FNType, Float8E5M2Type>(yieldedBy(body)[0].getType());
  };
  Block &rhs = getRhs().front();
  // Only the floats of 8 bits mix.
  Block &model = yieldsFloat8(lhs) && yieldsFloat8(rhs) ? rhs : lhs;
  if (failed(verifyBody(*this, lhs, std::nullopt)) ||
      failed(verifyBody(*this, rhs, TypeRange(yieldedBy(model).getTypes()))))
    return failure();
  Type sum = scalarTypeOf(getType());
  TypeRange factors = yieldedBy(lhs).getTypes();
  bool widens = factors.size() == 1 &&
                (sum.isF32() ? isa<Float16Type, BFloat16Type>(factors[0]) ||
                                   yieldsFloat8(lhs)
                             : sum.isInteger(32) && factors[0].isInteger(8));
  if (!widens && (factors.size() != 1 || factors[0] != sum ||
                  sum.getIntOrFloatBitWidth() < 32))
    return emitOpError() << "sums (" << factors << ") in " << sum
                         << ", must sum a narrower float in f32, i8 in i32, or "
                            "a type of 32 or 64 bits in itself";
  if (auto run = (*this)->getAttrOfType<IntegerAttr>("kb.pieces");
      run && (!factors[0].isBF16() || getInner().empty() ||
              !llvm::is_contained({16, 32, 64}, run.getInt()) ||
              getInner().back() % (3 * run.getInt()) != 0))
    return emitOpError("must have its pieces as bf16, in runs of 16, 32 or 64 "
                       "that fill the last axis by threes");
  if (auto block = (*this)->getAttrOfType<IntegerAttr>("kb.scaled");
      block && (block.getInt() < 32 || !llvm::isPowerOf2_64(block.getInt())))
    return emitOpError(
        "must have scales for blocks of 32 terms, or of a larger "
        "power of two");
  return verifyResultsCoverDomain(*this);
}

LogicalResult ScatterOp::verifyRegions() {
  Builder builder(getContext());
  SmallVector<Type> expected = {builder.getI1Type(), scalarTypeOf(getType())};
  expected.append(getType().getRank(), builder.getIndexType());
  if (failed(verifyBody(*this, *getBody(), TypeRange(expected))))
    return failure();
  if (Value init = getInit(); init && (shapeOf(init) != getType().getShape() ||
                                       getInit().getType().getElementType() !=
                                           getType().getElementType()))
    return emitOpError() << "starts from " << init.getType()
                         << ", must start from the result's shape and type";
  std::optional<Combiner> combiner = getCombiner();
  if (!combiner)
    return success();
  if (!getInit())
    return emitOpError("has a combiner, so it must have an initial tensor");
  // Atomics work on the byte that holds an i1, which must stay 0 or 1.
  if (expected[1].isInteger(1) && *combiner < Combiner::UMax &&
      *combiner != Combiner::Mul)
    return emitOpError("must combine i1 by umax, umin or mul");
  return verifyCombiners(*this, *combiner, getOperation()->getResultTypes());
}

LogicalResult SortOp::verifyRegions() {
  if (failed(verifyBody(*this, *getBody(), std::nullopt)) ||
      failed(verifyAxis(*this, getAxisAttr().getInt(), getDomain().size())))
    return failure();
  TypeRange keys = yieldedBy(*getBody()).getTypes();
  if (keys.size() != 1 || !dtypeOf(keys[0]))
    return emitOpError() << "body yields (" << keys << "), must yield one key";
  if (getType().getElementType().isInteger(32) &&
      getDomain()[getAxis()] > INT32_MAX)
    return emitOpError("has rows too long for positions of i32");
  return verifyResultsCoverDomain(*this);
}

LogicalResult TrimOp::verify() {
  RankedTensorType source = getSource().getType();
  if (failed(verifyAxis(*this, getAxisAttr().getInt(), source.getRank())))
    return failure();
  Shape shape(source.getShape());
  shape[getAxis()] = ShapedType::kDynamic;
  if (Type expected = source.clone(shape); getType() != expected)
    return emitOpError() << "result is " << getType() << ", must be "
                         << expected;
  if (!llvm::all_of(getResult().getUsers(), llvm::IsaPred<func::ReturnOp>))
    return emitOpError("has a size that depends on data, so it must only be "
                       "returned");
  return success();
}

LogicalResult KernelOp::verifyRegions() {
  Block &body = *getBody();
  if (!llvm::equal(body.getArgumentTypes(), getInputs().getTypes()))
    return emitOpError("body's arguments must have the types of the operands");
  if (body.empty() || !isa<YieldOp>(body.back()) ||
      !llvm::equal(yieldedBy(body).getTypes(), getResultTypes()))
    return emitOpError("body must end in a kb.yield of the results' types");
  for (Operation &op : body.without_terminator())
    if (!isPrimitive(&op))
      return emitOpError() << "holds " << op.getName()
                           << ", must hold only primitives";
  ValueRange results = yieldedBy(body);
  if (results.empty() || llvm::any_of(results, [&](Value result) {
        return isa<BlockArgument>(result) || llvm::count(results, result) > 1;
      }))
    return emitOpError("must yield distinct results of its primitives");
  return success();
}

LogicalResult ReadOp::verify() {
  int64_t rank = getSource().getType().getRank();
  int64_t count = getIndices().size();
  if (count != rank && count != 1)
    return emitOpError() << "has " << count << " indices, must have " << rank
                         << " or a single position";
  Type scalar = scalarTypeOf(getSource().getType());
  if (getType() != scalar || !getGuard() != !getOther() ||
      (getOther() && getOther().getType() != scalar))
    return emitOpError() << "must give " << scalar
                         << ", and with a guard take another such value";
  if (!isPrimitive((*this)->getParentOp()))
    return emitOpError("must be in the body of a primitive");
  return verifyTensor(*this, getSource().getType());
}

LogicalResult IndexOp::verify() {
  AffineMap map = getMap();
  if (map.getNumResults() != 1 || map.getNumSymbols() != 0 ||
      map.getNumDims() != getInputs().size())
    return emitOpError("must have one expression, over its operands alone");
  bool divisorsArePositive = true;
  map.getResult(0).walk([&](AffineExpr expr) {
    auto binary = dyn_cast<AffineBinaryOpExpr>(expr);
    if (!binary || expr.getKind() == AffineExprKind::Add)
      return;
    auto factor = dyn_cast<AffineConstantExpr>(binary.getRHS());
    divisorsArePositive &= factor && (expr.getKind() == AffineExprKind::Mul ||
                                      factor.getValue() > 0);
  });
  if (!divisorsArePositive)
    return emitOpError(
        "must multiply by constants and divide by positive ones");
  return success();
}
