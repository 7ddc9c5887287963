// Operations with linalg's structured interface, one result at a time. Its
// domain is its own shape, and the loops that it lacks are the inner axes.
//
// A reduction yields `step(term, accumulator)`. All its terms are combined
// first, and then that step is taken once, on their total and the initial
// value.

#include "Import.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Linalg/IR/LinalgInterfaces.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace kb;
using namespace kb::upstream;

namespace {
struct Step {
  Value term;
  Combiner combiner = Combiner::Add;
  /// Whether a NaN term leaves the accumulator as it is.
  bool skipsNan = false;
};

class Importer {
public:
  Importer(linalg::LinalgOp op, OpResult result);
  Expected<Value> run();

private:
  /// Also takes the term's position among the inner axes.
  using Term = function_ref<Value(Scalars &, const Index &)>;

  Error findAxes();
  std::optional<Step> stepOf(BlockArgument accumulator) const;
  void enter(Scalars &scalars, const Indices &at);
  Value reduce(Combiner combiner, Type type, Term term);
  Value termOf(Scalars &scalars, const Step &step, Type type) const;
  Value importReduction(const Step &step);
  Value importPosition(arith::SelectOp select, const Step &step);

  linalg::LinalgOp op;
  OpResult result;
  Block &body;
  OpOperand *init;
  Value yielded;
  Shape ranges, inner;
  /// For each loop: its place among the result's axes, and then the inner ones.
  SmallVector<size_t> axes;
  /// What depends on an accumulator that several steps add to.
  llvm::DenseSet<Value> carried;
};
} // namespace

Importer::Importer(linalg::LinalgOp op, OpResult result)
    : op(op), result(result), body(*op.getBlock()),
      init(op.getDpsInitOperand(result.getResultNumber())),
      yielded(yieldedBy(body)[result.getResultNumber()]),
      ranges(op.getStaticLoopRanges()) {
  for (OpOperand &each : op.getDpsInitsMutable())
    if (product(shapeOf(each.get())) != product(ranges))
      carried.insert(op.getMatchingBlockArgument(&each));
  for (Operation &scalar : body)
    if (llvm::any_of(scalar.getOperands(),
                     [&](Value input) { return carried.contains(input); }))
      carried.insert_range(scalar.getResults());
}

Error Importer::findAxes() {
  if (!llvm::all_of(op.getIndexingMapsArray(), isPlainAffine))
    return unsupported("its indexing maps must multiply by constants and "
                       "divide by positive ones, all below 2^31");
  ArrayRef<int64_t> domain = shapeOf(result);
  axes.assign(ranges.size(), SIZE_MAX);
  for (auto [axis, expr] :
       llvm::enumerate(op.getMatchingIndexingMap(init).getResults())) {
    auto loop = dyn_cast<AffineDimExpr>(expr);
    if (loop && axes[loop.getPosition()] == SIZE_MAX &&
        ranges[loop.getPosition()] == domain[axis])
      axes[loop.getPosition()] = axis;
    else if (expr != 0 || domain[axis] != 1)
      return unsupported("each axis of its result must be one whole loop");
  }
  for (auto [axis, range] : llvm::zip_equal(axes, ranges))
    if (axis == SIZE_MAX) {
      axis = domain.size() + inner.size();
      inner.push_back(range);
    }
  return Error::success();
}

/// Of `a > b ? a : b`.
static std::optional<Combiner> combinerOfComparison(Operation *compare) {
  if (auto reals = llvm::dyn_cast_or_null<arith::CmpFOp>(compare)) {
    if (reals.getPredicate() == arith::CmpFPredicate::OGT)
      return Combiner::Max;
    if (reals.getPredicate() == arith::CmpFPredicate::OLT)
      return Combiner::Min;
  }
  auto integers = llvm::dyn_cast_or_null<arith::CmpIOp>(compare);
  switch (integers ? integers.getPredicate() : arith::CmpIPredicate::eq) {
  case arith::CmpIPredicate::sgt:
    return Combiner::Max;
  case arith::CmpIPredicate::slt:
    return Combiner::Min;
  case arith::CmpIPredicate::ugt:
    return Combiner::UMax;
  case arith::CmpIPredicate::ult:
    return Combiner::UMin;
  default:
    return std::nullopt;
  }
}

