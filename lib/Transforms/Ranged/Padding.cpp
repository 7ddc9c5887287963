#include "Padding.h"

#include "kb/Emit/Primitives.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace kb;
using namespace kb::ranged;

PaddedTensor PaddedTensor::of(Value value, ArrayRef<Formula> shape) {
  PaddedTensor tensor{value};
  for (const Formula &size : shape)
    tensor.axes.push_back({size});
  return tensor;
}

Formulas PaddedTensor::shape() const {
  Formulas sizes;
  for (const Digits &axis : axes)
    sizes.push_back(productOf(axis));
  return sizes;
}

Digits PaddedTensor::digits() const {
  Digits all;
  for (const Digits &axis : axes)
    llvm::append_range(all, axis);
  return merged(all);
}

Type ranged::noted(Type type, const Digits &digits, SizeRanges sizes) {
  return anyVaries(digits)
             ? withLiveNote(type, StringAttr::get(type.getContext(),
                                                  toString(digits, sizes)))
             : type;
}

namespace {
using Tensors = llvm::DenseMap<Value, PaddedTensor>;

/// Fills the body of `fresh` from that of `old`.
class BodyPadder {
public:
  BodyPadder(const Generalized &general, const Tensors &tensors,
             SizeRanges sizes, Operation *old, Operation *fresh)
      : general(general), tensors(tensors), sizes(sizes), old(old),
        out(addBody(fresh->getRegion(0)), fresh->getLoc()),
        indices(out, sizes) {}

  /// Gives the cost of its indices, or null.
  std::optional<int64_t> run(ArrayRef<Digits> axes, const PaddedTensor &result);

private:
  LiveIndex indexOf(Value value);
  Value valueOf(Value value);
  LiveIndex evaluate(AffineExpr expr, ValueRange inputs,
                     ArrayRef<Formula> &constants);
  Value constant(arith::ConstantOp op, const Formula &formula);
  Values placesIn(const PaddedTensor &tensor, ValueRange at);
  Value read(ReadOp op);
  void check(CheckOp op, ArrayRef<Formula> numbers);
  void add(Operation *op);
  Values yields(const PaddedTensor &result);

  const Generalized &general;
  const Tensors &tensors;
  SizeRanges sizes;
  Operation *old;
  Emitter out;
  LiveIndices indices;
  /// Of the whole point, and of the axes that the primitive combines or sorts.
  Value live, termIsLive;
  llvm::DenseMap<Value, LiveIndex> liveIndices;
  llvm::DenseMap<Value, Value> values;
  /// What depends on data or on a size.
  llvm::DenseSet<Value> unsure;
};
} // namespace

LiveIndex BodyPadder::indexOf(Value value) {
  if (auto found = liveIndices.find(value); found != liveIndices.end())
    return found->second;
  Index index = out.index(values.at(value));
  Interval range = index.range();
  return {index, range.within(0, kMaxElements)
                     ? std::optional<Formula>(range.max + 1)
                     : std::nullopt};
}

Value BodyPadder::valueOf(Value value) {
  Value known = values.lookup(value);
  return known ? known : out.value(indices.lower(liveIndices.at(value)));
}

/// Takes the expression's constants from `constants`, unless that is empty.
LiveIndex BodyPadder::evaluate(AffineExpr expr, ValueRange inputs,
                               ArrayRef<Formula> &constants) {
  if (auto fixed = dyn_cast<AffineConstantExpr>(expr))
    return constants.empty() ? Formula(fixed.getValue())
                             : constants.consume_front();
  if (auto dim = dyn_cast<AffineDimExpr>(expr))
    return indexOf(inputs[dim.getPosition()]);
  auto binary = cast<AffineBinaryOpExpr>(expr);
  LiveIndex lhs = evaluate(binary.getLHS(), inputs, constants);
  LiveIndex rhs = evaluate(binary.getRHS(), inputs, constants);
  switch (expr.getKind()) {
  case AffineExprKind::Add:
    return lhs + rhs;
  case AffineExprKind::Mul:
    return lhs * rhs.constant;
  case AffineExprKind::Mod:
    return indices.divide(lhs, rhs.constant).second;
  case AffineExprKind::CeilDiv:
    return indices.divide(lhs + LiveIndex(rhs.constant - 1), rhs.constant)
        .first;
  default:
    return indices.divide(lhs, rhs.constant).first;
  }
}

