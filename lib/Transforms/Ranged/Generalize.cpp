#include "Probe.h"

#include <bit>
#include <cmath>
#include <random>
#include <set>

using namespace mlir;
using namespace kb;
using namespace kb::ranged;

/// So many values of each size fix a polynomial of degree 2 in it.
static constexpr int64_t kPoints = 3;

Formulas Generalized::shapeOf(Value result) const {
  return ArrayRef(numbers.at(result.getDefiningOp()))
      .take_back(kb::shapeOf(result).size());
}

/// Newton's formula through a grid of `values`, whose first axis is that of
/// `varying[0]`, from `base` on. Null if it has fractions.
static std::optional<Formula> interpolate(ArrayRef<int64_t> values,
                                          ArrayRef<unsigned> varying,
                                          ArrayRef<int64_t> base) {
  if (llvm::all_equal(values))
    return values[0];
  Formulas at;
  size_t stride = values.size() / kPoints;
  for (int64_t i = 0; i < kPoints; ++i) {
    std::optional<Formula> each = interpolate(values.slice(i * stride, stride),
                                              varying.drop_front(), base);
    if (!each)
      return std::nullopt;
    at.push_back(*each);
  }
  Formula t = Formula::steps(varying[0]) - base[varying[0]];
  std::optional<Formula> bend = (at[2] - at[1] * 2 + at[0]).dividedBy(2);
  if (!bend)
    return std::nullopt;
  return at[0] + (at[1] - at[0]) * t + *bend * t * (t - 1);
}

namespace {
struct Fit {
  enum class Form : uint8_t { Bits, Real, Reciprocal };
  Formula formula;
  Form form = Form::Bits;

  bool gives(int64_t value, ArrayRef<int64_t> steps) const {
    if (form == Form::Bits)
      return formula.at(steps) == value;
    auto whole = static_cast<double>(formula.at(steps));
    double fitted = form == Form::Real ? whole : 1 / whole;
    auto real = std::bit_cast<double>(value);
    return fitted == real || static_cast<float>(fitted) == real;
  }
};

class Generalizer {
public:
  Generalizer(Prober &prober, SizeRanges sizes, ArrayRef<unsigned> varying)
      : prober(prober), sizes(sizes), varying(varying),
        highest(highestSteps(sizes)) {}

  std::optional<Generalized> run(Effort effort);

private:
  int64_t lowestOf(unsigned size) const {
    return sizes[size].low / sizes[size].multiple;
  }
  Shape baseFor(int64_t attempt) const;
  bool fitFrom(ArrayRef<int64_t> base);
  std::optional<Fit> fitNumber(size_t which, ArrayRef<int64_t> base) const;
  std::set<Shape> trialPoints(Effort effort) const;
  bool holdsAt(ArrayRef<int64_t> steps, const Generalized &general);

  Prober &prober;
  SizeRanges sizes;
  ArrayRef<unsigned> varying;
  Shape highest;
  std::vector<Probe> grid;
  std::vector<Fit> fits;
};
} // namespace

/// A grid keeps clear of round numbers, and of other sizes' grids, at which
/// definitions take short cuts. If a range has no room, the grid lies above it.
Shape Generalizer::baseFor(int64_t attempt) const {
  constexpr int64_t kPlain = 3;
  Shape base = highest;
  for (auto [place, size] : llvm::enumerate(varying)) {
    int64_t distance = 4 + 4 * static_cast<int64_t>(place) + 7 * attempt;
    base[size] -= distance;
    if (base[size] < std::max(lowestOf(size), kPlain))
      base[size] = highest[size] + distance;
  }
  return base;
}

