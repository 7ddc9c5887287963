// An affine read is transposed by solving its indices for some of the body's,
// and summing over the rest. For x[2 * i + k], with k < 3:
//
//   dx[s] = sum(k: term(i = (s - k) / 2, k)), where that i is whole and inside
//
// This needs no atomics, and the transpose of a product is a product again. A
// read at indices from data becomes a scatter that adds.

#include "Transpose.h"

#include "../OrderedScatter.h"

using namespace kb;
using namespace kb::gradient;
using namespace kb::ops;
using mlir::AffineBinaryOpExpr;
using mlir::AffineConstantExpr;
using mlir::AffineDimExpr;
using mlir::AffineExpr;
using Kind = mlir::AffineExprKind;

AffineExpr gradient::affineOf(Value index) {
  mlir::MLIRContext *context = index.getContext();
  if (auto argument = dyn_cast<mlir::BlockArgument>(index))
    return mlir::getAffineDimExpr(argument.getArgNumber(), context);
  if (auto constant = index.getDefiningOp<arith::ConstantIndexOp>())
    return mlir::getAffineConstantExpr(constant.value(), context);
  auto op = index.getDefiningOp<IndexOp>();
  if (!op)
    return {};
  SmallVector<AffineExpr> inputs;
  for (Value input : op.getInputs())
    if (!inputs.emplace_back(affineOf(input)))
      return {};
  return op.getMap().getResult(0).replaceDims(inputs);
}

static int64_t rightOf(AffineExpr expr) {
  return cast<AffineConstantExpr>(cast<AffineBinaryOpExpr>(expr).getRHS())
      .getValue();
}

static AffineExpr leftOf(AffineExpr expr) {
  return cast<AffineBinaryOpExpr>(expr).getLHS();
}

/// Uses only the indices that `expr` does, as the search for products needs.
static Idx build(AffineExpr expr, Idxs indices) {
  if (auto dim = dyn_cast<AffineDimExpr>(expr))
    return indices[dim.getPosition()];
  if (auto constant = dyn_cast<AffineConstantExpr>(expr))
    return constant.getValue();
  Idx left = build(leftOf(expr), indices);
  if (expr.getKind() == Kind::Add)
    return left + build(cast<AffineBinaryOpExpr>(expr).getRHS(), indices);
  if (expr.getKind() == Kind::Mul)
    return left * rightOf(expr);
  return expr.getKind() == Kind::Mod ? left % rightOf(expr)
                                     : left / rightOf(expr);
}

/// Both ends are included.
static std::pair<int64_t, int64_t> limitsOf(AffineExpr expr,
                                            ArrayRef<int64_t> sizes) {
  if (auto dim = dyn_cast<AffineDimExpr>(expr))
    return {0, sizes[dim.getPosition()] - 1};
  if (auto constant = dyn_cast<AffineConstantExpr>(expr))
    return {constant.getValue(), constant.getValue()};
  auto [low, high] = limitsOf(leftOf(expr), sizes);
  if (expr.getKind() == Kind::Add) {
    auto [least, most] =
        limitsOf(cast<AffineBinaryOpExpr>(expr).getRHS(), sizes);
    return {low + least, high + most};
  }
  int64_t right = rightOf(expr);
  if (expr.getKind() == Kind::Mul)
    return std::minmax({low * right, high * right});
  if (expr.getKind() == Kind::Mod)
    return {0, right - 1};
  return {llvm::divideFloorSigned(low, right),
          llvm::divideFloorSigned(high, right)};
}

namespace {
struct Summand {
  AffineExpr atom;
  int64_t factor;
};

/// Lists each point that reads an element exactly once. The new variables are
/// the element's indices, and then those that are summed over.
class Solver {
public:
  Solver(const PrimitiveBody &body, ArrayRef<int64_t> shape)
      : sizes(shape), body(body), values(body.sizes.size()) {}

