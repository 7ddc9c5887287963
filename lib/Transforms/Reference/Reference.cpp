// kb-reference turns each primitive into a kernel of plain loops: one thread
// for each result, terms in order, 64-bit indices, and f64 wherever the
// definition has f32. Only an operator's own results are rounded to their type.
// It copies the bodies as they stand, and shares no simplification with the
// schedules. With `perturbed`, only the graph's results are rounded; see
// Perturbation.h.
//
// Before:  %y = kb.reduce add [4] over [8] -> tensor<4xf32> { ... }
// After:   %y = kbt.launch @reference(%x), whose thread i < 4 loops over 8
// terms

#include "Perturbation.h"
#include "Prepare.h"

#include "kb/Analysis/Access.h"
#include "kb/Analysis/Factor.h"
#include "kb/Emit/BlockEmitter.h"
#include "kb/Emit/Pieces.h"
#include "kb/Emit/Terms.h"
#include "kb/Transforms/Passes.h"

#include "mlir/IR/IRMapping.h"

namespace kb {
#define GEN_PASS_DEF_REFERENCE
#include "kb/Transforms/Passes.h.inc"
} // namespace kb

using namespace mlir;
using namespace kb;

static Type widen(Type type, const ReferenceOptions &options) {
  bool widens = options.perturbed ? isa<FloatType>(type) : type.isF32();
  return widens ? Float64Type::get(type.getContext()) : type;
}

static bool isResult(Value tensor) {
  return !llvm::all_of(tensor.getUsers(), llvm::IsaPred<ReadOp, ScatterOp>);
}

static bool isRounded(Value tensor) {
  return tensor.getDefiningOp()->hasAttr(kRoundsAttr) || isResult(tensor);
}

/// Whether `op` is computed where it is read: there is one such place, which
/// reads no more elements than there are. That saves a buffer of f64.
static bool isComputedInPlace(Operation *op) {
  if (!llvm::isa_and_nonnull<MapOp, ReduceOp>(op) || op->getNumResults() != 1 ||
      !op->hasOneUse() || op->hasAttr(kStoredAttr) ||
      isRounded(op->getResult(0)))
    return false;
  Operation *reader = op->user_begin()->getParentOp();
  return product(iterationShapeOf(reader)) <= product(domainOf(op));
}

static void collectInputs(Operation *op, llvm::SetVector<Value> &inputs) {
  for (Value input : inputsOf(op)) {
    if (isComputedInPlace(input.getDefiningOp()))
      collectInputs(input.getDefiningOp(), inputs);
    else
      inputs.insert(input);
  }
}

namespace {
class PlainEmitter : public BlockEmitter {
public:
  /// `seed` is one of `tensors` if the options ask for perturbation.
  PlainEmitter(func::FuncOp function, ArrayRef<Value> tensors, Value seed,
               const ReferenceOptions &options)
      : BlockEmitter(function), options(options) {
    buffers.map(tensors, function.getArguments());
    if (seed)
      perturbation.emplace(*this, load(buffers.lookup(seed), {0, {}}));
  }
  void run(Operation *op, int64_t numThreads);

private:
  Type widen(Type type) const { return ::widen(type, options); }
  Value perturb(Operation *op, Value exact) {
    return perturbation ? perturbation->ofValue(op, exact) : exact;
  }
  Value dot(ValueRange indices, ArrayRef<int64_t> strides, int64_t offset = 0);
  Values split(Value position, ArrayRef<int64_t> shape);
  Value addressIn(Value tensor, ValueRange indices);
  Value convert(Value value, Type type);
  Value read(Value tensor, ValueRange indices);
  void write(Value tensor, ValueRange indices, Value element, Value guard = {});
  Value copy(Operation *op, const IRMapping &mapping);
  Values copyBody(Block &body, ValueRange point);
  Values startSums(Operation *op);
  Values accumulate(Operation *op, ValueRange sums, Values terms,
                    int64_t count);
  Values finishSums(Operation *op, ValueRange sums);
  Value factorAt(Block &body, Values point, Type type);
  Values reduceFrom(Operation *op, Values point, ValueRange sums);
  Values elementsOf(Operation *op, Value position);
  void runScan(ScanOp scan, Value row);
  Value isLess(SortOp sort, Value a, Value b);
  void runSort(SortOp sort, Value position);
  void runScatter(ScatterOp scatter, Values yields);
  Index placeIn(Operation *op, int64_t count);