Value BodyPadder::constant(arith::ConstantOp op, const Formula &formula) {
  Type type = op.getType();
  Index size = indices.size(formula);
  if (!isa<FloatType>(type))
    return out.toInteger(size, type);
  Type wide = type.isF64() ? type : out.builder.getF32Type();
  Value real = out.make<arith::SIToFPOp>(
      wide,
      out.toInteger(size,
                    out.builder.getIntegerType(
                        size.range().within(INT32_MIN, INT32_MAX) ? 32 : 64)));
  if (general.reciprocals.contains(op))
    real = out.make<arith::DivFOp>(out.real(wide, 1), real);
  return type == wide ? real : out.make<arith::TruncFOp>(type, real);
}

Values BodyPadder::placesIn(const PaddedTensor &tensor, ValueRange at) {
  if (at.size() != tensor.axes.size())
    return {out.value(indices.placeOf(indexOf(at[0]), tensor.digits()))};
  Values places;
  for (auto [index, digits] : llvm::zip_equal(at, tensor.axes))
    places.push_back(out.value(indices.placeOf(indexOf(index), digits)));
  return places;
}

/// A dead point is a live one of the upper bounds, so it reads inside the
/// tensor unless data or a size steers it.
Value BodyPadder::read(ReadOp op) {
  const PaddedTensor &source = tensors.at(op.getSource());
  Values places = placesIn(source, op.getIndices());
  Shape bounds(shapeOf(source.value));
  if (bounds.size() != places.size())
    bounds = {product(bounds)};
  bool isSafe = true;
  for (auto [place, bound] : llvm::zip_equal(places, bounds)) {
    SmallVector<Operation *> slice = sliceOf(place);
    bool isInside = out.index(place).range().within(0, bound - 1);
    isSafe &= llvm::none_of(slice, llvm::IsaPred<ReadOp>) &&
              (isInside || (llvm::none_of(slice, llvm::IsaPred<SizeOp>) &&
                            !unsure.contains(op.getGuard())));
  }
  Value guard = op.getGuard() ? valueOf(op.getGuard()) : Value();
  Value other = op.getOther() ? valueOf(op.getOther()) : Value();
  if (!isSafe && live) {
    guard = out.both(guard, live);
    other = other ? other : out.zero(op.getType());
  }
  return out.make<ReadOp>(op.getType(), source.value, places, guard, other);
}

void BodyPadder::check(CheckOp op, ArrayRef<Formula> numbers) {
  std::string message;
  for (auto [i, piece] : llvm::enumerate(splitAtNumbers(op.getMessage()))) {
    if (i % 2 == 0 || numbers.empty() || !numbers[i / 2].varies())
      message += piece;
    else if (std::string text = numbers[i / 2].toString(sizes);
             numbers[i / 2].terms.size() > 1)
      message += "(" + text + ")";
    else
      message += text;
  }
  out.emit<CheckOp>(
      out.select(live, valueOf(op.getCondition()), out.boolean(true)), message);
}

void BodyPadder::add(Operation *op) {
  auto found = general.numbers.find(op);
  ArrayRef<Formula> numbers;
  if (found != general.numbers.end())
    numbers = found->second;
  if (auto failing = dyn_cast<CheckOp>(op))
    return check(failing, numbers);
  Value result = op->getResult(0);
  if (!numbers.empty() || isa<ReadOp>(op) ||
      llvm::any_of(op->getOperands(),
                   [&](Value operand) { return unsure.contains(operand); }))
    unsure.insert(result);
  auto number = dyn_cast<arith::ConstantOp>(op);
  if (auto index = dyn_cast<IndexOp>(op)) {
    LiveIndex sum =
        evaluate(index.getMap().getResult(0), index.getInputs(), numbers);
    liveIndices[result] = sum;
  } else if (auto asIndex = dyn_cast<AsIndexOp>(op)) {
    Formula bound =
        numbers.empty() ? asIndex.getBoundAttr().getInt() : numbers[0];
    liveIndices[result] = {
        out.asIndex(valueOf(asIndex.getInput()), bound.bounds(sizes).second),
        bound};
  } else if (number && !numbers.empty() && result.getType().isIndex()) {
    liveIndices[result] = numbers[0];
  } else if (number) {
    values[result] = numbers.empty() ? out.constant(number.getValue())
                                     : constant(number, numbers[0]);
  } else if (auto access = dyn_cast<ReadOp>(op)) {
    Value element = read(access);
    values[result] = element;
  } else {
    Values operands;
    for (Value operand : op->getOperands())
      operands.push_back(valueOf(operand));
    Operation *copy = out.builder.clone(*op);
    copy->setOperands(operands);
    copy->setLoc(out.loc);
    values[result] = out.intern(copy);
  }
}