  /// `index` is in the body's indices, and `target` in the new variables.
  void equate(AffineExpr index, AffineExpr target);
  /// Sums over those of `axes` that have no value yet.
  void sumOver(Axes axes);
  /// `variables` has an index for each of `sizes`.
  Val evaluate(Idxs variables, Term term) const;

  Shape sizes;

private:
  AffineExpr addVariable(int64_t size) {
    sizes.push_back(size);
    return mlir::getAffineDimExpr(sizes.size() - 1, context());
  }
  mlir::MLIRContext *context() const {
    return body.block->getParent()->getContext();
  }
  Axes unknownsOf(AffineExpr index) const;
  /// Sums over the unknowns of `index`, and gives it in the new variables.
  AffineExpr substitute(AffineExpr index);
  int64_t sizeOf(const Summand &part) const {
    return body.sizes[cast<AffineDimExpr>(part.atom).getPosition()];
  }
  bool areDigits(ArrayRef<Summand> parts) const;
  void equateDigits(ArrayRef<Summand> digits, AffineExpr target);
  void equateDivision(AffineExpr division, AffineExpr target);
  Mask within(AffineExpr expr, int64_t size, Idxs variables) const;

  const PrimitiveBody &body;
  /// For each of the body's indices; null while it is unknown.
  SmallVector<AffineExpr> values;
  /// Each expression must lie in [0, size).
  SmallVector<std::pair<AffineExpr, int64_t>> conditions;
};
} // namespace

Axes Solver::unknownsOf(AffineExpr index) const {
  Axes unknowns = 0;
  for (auto [axis, value] : llvm::enumerate(values))
    if (!value && index.isFunctionOfDim(axis))
      unknowns |= Axes(1) << axis;
  return unknowns;
}

void Solver::sumOver(Axes axes) {
  for (auto [axis, value] : llvm::enumerate(values))
    if (!value && (axes >> axis & 1))
      value = addVariable(body.sizes[axis]);
}

AffineExpr Solver::substitute(AffineExpr index) {
  sumOver(unknownsOf(index));
  return index.replaceDims(values);
}

static void collectSummands(AffineExpr expr, int64_t factor,
                            SmallVector<Summand> &parts) {
  if (expr.getKind() == Kind::Mul)
    return collectSummands(leftOf(expr), factor * rightOf(expr), parts);
  if (expr.getKind() == Kind::Add) {
    collectSummands(leftOf(expr), factor, parts);
    return collectSummands(cast<AffineBinaryOpExpr>(expr).getRHS(), factor,
                           parts);
  }
  for (Summand &part : parts)
    if (part.atom == expr) {
      part.factor += factor;
      return;
    }
  parts.push_back({expr, factor});
}

/// Whether their sum tells each apart, as 4 * i + j does if j < 4. The factors
/// fall in size.
bool Solver::areDigits(ArrayRef<Summand> parts) const {
  int64_t reach = 0;
  for (const Summand &part : llvm::reverse(parts)) {
    if (std::abs(part.factor) <= reach)
      return false;
    reach += std::abs(part.factor) * (sizeOf(part) - 1);
  }
  return true;
}

void Solver::equateDigits(ArrayRef<Summand> digits, AffineExpr target) {
  // A digit with a negative factor counts down from its last value.
  for (const Summand &digit : digits)
    if (digit.factor < 0)
      target = target - digit.factor * (sizeOf(digit) - 1);
  for (const Summand &digit : digits) {
    AffineExpr count = target.floorDiv(std::abs(digit.factor));
    values[cast<AffineDimExpr>(digit.atom).getPosition()] =
        digit.factor < 0 ? -count + (sizeOf(digit) - 1) : count;
    target = target % std::abs(digit.factor);
  }
  conditions.emplace_back(target, 1);
}