static std::optional<Combiner> combinerOf(Operation *step) {
  bool isBool = step->getResult(0).getType().isInteger(1);
  if (isa<arith::MaxUIOp>(step) || (isBool && isa<arith::OrIOp>(step)))
    return Combiner::UMax;
  if (isa<arith::MinUIOp>(step) || (isBool && isa<arith::AndIOp>(step)))
    return Combiner::UMin;
  if (isBool)
    return std::nullopt;
  if (isa<arith::AddFOp, arith::AddIOp, arith::SubFOp, arith::SubIOp>(step))
    return Combiner::Add;
  if (isa<arith::MulFOp, arith::MulIOp>(step))
    return Combiner::Mul;
  if (isa<arith::MaximumFOp, arith::MaxNumFOp, arith::MaxSIOp>(step))
    return Combiner::Max;
  if (isa<arith::MinimumFOp, arith::MinNumFOp, arith::MinSIOp>(step))
    return Combiner::Min;
  return std::nullopt;
}

std::optional<Step> Importer::stepOf(BlockArgument accumulator) const {
  ValueRange all = yieldedBy(body);
  Operation *step =
      all[accumulator.getArgNumber() + all.size() - body.getNumArguments()]
          .getDefiningOp();
  if (!step || step->getNumOperands() < 2)
    return std::nullopt;
  ValueRange sides = step->getOperands().take_back(2);
  Value term = sides[sides[0] == accumulator];
  if (!llvm::is_contained(sides, accumulator) || carried.contains(term) ||
      (isa<arith::SubFOp, arith::SubIOp>(step) && term == sides[0]))
    return std::nullopt;
  std::optional<Combiner> combiner = combinerOf(step);
  if (auto select = dyn_cast<arith::SelectOp>(step)) {
    Operation *compare = select.getCondition().getDefiningOp();
    if (compare && term == sides[0] && !term.getType().isInteger(1) &&
        llvm::equal(compare->getOperands(), sides))
      combiner = combinerOfComparison(compare);
  }
  if (!combiner)
    return std::nullopt;
  return Step{
      term, *combiner,
      isa<FloatType>(term.getType()) &&
          isa<arith::MaxNumFOp, arith::MinNumFOp, arith::SelectOp>(step)};
}

/// Binds the body's arguments. An accumulator is its initial value.
void Importer::enter(Scalars &scalars, const Indices &at) {
  for (size_t axis : axes)
    scalars.loops.push_back(axis < at.size() ? at[axis] : 0);
  for (OpOperand *operand : op.getOpOperandsMatchingBBargs()) {
    Indices place;
    for (AffineExpr expr : op.getMatchingIndexingMap(operand).getResults())
      place.push_back(evaluate(expr, scalars.loops));
    scalars.bind(op.getMatchingBlockArgument(operand),
                 op.isScalar(operand) ? scalars.value(operand->get())
                                      : scalars.read(operand->get(), place));
  }
}

Value Importer::reduce(Combiner combiner, Type type, Term term) {
  OpBuilder builder(op);
  ArrayRef<int64_t> domain = shapeOf(result);
  auto total = ReduceOp::create(
      builder, op.getLoc(), RankedTensorType::get(domain, type),
      combinersAttr(combiner, op.getContext()), domain, inner);
  fillBody(total, [&](Emitter &out, const Indices &at) {
    Scalars scalars(out);
    enter(scalars, at);
    scalars.copyAssertions(body);
    return Values{
        term(scalars, linearize(ArrayRef(at).take_back(inner.size()), inner))};
  });
  return total.getResult(0);
}

