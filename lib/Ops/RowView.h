// A tensor seen as rows, and the statistics of a row that several families
// share. Whatever is built from one `RowView` can fuse into one launch.

#ifndef KB_LIB_OPS_ROWVIEW_H
#define KB_LIB_OPS_ROWVIEW_H

#include "Definition.h"

namespace kb::ops {

/// The elements of a row differ only along the reduced axes. [2, 3, 4] reduced
/// along 0 and 2 has 3 rows of length 8.
class RowView {
public:
  /// `axes` are counted from the front, in any order.
  RowView(ArrayRef<int64_t> shape, ArrayRef<int64_t> axes);
  /// Reduces `first` and the axes after it.
  static RowView from(ArrayRef<int64_t> shape, int64_t first);
  /// Reduces all axes but `kept`.
  static RowView except(ArrayRef<int64_t> shape, int64_t kept);

  struct Element {
    /// Its indices in the tensor, and those of its row.
    IdxList at, row;
    /// Its row-major position in the row.
    Idx place;
  };
  using Term = function_ref<Val(const Element &)>;

  Element element(Idxs row, const Idx &place) const;
  IdxList rowOf(Idxs at) const { return pick(at, false); }

  // These have an element for each row.
  Tensors reduce(ArrayRef<Fold> folds,
                 function_ref<Vals(const Element &)> terms) const;
  Tensor reduce(Combiner combiner, DType dtype, Term term) const;
  Tensor perRow(DType dtype, function_ref<Val(Idxs row)> body) const;
  /// `values` as an operator gives them: with `keepDims`, the reduced axes stay
  /// with size 1.
  Tensor result(const Tensor &values, DType dtype, bool keepDims) const;

  Tensor perElement(DType dtype, Term body) const;

  Shape shape, outer, inner;
  int64_t length;

private:
  /// Those of `indices` whose axes are reduced, or else the others.
  IdxList pick(Idxs indices, bool reduced) const;

  SmallVector<bool> isReduced;
};
using Element = RowView::Element;

/// The rows along the axes that `name` lists, or along all if it lists none.
/// As in aten, a scalar has the axis 0, or -1.
Expected<RowView> rowsAlong(const Call &call, StringRef name, const Tensor &x);

/// Gives a map that nothing reads yet another shape. Unlike `reshape`, it keeps
/// the domain, and so what the map can fuse with.
Tensor withShape(Tensor map, ArrayRef<int64_t> shape);

/// What stands for a result that aten gives as None.
inline Tensor noResult(DType dtype) { return full({0}, dtype, 0); }

/// `|x|^p`, and the root that undoes it.
Val magnitudeToThe(const Val &x, double p);
Val root(const Val &x, double p);

/// The greatest or least element of each row, and the first place that has it.
struct Extremes {
  Tensor values, places;
};
Extremes extremesOf(const RowView &rows, Combiner combiner, DType dtype,
                    RowView::Term term);

/// Each row's mean, and its mean squared distance from that, in f32 or f64.
class Moments {
public:
  Moments(const RowView &rows, const Tensor &x);
  /// An element less its row's mean.
  Val centered(const Element &element) const;

  Tensor mean, variance;
  /// What rounding took from `mean`. Null where `x` is too coarse to show it.
  Tensor meanError;

private:
  Tensor x;
};

/// The softmax of each row of `x`, or its logarithm, in f32 or f64.
class Softmax {
public:
  enum class Scale : uint8_t { Linear, Log };
  Softmax(const RowView &rows, const Tensor &x, Scale scale);
  Val operator()(const Element &element) const;

  Tensor greatest;

private:
  Val shifted(const Element &element) const;
  void sumInPieces(const RowView &rows);
  void normalize(const RowView &rows, const Tensors &sums);

  Tensor x;
  Scale scale;
  /// The inverse, or the logarithm, of each row's sum of exponentials.
  Tensor normalizer;
};

} // namespace kb::ops

#endif // KB_LIB_OPS_ROWVIEW_H