/// A quotient leaves the remainder open, and a remainder the quotient.
void Solver::equateDivision(AffineExpr division, AffineExpr target) {
  AffineExpr dividend = leftOf(division);
  int64_t divisor = rightOf(division);
  if (division.getKind() == Kind::FloorDiv)
    return equate(dividend, target * divisor + addVariable(divisor));
  auto [low, high] = limitsOf(dividend.floorDiv(divisor), body.sizes);
  conditions.emplace_back(target, divisor);
  equate(dividend, (addVariable(high - low + 1) + low) * divisor + target);
}

void Solver::equate(AffineExpr index, AffineExpr target) {
  SmallVector<Summand> parts;
  collectSummands(index, 1, parts);
  llvm::erase_if(parts, [](const Summand &part) { return part.factor == 0; });
  auto isOpen = [&](const Summand &part) { return unknownsOf(part.atom) != 0; };
  auto isPlain = [](const Summand &part) {
    return isa<AffineDimExpr>(part.atom);
  };
  auto moveOver = [&](const Summand &part) {
    target = target - substitute(part.atom) * part.factor;
  };

  const Summand *open = llvm::find_if(parts, isOpen);
  if (llvm::count_if(parts, isOpen) == 1 && !isPlain(*open) &&
      std::abs(open->factor) == 1) {
    for (const Summand &part : parts)
      if (&part != open)
        moveOver(part);
    return equateDivision(open->atom, target * open->factor);
  }

  for (const Summand &part : parts)
    if (!isPlain(part))
      moveOver(part);
  llvm::erase_if(parts, std::not_fn(isPlain));
  // Solving for the longest axes leaves the shortest sum.
  auto rank = [&](const Summand &part) {
    return std::pair(-sizeOf(part),
                     cast<AffineDimExpr>(part.atom).getPosition());
  };
  llvm::sort(parts, [&](const Summand &a, const Summand &b) {
    return rank(a) < rank(b);
  });
  SmallVector<Summand> digits;
  for (const Summand &part : parts) {
    SmallVector<Summand> more = digits;
    more.insert(llvm::find_if(more,
                              [&](const Summand &digit) {
                                return std::abs(digit.factor) <
                                       std::abs(part.factor);
                              }),
                part);
    if (isOpen(part) && areDigits(more))
      digits = more;
    else
      moveOver(part);
  }
  equateDigits(digits, target);
}

Mask Solver::within(AffineExpr expr, int64_t size, Idxs variables) const {
  auto [low, high] = limitsOf(expr, sizes);
  if (low >= 0 && high < size)
    return std::nullopt;
  return inside(build(expr, variables), size);
}

Val Solver::evaluate(Idxs variables, Term term) const {
  Point at(body);
  Mask exists;
  for (auto [axis, value] : llvm::enumerate(values))
    if (value) {
      Mask isInside = within(value, body.sizes[axis], variables);
      at.set(axis, build(value, variables), isInside);
      exists = both(exists, isInside);
    }
  for (auto [expr, size] : conditions)
    exists = both(exists, within(expr, size, variables));
  return term(at, exists);
}

/// Sums over all variables but the first `rank`.
static Tensor buildSum(const Solver &solver, size_t rank, DType dtype,
                       Term term) {
  ArrayRef<int64_t> sizes = solver.sizes;
  if (sizes.size() == rank)
    return map(sizes, dtype, [&](Idxs i) { return solver.evaluate(i, term); });
  return sum(sizes.take_front(rank), sizes.drop_front(rank), dtype,
             [&](Idxs i, Idxs k) {
               IdxList all(i);
               llvm::append_range(all, k);
               return solver.evaluate(all, term);
             });
}

Tensor gradient::sumOnto(const PrimitiveBody &body, Axes axes, Axes kept,
                         DType dtype, Term term) {
  Solver solver(body, {});
  solver.sumOver(kept);
  size_t rank = solver.sizes.size();
  solver.sumOver(axes);
  return buildSum(solver, rank, dtype, term);
}