/// A key that a stable sort leaves behind all others.
static TypedAttr lastKeyOf(SortOp sort, Type type) {
  if (auto real = dyn_cast<FloatType>(type); real && !sort.getDescending())
    return FloatAttr::get(type, APFloat::getNaN(real.getFloatSemantics()));
  if (sort.getIsUnsigned())
    return identityOf(sort.getDescending() ? Combiner::UMax : Combiner::UMin,
                      type);
  return identityOf(sort.getDescending() ? Combiner::Max : Combiner::Min, type);
}

Values BodyPadder::yields(const PaddedTensor &result) {
  ValueRange given = yieldedBy(old->getRegion(0).front());
  if (isa<ScatterOp>(old)) {
    Values all = {out.both(valueOf(given[0]), live), valueOf(given[1])};
    all.append(placesIn(result, given.drop_front(2)));
    return all;
  }
  Values all;
  for (auto [i, each] : llvm::enumerate(given)) {
    Value term = valueOf(each);
    TypedAttr dead;
    if (auto reduce = dyn_cast<ReduceOp>(old))
      dead = identityOf(combinersOf(reduce.getCombiners())[i], term.getType());
    else if (auto sort = dyn_cast<SortOp>(old))
      dead = lastKeyOf(sort, term.getType());
    all.push_back(dead ? out.select(termIsLive, term, out.constant(dead))
                       : term);
  }
  return all;
}

/// A scan's dead points come last, and so need nothing.
std::optional<int64_t> BodyPadder::run(ArrayRef<Digits> axes,
                                       const PaddedTensor &result) {
  Block &from = old->getRegion(0).front(), &to = *out.builder.getBlock();
  auto sort = dyn_cast<SortOp>(old);
  for (auto [axis, digits] : llvm::enumerate(axes)) {
    Value own;
    liveIndices[from.getArgument(axis)] =
        indices.indexAt(out.index(to.getArgument(axis)), digits, own);
    if (!own)
      continue;
    live = out.both(live, own);
    if (sort ? axis == sort.getAxis() : axis >= domainOf(old).size())
      termIsLive = out.both(termIsLive, own);
  }
  for (Operation &op : from.without_terminator())
    add(&op);
  out.emit<YieldOp>(yields(result));
  eraseDeadOps(to);
  return indices.failed ? std::nullopt : std::optional(indices.cost);
}

namespace {
class CallPadder {
public:
  CallPadder(OpBuilder &builder, Location loc, const Generalized &general,
             SizeRanges sizes)
      : builder(builder), loc(loc), general(general), sizes(sizes) {}

  bool add(Operation *old);

  Tensors tensors;

private:
  std::vector<Digits> choicesFor(Operation *old, size_t axis) const;
  PaddedTensor resultOf(Operation *old, ArrayRef<Digits> axes) const;
  Operation *cloneAtBounds(Operation *old);
  PaddedTensor withoutGaps(const PaddedTensor &tensor, size_t axis);
  void closeGapsInTerms(ReduceOp old);

  OpBuilder &builder;
  Location loc;
  const Generalized &general;
  SizeRanges sizes;
};
} // namespace

/// Any digits are right. Those of a tensor that it reads may need no
/// arithmetic.
std::vector<Digits> CallPadder::choicesFor(Operation *old, size_t axis) const {
  const Formula &size = general.numbers.at(old)[axis];
  std::vector<Digits> choices;
  auto ordered = old->getAttrOfType<IntegerAttr>("axis");
  if (size.varies() && (!ordered || std::cmp_not_equal(ordered.getInt(), axis)))
    for (Value input : inputsOf(old))
      for (Digits &run : runsOf(tensors.at(input).digits(), size))
        if (run.size() > 1 && !llvm::is_contained(choices, run))
          choices.push_back(std::move(run));
  choices.push_back({size});
  return choices;
}

PaddedTensor CallPadder::resultOf(Operation *old, ArrayRef<Digits> axes) const {
  auto scatter = dyn_cast<ScatterOp>(old);
  if (!scatter)
    return {{}, axes.take_front(domainOf(old).size())};
  if (scatter.getInit())
    return {{}, tensors.at(scatter.getInit()).axes};
  return PaddedTensor::of({}, general.shapeOf(scatter));
}

Operation *CallPadder::cloneAtBounds(Operation *old) {
  Operation *fresh = builder.cloneWithoutRegions(*old);
  fresh->setLoc(loc);
  Shape all = valuesAt(general.numbers.at(old), highestSteps(sizes));
  ArrayRef<int64_t> rest = all;
  for (StringRef name : {"domain", "inner"}) {
    if (auto list = old->getAttrOfType<DenseI64ArrayAttr>(name)) {
      fresh->setAttr(
          name, builder.getDenseI64ArrayAttr(rest.take_front(list.size())));
      rest = rest.drop_front(list.size());
    }
  }
  for (Value result : fresh->getResults())
    result.setType(RankedTensorType::get(rest, getElementTypeOrSelf(result)));
  for (OpOperand &init : fresh->getOpOperands())
    init.set(tensors.at(init.get()).value);
  return fresh;
}