  IRMapping buffers;
  ReferenceOptions options;
  std::optional<Perturbation> perturbation;
};
} // namespace

Value PlainEmitter::dot(ValueRange indices, ArrayRef<int64_t> strides,
                        int64_t offset) {
  AffineExpr sum = builder.getAffineConstantExpr(offset);
  for (auto [i, stride] : llvm::enumerate(strides))
    sum = sum + builder.getAffineDimExpr(i) * stride;
  return emit<IndexOp>(AffineMap::get(indices.size(), 0, sum), indices);
}

Values PlainEmitter::split(Value position, ArrayRef<int64_t> shape) {
  Values indices;
  for (auto [size, stride] : llvm::zip_equal(shape, rowMajorStrides(shape))) {
    AffineExpr digit = builder.getAffineDimExpr(0).floorDiv(stride) %
                       std::max<int64_t>(size, 1);
    indices.push_back(emit<IndexOp>(AffineMap::get(1, 0, digit), position));
  }
  return indices;
}

Value PlainEmitter::addressIn(Value tensor, ValueRange indices) {
  TensorSpec spec = specOf(tensor.getType());
  if (indices.size() == spec.shape.size())
    return dot(indices, spec.strides, spec.offset);
  if (spec.isContiguous())
    return dot(indices, 1, spec.offset);
  return dot(split(indices[0], spec.shape), spec.strides, spec.offset);
}

Value PlainEmitter::convert(Value value, Type type) {
  if (value.getType() == type)
    return value;
  if (type.isInteger(1))
    return emit<arith::CmpIOp>(arith::CmpIPredicate::ne, value,
                               zero(value.getType()));
  if (type.isInteger())
    return emit<arith::ExtUIOp>(type, value);
  if (type.getIntOrFloatBitWidth() > value.getType().getIntOrFloatBitWidth())
    return emit<arith::ExtFOp>(type, value);
  return emit<arith::TruncFOp>(type, value);
}

Value PlainEmitter::read(Value tensor, ValueRange indices) {
  if (Operation *source = tensor.getDefiningOp(); isComputedInPlace(source))
    return elementsOf(
        source, indices.size() == 1
                    ? indices[0]
                    : dot(indices, rowMajorStrides(shapeOf(tensor)), 0))[0];
  Value buffer = buffers.lookup(tensor);
  Value element = emit<kbt::LoadOp>(storageTypeOf(buffer.getType()), buffer,
                                    addressIn(tensor, indices), 0, Value());
  return convert(element, widen(scalarTypeOf(tensor.getType())));
}

void PlainEmitter::write(Value tensor, ValueRange indices, Value element,
                         Value guard) {
  Value buffer = buffers.lookup(tensor);
  emit<kbt::StoreOp>(convert(element, storageTypeOf(buffer.getType())), buffer,
                     addressIn(tensor, indices), 0, guard);
}

Value PlainEmitter::copy(Operation *op, const IRMapping &mapping) {
  Values operands;
  for (Value operand : op->getOperands())
    operands.push_back(mapping.lookupOrDefault(operand));
  Type type = op->getNumResults() ? op->getResult(0).getType() : Type();
  if (auto load = dyn_cast<ReadOp>(op)) {
    ValueRange indices =
        ValueRange(operands).slice(1, load.getIndices().size());
    return choose(
        load.getGuard() ? mapping.lookup(load.getGuard()) : Value(),
        [&] { return Values{read(load.getSource(), indices)}; },
        [&] { return Values{operands.back()}; })[0];
  }
  if (isa<arith::ExtFOp>(op))
    return convert(operands[0], widen(type));
  if (isa<arith::TruncFOp>(op))
    return perturbation ? perturb(op, operands[0])
                        : convert(convert(operands[0], type), widen(type));
  // These name an f32 exactly, so they keep it and convert at their edges.
  bool isExact = isa<arith::ConstantOp, arith::BitcastOp>(op);
  for (auto [operand, original] : llvm::zip_equal(operands, op->getOperands()))
    if (isExact)
      operand = convert(operand, original.getType());
  Operation *twin = builder.clone(*op);
  twin->setOperands(operands);
  if (!type)
    return {};
  twin->getResult(0).setType(isExact ? type : widen(type));
  return perturb(op, convert(twin->getResult(0), widen(type)));
}