static Value isNan(Emitter &out, Value real) {
  return out.make<arith::CmpFOp>(arith::CmpFPredicate::UNO, real, real);
}

/// `type` may be wider than the term. A product's factors are then widened, as
/// the tensor cores take them.
Value Importer::termOf(Scalars &scalars, const Step &step, Type type) const {
  Emitter &out = scalars.out;
  auto widened = [&](Value old) {
    Value value = scalars.value(old);
    return value.getType() == type ? value
                                   : out.make<arith::ExtFOp>(type, value);
  };
  if (auto times = step.term.getDefiningOp<arith::MulFOp>();
      times && step.combiner == Combiner::Add) {
    Value left = widened(times.getLhs());
    return out.make<arith::MulFOp>(left, widened(times.getRhs()));
  }
  Value term = widened(step.term);
  return step.skipsNan
             ? out.select(isNan(out, term),
                          out.constant(identityOf(step.combiner, type)), term)
             : term;
}

/// Null unless all elements are one constant.
static Attribute fillOf(Value tensor) {
  Attribute constant;
  if (auto map = tensor.getDefiningOp<MapOp>())
    matchPattern(yieldedBy(*map.getBody())[0], m_Constant(&constant));
  return constant;
}

static bool mayBeNan(Value tensor) {
  auto real = dyn_cast_or_null<FloatAttr>(fillOf(tensor));
  return !real || real.getValue().isNaN();
}

Value Importer::importReduction(const Step &step) {
  Type own = step.term.getType(), type = own;
  Builder builder(op);
  if (isa<FloatType>(own) && own.getIntOrFloatBitWidth() < 32 &&
      (step.combiner == Combiner::Add || step.combiner == Combiner::Mul))
    type = builder.getF32Type();
  Value total =
      reduce(step.combiner, type, [&](Scalars &scalars, const Index &) {
        return termOf(scalars, step, type);
      });
  // With nothing but NaN, maxnumf must give NaN and not the identity.
  Value hasNumber;
  if (step.skipsNan && mayBeNan(init->get()))
    hasNumber = reduce(Combiner::UMax, builder.getI1Type(),
                       [&](Scalars &scalars, const Index &) {
                         return scalars.out.negate(
                             isNan(scalars.out, scalars.value(step.term)));
                       });
  bool isTotal = fillOf(init->get()) == identityOf(step.combiner, own) &&
                 !isa<arith::SubFOp, arith::SubIOp>(yielded.getDefiningOp());
  if (isTotal && type == own)
    return total;
  return mapLike(result, [&](Scalars &scalars, const Indices &at) {
    Emitter &out = scalars.out;
    Value all = readAt(out, total, at);
    if (type != own)
      all = out.make<arith::TruncFOp>(own, all);
    if (isTotal)
      return all;
    if (hasNumber)
      all = out.select(readAt(out, hasNumber, at), all, out.real(own, NAN));
    scalars.bind(op.getMatchingBlockArgument(init),
                 readAt(out, init->get(), at));
    scalars.bind(step.term, all);
    return scalars.value(yielded);
  });
}

