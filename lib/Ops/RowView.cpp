#include "RowView.h"

#include "kb/Analysis/Access.h"
#include "kb/Ops/Forms.h"

#include "llvm/ADT/SetVector.h"

using namespace kb;
using namespace kb::ops;

RowView::RowView(ArrayRef<int64_t> shape, ArrayRef<int64_t> axes)
    : shape(shape) {
  for (auto [axis, size] : llvm::enumerate(shape)) {
    isReduced.push_back(llvm::is_contained(axes, static_cast<int64_t>(axis)));
    (isReduced.back() ? inner : outer).push_back(size);
  }
  length = product(inner);
}

RowView RowView::from(ArrayRef<int64_t> shape, int64_t first) {
  return {shape, llvm::to_vector(llvm::seq(first, std::ssize(shape)))};
}

RowView RowView::except(ArrayRef<int64_t> shape, int64_t kept) {
  auto axes = llvm::to_vector(llvm::seq(std::ssize(shape)));
  llvm::erase(axes, kept);
  return {shape, axes};
}

IdxList RowView::pick(Idxs indices, bool reduced) const {
  IdxList picked;
  for (auto [index, each] : llvm::zip_equal(indices, isReduced))
    if (each == reduced)
      picked.push_back(index);
  return picked;
}

Element RowView::element(Idxs row, const Idx &place) const {
  IdxList within = unflatten(place, inner), at;
  const Idx *nextInner = within.begin(), *nextOuter = row.begin();
  for (bool reduced : isReduced)
    at.push_back(reduced ? *nextInner++ : *nextOuter++);
  return {at, IdxList(row), place};
}

// One inner axis shows a 7x7 plane as the run in memory that it is, where two
// would look like a small window.
Tensors RowView::reduce(ArrayRef<Fold> folds,
                        function_ref<Vals(const Element &)> terms) const {
  return ops::reduce(folds, outer, length, [&](Idxs row, Idxs place) {
    return terms(element(row, place[0]));
  });
}

Tensor RowView::reduce(Combiner combiner, DType dtype, Term term) const {
  return reduce(Fold{combiner, dtype},
                [&](const Element &e) { return Vals{term(e)}; })[0];
}

Tensor RowView::perRow(DType dtype, function_ref<Val(Idxs)> body) const {
  return map(outer, dtype, body);
}

Tensor RowView::result(const Tensor &values, DType dtype, bool keepDims) const {
  if (!keepDims)
    return perRow(dtype, values);
  Shape kept;
  for (auto [size, reduced] : llvm::zip_equal(shape, isReduced))
    kept.push_back(reduced ? 1 : size);
  return map(kept, dtype, [&](Idxs i) { return values(rowOf(i)); });
}

Tensor RowView::perElement(DType dtype, Term body) const {
  return map(shape, dtype, [&](Idxs i) {
    return body({IdxList(i), rowOf(i), flatten(pick(i, true), inner)});
  });
}

Expected<RowView> ops::rowsAlong(const Call &call, StringRef name,
                                 const Tensor &x) {
  KB_ASSIGN(Shape axes, call.axes(name, std::max<int64_t>(x.rank(), 1)));
  return axes.empty() ? RowView::from(x.shape(), 0) : RowView(x.shape(), axes);
}

Tensor ops::withShape(Tensor map, ArrayRef<int64_t> shape) {
  map.value.setType(cast<mlir::ShapedType>(map.value.getType()).clone(shape));
  return map;
}

Val ops::magnitudeToThe(const Val &x, double p) {
  if (p == 2)
    return x * x;
  return p == 1 ? abs(x) : pow(abs(x), p);
}

Val ops::root(const Val &x, double p) {
  if (p == 2)
    return sqrt(x);
  return p == 1 ? x : pow(x, 1 / p);
}

Extremes ops::extremesOf(const RowView &rows, Combiner combiner, DType dtype,
                         RowView::Term term) {
  DType counter = rows.length < INT32_MAX ? DType::I32 : DType::I64;
  Tensors found = rows.reduce(
      {{combiner, computedIn(dtype)}, {Combiner::Arg, counter}},
      [&](const Element &e) { return Vals{term(e), e.place.to(counter)}; });
  return {found[0], found[1]};
}