Values PlainEmitter::copyBody(Block &body, ValueRange point) {
  IRMapping mapping;
  mapping.map(body.getArguments(), point);
  for (Operation &op : body.without_terminator())
    if (Value result = copy(&op, mapping))
      mapping.map(op.getResult(0), result);
  return llvm::map_to_vector(
      yieldedBy(body), [&](Value value) { return mapping.lookup(value); });
}

static SmallVector<Combiner> combinersIn(Operation *op) {
  if (auto reduce = dyn_cast<ReduceOp>(op))
    return combinersOf(reduce.getCombiners());
  auto scan = dyn_cast<ScanOp>(op);
  return {scan ? scan.getCombiner() : Combiner::Add};
}

/// One for each result. If `op` is perturbed, as many squares follow.
Values PlainEmitter::startSums(Operation *op) {
  SmallVector<Type> types;
  for (Type type : op->getResultTypes())
    types.push_back(widen(scalarTypeOf(type)));
  Values sums = identities(combinersIn(op), types);
  if (hasError(op))
    sums.append(types.size(), zero(builder.getF64Type()));
  return sums;
}

static bool addsFloats(Combiner combiner, Value term) {
  return combiner == Combiner::Add && isa<FloatType>(term.getType());
}

Values PlainEmitter::accumulate(Operation *op, ValueRange sums, Values terms,
                                int64_t count) {
  SmallVector<Combiner> combiners = combinersIn(op);
  for (auto [combiner, term] : llvm::zip_equal(combiners, terms))
    if (options.magnitudes && addsFloats(combiner, term))
      term = emit<math::AbsFOp>(term);
  Values next = combine(combiners, sums.take_front(terms.size()), terms);
  for (auto [i, squares] : llvm::enumerate(sums.drop_front(terms.size())))
    next.push_back(
        perturbation && addsFloats(combiners[i], terms[i])
            ? perturbation->addSquares(op, squares, terms[i], next[i], count)
            : squares);
  return next;
}

Values PlainEmitter::finishSums(Operation *op, ValueRange sums) {
  Values results(sums.take_front(op->getNumResults()));
  if (!perturbation || !hasError(op))
    return results;
  for (auto [i, combiner, sum] : llvm::enumerate(combinersIn(op), results))
    if (addsFloats(combiner, sum))
      sum = perturbation->ofSum(op, sum, sums[results.size() + i]);
    else if (combiner == Combiner::Mul && isa<FloatType>(sum.getType()))
      sum = perturb(op, sum);
  return results;
}

Value PlainEmitter::factorAt(Block &body, Values point, Type type) {
  auto element = [&]() -> Value {
    Value own = copyBody(body, point)[0];
    return own.getType().isInteger(8) ? emit<arith::ExtSIOp>(type, own)
                                      : convert(own, type);
  };
  int64_t run = numberOn(body.getParentOp(), kPiecesAttr);
  if (run == 0)
    return element();
  return joinPieces(*this, run, index(point.back()), type,
                    [&](const Index &term) {
                      point.back() = value(term);
                      return element();
                    });
}

/// Loops over the inner axes that `point` does not have yet.
Values PlainEmitter::reduceFrom(Operation *op, Values point, ValueRange sums) {
  Shape shape = iterationShapeOf(op);
  // Only a first piece stands for an element.
  int64_t run = numberOn(op, kPiecesAttr);
  if (run > 0)
    shape.back() /= kPieces;
  if (point.size() < shape.size())
    return loop(0, shape[point.size()], 1, sums,
                [&](const Index &k, ValueRange carried) {
                  bool skips = run > 0 && point.size() + 1 == shape.size();
                  Values deeper = point;
                  deeper.push_back(
                      value(skips ? k / run * (kPieces * run) + k % run : k));
                  return reduceFrom(op, deeper, carried);
                });
  Values terms;
  if (auto contract = dyn_cast<ContractOp>(op)) {
    Type type = sums[0].getType();
    Value lhs = factorAt(contract.getLhs().front(), point, type);
    terms = {combine(Combiner::Mul, lhs,
                     factorAt(contract.getRhs().front(), point, type))};
    // A term that does not exist has a zero in it, so only a NaN needs leaving
    // out. A kernel that is checked alone may be given other values there.
    if (IntegerSet existing = termsOf(contract))
      terms[0] = select(
          make<arith::OrIOp>(hasPoint(*this, existing, analysis.get(point)),
                             make<arith::CmpFOp>(arith::CmpFPredicate::ORD,
                                                 terms[0], terms[0])),
          terms[0], zero(type));
  } else {
    terms = copyBody(op->getRegion(0).front(), point);
  }
  return accumulate(op, sums, terms,
                    product(ArrayRef(shape).drop_front(domainOf(op).size())));
}