std::optional<Fit> Generalizer::fitNumber(size_t which,
                                          ArrayRef<int64_t> base) const {
  constexpr double kLargest = 0x1p50;
  Shape values;
  for (const Probe &probe : grid)
    values.push_back(probe.numbers[which].value);
  Fit fit;
  if (grid[0].numbers[which].kind == Number::Kind::Real &&
      !llvm::all_equal(values)) {
    auto first = std::bit_cast<double>(values[0]);
    fit.form =
        first == std::trunc(first) ? Fit::Form::Real : Fit::Form::Reciprocal;
    for (int64_t &value : values) {
      auto real = std::bit_cast<double>(value);
      real = fit.form == Fit::Form::Real ? real : 1 / real;
      if (!(std::abs(real) < kLargest))
        return std::nullopt;
      value = std::llround(real);
    }
  }
  std::optional<Formula> formula = interpolate(values, varying, base);
  if (!formula)
    return std::nullopt;
  fit.formula = *formula;
  return fit;
}

bool Generalizer::fitFrom(ArrayRef<int64_t> base) {
  grid.clear();
  fits.clear();
  Shape shape(varying.size(), kPoints);
  for (int64_t point = 0; point < product(shape); ++point) {
    Shape steps(base);
    for (auto [size, stride] : llvm::zip_equal(varying, rowMajorStrides(shape)))
      steps[size] += point / stride % kPoints;
    std::optional<Probe> probe = llvm::expectedToOptional(prober.at(steps));
    if (!probe || (point > 0 && probe->structure != grid[0].structure))
      return false;
    grid.push_back(std::move(*probe));
  }
  for (size_t which = 0; which < grid[0].numbers.size(); ++which) {
    std::optional<Fit> fit = fitNumber(which, base);
    if (!fit)
      return false;
    fits.push_back(*fit);
  }
  return true;
}

std::set<Shape> Generalizer::trialPoints(Effort effort) const {
  constexpr int kSeeded = 8;
  std::set<Shape> points;
  for (size_t corner = 0; corner < size_t(1) << varying.size(); ++corner) {
    Shape steps = highest;
    for (auto [place, size] : llvm::enumerate(varying))
      if (corner >> place & 1)
        steps[size] = lowestOf(size);
    points.insert(steps);
  }
  if (effort == Effort::EndsOnly)
    return points;
  std::mt19937 random;
  auto anywhere = [&] {
    Shape steps = highest;
    for (unsigned size : varying)
      steps[size] -= random() % (highest[size] - lowestOf(size) + 1);
    return steps;
  };
  for (int i = 0; i < kSeeded; ++i)
    points.insert(anywhere());
  // Where a number that varies equals another of the call's, or is just past
  // it.
  Formulas givens = prober.givens();
  givens.emplace_back(1);
  for (unsigned size : varying) {
    Shape around = anywhere(), next = around;
    ++next[size];
    for (const Formula &own : givens) {
      int64_t slope = own.at(next) - own.at(around);
      for (size_t i = 0; slope != 0 && i < givens.size(); ++i) {
        Shape steps = around;
        steps[size] += (givens[i].at(around) - own.at(around)) / slope;
        for (int count = 0; count < 2; ++count, ++steps[size])
          if (steps[size] >= lowestOf(size) && steps[size] <= highest[size])
            points.insert(steps);
      }
    }
  }
  return points;
}

/// With an axis of 0 or 1 a definition may drop what then does nothing. The
/// general form serves there too, if the results have its shapes.
bool Generalizer::holdsAt(ArrayRef<int64_t> steps, const Generalized &general) {
  std::optional<Probe> probe = llvm::expectedToOptional(prober.at(steps));
  if (!probe)
    return false;
  int64_t shortest = INT64_MAX;
  for (const Formula &axis : prober.axes())
    if (axis.varies())
      shortest = std::min(shortest, axis.at(steps));
  for (auto [number, fit] : llvm::zip_equal(grid[0].numbers, fits))
    if (number.kind == Number::Kind::Size && fit.formula.varies())
      shortest = std::min(shortest, fit.formula.at(steps));
  if (probe->structure == grid[0].structure)
    return llvm::all_of(llvm::zip_equal(probe->numbers, fits), [&](auto pair) {
      auto [number, fit] = pair;
      return fit.gives(number.value, steps) ||
             (shortest == 0 && number.kind == Number::Kind::Address);
    });
  for (auto [own, result] :
       llvm::zip_equal(yieldedBy(*probe->block), yieldedBy(*general.block)))
    if (Shape(shapeOf(own)) != valuesAt(general.shapeOf(result), steps))
      return false;
  return shortest <= 1;
}

