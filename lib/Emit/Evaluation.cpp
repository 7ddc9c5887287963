#include "kb/Emit/Evaluation.h"
#include "kb/Analysis/Access.h"
#include "kb/Analysis/Locations.h"

#include "mlir/IR/Matchers.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace kb;

Evaluation::Evaluation(Emitter &emitter, Block &body, ArrayRef<Point> points,
                       Reader reader)
    : emitter(emitter), body(body), pointList(points),
      reader(std::move(reader)) {
  for (BlockArgument axis : body.getArguments())
    for (const Point &point : points)
      indicesOf[axis].push_back(point.indices[axis.getArgNumber()]);
  for (Operation &op : body) {
    auto read = dyn_cast<ReadOp>(op);
    if ((read && !isa<BlockArgument>(read.getSource())) ||
        llvm::any_of(op.getOperands(),
                     [&](Value input) { return dependent.contains(input); }))
      dependent.insert_range(op.getResults());
  }
}

Values Evaluation::values(Value value) {
  if (value.getType().isIndex())
    return llvm::map_to_vector(
        indices(value), [&](const Index &each) { return emitter.value(each); });
  if (!valuesOf.contains(value))
    emit(value.getDefiningOp());
  return valuesOf.lookup(value);
}

Indices Evaluation::indices(Value value) {
  if (!indicesOf.contains(value))
    emit(value.getDefiningOp());
  return indicesOf.lookup(value);
}

void Evaluation::check() {
  if (std::exchange(checked, true))
    return;
  for (CheckOp check : body.getOps<CheckOp>()) {
    llvm::SaveAndRestore location(emitter.loc, check.getLoc());
    for (auto [point, holds] :
         llvm::zip_equal(pointList, values(check.getCondition())))
      if (Value ok = emitter.select(point.guard, holds, emitter.boolean(true));
          !Emitter::isTrue(ok))
        emitter.emit<CheckOp>(ok, check.getMessageAttr());
  }
}

Values Evaluation::yielded(unsigned which) {
  check();
  return values(yieldedBy(body)[which]);
}

void Evaluation::bind(Value tensor, Values elements) {
  bound[tensor] = std::move(elements);
}

void Evaluation::narrow(ArrayRef<Value> guards) {
  for (auto [point, guard] : llvm::zip_equal(pointList, guards))
    point.guard = emitter.both(point.guard, guard);
}

bool Evaluation::isIndependent(Value value) {
  return !dependent.contains(value);
}

void Evaluation::prefetch() {
  llvm::MapVector<Value, SmallVector<ReadOp>> bySource;
  for (ReadOp read : body.getOps<ReadOp>())
    if (isIndependent(read))
      bySource[read.getSource()].push_back(read);
  for (auto &[source, reads] : bySource) {
    SmallVector<ReadOp> together;
    SmallVector<Point> places;
    for (ReadOp read : reads) {
      if (valuesOf.contains(read) || bound.contains(source) ||
          !isAffine(read)) {
        values(read);
        continue;
      }
      together.push_back(read);
      places.append(placesOf(read));
    }
    if (together.empty())
      continue;
    llvm::SaveAndRestore location(emitter.loc, together[0].getLoc());
    Values elements = reader(source, places);
    for (auto [i, read] : llvm::enumerate(together)) {
      Values own = finishRead(read,
                              Values(ArrayRef(elements).slice(
                                  i * pointList.size(), pointList.size())),
                              /*isZeroed=*/true);
      valuesOf[read] = std::move(own);
    }
  }
}

/// Emits what `value` needs in the body's order, which takes no recursion.
void Evaluation::emitSlice(Value value) {
  llvm::SaveAndRestore fresh(nesting, 0U);
  for (Operation *op : sliceOf(value))
    if (!valuesOf.contains(op->getResult(0)) &&
        !indicesOf.contains(op->getResult(0)))
      emit(op);
}