Values PlainEmitter::elementsOf(Operation *op, Value position) {
  Values point = split(position, domainOf(op));
  if (isa<ReduceOp, ContractOp>(op))
    return finishSums(op, reduceFrom(op, point, startSums(op)));
  Values elements = copyBody(op->getRegion(0).front(), point);
  // A map that ends a scatter, or a scan that was cut, has taken its error.
  if (isa<MapOp>(op))
    elements[0] = perturb(op, elements[0]);
  return elements;
}

void PlainEmitter::runScan(ScanOp scan, Value row) {
  Shape others(scan.getDomain());
  int64_t length = std::exchange(others[scan.getAxis()], 1);
  Values point = split(row, others);
  loop(0, length, 1, startSums(scan), [&](const Index &i, ValueRange carried) {
    point[scan.getAxis()] = value(i);
    Values running =
        accumulate(scan, carried, copyBody(*scan.getBody(), point), length);
    write(scan, dot(point, rowMajorStrides(scan.getDomain())),
          finishSums(scan, running)[0]);
    return running;
  });
}

Value PlainEmitter::isLess(SortOp sort, Value a, Value b) {
  if (sort.getDescending())
    std::swap(a, b);
  if (!isa<FloatType>(a.getType()))
    return emit<arith::CmpIOp>(sort.getIsUnsigned() || a.getType().isInteger(1)
                                   ? arith::CmpIPredicate::ult
                                   : arith::CmpIPredicate::slt,
                               a, b);
  // A number is less than NaN, and NaN is less than nothing.
  return both(emit<arith::CmpFOp>(arith::CmpFPredicate::ORD, a, a),
              emit<arith::CmpFOp>(arith::CmpFPredicate::ULT, a, b));
}

/// A key's place is the number of keys that come before it.
void PlainEmitter::runSort(SortOp sort, Value position) {
  Values point = split(position, sort.getDomain());
  Value own = point[sort.getAxis()];
  int64_t length = sort.getDomain()[sort.getAxis()];
  auto keyAt = [&](Value at) {
    point[sort.getAxis()] = at;
    return convert(copyBody(*sort.getBody(), point)[0],
                   yieldedBy(*sort.getBody())[0].getType());
  };
  Value key = keyAt(own);
  Value place =
      loop(0, length, 1, i64(0), [&](const Index &i, ValueRange count) {
        Value other = keyAt(value(i));
        Value isEarlier =
            emit<arith::CmpIOp>(arith::CmpIPredicate::slt, value(i), own);
        Value isBefore = select(isEarlier, negate(isLess(sort, key, other)),
                                isLess(sort, other, key));
        return Values{combine(Combiner::Add, count[0],
                              convert(isBefore, count[0].getType()))};
      })[0];
  point[sort.getAxis()] = emit<AsIndexOp>(place, std::max<int64_t>(length, 1));
  write(sort, dot(point, rowMajorStrides(sort.getDomain())),
        emit<arith::IndexCastOp>(scalarTypeOf(sort.getType()), own));
}

void PlainEmitter::runScatter(ScatterOp scatter, Values yields) {
  ValueRange indices = ValueRange(yields).drop_front(2);
  Value term = yields[1];
  std::optional<Combiner> combiner = scatter.getCombiner();
  if (!combiner)
    return write(scatter, indices, term, yields[0]);
  if (options.magnitudes && addsFloats(*combiner, term))
    term = emit<math::AbsFOp>(term);
  Value buffer = buffers.lookup(scatter.getResult());
  when(yields[0], [&] {
    emit<kbt::AtomicOp>(*combiner,
                        convert(term, storageTypeOf(buffer.getType())), buffer,
                        addressIn(scatter, indices));
  });
}

