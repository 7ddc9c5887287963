#include "RowView.h"

#include "kb/Ops/Forms.h"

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

Softmax::Softmax(const RowView &rows, const Tensor &x, Scale scale)
    : x(x), scale(scale) {
  DType wide = computedIn(x.dtype());
  greatest = rows.reduce(Combiner::Max, wide,
                         [&](const Element &e) { return x(e.at); });
  if (scale == Scale::Log) {
    normalizer = logSums(rows);
    return;
  }
  Tensor sums = rows.reduce(Combiner::Add, wide,
                            [&](const Element &e) { return exp(shifted(e)); });
  normalizer = rows.perRow(wide, [&](Idxs row) { return 1 / sums(row); });
}

// The ones that the greatest elements give are counted apart. For [0, -18] the
// sum 1 + 1.5e-8 would round to 1, and the first result to 0.
Tensor Softmax::logSums(const RowView &rows) const {
  DType wide = greatest.dtype();
  Fold total{Combiner::Add, wide};
  Tensors sums = rows.reduce({total, total}, [&](const Element &e) {
    Val below = shifted(e), isGreatest = below == 0;
    return Vals{isGreatest, select(isGreatest, 0, exp(below))};
  });
  return rows.perRow(
      wide, [&](Idxs row) { return log1p(sums[0](row) - 1 + sums[1](row)); });
}

Val Softmax::shifted(const Element &element) const {
  return x(element.at) - greatest(element.row);
}

Val Softmax::operator()(const Element &element) const {
  Val below = shifted(element), common = normalizer(element.row);
  return scale == Scale::Log ? below - common : exp(below) * common;
}