/// The samples of `guessMean` lie only in a row of at least 49 elements.
static bool takesMeanFirst(const RowView &rows) {
  return rows.length < 49 || FormChooser::current().takesMeanFirst(rows.length);
}

/// A value near each row's mean. That of a long row is the median of three of
/// its elements, which takes no pass and ignores an outlier.
///
/// Long rows of f32 that the graph itself computes take 0, so that they can be
/// summed while they are computed. Their sums are f64, and so cancel less than
/// an update of mean and M2 in f32 would.
static Tensor guessMean(const RowView &rows, const Tensor &x) {
  DType wide = computedIn(x.dtype());
  if (takesMeanFirst(rows)) {
    Tensor sums = rows.reduce(Combiner::Add, wide,
                              [&](const Element &e) { return x(e.at); });
    return rows.perRow(wide, [&](Idxs row) { return sums(row) / rows.length; });
  }
  if (x.dtype() == DType::F32 && x.value.getDefiningOp())
    return full(rows.outer, wide, 0);
  return rows.perRow(wide, [&](Idxs row) {
    auto sample = [&](int64_t sevenths) {
      return x(rows.element(row, rows.length / 7 * sevenths + sevenths).at)
          .wide();
    };
    Val a = sample(1), b = sample(3), c = sample(6);
    return max(min(a, b), min(max(a, b), c));
  });
}

// One reduction sums the distances from a guess, and their squares. A guess
// that is k deviations off costs the variance 2 log2(k) bits, so a guess from
// samples is summed in a type that has bits to spare.
Moments::Moments(const RowView &rows, const Tensor &x) : x(x) {
  DType wide = computedIn(x.dtype());
  bool isCoarse = wide != x.dtype();
  DType summed = isCoarse || takesMeanFirst(rows) ? wide : DType::F64;
  Tensor guess = guessMean(rows, x);
  Tensors sums = rows.reduce({{Combiner::Add, summed}, {Combiner::Add, summed}},
                             [&](const Element &e) {
                               Val distance = x(e.at).to(summed) - guess(e.row);
                               return Vals{distance, distance * distance};
                             });
  auto miss = [&](Idxs row) { return sums[0](row) / rows.length; };
  mean = rows.perRow(wide, [&](Idxs row) { return guess(row) + miss(row); });
  if (!isCoarse)
    meanError = rows.perRow(wide, [&](Idxs row) {
      return guess(row).to(summed) - mean(row) + miss(row);
    });
  variance = rows.perRow(wide, [&](Idxs row) {
    Val off = miss(row);
    return max(sums[1](row) / rows.length - off * off, 0);
  });
}

Val Moments::centered(const Element &element) const {
  Val distance = x(element.at) - mean(element.row);
  return meanError ? distance - meanError(element.row) : distance;
}

/// Whether `x` may be the scores of an attention, whose chain takes its rows
/// whole.
static bool followsShortSum(Value x) {
  constexpr int64_t kDeepestHead = 256;
  constexpr size_t kMostTensors = 64;
  llvm::SetVector<Value> reached;
  reached.insert(x);
  for (size_t i = 0; i < std::min(reached.size(), kMostTensors); ++i) {
    Operation *op = reached[i].getDefiningOp();
    if (auto sum = llvm::dyn_cast_or_null<ReduceOp>(op);
        sum && product(sum.getInner()) <= kDeepestHead)
      return true;
    if (llvm::isa_and_nonnull<MapOp>(op))
      reached.insert_range(inputsOf(op));
  }
  return false;
}

/// The terms of a row's sums, for an element that is `below` the greatest.
///
/// For a logarithm, the ones that the greatest elements give are counted apart.
/// For [0, -18] the sum 1 + 1.5e-8 would round to 1, and the first result to 0.
static Vals exponentials(const Val &below, Softmax::Scale scale) {
  if (scale == Softmax::Scale::Linear)
    return {exp(below)};
  Val isGreatest = below == 0;
  return {isGreatest, select(isGreatest, 0, exp(below))};
}