/// Null where the sum would try far more points than the body has.
static Tensor transposeAffine(const PrimitiveBody &body, Axes axes,
                              ArrayRef<AffineExpr> indices,
                              ArrayRef<int64_t> shape, DType dtype, Term term) {
  // An axis with a constant index is left out of the sum.
  SmallVector<size_t> varying;
  Shape compact;
  for (auto [axis, index] : llvm::enumerate(indices))
    if (!isa<AffineConstantExpr>(index)) {
      varying.push_back(axis);
      compact.push_back(shape[axis]);
    }
  Solver solver(body, compact);
  for (bool isPlain : {true, false})
    for (auto [place, axis] : llvm::enumerate(varying))
      if (isa<AffineDimExpr>(indices[axis]) == isPlain)
        solver.equate(indices[axis],
                      getAffineDimExpr(place, indices[axis].getContext()));
  solver.sumOver(axes);

  constexpr double kMostTriesForAPoint = 16;
  double tries = 1;
  for (int64_t size : solver.sizes)
    tries *= static_cast<double>(size);
  int64_t least = std::max(product(body.shapeOf(axes)), product(compact));
  if (solver.sizes.size() > kMaxRank ||
      tries > kMostTriesForAPoint * static_cast<double>(least))
    return {};
  Tensor sums = buildSum(solver, compact.size(), dtype, term);
  if (varying.size() == indices.size())
    return sums;
  return map(shape, dtype, [&](Idxs i) {
    Mask isRead;
    IdxList at;
    for (auto [own, index] : llvm::zip_equal(i, indices))
      if (auto constant = dyn_cast<AffineConstantExpr>(index))
        isRead = both(isRead, own == Idx(constant.getValue()));
      else
        at.push_back(own);
    return sums.where(*isRead, at);
  });
}

static Tensor transposeByScatter(const PrimitiveBody &body, Axes axes,
                                 ArrayRef<ReadOp> reads,
                                 ArrayRef<int64_t> shape, DType dtype,
                                 Term term, bool isOrdered) {
  ReadOp first = reads.front();
  Axes kept = 0;
  for (ReadOp read : reads)
    kept |= body.axesOf(read.getResult());
  Tensor terms = sumOnto(body, axes, kept, dtype, term);
  auto writeAt = [&](Idxs i) {
    Point at(body, kept, i);
    Write write{constant(0, DType::Bool), terms(i), {}};
    for (ReadOp read : reads)
      write.guard =
          read.getGuard() ? write.guard || at(read.getGuard()) : always();
    for (Value index : first.getIndices())
      write.indices.emplace_back(at.copy(index));
    return write;
  };
  Tensor zeros = full(shape, dtype, 0);
  if (!isOrdered)
    return scatter(zeros, Combiner::Add, terms.shape(), writeAt);
  Selection selection{.whole = Shape(shape),
                      .axes =
                          llvm::to_vector_of<int64_t>(llvm::seq(shape.size())),
                      .points = Shape(terms.shape())};
  // A term whose guard fails is 0, so any element may take it.
  selection.slotOf = [&](Idxs i) {
    Write write = writeAt(i);
    for (Idx &index : write.indices)
      index = select(write.guard, index, Idx(0));
    return write.indices;
  };
  return scatterInOrder(zeros, selection, Combiner::Add, terms);
}

Tensor gradient::transpose(const PrimitiveBody &body, Axes axes,
                           ArrayRef<ReadOp> reads, Term term, bool isOrdered) {
  ReadOp first = reads.front();
  Tensor source(first.getSource());
  DType dtype = computedIn(source.dtype());
  Shape shape(source.shape());
  if (first.getIndices().size() != shape.size())
    shape = {source.numElements()};
  auto indices = llvm::map_to_vector(first.getIndices(), affineOf);
  Tensor sums;
  if (!llvm::is_contained(indices, AffineExpr()))
    sums = transposeAffine(body, axes, indices, shape, dtype, term);
  if (!sums)
    sums = transposeByScatter(body, axes, reads, shape, dtype, term, isOrdered);
  return reshape(sums, source.shape());
}