std::optional<Generalized> Generalizer::run(Effort effort) {
  constexpr int64_t kAttempts = 3;
  constexpr size_t kMostVarying = 5;
  if (varying.size() > kMostVarying ||
      llvm::none_of(llvm::seq(kAttempts),
                    [&](int64_t attempt) { return fitFrom(baseFor(attempt)); }))
    return std::nullopt;
  Generalized general;
  general.block = std::move(grid[0].block);
  llvm::DenseSet<Operation *> changing;
  for (auto [number, fit] : llvm::zip_equal(grid[0].numbers, fits)) {
    if (number.kind == Number::Kind::Size && !fit.formula.neverFalls(sizes))
      return std::nullopt;
    if (fit.formula.varies())
      changing.insert(number.op);
    if (fit.form == Fit::Form::Reciprocal)
      general.reciprocals.insert(number.op);
  }
  for (Operation &primitive : general.block->without_terminator())
    general.numbers.try_emplace(&primitive);
  for (auto [number, fit] : llvm::zip_equal(grid[0].numbers, fits))
    if (number.kind == Number::Kind::Size || changing.contains(number.op))
      general.numbers[number.op].push_back(fit.formula);
  for (const Shape &steps : trialPoints(effort))
    if (!holdsAt(steps, general))
      return std::nullopt;
  return general;
}

static Expected<Generalized>
generalizeWith(CallOp call, ArrayRef<Formulas> operands, SizeRanges sizes,
               const FormChooser &forms, Effort effort) {
  KB_ASSIGN(Prober prober, Prober::create(call, operands, sizes, forms));
  llvm::SetVector<unsigned> varying;
  for (const Formula &given : prober.givens())
    for (const Formula::Term &term : given.terms)
      varying.insert_range(term.sizes);
  varying.remove_if(
      [&](unsigned size) { return sizes[size].low == sizes[size].high; });
  Expected<Probe> atBound = prober.at(highestSteps(sizes));
  if (!atBound && varying.empty())
    return atBound.takeError();
  if (!atBound)
    return withContext(llvm::toString(atBound.takeError()),
                       needsNumber(sizes[varying[0]]));
  if (auto general =
          Generalizer(prober, sizes, varying.getArrayRef()).run(effort))
    return std::move(*general);
  const auto *culprit = llvm::find_if(varying, [&](unsigned size) {
    return size == varying.back() ||
           !Generalizer(prober, sizes, size).run(effort);
  });
  return needsNumber(sizes[*culprit]);
}

Expected<Generalized>
ranged::generalize(CallOp call, ArrayRef<Formulas> operands, SizeRanges sizes,
                   const FormChooser &forms, Effort effort) {
  if (auto general = llvm::expectedToOptional(
          generalizeWith(call, operands, sizes, forms, effort)))
    return std::move(*general);
  // The plainest forms depend least on the sizes.
  return generalizeWith(call, operands, sizes, {}, effort);
}

Expected<std::vector<Formulas>>
kb::inferRangedShapes(CallOp call, ArrayRef<Formulas> operands,
                      SizeRanges sizes) {
  KB_ASSIGN(Generalized general,
            generalizeWith(call, operands, sizes, {}, Effort::EndsOnly));
  std::vector<Formulas> shapes;
  for (Value result : yieldedBy(*general.block))
    shapes.push_back(general.shapeOf(result));
  return shapes;
}