static SmallVector<Fold> sumsFor(Softmax::Scale scale, DType dtype) {
  return SmallVector<Fold>(scale == Softmax::Scale::Log ? 2 : 1,
                           {Combiner::Add, dtype});
}

Softmax::Softmax(const RowView &rows, const Tensor &x, Scale scale)
    : x(x), scale(scale) {
  // The rows that all blocks have at once then no longer stay in the L2.
  constexpr int64_t kLongestWhole = 1 << 15;
  if (rows.length > kLongestWhole && rows.outer.size() + 2 <= kMaxRank &&
      !followsShortSum(x.value)) {
    sumInPieces(rows);
    return;
  }
  DType wide = computedIn(x.dtype());
  greatest = rows.reduce(Combiner::Max, wide,
                         [&](const Element &e) { return x(e.at); });
  normalize(rows, rows.reduce(sumsFor(scale, wide), [&](const Element &e) {
    return exponentials(shifted(e), scale);
  }));
}

void Softmax::normalize(const RowView &rows, const Tensors &sums) {
  normalizer = rows.perRow(greatest.dtype(), [&](Idxs row) {
    return scale == Scale::Log ? log1p(sums[0](row) - 1 + sums[1](row))
                               : 1 / sums[0](row);
  });
}

/// The distance between pieces that keeps them aligned, and leaves least over.
static int64_t stepFor(int64_t length) {
  // One warp can hold such a piece, and so needs no barrier.
  constexpr int64_t kLongest = 2048, kAlignment = 8;
  int64_t best = kLongest;
  for (int64_t step = best; step > kLongest / 2; step -= kAlignment)
    if (length % step < length % best)
      best = step;
  return best;
}

// A piece stays in registers for its own maximum and its sums, which are then
// scaled to the row's maximum. So the row is read once for both. All pieces are
// as long as the last, and the others leave out what they share with the next.
void Softmax::sumInPieces(const RowView &rows) {
  DType wide = computedIn(x.dtype());
  int64_t step = stepFor(rows.length), count = rows.length / step;
  Shape shape = rows.outer;
  shape.append({count, step + rows.length % step});
  RowView pieces = RowView::from(shape, std::ssize(shape) - 1);
  auto element = [&](const Element &e) {
    return x(
        rows.element(Idxs(e.row).drop_back(), e.row.back() * step + e.place)
            .at);
  };
  Tensor tops = pieces.reduce(Combiner::Max, wide, element);
  Tensors parts = pieces.reduce(sumsFor(scale, wide), [&](const Element &e) {
    Val top = tops(e.row), isOwn = e.place < Idx(step);
    isOwn = isOwn || e.row.back() == Idx(count - 1);
    Val shift = select(top == lowest(wide), 0, top);
    Vals terms = exponentials(element(e) - shift, scale);
    for (Val &term : terms)
      term = select(isOwn, term.to(wide), 0);
    return terms;
  });
  RowView whole = RowView::from(pieces.outer, std::ssize(rows.outer));
  greatest = whole.reduce(Combiner::Max, wide,
                          [&](const Element &e) { return tops(e.at); });
  normalize(rows, whole.reduce(sumsFor(scale, wide), [&](const Element &e) {
    Val below = tops(e.at) - greatest(e.row), first = parts[0](e.at);
    if (scale == Scale::Linear)
      return Vals{first * exp(below)};
    Val isGreatest = below == 0, rest = parts[1](e.at);
    Val scaled = (first + rest) * exp(below);
    return Vals{select(isGreatest, first, 0), select(isGreatest, rest, scaled)};
  }));
}

Val Softmax::shifted(const Element &element) const {
  return x(element.at) - greatest(element.row);
}

Val Softmax::operator()(const Element &element) const {
  Val below = shifted(element), common = normalizer(element.row);
  return scale == Scale::Log ? below - common : exp(below) * common;
}