void Evaluation::emit(Operation *op) {
  constexpr unsigned kDeepest = 128;
  Value result = op->getResult(0);
  if (nesting == kDeepest)
    return emitSlice(result);
  llvm::SaveAndRestore deeper(nesting, nesting + 1);
  llvm::SaveAndRestore location(emitter.loc, op->getLoc());
  if (auto index = dyn_cast<IndexOp>(op)) {
    SmallVector<Indices> inputs(pointList.size());
    for (Value input : index.getInputs())
      for (auto [list, each] : llvm::zip_equal(inputs, indices(input)))
        list.push_back(each);
    Indices results;
    for (const Indices &list : inputs)
      results.push_back(
          evaluate(index.getMap().getResult(0), list).recombined());
    indicesOf[result] = std::move(results);
    return;
  }
  Values results;
  if (auto read = dyn_cast<ReadOp>(op))
    results = emitRead(read);
  else if (auto compare = dyn_cast<arith::CmpIOp>(op))
    results = emitComparison(compare);
  else
    results = emitClone(op);
  if (result.getType().isIndex())
    indicesOf[result] = emitter.analysis.get(results);
  else
    valuesOf[result] = std::move(results);
}

/// Whether the range of `index` holds even where guards fail. That of a value
/// from data does not.
static bool hasSureRange(const Index &index, const IndexAnalysis &analysis) {
  return llvm::all_of(index.terms(), [&](const Index::Term &term) {
    if (term.atom->kind != Atom::Kind::Variable)
      return hasSureRange(term.atom->dividend, analysis);
    Operation *op = analysis.valueOf(*term.atom).getDefiningOp();
    return !op || !isPrimitive(op->getParentOp());
  });
}

/// Many points read each element of a small tensor, such as a channel's scale.
/// Guarded by its own bounds and not by each point's guard, it is read once.
bool Evaluation::needsNoGuardOfPoint(ReadOp read, const Point &at) const {
  constexpr int64_t kSharers = 8;
  int64_t size = product(shapeOf(read.getSource()));
  return !read.getGuard() && size > 0 &&
         size <= product(iterationShapeOf(body.getParentOp())) / kSharers &&
         isAffine(read) && llvm::all_of(at.indices, [&](const Index &index) {
           return hasSureRange(index, emitter.analysis);
         });
}

SmallVector<Point> Evaluation::placesOf(ReadOp read) {
  Values guards(pointList.size());
  if (read.getGuard())
    guards = values(read.getGuard());
  SmallVector<Point> places(pointList.size());
  for (Value index : read.getIndices())
    for (auto [place, each] : llvm::zip_equal(places, indices(index)))
      place.indices.push_back(each);
  Shape bounds(shapeOf(read.getSource()));
  if (bounds.size() != read.getIndices().size())
    bounds = {product(bounds)};
  for (auto [place, point, guard] :
       llvm::zip_equal(places, pointList, guards)) {
    if (Emitter::isTrue(point.guard) || Emitter::isFalse(point.guard) ||
        !needsNoGuardOfPoint(read, place)) {
      place.guard = emitter.both(point.guard, guard);
      continue;
    }
    for (auto [index, size] : llvm::zip_equal(place.indices, bounds))
      place.guard = emitter.both(place.guard, emitter.inRange(index, 0, size));
  }
  return places;
}

/// Puts in the read's other value. `isZeroed` says that zero is there already.
Values Evaluation::finishRead(ReadOp read, Values elements, bool isZeroed) {
  Value other = read.getOther();
  if (!other || (isZeroed && (matchPattern(other, m_Zero()) ||
                              matchPattern(other, m_PosZeroFloat()))))
    return elements;
  for (auto [element, guard, each] :
       llvm::zip_equal(elements, values(read.getGuard()), values(other)))
    element = emitter.select(guard, element, each);
  return elements;
}

Values Evaluation::emitRead(ReadOp read) {
  if (Values known = bound.lookup(read.getSource()); !known.empty())
    return finishRead(read, std::move(known), /*isZeroed=*/false);
  return finishRead(read, reader(read.getSource(), placesOf(read)),
                    /*isZeroed=*/true);
}