/// A copy in which `axis` has one digit.
PaddedTensor CallPadder::withoutGaps(const PaddedTensor &tensor, size_t axis) {
  PaddedTensor copy = tensor;
  copy.axes[axis] = {productOf(tensor.axes[axis])};
  ArrayRef<int64_t> shape = shapeOf(tensor.value);
  Type type = RankedTensorType::get(shape, getElementTypeOrSelf(tensor.value));
  copy.value =
      buildMap(builder, loc, noted(type, copy.digits(), sizes), shape,
               [&](Emitter &out, Indices point) {
                 LiveIndices indices(out, sizes);
                 Value live;
                 point[axis] = indices.placeOf(
                     indices.indexAt(point[axis], copy.axes[axis], live),
                     tensor.axes[axis]);
                 return readAt(out, tensor.value, point, live);
               });
  return copy;
}

/// A product over all tokens of a batch, as a weight's gradient is, has fast
/// copies and a short loop only if the live terms come first.
void CallPadder::closeGapsInTerms(ReduceOp old) {
  if (old.getInner().size() != 1 || readsOf(old).size() != 2 ||
      !yieldedBy(*old.getBody())[0].getDefiningOp<arith::MulFOp>())
    return;
  const Formula &terms = general.numbers.at(old)[old.getDomain().size()];
  for (Value input : inputsOf(old)) {
    PaddedTensor &tensor = tensors.at(input);
    for (size_t axis = 0; axis < tensor.axes.size(); ++axis)
      if (tensor.axes[axis].size() > 1 && productOf(tensor.axes[axis]) == terms)
        tensor = withoutGaps(tensor, axis);
  }
}

bool CallPadder::add(Operation *old) {
  constexpr int64_t kMostTrials = 32;
  if (auto reduce = dyn_cast<ReduceOp>(old))
    closeGapsInTerms(reduce);
  std::vector<std::vector<Digits>> choices;
  Shape counts;
  for (size_t axis = 0; axis < iterationShapeOf(old).size(); ++axis)
    counts.push_back(std::ssize(choices.emplace_back(choicesFor(old, axis))));
  Operation *best = nullptr;
  int64_t lowest = INT64_MAX;
  std::vector<Digits> bestAxes;
  for (int64_t trial = 0;
       trial < std::min(product(counts), kMostTrials) && lowest > 0; ++trial) {
    std::vector<Digits> axes;
    for (auto [each, stride] :
         llvm::zip_equal(choices, rowMajorStrides(counts)))
      axes.push_back(each[trial / stride % each.size()]);
    Operation *fresh = cloneAtBounds(old);
    std::optional<int64_t> cost =
        BodyPadder(general, tensors, sizes, old, fresh)
            .run(axes, resultOf(old, axes));
    if (cost && *cost < lowest) {
      std::swap(best, fresh);
      lowest = *cost;
      bestAxes = axes;
    }
    if (fresh)
      fresh->erase();
  }
  if (!best)
    return false;
  PaddedTensor result = resultOf(old, bestAxes);
  result.isFixed =
      !usesSizes(best) && llvm::all_of(inputsOf(old), [&](Value input) {
        return tensors.at(input).isFixed;
      });
  if (Digits domain = PaddedTensor{{}, bestAxes}.digits();
      isa<ScatterOp>(best) && anyVaries(domain))
    best->setAttr(kShapeAttr, builder.getStringAttr(toString(domain, sizes)));
  for (auto [own, fresh] :
       llvm::zip_equal(old->getResults(), best->getResults())) {
    if (!result.isFixed)
      fresh.setType(noted(fresh.getType(), result.digits(), sizes));
    result.value = fresh;
    tensors[own] = result;
  }
  return true;
}

std::optional<std::vector<PaddedTensor>>
ranged::buildPadded(OpBuilder &builder, Location loc,
                    const Generalized &general, ArrayRef<PaddedTensor> operands,
                    SizeRanges sizes) {
  CallPadder padder(builder, loc, general, sizes);
  for (auto [argument, tensor] :
       llvm::zip_equal(general.block->getArguments(), operands))
    padder.tensors[argument] = tensor;
  for (Operation &primitive : general.block->without_terminator())
    if (!padder.add(&primitive))
      return std::nullopt;
  std::vector<PaddedTensor> results;
  for (Value result : yieldedBy(*general.block))
    results.push_back(padder.tensors.at(result));
  return results;
}