/// `term > best ? candidate : accumulator`, where `step` keeps the best term.
/// It gives the candidate of the first best term.
Value Importer::importPosition(arith::SelectOp select, const Step &step) {
  Type type = step.term.getType(), i64 = Builder(op).getI64Type();
  auto firstWhere = [&](Term holds) {
    return reduce(Combiner::Min, i64, [&](Scalars &scalars, const Index &at) {
      Emitter &out = scalars.out;
      Value condition = holds(scalars, at);
      return out.select(condition, out.toInteger(at, i64),
                        out.i64(product(inner)));
    });
  };
  auto ownElement = [&](Scalars &scalars, Value tensor) {
    Indices at(shapeOf(result).size());
    for (auto [axis, loop] : llvm::zip_equal(axes, scalars.loops))
      if (axis < at.size())
        at[axis] = loop;
    return readAt(scalars.out, tensor, at);
  };
  // Once the best term is NaN, no comparison holds any more.
  Value end;
  if (isa<FloatType>(type) && !step.skipsNan)
    end = firstWhere([&](Scalars &scalars, const Index &) {
      return isNan(scalars.out, scalars.value(step.term));
    });
  auto counted = [&](Scalars &scalars, const Index &at) {
    Emitter &out = scalars.out;
    Value term = termOf(scalars, step, type);
    if (!end)
      return term;
    Value position = out.toInteger(at, i64);
    return out.select(out.make<arith::CmpIOp>(arith::CmpIPredicate::slt,
                                              position,
                                              ownElement(scalars, end)),
                      term, out.constant(identityOf(step.combiner, type)));
  };
  Value best = reduce(step.combiner, type, counted);
  Value first = firstWhere([&](Scalars &scalars, const Index &at) {
    Value term = counted(scalars, at), wanted = ownElement(scalars, best);
    return isa<FloatType>(type)
               ? scalars.out.make<arith::CmpFOp>(arith::CmpFPredicate::OEQ,
                                                 term, wanted)
               : scalars.out.make<arith::CmpIOp>(arith::CmpIPredicate::eq, term,
                                                 wanted);
  });
  return mapLike(result, [&](Scalars &scalars, const Indices &at) {
    Emitter &out = scalars.out;
    Value position = out.make<arith::MinSIOp>(readAt(out, first, at),
                                              out.i64(product(inner) - 1));
    Indices point = at;
    point.append(delinearize(out.asIndex(position, product(inner)), inner));
    enter(scalars, point);
    Value candidate = scalars.value(select.getTrueValue());
    scalars.bind(step.term, readAt(out, best, at));
    return out.select(scalars.value(select.getCondition()), candidate,
                      scalars.value(select.getFalseValue()));
  });
}

Expected<Value> Importer::run() {
  KB_TRY(findAxes());
  if (product(inner) == 0)
    return init->get();
  for (cf::AssertOp assertion : body.getOps<cf::AssertOp>())
    if (carried.contains(assertion.getArg()))
      return unsupported("its assertion must not depend on an accumulator");
  if (product(inner) == 1 && !carried.contains(yielded))
    return mapLike(result, [&](Scalars &scalars, const Indices &at) {
      enter(scalars, at);
      scalars.copyAssertions(body);
      return scalars.value(yielded);
    });
  if (product(inner) > 1) {
    BlockArgument accumulator = op.getMatchingBlockArgument(init);
    if (std::optional<Step> step = stepOf(accumulator))
      return importReduction(*step);
    auto select = yielded.getDefiningOp<arith::SelectOp>();
    Operation *compare =
        select ? select.getCondition().getDefiningOp() : nullptr;
    std::optional<Combiner> order = combinerOfComparison(compare);
    for (OpOperand &other : op.getDpsInitsMutable()) {
      BlockArgument best = op.getMatchingBlockArgument(&other);
      std::optional<Step> step = stepOf(best);
      if (step && step->combiner == order &&
          !(step->skipsNan && mayBeNan(other.get())) &&
          compare->getOperand(0) == step->term &&
          compare->getOperand(1) == best &&
          select.getFalseValue() == accumulator &&
          !carried.contains(select.getTrueValue()) &&
          op.getMatchingIndexingMap(&other) == op.getMatchingIndexingMap(init))
        return importPosition(select, *step);
    }
  }
  return unsupported(
      "its result {0} must be a sum, product, minimum or "
      "maximum of terms, or the position of the least or greatest",
      result.getResultNumber());
}

Expected<Value> upstream::importStructured(OpResult result) {
  Operation *op = result.getOwner();
  std::string refusal = "kb cannot lower " + op->getName().getStringRef().str();
  auto structured = dyn_cast<linalg::LinalgOp>(op);
  if (!structured)
    return unsupported("{0}", refusal);
  Value imported;
  KB_TRY(withContext(refusal,
                     Importer(structured, result).run().moveInto(imported)));
  return imported;
}