/// Null for a comparison that is not understood.
static Value compareIndices(Emitter &emitter, arith::CmpIPredicate predicate,
                            const Index &a, const Index &b) {
  switch (predicate) {
  case arith::CmpIPredicate::eq:
    return emitter.equal(a, b);
  case arith::CmpIPredicate::ne:
    return emitter.negate(emitter.equal(a, b));
  case arith::CmpIPredicate::slt:
    return emitter.less(a, b);
  case arith::CmpIPredicate::sle:
    return emitter.less(a, b + 1);
  case arith::CmpIPredicate::sgt:
    return emitter.inRange(a - b, 1, Interval::kUnbounded + 1);
  case arith::CmpIPredicate::sge:
    return emitter.inRange(a - b, 0, Interval::kUnbounded + 1);
  case arith::CmpIPredicate::ult:
    if (b.isConstant() && b.constant() >= 0)
      return emitter.inRange(a, 0, b.constant());
    return {};
  default:
    return {};
  }
}

/// Drops the terms of `index` that cannot move it across 0 or `bound`. A band
/// of channels is written `c * pixels + p >= 64 * pixels`, so that its axes can
/// merge. Without `p`, all channels of a vector have one guard.
static Index withoutMinorTerms(const Index &index, int64_t bound) {
  Index best = index;
  for (const Index::Term &each : index.terms()) {
    int64_t unit = std::abs(each.factor);
    if (bound % unit != 0)
      continue;
    Index major;
    for (const Index::Term &term : index.terms())
      if (term.factor % unit == 0)
        major = major + Index(*term.atom) * term.factor;
    Interval units = (index - major).range().floorDiv(unit);
    if (units.min == units.max && major.terms().size() < best.terms().size())
      best = major + units.min * unit;
  }
  return best;
}

Values Evaluation::emitComparison(arith::CmpIOp compare) {
  if (!compare.getLhs().getType().isIndex())
    return emitClone(compare);
  Values results;
  Indices lhs = indices(compare.getLhs()), rhs = indices(compare.getRhs());
  using Compare = arith::CmpIPredicate;
  Compare predicate = compare.getPredicate();
  bool isFinal =
      !isPrimitive(emitter.builder.getInsertionBlock()->getParentOp()) &&
      llvm::is_contained({Compare::slt, Compare::sge, Compare::ult}, predicate);
  for (auto [a, b] : llvm::zip_equal(lhs, rhs)) {
    if (isFinal && b.isConstant())
      a = withoutMinorTerms(a, b.constant());
    results.push_back(compareIndices(emitter, predicate, a, b));
    if (!results.back())
      return emitClone(compare);
  }
  return results;
}

Values Evaluation::emitClone(Operation *op) {
  SmallVector<Values> operands;
  for (Value operand : op->getOperands())
    operands.push_back(values(operand));
  Values results;
  for (size_t i = 0; i < pointList.size(); ++i) {
    Operation *copy = emitter.builder.clone(*op);
    for (auto [which, each] : llvm::enumerate(operands))
      copy->setOperand(which, each[i]);
    results.push_back(emitter.intern(copy));
  }
  return results;
}

Indices kb::regroup(ArrayRef<Index> indices, ArrayRef<int64_t> from,
                    ArrayRef<int64_t> to) {
  if (indices.size() != from.size())
    return delinearize(indices[0], to);
  Indices result;
  while (!to.empty()) {
    size_t numFrom = 0, numTo = 1;
    while (product(from.take_front(numFrom)) != product(to.take_front(numTo)))
      ++(product(from.take_front(numFrom)) < product(to.take_front(numTo))
             ? numFrom
             : numTo);
    result.append(delinearize(
        linearize(indices.take_front(numFrom), from.take_front(numFrom)),
        to.take_front(numTo)));
    indices = indices.drop_front(numFrom);
    from = from.drop_front(numFrom);
    to = to.drop_front(numTo);
  }
  return result;
}