/// A block takes a patch of a matrix product, whose threads then share the
/// lines of both factors, however those lie.
Index PlainEmitter::placeIn(Operation *op, int64_t count) {
  constexpr int64_t kColumns = 8;
  int64_t rows = numThreads / kColumns;
  auto domain = domainOf(op);
  if (!isa<ContractOp>(op) || domain.empty() || count == 0 ||
      iterationShapeOf(op).size() != domain.size() + 1 ||
      domain.back() % kColumns != 0 || count / domain.back() % rows != 0)
    return block * numThreads + thread;
  int64_t across = domain.back() / kColumns;
  return (block / across * rows + thread / kColumns) * domain.back() +
         block % across * kColumns + thread % kColumns;
}

void PlainEmitter::run(Operation *op, int64_t count) {
  Index place = placeIn(op, count);
  when(less(place, count), [&] {
    Value position = value(place);
    if (auto scan = dyn_cast<ScanOp>(op))
      return runScan(scan, position);
    if (auto sort = dyn_cast<SortOp>(op))
      return runSort(sort, position);
    Values elements = elementsOf(op, position);
    if (auto scatter = dyn_cast<ScatterOp>(op))
      return runScatter(scatter, elements);
    for (auto [result, element] : llvm::zip_equal(op->getResults(), elements))
      write(result, position, element);
  });
  finish();
}

static void lowerPrimitives(ModuleOp module, SymbolTable &symbols, Block &block,
                            const ReferenceOptions &options) {
  constexpr int64_t kThreads = 128;
  Value seed = options.perturbed ? block.getArguments().back() : Value();
  IRMapping lowered;
  SmallVector<Operation *> primitives;
  for (Operation &op : block) {
    if (!isPrimitive(&op))
      continue;
    primitives.push_back(&op);
    if (isComputedInPlace(&op))
      continue;
    llvm::SetVector<Value> tensors;
    collectInputs(&op, tensors);
    if (seed)
      tensors.insert(seed);
    Values inputs;
    SmallVector<Type> results, buffers;
    for (Value tensor : tensors)
      inputs.push_back(lowered.lookupOrDefault(tensor));
    for (Value result : op.getResults()) {
      auto type = cast<ShapedType>(result.getType());
      bool keepsType = seed ? isResult(result) : isRounded(result);
      results.push_back(
          keepsType ? type : type.clone(widen(type.getElementType(), options)));
      tensors.insert(result);
    }
    for (TypeRange types : {TypeRange(ValueRange(inputs)), TypeRange(results)})
      llvm::append_range(buffers, llvm::map_range(types, bufferTypeFor));

    int64_t count = product(domainOf(&op));
    if (auto scan = dyn_cast<ScanOp>(op); scan && count > 0)
      count /= scan.getDomain()[scan.getAxis()];
    func::FuncOp function =
        createKernel(module, op.getLoc(), "reference", buffers,
                     {llvm::divideCeilSigned(count, kThreads), kThreads});
    symbols.insert(function);
    OpBuilder builder(&op);
    function->setAttr(kbt::kWideAttr, builder.getUnitAttr());
    PlainEmitter(function, tensors.getArrayRef(), seed, options)
        .run(&op, count);
    auto launch = kbt::LaunchOp::create(builder, op.getLoc(), results,
                                        function.getName(), inputs);
    if (op.getNumOperands() > 0)
      launch->setAttr(kbt::kIntoAttr, builder.getI64IntegerAttr(0));
    lowered.map(op.getResults(), launch.getResults());
  }
  for (Operation *op : llvm::reverse(primitives)) {
    for (Value result : op->getResults())
      if (!result.use_empty())
        result.replaceAllUsesWith(lowered.lookup(result));
    op->erase();
  }
}

namespace {
struct ReferencePass : kb::impl::ReferenceBase<ReferencePass> {
  using ReferenceBase::ReferenceBase;

  void runOnOperation() override {
    SymbolTable symbols(getOperation());
    for (auto function :
         llvm::to_vector(getOperation().getOps<func::FuncOp>())) {
      if (function.isExternal())
        continue;
      if (perturbed) {
        annotateErrors(function.front());
        Type seed = RankedTensorType::get({1}, Builder(function).getI64Type());
        (void)function.insertArgument(function.getNumArguments(), seed, {},
                                      function.getLoc());
      }
      if (failed(prepareForReference(function.front())))
        return signalPassFailure();
      lowerPrimitives(getOperation(), symbols, function.front(),
                      {magnitudes, perturbed});
    }
  }
};
} // namespace