static Value emitTensorRead(Emitter &emitter, Value tensor, Point point) {
  TensorSpec spec = specOf(tensor.getType());
  bool guarded = !Emitter::isTrue(point.guard);
  if (!guarded && spec.isContiguous() &&
      !llvm::all_of(point.indices, std::mem_fn(&Index::isLinear)))
    if (Index position = addressOf(spec, point.indices) - spec.offset;
        position.isLinear())
      point.indices = {position};
  Values indices;
  for (const Index &index : point.indices)
    indices.push_back(emitter.value(index));
  Type type = scalarTypeOf(tensor.getType());
  return emitter.make<ReadOp>(type, tensor, indices,
                              guarded ? point.guard : Value(),
                              guarded ? emitter.zero(type) : Value());
}

/// For the reads of a map of this `shape` that is inlined at `element`. Under a
/// guard its indices may be out of range, so a position that is made of them
/// could not be taken apart again for a tensor that gets another layout.
static Reader keepingAxes(Emitter &emitter, const Point &element,
                          ArrayRef<int64_t> shape) {
  if (Emitter::isTrue(element.guard) || element.indices.size() != shape.size())
    return tensorReader(emitter);
  return [&emitter, element, shape](Value tensor, ArrayRef<Point> points) {
    SmallVector<Point> own(points);
    for (Point &point : own)
      if (shapeOf(tensor) == shape &&
          (point.indices.size() == 1 ? point.indices[0].recombined()
                                     : linearize(point.indices, shape)) ==
              linearize(element.indices, shape))
        point.indices = element.indices;
    return tensorReader(emitter)(tensor, own);
  };
}

Reader kb::tensorReader(Emitter &emitter, std::function<bool(MapOp)> inlines) {
  return [&emitter, inlines = std::move(inlines)](Value tensor,
                                                  ArrayRef<Point> points) {
    auto map = tensor.getDefiningOp<MapOp>();
    Value zero = emitter.zero(scalarTypeOf(tensor.getType()));
    Values elements;
    for (const Point &point : points) {
      if (Emitter::isFalse(point.guard) || product(shapeOf(tensor)) == 0) {
        elements.push_back(zero);
      } else if (map && inlines && inlines(map)) {
        Point inner{regroup(point.indices, shapeOf(tensor), map.getDomain()),
                    point.guard};
        Evaluation body(emitter, *map.getBody(), inner,
                        keepingAxes(emitter, point, shapeOf(tensor)));
        Value element = body.yielded()[0];
        // A read under the same guard is zero already where the guard fails.
        auto read = element.getDefiningOp<ReadOp>();
        bool isZeroed =
            read && read.getGuard() == point.guard && read.getOther() == zero;
        elements.push_back(
            isZeroed ? element : emitter.select(point.guard, element, zero));
      } else {
        elements.push_back(emitTensorRead(emitter, tensor, point));
      }
    }
    return elements;
  };
}

Operation *kb::rebuild(Operation *primitive,
                       const std::function<bool(MapOp)> &inlines) {
  Operation *copy = OpBuilder(primitive).cloneWithoutRegions(*primitive);
  SmallVector<Operation *> joined = {primitive};
  // A window asks about one map for each of its taps.
  llvm::SmallDenseMap<Operation *, bool> answers;
  auto joins = [&](MapOp map) {
    auto [answer, isNew] = answers.try_emplace(map, false);
    if (isNew && inlines && inlines(map)) {
      answer->second = true;
      joined.push_back(map);
    }
    return answer->second;
  };
  for (auto [from, to] :
       llvm::zip_equal(primitive->getRegions(), copy->getRegions())) {
    Block *body = addBody(to);
    Emitter emitter(body, primitive->getLoc());
    Point point{emitter.analysis.get(body->getArguments()), {}};
    Evaluation old(emitter, from.front(), point, tensorReader(emitter, joins));
    Values results;
    for (size_t i = 0; i < yieldedBy(from.front()).size(); ++i)
      results.push_back(old.yielded(i)[0]);
    emitter.emit<YieldOp>(results);
    eraseDeadOps(*body);
  }
  if (joined.size() > 1)
    copy->setLoc(fuseLocations(joined));
  return copy;
}
